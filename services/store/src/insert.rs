//! Inserts. Those of one tenant that wait together share a commit, and each is checked and counted on its own.

use std::sync::Arc;

use capmesh_manifest::{Manifest, Meter, QuotaScope};
use capmesh_platform::{
    account::Account,
    batch::{Batches, MAX_ITEM_BYTES, Turns},
    database::Sql,
    error::{Reason, fail, internal, reason_of},
    pool::Pool,
};
use capmesh_proto::common::v1::CallContext;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::types::Json;
use tonic::Status;
use uuid::Uuid;

use crate::{
    Limits,
    limits::over,
    partition::Lane,
    records::{Collection, ROW_OVERHEAD},
};

pub type Inserts = Batches<Lane, Arc<Insert>, Result<(), Status>>;

/// A request of the layout's `insert_records`.
#[derive(Serialize)]
pub struct Insert {
    id: Uuid,
    call: String,
    subject: String,
    collection: String,
    stamp: Value,
    quotas: Vec<Limit>,
    #[serde(skip)]
    doc: String,
}

#[derive(Serialize)]
struct Limit {
    quota: String,
    subject: String,
    limit: i64,
}

pub fn batches(pool: &Pool, limits: &Limits, turns: Turns<Lane>) -> Arc<Inserts> {
    let (pool, limits) = (pool.clone(), limits.clone());
    Batches::in_turns(turns, move |lane: Lane, inserts: Vec<_>| {
        let (pool, limits) = (pool.clone(), limits.clone());
        Account::of_calls(&lane.1).scope(async move { write(&pool, &limits, &lane, &inserts).await })
    })
}

impl Collection<'_> {
    pub async fn insert(&self, manifest: &Manifest, call: CallContext, doc: &str) -> Result<Uuid, Status> {
        let (store, lane, id) = (self.partition.store, self.partition.lane(), Uuid::now_v7());
        let insert = Arc::new(Insert {
            id,
            doc: store.limits.object("`doc`", doc)?.into(),
            stamp: self.stamp(manifest, &call.subject),
            quotas: self.limits(manifest, &call),
            collection: self.name.clone(),
            call: call.call_id,
            subject: call.subject,
        });
        if doc.len() <= MAX_ITEM_BYTES {
            match store.inserts.submit(lane.clone(), &lane.1, insert.clone()).await {
                // PostgreSQL has refused the whole batch, perhaps for another document.
                Err(failure) if matches!(reason_of(&failure), Some(Reason::InvalidInput | Reason::Internal)) => {}
                verdict => return verdict.flatten().map(|()| id),
            }
        }
        let _writer = self.partition.queue_to_write().await?;
        write(&store.pool, &store.limits, &lane, &[insert]).await?.into_iter().collect::<Result<(), _>>().map(|()| id)
    }

    /// The limits that travel with the call, of the quotas that count this collection.
    fn limits(&self, manifest: &Manifest, call: &CallContext) -> Vec<Limit> {
        let counts_here = |meter: &Meter| matches!(meter, Meter::Rows { collection, .. } if *collection == self.name);
        let quotas = manifest.quotas.iter().filter(|quota| counts_here(&quota.meter)).filter_map(|quota| {
            let limit = call.limits.iter().find(|limit| limit.name == quota.name)?.limit;
            let subject = match quota.scope {
                QuotaScope::Subject => Some(call.subject.clone()).filter(|subject| !subject.is_empty())?,
                QuotaScope::Tenant => String::new(),
            };
            Some(Limit { quota: quota.name.clone(), subject, limit })
        });
        quotas.collect()
    }
}

async fn write(
    pool: &Pool,
    limits: &Limits,
    (schema, tenant): &Lane,
    inserts: &[Arc<Insert>],
) -> Result<Vec<Result<(), Status>>, Status> {
    let bounds = json!({
        "collections": limits.store_max_collections,
        "document": limits.store_max_document_bytes,
        "tenant": limits.store_max_tenant_bytes,
        "overhead": ROW_OVERHEAD,
    });
    let docs = Vec::from_iter(inserts.iter().map(|insert| &insert.doc));
    let query = sqlx::query_as(schema.sql("SELECT * FROM @.insert_records($1, $2, $3, $4)"));
    let verdicts: Vec<(String, i32)> = query.all(pool, (tenant, Json(inserts), docs, bounds)).await?;
    let judge = |((verdict, index), insert): ((String, i32), &Arc<Insert>)| match (
        &*verdict,
        insert.quotas.get(index as usize),
    ) {
        ("inserted", _) => Ok(()),
        ("quota", Some(Limit { quota, limit, .. })) => {
            Err(fail(Reason::QuotaExhausted, format!("the quota `{quota}` allows {limit} records, and none is left")))
        }
        ("collections", _) => Err(over("the tenant's store", limits.store_max_collections, "collections")),
        ("document", _) => Err(limits.document_too_large()),
        ("tenant", _) => Err(limits.tenant_too_large()),
        _ => Err(internal(format!("an insert has the verdict `{verdict}`"))),
    };
    Ok(verdicts.into_iter().zip(inserts).map(judge).collect())
}
