//! One tenant's share of one capability's schema, and the lock that its writes take.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use capmesh_platform::{
    batch::Turns,
    capability::CapabilityKey,
    database::db_error,
    error::{denied, invalid},
    identity::Scope,
    pool::{Pool, Transaction},
    schema::Schema,
    shares::{Bounds, Share, Shares},
};
use capmesh_proto::common::v1::Origin;
use quick_cache::sync::Cache;
use sqlx::{PgConnection, Postgres, postgres::PgArguments, query::Query};
use tonic::Status;

use crate::{
    Limits,
    insert::{self, Inserts},
    meters::Meters,
    schema,
};

/// How long a schema is taken to exist. Another replica may purge it meanwhile.
const KNOWN_FOR: Duration = Duration::from_secs(10);
const WRITE_WAIT: Duration = Duration::from_secs(30);
/// Short, because a batch with only per-call charges does not lock its partition, and so must not wait behind a blocked insert.
const TURN_WAIT: Duration = Duration::from_millis(100);

/// Whose writes share a batch.
pub type Lane = (Schema, Scope);

fn name((schema, tenant): &Lane) -> String {
    format!("{schema} {tenant}")
}

pub struct Store {
    pub pool: Pool,
    pub limits: Limits,
    pub meters: Meters,
    pub inserts: Arc<Inserts>,
    known: Cache<CapabilityKey, (Schema, Instant)>,
    /// Writers of one partition queue here and not in PostgreSQL, where they would tie up every connection.
    writers: Shares,
}

impl Store {
    pub fn new(pool: Pool, limits: Limits) -> Self {
        let writers = Shares::new(Bounds::one_at_a_time("writes at once", "capability of a tenant"));
        // Holds and inserts both take their partition's lock.
        let turns = Turns::new(name, TURN_WAIT);
        let (meters, inserts) = (Meters::new(&pool, turns.clone()), insert::batches(&pool, &limits, turns));
        Self { pool, limits, meters, inserts, known: Cache::new(4096), writers }
    }

    pub async fn ensure(&self, key: &CapabilityKey) -> Result<Schema, Status> {
        let schema = schema::ensure(&self.pool, key).await?;
        self.known.insert(key.clone(), (schema.clone(), Instant::now()));
        Ok(schema)
    }

    pub async fn purge(&self, key: &CapabilityKey) -> Result<(), Status> {
        if key.origin != Origin::Owner {
            return Err(invalid("only the data of a capability that a tenant installed can be purged"));
        }
        self.purge_sealed(key).await?;
        schema::purge(&self.pool, &Schema::of(key)?).await.map_err(db_error)?;
        self.known.remove(key);
        Ok(())
    }

    /// Makes the schema if need be: the registry publishes a capability before it has prepared its storage.
    pub async fn schema(&self, key: &CapabilityKey) -> Result<Schema, Status> {
        match self.known.get(key) {
            Some((schema, seen)) if seen.elapsed() < KNOWN_FOR => Ok(schema),
            _ => self.ensure(key).await,
        }
    }

    pub async fn partition(&self, key: &CapabilityKey, tenant: &Scope) -> Result<Partition<'_>, Status> {
        if key.origin == Origin::Owner && key.tenant != ***tenant {
            return Err(denied("the capability belongs to another tenant"));
        }
        Ok(Partition { store: self, schema: self.schema(key).await?, tenant: tenant.to_owned() })
    }
}

pub struct Partition<'a> {
    pub store: &'a Store,
    pub schema: Schema,
    pub tenant: Scope,
}

/// A transaction that is alone in writing to its partition. Dropping it rolls back.
pub struct Write {
    pub tx: Transaction,
    _writer: Share,
}

impl Write {
    pub async fn commit(self) -> Result<(), Status> {
        self.tx.commit().await.map_err(db_error)
    }
}

impl Partition<'_> {
    /// A statement in which `@.` is the schema and `$1` is the tenant.
    pub fn query(&self, statement: &'static str) -> Query<'static, Postgres, PgArguments> {
        sqlx::query(self.schema.sql(statement)).bind(&self.tenant)
    }

    pub fn lane(&self) -> Lane {
        (self.schema.clone(), self.tenant.clone())
    }

    pub async fn queue_to_write(&self) -> Result<Share, Status> {
        self.store.writers.wait(&name(&self.lane()), WRITE_WAIT).await
    }

    pub async fn write(&self) -> Result<Write, Status> {
        let _writer = self.queue_to_write().await?;
        let mut tx = self.store.pool.begin().await.map_err(db_error)?;
        self.lock(&mut tx).await?;
        Ok(Write { tx, _writer })
    }

    /// Keeps every other writer out, on any replica, until the transaction ends.
    pub async fn lock(&self, tx: &mut PgConnection) -> Result<(), Status> {
        // A conflict locks the row even where the condition is false, and so writes no new version of it.
        self.query("INSERT INTO @.usage (tenant) VALUES ($1) ON CONFLICT (tenant) DO UPDATE SET bytes = 0 WHERE false")
            .execute(tx)
            .await
            .map_err(db_error)?;
        Ok(())
    }
}
