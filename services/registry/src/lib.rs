//! The registry owns the catalogue, tenants, roles, subjects, keys, sessions, the call pipeline and the audit log.
//!
//! All of it lives in PostgreSQL. [`catalogue`] and [`access`] write it; a [`view::View`] is what one tenant sees of
//! it; a [`gate::Gate`] decides what one session may use; [`call`] runs a tool through quota and the supervisor.
//! A call may also come from an [`approval`], from the delivery of [`events`], or from another capability's [`ops`].

mod access;
mod approval;
mod audit;
mod call;
mod catalogue;
mod claims;
mod events;
mod fresh;
mod gate;
mod input;
mod items;
mod lease;
mod mesh;
mod notices;
mod ops;
mod peers;
mod reader;
mod retention;
mod session;
mod sign_in;
mod signals;
mod stored;
mod sweep;
mod upkeep;
mod view;

use std::{path::PathBuf, sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle, Mesh, Routes,
    database::Database,
    metrics,
    pool::{Pool, Transaction},
    route,
    shares::Shares,
};
use capmesh_proto::registry::v1::{
    access_service_server::AccessServiceServer, approval_service_server::ApprovalServiceServer,
    audit_service_server::AuditServiceServer, catalogue_service_server::CatalogueServiceServer,
    event_service_server::EventServiceServer, item_service_server::ItemServiceServer,
    mesh_service_server::MeshServiceServer, op_service_server::OpServiceServer,
    session_service_server::SessionServiceServer,
};

use crate::fresh::Fresh;

const SCHEMA: &str = "capmesh_registry";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "registry")]
pub struct Settings {
    /// A directory with one folder for each managed capability
    #[arg(long, env = "CAPMESH_CAPABILITIES", value_name = "DIR")]
    pub capabilities: Option<PathBuf>,
    /// How long an idempotency key and its result are kept
    #[arg(long, env = "CAPMESH_IDEMPOTENCY_TTL", value_name = "DURATION", default_value = "7days")]
    #[arg(value_parser = humantime::parse_duration)]
    pub idempotency_ttl: Duration,
    #[command(flatten)]
    retention: retention::Retention,
    #[command(flatten)]
    stored: stored::Limits,
    /// The most keys of one tenant that are not revoked
    #[arg(long, env = "CAPMESH_TENANT_KEYS", value_name = "N", default_value_t = 100_000)]
    tenant_keys: u32,
    #[command(flatten)]
    oauth: sign_in::OAuthSettings,
    /// How long a call waits for approval before it expires
    #[arg(long, env = "CAPMESH_APPROVAL_TTL", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = humantime::parse_duration)]
    pub approval_ttl: Duration,
    #[command(flatten)]
    pub events: events::Settings,
}

/// Serves every RPC of the registry. Clones share everything.
#[derive(Clone)]
struct Registry(Arc<State>);

struct State {
    settings: Settings,
    pool: Pool,
    stored: Arc<stored::Stored>,
    /// `None` behind a transaction pooler.
    listening: Option<sqlx::postgres::PgConnectOptions>,
    peers: peers::Peers,
    lifecycle: Lifecycle,
    audit: audit::Log,
    catalogue: catalogue::Catalogue,
    heard: Arc<notices::Heard>,
    /// By the secret's hash.
    keys: Fresh<sign_in::Accepted>,
    issuer: Option<sign_in::Issuer>,
    sessions: Fresh<Arc<session::Session>>,
    views: Fresh<Arc<view::View>>,
    running_calls: Shares,
    turns: Shares,
    opening: Shares,
    events: events::Signals,
}

impl std::ops::Deref for Registry {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

/// `builtins` are manifests. `admin_key` becomes the first admin key, unless it has been revoked.
pub async fn build(
    settings: Settings,
    builtins: &[&'static str],
    admin_key: Option<&str>,
    mesh: &Mesh,
    database: &Database,
    routes: &mut Routes,
) -> anyhow::Result<()> {
    let (catalogue, loader) = catalogue::prepare(builtins, settings.capabilities.clone(), &mesh.lifecycle)?;
    let pool = database.open(SCHEMA, sqlx::migrate!("../../migrations/registry")).await?;
    let (heard, stored) =
        (Arc::default(), stored::Stored::start(settings.stored.clone(), pool.clone(), &mesh.lifecycle));
    let registry = Registry(Arc::new(State {
        issuer: sign_in::Issuer::new(&settings.oauth)?,
        audit: audit::Log::start(pool.clone(), stored.clone(), &settings.retention, &mesh.lifecycle),
        settings,
        stored,
        pool,
        listening: database.for_listening(SCHEMA).await?,
        peers: peers::Peers::new(mesh),
        lifecycle: mesh.lifecycle.clone(),
        catalogue,
        keys: Fresh::new(128 << 20, &heard),
        sessions: Fresh::new(256 << 20, &heard),
        views: Fresh::new(1 << 30, &heard),
        heard,
        turns: Shares::new(call::TURNS),
        opening: Shares::new(session::opening()),
        running_calls: Shares::new(call::RUNNING),
        events: events::Signals::default(),
    }));
    if let Some(secret) = admin_key {
        registry.adopt_admin_key(secret).await?;
    }
    mesh.lifecycle.spawn_until_stopped(loader.run(registry.clone()));
    mesh.lifecycle.spawn_until_stopped(notices::follow(registry.clone()));
    mesh.lifecycle.spawn_until_stopped(retention::run(registry.clone()));
    mesh.lifecycle.spawn_until_stopped(sweep::run(registry.pool.clone()));
    events::start(&registry);
    let cached = registry.clone();
    let bytes = move || cached.keys.bytes() + cached.sessions.bytes() + cached.views.bytes();
    metrics::gauge("capmesh_cached_bytes", "Keys, sessions and tenants' catalogues in memory", bytes);
    let checker = registry.clone();
    let _ = mesh.neighbours.authenticate.set(Box::new(move |secret| {
        let registry = checker.clone();
        Box::pin(async move { registry.key_for(&secret).await })
    }));
    route!(routes, ApprovalServiceServer, registry.clone());
    route!(routes, EventServiceServer, registry.clone());
    route!(routes, ItemServiceServer, registry.clone());
    route!(routes, OpServiceServer, registry.clone());
    route!(routes, SessionServiceServer, registry.clone());
    route!(routes, AccessServiceServer, registry.clone());
    route!(routes, CatalogueServiceServer, registry.clone());
    route!(routes, AuditServiceServer, registry.clone());
    upkeep::add(&registry, mesh, routes);
    route!(routes, MeshServiceServer, registry);
    Ok(())
}

type Result<T, E = tonic::Status> = std::result::Result<T, E>;
type Reply<T> = Result<tonic::Response<T>>;

impl Registry {
    /// Runs a change that spans services to its end, also if its caller goes away.
    async fn to_the_end<T: Send + 'static, F>(&self, change: impl FnOnce(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.lifecycle.spawn_work(change(self.clone())).await.map_err(capmesh_platform::error::internal)?
    }
}
