//! A connection pool in which the current [account](crate::account) gets only its share.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use sqlx::{
    Connection, Either, Execute, Executor, PgConnection, PgPool, PgTransaction, Postgres, SqlStr,
    pool::PoolConnection,
    postgres::{PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};
use tonic::Status;

use crate::{
    account::{Account, Purpose},
    shares::{Bounds, Share, Shares},
};

const CALL_WAIT: Duration = Duration::from_secs(10);
const MANAGEMENT_WAIT: Duration = Duration::from_secs(20);
/// For one tenant's management requests, and for one address's unknown credentials.
const MAX_WAITING: usize = 256;
const KEPT_AT_HAND: Duration = Duration::from_millis(250);

/// Whoever holds one of its connections must not ask for another, since a share may be of one.
#[derive(Clone)]
pub struct Pool {
    connections: PgPool,
    calls: Shares,
    management: Shares,
    sign_in: Shares,
    /// Connections whose statements have just ended. sqlx would ping each one that it got back. `None` while no task
    /// is there to return them.
    at_hand: Arc<Mutex<Option<Vec<PoolConnection<Postgres>>>>>,
}

/// A connection or a transaction, with the share that it takes.
pub struct Held<C: DerefMut<Target = PgConnection> + Send + 'static>(Option<(C, Share)>);

pub type Transaction = Held<PgTransaction<'static>>;

impl Pool {
    /// Management and signing in get a quarter of the connections each, so at least half are always there for calls.
    pub(crate) fn new(connections: PgPool) -> Self {
        let all = connections.options().get_max_connections() as usize;
        let quarter = all.div_ceil(4);
        let limited = |what, per| Shares::new(Bounds { what, per, each: 1, all: quarter, waiting: MAX_WAITING });
        Self {
            connections,
            calls: Shares::new(Bounds::per_tenant("database connections", quarter, all)),
            management: limited("database connections for management", "tenant"),
            sign_in: limited("database connections for unknown credentials", "address"),
            at_hand: Arc::default(),
        }
    }

    /// How many connections are in use.
    pub(crate) fn busy(&self) -> usize {
        let idle = self.connections.num_idle() + self.at_hand.lock().as_ref().map_or(0, Vec::len);
        (self.connections.size() as usize).saturating_sub(idle)
    }

    /// For work that has a bound of its own.
    pub fn unshared(&self) -> &PgPool {
        &self.connections
    }

    pub async fn acquire(&self) -> sqlx::Result<Held<PoolConnection<Postgres>>> {
        let share = self.share().await?;
        let at_hand = self.at_hand.lock().as_mut().and_then(Vec::pop);
        let connection = match at_hand {
            Some(connection) => connection,
            None => self.connections.acquire().await?,
        };
        Ok(Held(Some((connection, share))))
    }

    /// For a connection on which no statement is running.
    fn keep_at_hand(&self, held: Held<PoolConnection<Postgres>>) {
        let ((connection, _share), all) = (held.into_parts(), &self.connections);
        // Someone may be waiting for it.
        if all.num_idle() == 0 && all.size() >= all.options().get_max_connections() {
            return;
        }
        let return_later = || {
            let at_hand = self.at_hand.clone();
            tokio::spawn(tokio::time::sleep(KEPT_AT_HAND).map(move |()| drop(at_hand.lock().take())));
            Vec::new()
        };
        self.at_hand.lock().get_or_insert_with(return_later).push(connection);
    }

    pub async fn begin(&self) -> sqlx::Result<Transaction> {
        self.begin_with("BEGIN").await
    }

    pub async fn begin_with(&self, statement: &'static str) -> sqlx::Result<Transaction> {
        let share = self.share().await?;
        // sqlx begins a transaction only on a connection that it has got back.
        drop(self.at_hand.lock().as_mut().and_then(Vec::pop));
        Ok(Held(Some((self.connections.begin_with(statement).await?, share))))
    }

    async fn share(&self) -> sqlx::Result<Share> {
        let Account { party, purpose, .. } = Account::current();
        let (shares, patience) = match purpose {
            Purpose::Calls => (&self.calls, CALL_WAIT),
            Purpose::Management => (&self.management, MANAGEMENT_WAIT),
            Purpose::SignIn => (&self.sign_in, CALL_WAIT),
        };
        shares.wait(&party, patience).await.map_err(|refusal| sqlx::Error::AnyDriverError(refusal.into()))
    }
}

/// The refusal within an error of a [`Pool`], if the account was over its share.
pub fn over_share(error: &sqlx::Error) -> Option<&Status> {
    if let sqlx::Error::AnyDriverError(cause) = error { cause.downcast_ref() } else { None }
}

impl<C: DerefMut<Target = PgConnection> + Send + 'static> Held<C> {
    /// For a connection on which no statement is running.
    fn into_parts(mut self) -> (C, Share) {
        self.0.take().expect("it is there until it is dropped")
    }
}

impl Transaction {
    pub async fn commit(self) -> sqlx::Result<()> {
        let (transaction, _share) = self.into_parts();
        transaction.commit().await
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        let (transaction, _share) = self.into_parts();
        transaction.rollback().await
    }
}

impl<C: DerefMut<Target = PgConnection> + Send + 'static> Drop for Held<C> {
    /// PostgreSQL runs a statement to its end when the caller has gone. Were the share free before that, a tenant
    /// could take the whole pool by hanging up.
    fn drop(&mut self) {
        if let Some((mut connection, share)) = self.0.take() {
            tokio::spawn(async move {
                let _ = connection.ping().await;
                drop((connection, share));
            });
        }
    }
}

impl<C: DerefMut<Target = PgConnection> + Send + 'static> Deref for Held<C> {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0.as_ref().expect("it is there until it is dropped").0
    }
}

impl<C: DerefMut<Target = PgConnection> + Send + 'static> DerefMut for Held<C> {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0.as_mut().expect("it is there until it is dropped").0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.connections.fmt(out)
    }
}

impl<'p> Executor<'p> for &Pool {
    type Database = Postgres;

    /// Reads the whole result first, so that a slow reader holds no connection.
    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        E: 'q + Execute<'q, Postgres>,
    {
        let pool = self.clone();
        let whole = async move {
            let mut connection = pool.acquire().await?;
            let results: Vec<_> = connection.fetch_many(query).try_collect().await?;
            pool.keep_at_hand(connection);
            Ok(stream::iter(results).map(Ok))
        };
        whole.try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        E: 'q + Execute<'q, Postgres>,
    {
        let pool = self.clone();
        async move {
            let mut connection = pool.acquire().await?;
            connection.fetch_optional(query).await.inspect(|_| pool.keep_at_hand(connection))
        }
        .boxed()
    }

    fn prepare_with<'e>(self, sql: SqlStr, parameters: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        let pool = self.clone();
        async move { pool.acquire().await?.prepare_with(sql, parameters).await }.boxed()
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<sqlx::Describe<Postgres>>> {
        self.connections.describe(sql)
    }
}
