//! Writes to a collection. Each keeps the row counts and the tenant's bytes true in its own transaction.

use capmesh_manifest::{Manifest, Meter, QuotaScope};
use capmesh_platform::{
    database::{Sql, db_error},
    error::{Reason, fail},
};
use capmesh_proto::common::v1::CallContext;
use serde_json::Value;
use sqlx::{PgConnection, Row};
use tonic::Status;
use uuid::Uuid;

use crate::{limits::over, meters, partition::Partition};

/// What a row costs beside its document, so that empty documents are bounded too.
pub const ROW_OVERHEAD: i64 = 256;

/// A collection that a capability may name.
pub struct Collection<'a> {
    pub partition: Partition<'a>,
    pub name: String,
}

pub enum Selection<'a> {
    Containing(&'a str),
    Id(&'a str),
}

impl<'a> Collection<'a> {
    pub fn new(partition: Partition<'a>, name: String) -> Result<Self, Status> {
        partition.store.limits.check_collection(&name)?;
        Ok(Self { partition, name })
    }

    pub async fn insert(&self, manifest: &Manifest, call: &CallContext, doc: &str) -> Result<Uuid, Status> {
        let limits = &self.partition.store.limits;
        let doc = limits.object("`doc`", doc)?;
        let id = Uuid::now_v7();
        let mut turn = self.partition.write().await?;
        self.spend_quotas(&mut turn.tx, manifest, call).await?;
        let row = self
            .partition
            .query(
                "WITH new AS (
                     SELECT doc, octet_length(doc::text)::bigint AS size FROM (SELECT $4::jsonb || $5::jsonb AS doc) d
                 ), used AS (
                     UPDATE @.usage SET bytes = bytes + size + $7, last_position = last_position + 1
                     FROM new WHERE tenant = $1 RETURNING bytes, last_position
                 ), inserted AS (
                     INSERT INTO @.records (id, tenant, subject, collection, doc, position, bytes)
                     SELECT $6, $1, $3, $2, doc, last_position, size + $7 FROM new, used
                 ), counted AS (
                     INSERT INTO @.counts AS c (tenant, subject, collection, records)
                     SELECT $1, subject, $2, 1 FROM (SELECT '' UNION SELECT $3) s (subject)
                     ON CONFLICT (tenant, subject, collection) DO UPDATE SET records = c.records + 1
                     RETURNING subject, records
                 )
                 SELECT size, bytes, CASE WHEN (SELECT records FROM counted WHERE subject = '') = 1
                     THEN (SELECT count(*) + 1 FROM @.counts WHERE tenant = $1 AND subject = '') ELSE 0 END
                 FROM new, used",
            )
            .params((&self.name, &call.subject, doc, self.stamp(manifest, &call.subject), id, ROW_OVERHEAD))
            .fetch_one(&mut *turn.tx)
            .await
            .map_err(db_error)?;
        if row.get::<i64, _>(2) > limits.store_max_collections {
            return Err(over("the tenant's store", limits.store_max_collections, "collections"));
        }
        self.check_growth(row.get(0), row.get(1))?;
        turn.commit().await?;
        Ok(id)
    }

    /// Gives the number of records changed: 0 or 1.
    pub async fn update(&self, manifest: &Manifest, id: &str, doc: &str) -> Result<i64, Status> {
        let doc = self.partition.store.limits.object("`doc`", doc)?;
        let Ok(id) = Uuid::parse_str(id) else { return Ok(0) };
        let mut turn = self.partition.write().await?;
        let old = self
            .partition
            .query("SELECT subject, bytes FROM @.records WHERE tenant = $1 AND collection = $2 AND id = $3")
            .optional(&mut *turn.tx, (&self.name, id))
            .await?;
        let Some(old) = old else { return Ok(0) };
        let old_bytes: i64 = old.get(1);
        let row = self
            .partition
            .query(
                "WITH new AS (
                     UPDATE @.records SET doc = d.doc, bytes = octet_length(d.doc::text) + $5
                     FROM (SELECT $3::jsonb || $4::jsonb AS doc) d WHERE tenant = $1 AND id = $2 RETURNING bytes
                 )
                 UPDATE @.usage u SET bytes = u.bytes + new.bytes - $6 FROM new WHERE tenant = $1
                 RETURNING new.bytes, u.bytes",
            )
            .one(&mut *turn.tx, (id, doc, self.stamp(manifest, old.get(0)), ROW_OVERHEAD, old_bytes))
            .await?;
        // A tenant that is over a lowered limit can still shrink its documents.
        let new_bytes: i64 = row.get(0);
        if new_bytes > old_bytes {
            self.check_growth(new_bytes - ROW_OVERHEAD, row.get(1))?;
        }
        turn.commit().await?;
        Ok(1)
    }

    pub async fn delete(&self, selection: Selection<'_>) -> Result<i64, Status> {
        macro_rules! delete_where {
            ($condition:literal) => {
                self.partition
                    .query(concat!(
                        "WITH gone AS (DELETE FROM @.records WHERE tenant = $1 AND collection = $2 AND ",
                        $condition,
                        " RETURNING subject, bytes
                         ), freed AS (
                             UPDATE @.usage SET bytes = bytes - (SELECT coalesce(sum(bytes), 0) FROM gone)
                             WHERE tenant = $1
                         ), lost AS (
                             SELECT subject, count(*) AS records FROM gone WHERE subject <> '' GROUP BY subject
                             UNION ALL SELECT '', count(*) FROM gone
                         ), lowered AS (
                             UPDATE @.counts c SET records = c.records - lost.records FROM lost
                             WHERE (tenant, c.subject, collection) = ($1, lost.subject, $2) AND c.records > lost.records
                         ), emptied AS (
                             DELETE FROM @.counts c USING lost
                             WHERE (tenant, c.subject, collection) = ($1, lost.subject, $2) AND c.records = lost.records
                         )
                         SELECT count(*) FROM gone"
                    ))
                    .bind(&self.name)
            };
        }
        let query = match selection {
            Selection::Containing(filter) => {
                delete_where!("doc @> $3::jsonb").bind(self.partition.store.limits.object("`filter`", filter)?)
            }
            Selection::Id(id) => match Uuid::parse_str(id) {
                Ok(id) => delete_where!("id = $3").bind(id),
                Err(_) => return Ok(0),
            },
        };
        let mut turn = self.partition.write().await?;
        let deleted = query.fetch_one(&mut *turn.tx).await.map_err(db_error)?.get(0);
        turn.commit().await?;
        Ok(deleted)
    }

    /// Checks one more row against each limit that travels with the call, and uses up the call's holds for it.
    async fn spend_quotas(&self, tx: &mut PgConnection, manifest: &Manifest, call: &CallContext) -> Result<(), Status> {
        for quota in &manifest.quotas {
            let counts_here = matches!(&quota.meter, Meter::Rows { collection, .. } if *collection == self.name);
            let limit = call.limits.iter().find(|limit| counts_here && limit.name == quota.name);
            let Some(limit) = limit.map(|limit| limit.limit) else { continue };
            let subject = match quota.scope {
                QuotaScope::Subject if call.subject.is_empty() => continue,
                QuotaScope::Subject => call.subject.as_str(),
                QuotaScope::Tenant => "",
            };
            let had_hold = meters::use_hold(&self.partition, tx, &call.call_id, &quota.name).await?;
            let level = meters::rows(&self.partition, tx, &quota.name, subject, &self.name).await?;
            let promised = if had_hold { 0 } else { level.held };
            if level.used + promised >= limit {
                let message = format!("the quota `{}` allows {limit} records, and none is left", quota.name);
                return Err(fail(Reason::QuotaExhausted, message));
            }
        }
        Ok(())
    }

    /// The fields that the host writes over the capability's own.
    fn stamp(&self, manifest: &Manifest, subject: &str) -> String {
        let bare_id = subject.split_once(':').map_or("", |(_, id)| id);
        let fields = manifest.quotas.iter().filter_map(|quota| match &quota.meter {
            Meter::Rows { collection, subject_field } if *collection == self.name => subject_field.as_deref(),
            _ => None,
        });
        fields.map(|field| (field, bare_id)).collect::<Value>().to_string()
    }

    /// Sizes are those of the stored text, which is what a query returns.
    fn check_growth(&self, document_bytes: i64, tenant_bytes: i64) -> Result<(), Status> {
        let limits = &self.partition.store.limits;
        if document_bytes > limits.store_max_document_bytes {
            return Err(over("`doc`, as stored,", limits.store_max_document_bytes, "bytes"));
        }
        if tenant_bytes > limits.store_max_tenant_bytes {
            return Err(over("the tenant's store", limits.store_max_tenant_bytes, "bytes"));
        }
        Ok(())
    }
}
