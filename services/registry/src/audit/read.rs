//! Reads the audit log.

use capmesh_platform::{
    database::{Sql, db_error},
    error::{denied, internal, not_found},
    identity::{Bearer, Scope},
    page::Page,
};
use capmesh_proto::registry::v1::KeyKind;
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;
use sqlx::QueryBuilder;
use uuid::Uuid;

use super::{Audit, Entry};
use crate::Result;

/// An entry's id is made just before its time is read.
const ID_LEAD: TimeDelta = TimeDelta::minutes(1);

/// Ids begin with their time, so an index of them finds a range of times.
pub(super) fn first_id_at(time: DateTime<Utc>) -> Uuid {
    uuid::Builder::from_unix_timestamp_millis(time.timestamp_millis().max(0).unsigned_abs(), &[0; 10]).into_uuid()
}

impl Audit {
    /// Newest first. `filters` are columns with their values, of which an empty one matches all.
    pub async fn search(
        &self,
        tenant: Option<&Scope>,
        filters: &[(&'static str, &str)],
        id: Option<Uuid>,
        [since, until]: [Option<DateTime<Utc>>; 2],
        page: &Page,
    ) -> Result<Vec<Entry>> {
        let mut query = QueryBuilder::new("SELECT * FROM audit_log WHERE id < ");
        query.push_bind(page.after.parse().unwrap_or(Uuid::max()));
        for (column, value) in
            tenant.map(|tenant| ("tenant", &***tenant)).iter().chain(filters).filter(|(_, value)| !value.is_empty())
        {
            query.push(format_args!(" AND {column} = ")).push_bind(value);
        }
        if let Some(since) = since {
            query.push(" AND time >= ").push_bind(since).push(" AND id >= ").push_bind(first_id_at(since - ID_LEAD));
        }
        if let Some(until) = until {
            query.push(" AND time < ").push_bind(until).push(" AND id < ").push_bind(first_id_at(until + ID_LEAD));
        }
        if let Some(id) = id {
            query.push(" AND id = ").push_bind(id);
        }
        query.push(" ORDER BY id DESC LIMIT ").push_bind(page.limit());
        self.flush().await?;
        query.build_query_as().fetch_all(&self.pool).await.map_err(db_error)
    }

    /// A finished call's entry, if this key may read it.
    pub async fn call(&self, bearer: &Bearer, call_id: &str) -> Result<Entry> {
        let unknown = || not_found("there is no finished call with this id");
        let id: Uuid = call_id.parse().map_err(|_| unknown())?;
        self.flush().await?;
        let entry = sqlx::query_as("SELECT * FROM audit_log WHERE id = $1 AND action = 'call'").bind(id);
        let entry: Entry = entry.fetch_optional(&self.pool).await.map_err(db_error)?.ok_or_else(unknown)?;
        bearer.tenant(&entry.tenant)?;
        match bearer.kind() {
            KeyKind::Subject if entry.key_id != bearer.id() => Err(denied("this key did not make that call")),
            KeyKind::Backend if serde_json::from_str::<Value>(&entry.detail).map_err(internal)?["owner"] == true => {
                Err(denied("a backend key cannot read the owner's calls"))
            }
            _ => Ok(entry),
        }
    }

    /// A receipt of one of these tools: from the turn of `claim` if there is any, or else its conversation's latest.
    pub async fn best_receipt(&self, claim: &Entry, capability_id: &str, tools: &[String]) -> Result<Option<Entry>> {
        sqlx::query_as(
            "SELECT * FROM audit_log
             WHERE receipt AND tenant = $1 AND conversation_id = $2 AND capability_id = $3 AND tool = ANY($4)
             ORDER BY (session_id = $5 AND turn_id = $6) DESC, id DESC LIMIT 1",
        )
        .params((&claim.tenant, &claim.conversation_id, capability_id, tools, &claim.session_id, &claim.turn_id))
        .fetch_optional(&self.pool)
        .await
        .map_err(db_error)
    }
}
