//! The stream for backends.
//!
//! Transactions commit in any order, so a number drawn while publishing could appear behind a reader's cursor. An event
//! gets its position only once it is committed, under one lock, and readers see only events that have one.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    database::{Sql, db_error},
    error::{Reason, fail, invalid, not_found},
    identity::Scope,
    shares::{Bounds, Share},
};
use futures::future::BoxFuture;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Event, Events, OUTAGE_PAUSE, POLL};
use crate::Result;

const OF_A_TENANT: Bounds = Bounds::per_tenant("event streams", 128, 1024);
pub const STREAMS: [Bounds; 2] = [OF_A_TENANT, Bounds { per: "key", each: 32, ..OF_A_TENANT }];
/// The events that a stream holds in memory.
const BATCH: i64 = 32;
const PLACED_AT_ONCE: i64 = 1000;
/// How soon a stream without events notices that its key is revoked.
const KEY_CHECK: Duration = Duration::from_secs(5);

/// No `tenant`, and an empty `source` or `event_type` matches everything.
pub struct Selection {
    pub key_id: String,
    /// The stream lasts only while this passes.
    pub check_key: Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
    pub tenant: Option<Scope>,
    pub source: String,
    pub event_type: String,
    pub follow: bool,
}

#[derive(sqlx::FromRow)]
pub struct Placed {
    pub position: i64,
    #[sqlx(flatten)]
    pub event: Event,
}

/// One of the open streams, until it is dropped.
struct Reader {
    events: Arc<Events>,
    selection: Selection,
    _shares: [Share; 2],
}

impl Events {
    pub(super) async fn keep_placing(self: Arc<Self>) {
        loop {
            if let Err(error) = self.place_events().await {
                tracing::warn!(%error, "cannot give events their positions");
                sleep(OUTAGE_PAUSE).await;
            }
            let _ = timeout(POLL, self.published.notified()).await;
        }
    }

    /// Gives a position to every event that is committed, and returns the last one given.
    async fn place_events(&self) -> sqlx::Result<i64> {
        let look = "SELECT position, EXISTS (SELECT FROM events WHERE position IS NULL) FROM event_head";
        let (mut head, mut more): (i64, bool) = sqlx::query_as(look).fetch_one(&self.pool).await?;
        while more {
            let mut transaction = self.pool.begin().await?;
            let before: i64 =
                sqlx::query_scalar("SELECT position FROM event_head FOR UPDATE").fetch_one(&mut *transaction).await?;
            head = sqlx::query_scalar(
                "WITH batch AS (SELECT id, serial FROM events WHERE position IS NULL ORDER BY serial LIMIT $2),
                 placed AS (
                     UPDATE events SET position = $1 + rank
                     FROM (SELECT id, row_number() OVER (ORDER BY serial) AS rank FROM batch) ranked
                     WHERE events.id = ranked.id
                 )
                 UPDATE event_head SET position = $1 + (SELECT count(*) FROM batch) RETURNING position",
            )
            .params((before, PLACED_AT_ONCE))
            .fetch_one(&mut *transaction)
            .await?;
            transaction.commit().await?;
            more = head - before == PLACED_AT_ONCE;
        }
        self.head.send_if_modified(|known| std::mem::replace(known, head.max(*known)) < head);
        Ok(head)
    }

    pub async fn open_stream(
        self: &Arc<Self>,
        selection: Selection,
        cursor: &str,
    ) -> Result<ReceiverStream<Result<Placed>>> {
        let [by_tenant, by_key] = &self.streams;
        let _shares = [by_tenant.take(&Account::current().party, 1)?, by_key.take(&selection.key_id, 1)?];
        let reader = Reader { events: self.clone(), selection, _shares };
        let head = self.place_events().await.map_err(db_error)?;
        let known = cursor.parse().ok().filter(|after| (0..=head).contains(after));
        let unknown = || invalid("the cursor is not one that this mesh gave");
        let after = (!cursor.is_empty()).then(|| known.ok_or_else(unknown)).transpose()?;
        reader.check(after).await?;
        let (sender, receiver) = mpsc::channel(1);
        self.lifecycle.spawn_until_stopped(Account::of_calls(&Account::current().party).scope(async move {
            let end = tokio::select! {
                end = reader.send_all(after, head, &sender) => end,
                () = sender.closed() => Ok(()),
                () = reader.events.lifecycle.draining() => {
                    Err(fail(Reason::ServiceUnavailable, "this replica is stopping; resume from the last cursor"))
                }
            };
            if let Err(status) = end {
                let _ = sender.send(Err(status)).await;
            }
        }));
        Ok(ReceiverStream::new(receiver))
    }
}

impl Reader {
    /// Every position up to `head` is committed, so a batch that is not full has reached it.
    async fn send_all(
        &self,
        mut after: Option<i64>,
        mut head: i64,
        sender: &mpsc::Sender<Result<Placed>>,
    ) -> Result<()> {
        let mut heads = self.events.head.subscribe();
        loop {
            let batch = self.read(after.unwrap_or(0), head).await?;
            // After the read, so that whatever retention took from the batch is known.
            self.check(after).await?;
            let reached = batch.get(BATCH as usize - 1).map_or(head, |last| last.position);
            after = Some(reached);
            for placed in batch {
                let _ = sender.send(Ok(placed)).await;
            }
            if reached == head {
                if !self.selection.follow {
                    return Ok(());
                }
                let _ = timeout(KEY_CHECK, heads.wait_for(|known| *known > head)).await;
                head = head.max(*heads.borrow());
            }
        }
    }

    async fn read(&self, after: i64, head: i64) -> Result<Vec<Placed>> {
        let Selection { tenant, source, event_type, .. } = &self.selection;
        let mut query = sqlx::QueryBuilder::new("SELECT * FROM events WHERE position > ");
        query.push_bind(after).push(" AND position <= ").push_bind(head);
        for (column, value) in
            [("tenant", tenant.as_ref().map_or("", |tenant| tenant)), ("source", source), ("type", event_type)]
        {
            if !value.is_empty() {
                query.push(format_args!(" AND {column} = ")).push_bind(value);
            }
        }
        query.push(" ORDER BY position LIMIT ").push_bind(BATCH);
        query.build_query_as().fetch_all(&self.events.pool).await.map_err(db_error)
    }

    async fn check(&self, after: Option<i64>) -> Result<()> {
        (self.selection.check_key)().await?;
        let trimmed = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM event_trims WHERE tenant = coalesce($1, tenant) AND position > $2)",
        );
        match trimmed.one(&self.events.pool, (&self.selection.tenant, after)).await? {
            true => Err(not_found("events after this cursor are no longer kept; start again without one")),
            false => Ok(()),
        }
    }
}
