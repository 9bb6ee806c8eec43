//! The registry is one service, made of parts that each own their state and their SQL.
//!
//! [`build`] makes them in order, and a part uses only those before it: [`audit`], [`vault`], [`events`], [`catalogue`],
//! [`tenants`], [`usage`], [`sessions`], [`residents`], [`identity`], [`approvals`], [`records`], [`background`], [`pipeline`],
//! [`search`], [`files`] and [`toolbox`]. [`api`] and [`upkeep`] serve them over gRPC.

mod api;
mod approvals;
mod audit;
mod background;
mod cache;
mod catalogue;
mod events;
mod files;
mod identity;
mod input;
mod invalidation;
mod lease;
mod outcome;
mod peers;
mod pipeline;
mod reader;
mod records;
mod residents;
mod retention;
mod search;
mod sessions;
mod signals;
mod stored;
mod tenants;
mod toolbox;
mod upkeep;
mod usage;
mod vault;

use std::{path::PathBuf, sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle, Mesh, Routes,
    database::Database,
    metrics,
    neighbours::{Authenticator, Invoker},
    netguard::NetGuard,
    pool::Pool,
    sweep,
};

pub use crate::files::Location as FilesLocation;
use crate::{
    api::Registry,
    approvals::Approvals,
    audit::Audit,
    background::Background,
    catalogue::Catalogue,
    events::Events,
    files::Files,
    identity::{Identity, Issuer},
    invalidation::Invalidation,
    peers::Peers,
    pipeline::Pipeline,
    records::Records,
    residents::Residents,
    search::Search,
    sessions::Sessions,
    stored::Stored,
    tenants::Tenants,
    toolbox::Toolbox,
    usage::Usage,
    vault::Vault,
};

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
    oauth: identity::OAuthSettings,
    /// How long a call waits for approval before it expires
    #[arg(long, env = "CAPMESH_APPROVAL_TTL", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = humantime::parse_duration)]
    pub approval_ttl: Duration,
    #[command(flatten)]
    pub events: events::Settings,
    #[command(flatten)]
    pub files: files::Settings,
}

/// What most parts need. Clones share everything.
#[derive(Clone)]
struct Base {
    pool: Pool,
    peers: Peers,
    stored: Arc<Stored>,
    audit: Arc<Audit>,
    vault: Arc<Vault>,
    invalidation: Arc<Invalidation>,
    lifecycle: Lifecycle,
}

type Result<T, E = tonic::Status> = std::result::Result<T, E>;

/// `guard` is for webhooks. `builtins` are manifests. `admin_key` becomes the first admin key, unless it has been revoked.
pub async fn build(
    (settings, guard): (Settings, NetGuard),
    builtins: &[&'static str],
    admin_key: Option<&str>,
    supervisor: Arc<dyn Invoker>,
    mesh: &Mesh,
    database: &Database,
    routes: &mut Routes,
) -> anyhow::Result<Arc<dyn Authenticator>> {
    let (Settings { retention, idempotency_ttl, .. }, lifecycle) = (settings.clone(), &mesh.lifecycle);
    // Bad settings stop the process before it has written anything.
    let (issuer, sources) = (Issuer::new(&settings.oauth)?, catalogue::Sources::read(builtins, settings.capabilities)?);
    let pool = database.open(SCHEMA, sqlx::migrate!("../../migrations/registry")).await?;
    let stored = Stored::start(settings.stored, pool.clone(), lifecycle);
    let audit = Audit::start(pool.clone(), pipeline::AUDIT_QUEUE, stored.clone(), retention.clone(), lifecycle);
    let (peers, invalidation) = (Peers(mesh.clone()), Arc::default());
    let vault = Vault::new(pool.clone(), peers.clone(), &invalidation);
    let base = Base { pool, peers, stored, audit, vault, invalidation, lifecycle: lifecycle.clone() };
    let events = Events::start(&base, settings.events, guard);
    let catalogue = Catalogue::start(sources, &base, events.clone());
    let tenants = Tenants::new(&base, catalogue.clone());
    let usage = Usage::start(&base, events.clone(), idempotency_ttl);
    let sessions = Sessions::new(&base, catalogue.clone(), tenants.clone(), usage.clone(), retention.clone());
    Residents::start(&base, catalogue.clone(), sessions.clone());
    let identity = Identity::new(&base, tenants.clone(), sessions.clone(), issuer, settings.tenant_keys);
    let approvals = Approvals::new(&base, events.clone(), sessions.clone(), settings.approval_ttl, idempotency_ttl);
    let pipeline = Pipeline::new(&base, events.clone(), &catalogue, &sessions, &approvals, supervisor, idempotency_ttl);
    let (search, files) = (Search::new(&base, sessions.clone()), Files::start(&base, settings.files));
    let toolbox = Arc::new(Toolbox {
        lifecycle: lifecycle.clone(),
        catalogue: catalogue.clone(),
        sessions: sessions.clone(),
        search: search.clone(),
        files: files.clone(),
        approvals: approvals.clone(),
        pipeline: pipeline.clone(),
    });
    if let Some(secret) = admin_key {
        identity.adopt_admin_key(secret).await?;
    }

    let sweeps = [base.audit.sweeps(), Catalogue::sweeps(), sessions.sweeps()];
    let sweeps = sweeps.into_iter().flatten().chain(Identity::sweeps()).chain([
        Stored::sweep(),
        Approvals::sweep(),
        Pipeline::sweep(),
        Residents::sweep(),
    ]);
    let sweeps = sweeps.chain(Usage::sweeps(retention.usage_retention)).chain([Records::sweep(), Background::sweep()]);
    sweep::start(lifecycle, base.pool.clone(), idempotency_ttl, sweeps.collect());
    // Apart, since these read whole tables.
    sweep::start(lifecycle, base.pool.clone(), Duration::MAX, events.sweeps().into());
    let (process, deliveries) = (lifecycle.clone(), pipeline.clone().deliver());
    lifecycle.spawn_until_stopped(async move {
        tokio::select! { () = deliveries => {}, () = process.draining() => {} }
    });

    let listening = database.for_listening(SCHEMA).await?;
    let registry = Arc::new(Registry {
        base,
        events,
        catalogue,
        tenants,
        usage,
        sessions,
        identity: identity.clone(),
        approvals,
        pipeline,
        search,
        files,
        toolbox,
        listening,
    });
    watch_caches(registry.clone(), lifecycle);
    upkeep::add(&registry, mesh, routes);
    registry.add(routes);
    Ok(identity)
}

fn watch_caches(registry: Arc<Registry>, lifecycle: &Lifecycle) {
    let all = registry.clone();
    let bytes = move || {
        all.identity.keys.bytes()
            + all.sessions.cache.bytes()
            + all.catalogue.views.bytes()
            + all.catalogue.settings.bytes()
    };
    metrics::gauge("capmesh_cached_bytes", "Keys, sessions, settings and tenants' catalogues in memory", bytes);
    let Some(options) = registry.listening.clone() else { return };
    lifecycle.spawn_until_stopped(invalidation::follow(
        registry.base.invalidation.clone(),
        options,
        move |kind, id| match kind {
            "tenant" => {
                registry.catalogue.invalidate(id);
                registry.base.vault.sealing.invalidate(id);
            }
            "settings" => registry.catalogue.invalidate_settings(id),
            "session" => registry.sessions.cache.invalidate(id),
            "key" => registry.identity.invalidate(id),
            _ => {}
        },
    ));
}
