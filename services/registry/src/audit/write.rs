//! Writes entries in groups, each with one statement.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use capmesh_platform::{Lifecycle, database::keep_writing, gather::gather};
use chrono::NaiveDate;
use sqlx::PgExecutor;
use tokio::{sync::mpsc::UnboundedReceiver, time::timeout};
use uuid::Uuid;

use super::{Audit, Entry, KeyResult, Queued, Uncounted};

const MAX_GROUP: usize = 1000;
/// How long a group that nobody waits for may grow.
const LINGER: Duration = Duration::from_millis(20);

pub(super) async fn write_groups(audit: Arc<Audit>, mut queue: UnboundedReceiver<Queued>, lifecycle: Lifecycle) {
    let mut group = Vec::new();
    loop {
        tokio::select! {
            biased;
            () = lifecycle.stopping(), if !queue.is_closed() => queue.close(),
            count = queue.recv_many(&mut group, MAX_GROUP) => if count == 0 { return },
        }
        if group.len() < MAX_GROUP && group.iter().all(|queued| queued.committed.is_none()) {
            let _ = timeout(LINGER, audit.queue.awaited.notified()).await;
        }
        gather().await;
        group.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP - group.len()));
        let (mut entries, mut results, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
        for queued in &mut group {
            let id = queued.entry.as_ref().map_or(Uuid::nil(), |entry| entry.id);
            entries.extend(queued.entry.take().inspect(|entry| audit.count(entry)));
            results.extend(queued.result.take().map(|result| (id, result)));
            waiting.extend(queued.committed.take().map(|committed| (id, committed)));
        }
        let stored = keep_writing(&lifecycle, "the audit log", || write(&audit.pool, &entries, &results)).await;
        group.clear();
        for (id, committed) in waiting {
            let _ = committed.send(stored.contains(&id));
        }
    }
}

/// Safe to repeat. It checks no bound, so it is for what must never be refused.
pub async fn insert(database: impl PgExecutor<'_>, entries: &[Entry]) -> sqlx::Result<()> {
    write(database, entries, &[]).await.map(drop)
}

/// Gives the calls whose results it has stored.
async fn write(
    database: impl PgExecutor<'_>,
    entries: &[Entry],
    results: &[(Uuid, KeyResult)],
) -> sqlx::Result<Vec<Uuid>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let texts = |field: fn(&Entry) -> &str| Vec::from_iter(entries.iter().map(|entry| storable(field(entry))));
    let usage = usage(entries);
    sqlx::query_scalar(
        "WITH logged AS (
             INSERT INTO audit_log (id, time, receipt, tenant, action, key_id, subject, caller_kind, caller_user_id,
                 session_id, conversation_id, turn_id, capability_id, tool, result, detail)
             SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
             ON CONFLICT DO NOTHING RETURNING true
         ), counted AS (
             INSERT INTO new_usage SELECT * FROM unnest($20, $21, $22, $23, $24, $25, $26) WHERE EXISTS (TABLE logged)
         ) SELECT store_results($17, $18, $19) WHERE cardinality($17) > 0",
    )
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.id)))
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.time)))
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.receipt)))
    .bind(texts(|entry| &entry.tenant))
    .bind(texts(|entry| &entry.action))
    .bind(texts(|entry| &entry.key_id))
    .bind(texts(|entry| &entry.subject))
    .bind(texts(|entry| &entry.caller_kind))
    .bind(texts(|entry| &entry.caller_user_id))
    .bind(texts(|entry| &entry.session_id))
    .bind(texts(|entry| &entry.conversation_id))
    .bind(texts(|entry| &entry.turn_id))
    .bind(texts(|entry| &entry.capability_id))
    .bind(texts(|entry| &entry.tool))
    .bind(texts(|entry| &entry.result))
    .bind(texts(|entry| &entry.detail))
    .bind(Vec::from_iter(results.iter().map(|(id, _)| id)))
    .bind(Vec::from_iter(results.iter().map(|(_, kept)| kept.outcome)))
    .bind(Vec::from_iter(results.iter().map(|(_, kept)| storable(&kept.result_json))))
    .bind(Vec::from_iter(usage.keys().map(|(_, [tenant, ..])| *tenant)))
    .bind(Vec::from_iter(usage.keys().map(|(day, _)| *day)))
    .bind(Vec::from_iter(usage.keys().map(|(_, [_, subject, ..])| *subject)))
    .bind(Vec::from_iter(usage.keys().map(|(_, [.., capability, _])| *capability)))
    .bind(Vec::from_iter(usage.keys().map(|(_, [.., tool])| storable(tool))))
    .bind(Vec::from_iter(usage.values().map(|(calls, _)| *calls)))
    .bind(Vec::from_iter(usage.values().map(|(_, credits)| *credits)))
    .fetch_all(database)
    .await
}

/// Calls and credits, by day, and by tenant, subject, capability and tool.
fn usage(entries: &[Entry]) -> BTreeMap<(NaiveDate, [&str; 4]), (i64, i64)> {
    let mut sums = BTreeMap::<_, (i64, i64)>::new();
    for (entry, Uncounted { owner, credits }) in entries.iter().filter_map(|entry| Some((entry, entry.uncounted?))) {
        let names = [&**entry.tenant, if owner { "owner" } else { &entry.subject }, &entry.capability_id, &entry.tool];
        let sum = sums.entry((entry.time.date_naive(), names)).or_default();
        *sum = (sum.0 + 1, sum.1 + credits);
    }
    sums
}

/// One NUL would make PostgreSQL refuse the whole group for ever.
fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}
