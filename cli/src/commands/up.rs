//! `capmesh up`: every service in one process.

use std::{fs, future::pending};

use anyhow::Context;
use capmesh_platform::{
    Lifecycle, Mesh, Routes,
    cipher::Cipher,
    keys::Keys,
    netguard::{NetGuard, is_confidential},
    tls::MeshFiles,
};

use crate::{
    builtins,
    postgres::{self, Postgres},
    process::{self, Connections, Serving, Signals, Socket},
    state::{StateArgs, StateDir},
};

#[derive(clap::Args)]
#[command(after_help = "CAPMESH_ENCRYPTION_KEY, if set, takes the place of the state directory's encryption.key.")]
pub struct Args {
    #[command(flatten)]
    state: StateArgs,
    /// Where to serve gRPC: host:port or unix:PATH. Port 0 takes a free one
    #[arg(long, env = "CAPMESH_LISTEN", value_name = "ADDR", default_value = process::REGISTRY_ADDRESS)]
    listen: String,
    /// Use this PostgreSQL database, instead of a private one in the state directory
    #[arg(long, env = "CAPMESH_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    postgres: postgres::Binaries,
    #[command(flatten)]
    connections: Connections,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    net_guard: NetGuard,
    #[command(flatten)]
    builtins: builtins::Selection,
    #[command(flatten, next_help_heading = "Registry")]
    registry: capmesh_registry::Settings,
    #[command(flatten, next_help_heading = "Config")]
    config: capmesh_config::Settings,
    #[command(flatten, next_help_heading = "Store")]
    store: capmesh_store::Settings,
    #[command(flatten, next_help_heading = "Hostdesk")]
    hostdesk: capmesh_hostdesk::Settings,
    #[command(flatten, next_help_heading = "Supervisor")]
    supervisor: capmesh_supervisor::Settings,
    #[command(flatten, next_help_heading = "Providers")]
    providers: capmesh_providers::Settings,
    #[command(flatten, next_help_heading = "Gateway")]
    gateway: capmesh_gateway::Settings,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.serving.logging.install("capmesh")?;
    let mut signals = Signals::listen()?;
    let state = args.state.create()?;
    let _claim = state.claim().await?;
    let socket = Socket::at(&state.bridge())?;
    let lifecycle = Lifecycle::default();

    // Before the database, which must never be there without it.
    let cipher = Cipher::new(match process::optional_keys(process::ENCRYPTION_KEY)? {
        Some(keys) => keys,
        None => state.encryption_keys()?,
    });

    let mut postgres = None;
    let url = match &args.database_url {
        Some(url) => url.clone(),
        None => postgres.insert(Postgres::start(&args.postgres, &state.postgres(), &[]).await?).url(),
    };
    let database_lost = async {
        match &mut postgres {
            Some(postgres) => postgres.ended().await,
            None => pending().await,
        }
    };
    let result = tokio::select! {
        result = signals.run_until_stop(start(args, &state, &socket, &url, cipher, &lifecycle), &lifecycle) => result,
        error = database_lost => Err(error),
    };
    lifecycle.shut_down().await;
    if let Some(postgres) = postgres {
        postgres.stop().await?;
    }
    result
}

/// Builds every service, then starts to answer. Gives the public address.
async fn start(
    mut args: Args,
    state: &StateDir,
    socket: &Socket,
    database_url: &str,
    cipher: Cipher,
    lifecycle: &Lifecycle,
) -> anyhow::Result<String> {
    let builtins = args.builtins.manifests()?;
    let public = process::bind(&args.listen).await?;
    let internal = process::bind(socket.address()).await?;
    let admin_key = state.admin_key()?;
    if args.registry.capabilities.is_none() {
        let dir = args.registry.capabilities.insert(state.capabilities());
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    }
    args.registry.files.files.get_or_insert_with(|| state.files());

    let (mesh_key, provider_key) = (Keys::random(), Keys::random());
    let (host, tls) = args.serving.host((&mesh_key, Some(&provider_key)), MeshFiles::default(), lifecycle).await?;
    let local = host.link(&mesh_key);
    let mesh = Mesh {
        registry: local.clone(),
        config: local.clone(),
        quota: local.clone(),
        store: local.clone(),
        hostdesk: local.clone(),
        supervisor: local.clone(),
        load: host.load(),
        lifecycle: lifecycle.clone(),
    };
    let shipped = process::shipped_providers(host.link(&provider_key));

    let database = args.connections.to(database_url, lifecycle).await?;
    let mut routes = Routes::default();
    capmesh_store::build(args.store, &mesh, &database, cipher.clone(), &mut routes).await?;
    capmesh_quota::build(&mesh, &mut routes);
    capmesh_providers::build(args.providers, &mesh, &database, cipher.clone(), args.net_guard.clone(), &mut routes)
        .await?;
    capmesh_hostdesk::build(args.hostdesk, Some(shipped), &mesh, &mut routes)?;
    let supervisor = capmesh_supervisor::build(
        args.supervisor,
        &state.supervisor(),
        args.net_guard.clone(),
        crate::adding::build_for_tenant,
        &mesh,
        &mut routes,
    )
    .await?;
    let registry = capmesh_registry::build(
        (args.registry, args.net_guard.clone()),
        &builtins,
        Some(&admin_key),
        supervisor,
        &mesh,
        &database,
        &mut routes,
    )
    .await?;

    let mut public_url = args.gateway.public_url.clone();
    if args.gateway.http.is_some() {
        let bound = capmesh_gateway::start(args.gateway, tls.clone(), &mesh, &local).await?;
        state.publish_url(&bound)?;
        public_url = public_url.or(bound.parse().ok().filter(is_confidential));
    }
    capmesh_config::build(args.config, public_url, &mesh, cipher, args.net_guard, &mut routes);

    let address = public.address()?;
    host.start(routes, registry, vec![public], vec![internal]).await?;
    // The certificate need not name the bound address, so local commands take the socket, which serves the same.
    state.publish_address(&if tls.is_public() { socket.shared_address() } else { address.clone() })?;
    Ok(address)
}
