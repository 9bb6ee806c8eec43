//! The audit log. One task commits entries in groups; whoever needs theirs on disk waits for its group.

mod read;
mod stats;
mod write;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    batch::MAX_ITEM_BYTES,
    database::db_error,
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
    sync::{Notify, mpsc, oneshot},
    time::timeout,
};
use uuid::Uuid;

pub use self::write::insert;
use self::write::write_groups;
use crate::{
    Result,
    retention::Retention,
    stored::{Kind, Stored},
};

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
    /// For a call that ran and has yet to be counted as usage.
    #[sqlx(skip)]
    pub uncounted: Option<Uncounted>,
}

#[derive(Clone, Copy, Debug)]
pub struct Uncounted {
    pub owner: bool,
    pub credits: i64,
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

/// What a call's idempotency key is to keep. It shares the commit of the call's entry.
pub struct KeyResult {
    pub outcome: &'static str,
    pub result_json: String,
}

struct Queued {
    entry: Option<Entry>,
    result: Option<KeyResult>,
    /// Learns whether the result was stored.
    committed: Option<oneshot::Sender<bool>>,
    _share: Share,
}

struct Queue {
    /// The places bound it.
    entries: mpsc::UnboundedSender<Queued>,
    /// Somebody waits for one of them.
    awaited: Notify,
}

pub struct Audit {
    queue: Arc<Queue>,
    places: Shares,
    pool: Pool,
    stored: Arc<Stored>,
    retention: Retention,
}

/// Room in the queue, taken before the work so that its entry cannot be turned away afterwards.
pub struct Place(Arc<Queue>, Share);

impl Audit {
    /// `room` must be above the number of calls that may run, each of which reserves a place before its tool starts.
    pub fn start(
        pool: Pool,
        room: Bounds,
        stored: Arc<Stored>,
        retention: Retention,
        lifecycle: &Lifecycle,
    ) -> Arc<Self> {
        let ((entries, receiver), places) = (mpsc::unbounded_channel(), Shares::new(room));
        let queue = Arc::new(Queue { entries, awaited: Notify::new() });
        let audit = Arc::new(Self { queue, places: places.clone(), pool, stored, retention });
        lifecycle.spawn_background(write_groups(audit.clone(), receiver, lifecycle.clone()));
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
        if entry.detail.len() > MAX_ITEM_BYTES {
            return self.record(&self.pool, entry).await;
        }
        place.queue(entry);
        Ok(())
    }

    /// Waits until everything that this replica has queued can be read.
    pub async fn flush(&self) -> Result<()> {
        self.take_place(&Account::current().party).await?.send_and_wait(None, None).await.map(drop)
    }

    fn count(&self, entry: &Entry) {
        let life = if entry.receipt { self.retention.receipt_retention } else { self.retention.audit_retention };
        let bytes = entry.detail.len() + entry.subject.len() + entry.conversation_id.len() + entry.turn_id.len();
        self.stored.add(Kind::Audit, &entry.tenant, &entry.key_id, bytes, life);
    }

    async fn take_place(&self, tenant: &str) -> Result<Place> {
        if self.queue.entries.is_closed() {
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
        let _ = self.0.entries.send(Queued { entry: Some(entry), result: None, committed: None, _share: self.1 });
    }

    /// After an error the entry stays queued.
    pub async fn commit(self, entry: Entry) -> Result<()> {
        self.send_and_wait(Some(entry), None).await.map(drop)
    }

    /// Says whether the result was stored too, which it is not while its row is locked.
    pub async fn commit_with(self, entry: Entry, result: KeyResult) -> Result<bool> {
        self.send_and_wait(Some(entry), Some(result)).await
    }

    async fn send_and_wait(self, entry: Option<Entry>, result: Option<KeyResult>) -> Result<bool> {
        let (committed, done) = oneshot::channel();
        let _ = self.0.entries.send(Queued { entry, result, committed: Some(committed), _share: self.1 });
        self.0.awaited.notify_one();
        let done = timeout(WAIT, done).await.ok().and_then(Result::ok);
        done.ok_or_else(|| fail(Reason::CheckFailed, "the audit log could not be written"))
    }
}
