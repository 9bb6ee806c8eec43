//! The audit log. One task commits entries in groups; whoever needs theirs on disk waits for its group.

mod read;
mod stats;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    database::{db_error, keep_writing},
    error::{Reason, fail},
    identity::{Bearer, Scope},
    metrics,
    pool::Pool,
    shares::{Bounds, Share, Shares},
    sweep::Sweep,
};
use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::PgExecutor;
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    Result,
    retention::Retention,
    stored::{Kind, Stored},
};

const MAX_GROUP: usize = 1000;
const MAX_QUEUED_BYTES: usize = 16 << 10;
/// How long a group that nobody waits for may grow.
const LINGER: Duration = Duration::from_millis(20);
const WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct Entry {
    pub id: Uuid,
    pub time: DateTime<Utc>,
    pub tenant: Scope,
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
    pub fn new(action: &str, tenant: &Scope, key_id: &str, detail: Value) -> Self {
        Self {
            id: Uuid::now_v7(),
            time: Utc::now(),
            tenant: tenant.clone(),
            action: action.into(),
            key_id: key_id.into(),
            detail: detail.to_string(),
            ..Self::default()
        }
    }

    pub fn about(self, capability_id: &str) -> Self {
        Self { capability_id: capability_id.into(), ..self }
    }
}

struct Queued {
    entry: Option<Entry>,
    committed: Option<oneshot::Sender<()>>,
    _share: Share,
}

pub struct Audit {
    /// `places` bounds it.
    queue: mpsc::UnboundedSender<Queued>,
    places: Shares,
    pool: Pool,
    stored: Arc<Stored>,
    retention: Retention,
}

/// Room in the queue, taken before the work so that its entry cannot be turned away afterwards.
pub struct Place(mpsc::UnboundedSender<Queued>, Share);

impl Audit {
    /// `room` must be above the number of calls that may run, each of which reserves a place before its tool starts.
    pub fn start(
        pool: Pool,
        room: Bounds,
        stored: Arc<Stored>,
        retention: Retention,
        process: &Lifecycle,
    ) -> Arc<Self> {
        let ((queue, receiver), places) = (mpsc::unbounded_channel(), Shares::new(room));
        let audit = Arc::new(Self { queue, places: places.clone(), pool, stored, retention });
        process.spawn_background(write_groups(audit.clone(), receiver, process.clone()));
        metrics::gauge("capmesh_audit_queue", "Audit entries unwritten or reserved", move || places.total());
        audit
    }

    pub fn sweeps(&self) -> [Sweep; 2] {
        let kept = &self.retention;
        [("NOT receipt", kept.audit_retention), ("receipt", kept.receipt_retention)]
            .map(|(which, age)| Sweep::older_where("audit_log", "time", age, which, 5000))
    }

    /// For what a key does in a session.
    pub async fn place_for(&self, bearer: &Bearer, tenant: &str) -> Result<Place> {
        self.stored.check(Kind::Audit, tenant, bearer)?;
        self.take_place(tenant).await
    }

    /// For anything else that the current account does.
    pub async fn place(&self) -> Result<Place> {
        let tenant = Account::current().party;
        self.stored.check_audit_of_change(&tenant)?;
        self.take_place(&tenant).await
    }

    /// Writes the entry of a change within that change's transaction.
    pub async fn record(&self, database: impl PgExecutor<'_>, entry: Entry) -> Result<()> {
        self.stored.check_audit_of_change(&entry.tenant)?;
        self.count(&entry);
        insert(database, &[entry]).await.map_err(db_error)
    }

    /// A large entry would hold up its whole group, so it is written at once, on its tenant's own connections.
    pub async fn queue_any_size(&self, place: Place, entry: Entry) -> Result<()> {
        if entry.detail.len() > MAX_QUEUED_BYTES {
            return self.record(&self.pool, entry).await;
        }
        place.queue(entry);
        Ok(())
    }

    /// Waits until everything that this replica has queued can be read.
    pub async fn flush(&self) -> Result<()> {
        self.take_place(&Account::current().party).await?.send_and_wait(None).await
    }

    fn count(&self, entry: &Entry) {
        let life = if entry.receipt { self.retention.receipt_retention } else { self.retention.audit_retention };
        let bytes = entry.detail.len() + entry.subject.len() + entry.conversation_id.len() + entry.turn_id.len();
        self.stored.add(Kind::Audit, &entry.tenant, &entry.key_id, bytes, life);
    }

    async fn take_place(&self, tenant: &str) -> Result<Place> {
        if self.queue.is_closed() {
            return Err(fail(Reason::Overloaded, "the audit log takes no more entries"));
        }
        let share = match self.places.take(tenant, 1) {
            Ok(share) => share,
            Err(_) => Box::pin(self.places.wait(tenant, WAIT)).await?,
        };
        Ok(Place(self.queue.clone(), share))
    }
}

impl Place {
    pub fn queue(self, entry: Entry) {
        let _ = self.0.send(Queued { entry: Some(entry), committed: None, _share: self.1 });
    }

    /// After an error the entry stays queued.
    pub async fn commit(self, entry: Entry) -> Result<()> {
        self.send_and_wait(Some(entry)).await
    }

    async fn send_and_wait(self, entry: Option<Entry>) -> Result<()> {
        let (committed, done) = oneshot::channel();
        let _ = self.0.send(Queued { entry, committed: Some(committed), _share: self.1 });
        let done = timeout(WAIT, done).await.ok().and_then(Result::ok);
        done.ok_or_else(|| fail(Reason::CheckFailed, "the audit log could not be written"))
    }
}

async fn write_groups(audit: Arc<Audit>, mut queue: mpsc::UnboundedReceiver<Queued>, lifecycle: Lifecycle) {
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
        entries.iter().for_each(|entry| audit.count(entry));
        keep_writing(&lifecycle, "the audit log", || insert(&audit.pool, &entries)).await;
        for committed in group.drain(..).filter_map(|queued| queued.committed) {
            let _ = committed.send(());
        }
    }
}

/// Safe to repeat. It checks no bound, so it is for what must never be refused.
pub async fn insert(database: impl PgExecutor<'_>, entries: &[Entry]) -> sqlx::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    // One NUL would make PostgreSQL refuse the whole group for ever.
    let texts = |field: fn(&Entry) -> &str| -> Vec<String> {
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
