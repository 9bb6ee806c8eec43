//! Sessions: one subject's or the owner's view of the tools, with its grants frozen. A [`Gate`] says what one may use.

mod acl;
mod claims;
mod connection;
mod contributions;
mod dialect;
mod explain;
mod gate;
mod health;
mod later;
mod listing;
mod offers;
mod open;
mod options;
mod own_tools;
mod resources;
mod rules;
mod session;
mod settings;
mod unattended;
mod wording;

use std::sync::Arc;

use capmesh_platform::{
    Lifecycle,
    cache::Cache,
    database::{Sql, db_error},
    error::{Reason, denied, fail},
    heavy,
    identity::{Bearer, Scope},
    pool::Pool,
    shares::{Bounds, Shares},
    sweep::Sweep,
};
use capmesh_proto::registry::v1::KeyKind;
use regex::Regex;
use serde_json::json;
use sqlx::types::Json;

pub use self::{
    dialect::restore,
    gate::{Gate, withheld},
    later::Maker,
    offers::Kind,
    open::Who,
    options::Options,
    own_tools::OwnTool,
    rules::{Rules, Ruling, redacted, redacted_failure},
    session::{Need, Session},
};
use crate::{
    Base, Result, audit::Audit, cache::RowCache, catalogue::Catalogue, input, peers::Peers, retention::Retention,
    stored::Stored, tenants::Tenants, usage::Usage,
};

pub struct Sessions {
    pool: Pool,
    peers: Peers,
    stored: Arc<Stored>,
    audit: Arc<Audit>,
    lifecycle: Lifecycle,
    catalogue: Arc<Catalogue>,
    tenants: Arc<Tenants>,
    pub usage: Arc<Usage>,
    retention: Retention,
    pub cache: RowCache<Arc<Session>>,
    /// Holds only beside other tenants. A flood of new sessions would otherwise keep every core busy.
    opening: Shares,
    /// Those of claim gates, by the capability's version.
    patterns: Cache<Arc<[Regex]>>,
}

impl Sessions {
    pub fn new(
        base: &Base,
        catalogue: Arc<Catalogue>,
        tenants: Arc<Tenants>,
        usage: Arc<Usage>,
        retention: Retention,
    ) -> Arc<Self> {
        let Base { pool, peers, stored, audit, invalidation, lifecycle, .. } = base.clone();
        let opening =
            Shares::new(Bounds::per_tenant("sessions that are being opened", heavy::half_the_cores(), usize::MAX));
        let (cache, patterns) = (RowCache::new(256 << 20, &invalidation), Cache::new(256 << 20));
        Arc::new(Self {
            pool,
            peers,
            stored,
            audit,
            lifecycle,
            catalogue,
            tenants,
            usage,
            retention,
            cache,
            opening,
            patterns,
        })
    }

    pub fn sweeps(&self) -> [Sweep; 2] {
        // Whoever used a conversation's id next would be shown its receipts.
        let unproven =
            "NOT EXISTS (SELECT FROM audit_log WHERE receipt AND (tenant, conversation_id) = (aged.tenant, aged.id))";
        let Retention { session_retention, conversation_retention, .. } = self.retention;
        [
            Sweep::older("sessions", "expires_at", session_retention),
            Sweep::older_where("capmesh_registry.conversations", "used_until", conversation_retention, unproven, 5000),
        ]
    }

    /// An open session that the key may read or use.
    pub async fn session(&self, bearer: &Bearer, id: &str, need: Need) -> Result<Arc<Session>> {
        let session = self.session_even_if_ended(bearer, id, need).await?;
        session.check_open().map(|()| session)
    }

    pub async fn session_even_if_ended(&self, bearer: &Bearer, id: &str, need: Need) -> Result<Arc<Session>> {
        if need == Need::Use && bearer.kind() == KeyKind::Viewer {
            return Err(denied("a viewer key can only read"));
        }
        input::names(&[("session_id", id)])?;
        let read = |_| async {
            // The joins cover a session that was being opened while its key was revoked, or the directory was changed.
            // An access token has no row.
            let row: Option<(Json<Session>, bool)> = sqlx::query_as(
                "SELECT frozen, closed OR revoked_at IS NOT NULL
                     OR s.subject LIKE 'user:%' AND frozen->>'directory' IS DISTINCT FROM t.directory
                 FROM sessions s LEFT JOIN keys ON keys.id = key_id LEFT JOIN tenants t ON t.id = s.tenant
                 WHERE s.id = $1",
            )
            .optional(&self.pool, (id,))
            .await?;
            let (Json(session), closed) =
                row.ok_or_else(|| fail(Reason::SessionExpired, "there is no such session"))?;
            Ok(Arc::new(Session { closed, ..session }))
        };
        let session = self.cache.get(id, read).await?;
        session.check_key(bearer, need).map(|()| session)
    }

    pub async fn close(&self, bearer: &Bearer, id: &str) -> Result<()> {
        // An owner may end any session of its tenant, as it can with CloseSessions.
        let need = if bearer.kind() == KeyKind::Owner { Need::Read } else { Need::Use };
        let session = self.session_even_if_ended(bearer, id, need).await?;
        // Closing an open session is never refused for the key's own bound, and can be done only once.
        let place = match session.check_open() {
            Ok(()) => self.audit.place().await?,
            Err(_) => self.audit.place_for(bearer, &session.tenant).await?,
        };
        let close = sqlx::query("UPDATE sessions SET closed = true WHERE id = $1").bind(&session.id);
        close.execute(&self.pool).await.map_err(db_error)?;
        self.cache.invalidate(&session.id);
        place.queue(session.audit_entry("session.close", bearer, json!({})));
        Ok(())
    }

    /// An empty `subject` or `role` matches all. Gives their number.
    pub async fn close_matching(&self, tenant: &Scope, subject: &str, role: &str) -> Result<u64> {
        let closed: Vec<String> = sqlx::query_scalar(
            "UPDATE sessions SET closed = true WHERE $1 IN ('*', tenant) AND $2 IN ('', subject)
             AND ($3 = '' OR $3 = ANY(roles)) AND NOT closed AND expires_at > now() RETURNING id",
        )
        .all(&self.pool, (tenant, subject, role))
        .await?;
        heavy::begin_if_large(closed.iter().map(String::len).sum()).await;
        closed.iter().for_each(|id| self.cache.invalidate(id));
        Ok(closed.len() as u64)
    }

    /// Within the transaction that revokes the key. Gives their number.
    pub async fn close_opened_by(&self, transaction: &mut sqlx::PgConnection, key_id: &str) -> Result<u64> {
        let close =
            sqlx::query("UPDATE sessions SET closed = true WHERE key_id = $1 AND NOT closed AND expires_at > now()");
        close.run(transaction, (key_id,)).await
    }
}
