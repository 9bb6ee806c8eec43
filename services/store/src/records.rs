//! Changes to a collection's records. Each keeps the row counts and the tenant's bytes true in its own transaction.

use capmesh_manifest::{Manifest, Meter};
use capmesh_platform::database::{Sql, db_error};
use serde_json::Value;
use sqlx::Row;
use tonic::Status;
use uuid::Uuid;

use crate::partition::Partition;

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

    /// Gives the number of records changed: 0 or 1.
    pub async fn update(&self, manifest: &Manifest, id: &str, doc: &str) -> Result<i64, Status> {
        let doc = self.partition.store.limits.object("`doc`", doc)?;
        let Ok(id) = Uuid::parse_str(id) else { return Ok(0) };
        let mut write = self.partition.write().await?;
        let old = self
            .partition
            .query("SELECT subject, bytes FROM @.records WHERE tenant = $1 AND collection = $2 AND id = $3")
            .optional(&mut *write.tx, (&self.name, id))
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
            .one(&mut *write.tx, (id, doc, self.stamp(manifest, old.get(0)), ROW_OVERHEAD, old_bytes))
            .await?;
        // A tenant that is over a lowered limit can still shrink its documents.
        let new_bytes: i64 = row.get(0);
        if new_bytes > old_bytes {
            self.check_growth(new_bytes - ROW_OVERHEAD, row.get(1))?;
        }
        write.commit().await?;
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
        let mut write = self.partition.write().await?;
        let deleted = query.fetch_one(&mut *write.tx).await.map_err(db_error)?.get(0);
        write.commit().await?;
        Ok(deleted)
    }

    /// The fields that the host writes over the capability's own.
    pub fn stamp(&self, manifest: &Manifest, subject: &str) -> Value {
        let bare_id = subject.split_once(':').map_or("", |(_, id)| id);
        let fields = manifest.quotas.iter().filter_map(|quota| match &quota.meter {
            Meter::Rows { collection, subject_field } if *collection == self.name => subject_field.as_deref(),
            _ => None,
        });
        fields.map(|field| (field, bare_id)).collect()
    }

    /// Sizes are those of the stored text, which is what a query returns.
    fn check_growth(&self, document_bytes: i64, tenant_bytes: i64) -> Result<(), Status> {
        let limits = &self.partition.store.limits;
        if document_bytes > limits.store_max_document_bytes {
            return Err(limits.document_too_large());
        }
        if tenant_bytes > limits.store_max_tenant_bytes {
            return Err(limits.tenant_too_large());
        }
        Ok(())
    }
}
