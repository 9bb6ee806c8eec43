//! The arguments and results of calls, for the tenants that ask for them to be kept.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    batch::{Batches, OF_ONE_TENANT},
    cipher::Cipher,
    database::Sql,
    error::internal,
    heavy,
    identity::{Bearer, Scope},
    sweep::Sweep,
    tenant_data::Export,
};
use capmesh_proto::registry::v1::{GetCallResponse, KeyKind, Outcome};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::{Base, Result, outcome, stored::Kind};

/// Of the arguments, and of the result.
const MAX_BYTES: usize = 256 << 10;

#[derive(sqlx::FromRow)]
struct Row {
    call_id: Uuid,
    expires_at: DateTime<Utc>,
    sealed: Vec<u8>,
}

/// Stored as JSON, so a new field needs a default. A part that is not recorded is empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Contents {
    arguments_json: String,
    result_json: String,
    truncated: bool,
}

pub struct Records {
    base: Base,
    writes: Arc<Batches<Scope, Row, ()>>,
}

impl Records {
    pub fn new(base: &Base) -> Arc<Self> {
        let pool = base.pool.clone();
        let writes = Batches::new(OF_ONE_TENANT, move |tenant: Scope, rows: Vec<Row>| {
            let pool = pool.clone();
            Account::of_calls(&tenant).scope(async move {
                let (ids, ends): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.call_id, row.expires_at)).unzip();
                let insert = sqlx::query("INSERT INTO call_records SELECT $1, * FROM unnest($2, $3, $4)");
                insert.run(&pool, (&tenant, ids, ends, Vec::from_iter(rows.iter().map(|row| &row.sealed)))).await?;
                Ok(vec![(); rows.len()])
            })
        });
        Arc::new(Self { base: base.clone(), writes })
    }

    pub fn sweep() -> Sweep {
        Sweep::older_where("call_records", "expires_at", Duration::ZERO, "true", 500)
    }

    pub async fn keep(
        &self,
        bearer: &Bearer,
        tenant: &Scope,
        call_id: Uuid,
        parts: [&str; 2],
        ttl: Duration,
    ) -> Result<()> {
        self.base.stored.check(Kind::Records, tenant, bearer)?;
        let [arguments_json, result_json] = parts.map(|json| match json.len() > MAX_BYTES {
            true => json!({"truncated": json.len(), "start": &json[..json.floor_char_boundary(MAX_BYTES)]}).to_string(),
            false => json.into(),
        });
        let contents =
            Contents { arguments_json, result_json, truncated: parts.iter().any(|json| json.len() > MAX_BYTES) };
        let plain = serde_json::to_vec(&contents).map_err(internal)?;
        let sealed = self.base.vault.for_sealing(tenant).await?.seal(&["record", &call_id.to_string()], &plain);
        self.base.stored.add(Kind::Records, tenant, bearer.id(), sealed.len(), ttl);
        self.writes.submit(tenant.clone(), tenant, Row { call_id, expires_at: Utc::now() + ttl, sealed }).await
    }

    /// Adds what is recorded to a call that the key may read.
    pub async fn complete(&self, bearer: &Bearer, mut call: GetCallResponse) -> Result<GetCallResponse> {
        let (tenant, id) = (bearer.tenant(&call.tenant)?, call.call_id.parse::<Uuid>().map_err(internal)?);
        let read =
            sqlx::query_as("SELECT * FROM call_records WHERE (tenant, call_id) = ($1, $2) AND expires_at > now()");
        let row: Option<Row> = read.optional(&self.base.pool, (&tenant, id)).await?;
        let Some(row) = row.filter(|_| bearer.kind() != KeyKind::Viewer) else { return Ok(call) };
        heavy::begin_if_large(row.sealed.len()).await;
        let Contents { arguments_json, result_json, truncated } =
            row.open(&self.base.vault.for_opening(&tenant).await?);
        if call.result_json.is_empty() && !result_json.is_empty() {
            let judged = outcome::judge(result_json, call.outcome() == Outcome::Succeeded);
            (call.result_json, call.code, call.message) = (judged.result_json, judged.code, judged.message);
        }
        Ok(GetCallResponse { arguments_json, truncated, ..call })
    }

    pub async fn export(&self, export: &mut Export) -> Result<()> {
        let (tenant, mut after) = (export.tenant.clone(), Uuid::nil());
        let mut known = None;
        loop {
            let page = "SELECT * FROM call_records WHERE tenant = $1 AND call_id > $2 AND expires_at > now() ORDER BY call_id LIMIT 64";
            let rows: Vec<Row> = sqlx::query_as(page).all(&self.base.pool, (&tenant, after)).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.call_id;
            let cipher = match known.take() {
                Some(cipher) => cipher,
                None => self.base.vault.for_opening(&tenant).await?,
            };
            for row in rows {
                let mut line = json!(row.open(&cipher));
                (line["tenant"], line["call_id"], line["expires_at"]) =
                    (json!(tenant), json!(row.call_id), json!(row.expires_at));
                export.row("", "call_records", &line.to_string()).await?;
            }
            known = Some(cipher);
        }
    }
}

impl Row {
    /// Empty if its encryption key is gone.
    fn open(&self, cipher: &Cipher) -> Contents {
        let plain = cipher.open(&["record", &self.call_id.to_string()], &self.sealed);
        let plain =
            plain.inspect_err(|error| tracing::warn!(%error, call = %self.call_id, "a recorded call does not open"));
        plain.ok().and_then(|plain| serde_json::from_slice(&plain).ok()).unwrap_or_default()
    }
}
