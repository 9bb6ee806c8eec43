//! The audit log. One task commits entries in groups; whoever needs theirs on disk waits for its group.

mod grpc;
mod stats;

use std::time::Duration;

use capmesh_platform::{
    Lifecycle,
    database::keep_writing,
    error::{Reason, fail},
    identity::Bearer,
    metrics,
};
use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{PgExecutor, PgPool};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{Result, session::Session};

/// Above the number of calls that may run, each of which reserves a place before its tool starts.
const QUEUE: usize = (crate::call::MAX_DEPTH + 4) * crate::call::MAX_RUNNING;
const MAX_GROUP: usize = 1000;
/// How long a group that nobody waits for may grow.
const LINGER: Duration = Duration::from_millis(20);
const WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct Entry {
    pub id: Uuid,
    pub time: DateTime<Utc>,
    pub tenant: String,
    pub action: String,
    pub key_id: String,
    pub subject: String,
    pub caller_kind: String,
    pub caller_user_id: String,
    pub session_id: String,
    pub conversation_id: String,
    pub turn_id: String,
    pub capability_id: String,
    pub tool: String,
    pub result: String,
    pub receipt: bool,
    pub detail: String,
}

impl Entry {
    pub fn new(action: &str, tenant: &str, key_id: &str, detail: Value) -> Self {
        Self {
            id: Uuid::now_v7(),
            time: Utc::now(),
            tenant: tenant.into(),
            action: action.into(),
            key_id: key_id.into(),
            detail: detail.to_string(),
            ..Self::default()
        }
    }

    pub fn in_session(action: &str, bearer: &Bearer, session: &Session, detail: Value) -> Self {
        Self {
            subject: session.subject.clone(),
            caller_kind: session.caller_kind.clone(),
            caller_user_id: session.caller_user_id.clone(),
            session_id: session.id.clone(),
            conversation_id: session.conversation_id.clone(),
            ..Self::new(action, &session.tenant, bearer.id(), detail)
        }
    }

    pub fn about(self, capability_id: &str) -> Self {
        Self { capability_id: capability_id.into(), ..self }
    }
}

struct Queued {
    entry: Option<Entry>,
    committed: Option<oneshot::Sender<()>>,
}

pub struct Log(mpsc::Sender<Queued>);

/// Room in the queue, taken before the work so that its entry cannot be turned away afterwards.
pub struct Place(mpsc::OwnedPermit<Queued>);

impl Log {
    pub fn start(pool: PgPool, lifecycle: &Lifecycle) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        lifecycle.spawn_background(write_groups(pool, receiver, lifecycle.clone()));
        let queue = sender.clone();
        metrics::gauge("capmesh_audit_queue", "Audit entries unwritten or reserved", move || QUEUE - queue.capacity());
        Self(sender)
    }

    pub async fn place(&self) -> Result<Place> {
        let permit = timeout(WAIT, self.0.clone().reserve_owned()).await.ok().and_then(Result::ok);
        permit.map(Place).ok_or_else(|| fail(Reason::Overloaded, "the audit log cannot take more entries now"))
    }

    /// Waits until everything that this replica has queued can be read.
    pub async fn flush(&self) -> Result<()> {
        self.place().await?.send_and_wait(None).await
    }
}

impl Place {
    pub fn queue(self, entry: Entry) {
        self.0.send(Queued { entry: Some(entry), committed: None });
    }

    /// After an error the entry stays queued.
    pub async fn commit(self, entry: Entry) -> Result<()> {
        self.send_and_wait(Some(entry)).await
    }

    async fn send_and_wait(self, entry: Option<Entry>) -> Result<()> {
        let (committed, done) = oneshot::channel();
        self.0.send(Queued { entry, committed: Some(committed) });
        let done = timeout(WAIT, done).await.ok().and_then(Result::ok);
        done.ok_or_else(|| fail(Reason::CheckFailed, "the audit log could not be written"))
    }
}

async fn write_groups(pool: PgPool, mut queue: mpsc::Receiver<Queued>, lifecycle: Lifecycle) {
    let mut group = Vec::new();
    loop {
        tokio::select! {
            biased;
            () = lifecycle.stopping(), if !queue.is_closed() => queue.close(),
            count = queue.recv_many(&mut group, MAX_GROUP) => if count == 0 { return },
        }
        if group.len() < MAX_GROUP && group.iter().all(|queued| queued.committed.is_none()) {
            sleep(LINGER).await;
            group.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP));
        }
        let entries: Vec<_> = group.iter_mut().filter_map(|queued| queued.entry.take()).collect();
        keep_writing(&lifecycle, "the audit log", || insert(&pool, &entries)).await;
        for committed in group.drain(..).filter_map(|queued| queued.committed) {
            let _ = committed.send(());
        }
    }
}

/// Safe to repeat. Admin changes call this inside their own transaction.
pub async fn insert(database: impl PgExecutor<'_>, entries: &[Entry]) -> sqlx::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    // One NUL would make PostgreSQL refuse the whole group for ever.
    let texts = |field: fn(&Entry) -> &String| -> Vec<String> {
        entries.iter().map(|entry| field(entry).replace('\0', "\u{fffd}")).collect()
    };
    sqlx::query(
        "INSERT INTO audit_log (id, time, receipt, tenant, action, key_id, subject, caller_kind, caller_user_id,
             session_id, conversation_id, turn_id, capability_id, tool, result, detail)
         SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
         ON CONFLICT DO NOTHING",
    )
    .bind(entries.iter().map(|entry| entry.id).collect::<Vec<_>>())
    .bind(entries.iter().map(|entry| entry.time).collect::<Vec<_>>())
    .bind(entries.iter().map(|entry| entry.receipt).collect::<Vec<_>>())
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
    .execute(database)
    .await
    .map(drop)
}
