//! `capmesh serve <service>`: one service, which reaches the others over the network.

use std::{path::PathBuf, sync::Arc};

use capmesh_platform::{
    Host, Lifecycle, Link, Listener, Mesh, Routes,
    cipher::Cipher,
    database::Database,
    keys::Keys,
    neighbours::Authenticator,
    netguard::NetGuard,
    tls::{MeshFiles, Tls},
};

use crate::{
    builtins,
    process::{self, Connections, ENCRYPTION_KEY, MESH_KEY, PROVIDER_KEY, Serving, Signals, Socket},
    state::{StateArgs, StateDir},
};

const PROVIDERS_ADDRESS: &str = "127.0.0.1:7416";
const GATEWAY_ADDRESS: &str = "127.0.0.1:7417";

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process parses one")]
pub enum Service {
    /// The catalogue, tenants, keys, sessions, the call pipeline and audit
    #[command(after_help = "Keys: CAPMESH_MESH_KEY; CAPMESH_ADMIN_KEY, if set, becomes the first admin key.")]
    Registry {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        builtins: builtins::Selection,
        #[command(flatten)]
        net_guard: NetGuard,
        #[command(flatten)]
        settings: capmesh_registry::Settings,
    },
    /// Declared settings, secrets and connected accounts
    #[command(after_help = "Keys: CAPMESH_MESH_KEY and CAPMESH_ENCRYPTION_KEY.")]
    Config {
        #[command(flatten)]
        common: Common,
        /// The origin at which browsers reach the gateway. Issuers send people back there
        #[arg(long, env = "CAPMESH_PUBLIC_URL", value_name = "URL", value_parser = capmesh_gateway::origin)]
        public_url: Option<url::Url>,
        #[command(flatten)]
        net_guard: NetGuard,
        #[command(flatten)]
        settings: capmesh_config::Settings,
    },
    /// Limits and usage
    #[command(after_help = "Keys: CAPMESH_MESH_KEY.")]
    Quota(Common),
    /// Each capability's records, claims and holds
    #[command(after_help = "Keys: CAPMESH_MESH_KEY.")]
    Store {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        settings: capmesh_store::Settings,
    },
    /// The host ops that sandboxed children ask for
    #[command(after_help = "Keys: CAPMESH_MESH_KEY, and with --providers-address CAPMESH_PROVIDER_KEY.")]
    Hostdesk {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        bridge: Bridge,
        /// Where `serve providers` listens. Without it, the shipped providers' ops are not offered
        #[arg(long, env = "CAPMESH_PROVIDERS_ADDRESS", value_name = "ADDR")]
        providers_address: Option<String>,
        #[command(flatten)]
        settings: capmesh_hostdesk::Settings,
    },
    /// Sandboxed children and remote MCP servers
    #[command(after_help = "Keys: CAPMESH_MESH_KEY.")]
    Supervisor {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        bridge: Bridge,
        #[command(flatten)]
        net_guard: NetGuard,
        #[command(flatten)]
        settings: capmesh_supervisor::Settings,
    },
    /// The shipped providers
    #[command(after_help = "Keys: CAPMESH_MESH_KEY, CAPMESH_PROVIDER_KEY and CAPMESH_ENCRYPTION_KEY.")]
    Providers {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        net_guard: NetGuard,
        #[command(flatten)]
        settings: capmesh_providers::Settings,
    },
    /// MCP, REST and the console over HTTP. Its gRPC address serves only health
    #[command(after_help = "Keys: CAPMESH_MESH_KEY.")]
    Gateway {
        #[command(flatten)]
        common: Common,
        /// Where `serve providers` listens. The console manages connectors there
        #[arg(long, env = "CAPMESH_PROVIDERS_ADDRESS", value_name = "ADDR", default_value = PROVIDERS_ADDRESS)]
        providers_address: String,
        #[command(flatten)]
        settings: capmesh_gateway::Settings,
    },
}

#[derive(clap::Args)]
struct Addresses {
    /// Where to serve gRPC: host:port or unix:PATH. The default is this service's own address below, or
    /// 127.0.0.1:7416 for the providers and 127.0.0.1:7417 for the gateway
    #[arg(long, env = "CAPMESH_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// Where the registry listens. Each of these takes replicas: a list with commas, or dns:///NAME:PORT
    #[arg(long, env = "CAPMESH_REGISTRY_ADDRESS", value_name = "ADDR", default_value = process::REGISTRY_ADDRESS)]
    registry_address: String,
    /// Where config listens
    #[arg(long, env = "CAPMESH_CONFIG_ADDRESS", value_name = "ADDR", default_value = "127.0.0.1:7411")]
    config_address: String,
    /// Where quota listens
    #[arg(long, env = "CAPMESH_QUOTA_ADDRESS", value_name = "ADDR", default_value = "127.0.0.1:7412")]
    quota_address: String,
    /// Where the store listens
    #[arg(long, env = "CAPMESH_STORE_ADDRESS", value_name = "ADDR", default_value = "127.0.0.1:7413")]
    store_address: String,
    /// Where hostdesk listens
    #[arg(long, env = "CAPMESH_HOSTDESK_ADDRESS", value_name = "ADDR", default_value = "127.0.0.1:7414")]
    hostdesk_address: String,
    /// Where the supervisor listens
    #[arg(long, env = "CAPMESH_SUPERVISOR_ADDRESS", value_name = "ADDR", default_value = "127.0.0.1:7415")]
    supervisor_address: String,
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    addresses: Addresses,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    mesh_tls: MeshFiles,
}

#[derive(clap::Args)]
pub struct Tables {
    /// The PostgreSQL database
    #[arg(long, env = "CAPMESH_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: String,
    #[command(flatten)]
    connections: Connections,
}

#[derive(clap::Args)]
pub struct Bridge {
    #[command(flatten)]
    state: StateArgs,
    /// The unix socket on which the supervisor reaches hostdesk [default: hostdesk.sock in the state directory]
    #[arg(long, env = "CAPMESH_BRIDGE", value_name = "PATH")]
    bridge: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Registry,
    Config,
    Quota,
    Store,
    Hostdesk,
    Supervisor,
    Providers,
    Gateway,
}

/// A process whose service has yet to add its routes.
struct Process {
    host: Host,
    mesh: Mesh,
    authenticator: Arc<dyn Authenticator>,
    mesh_keys: Keys,
    tls: Tls,
    routes: Routes,
    public: Listener,
    internal: Vec<Listener>,
}

pub async fn run(service: Service) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let lifecycle = Lifecycle::default();
    let mut socket = None;
    let result = signals.run_until_stop(start(service, &mut socket, &lifecycle), &lifecycle).await;
    lifecycle.shut_down().await;
    result
}

/// `socket` keeps the bridge's address valid for as long as the process runs.
async fn start(service: Service, socket: &mut Option<Socket>, lifecycle: &Lifecycle) -> anyhow::Result<String> {
    let cipher = || process::keys(ENCRYPTION_KEY).map(Cipher::new);
    match service {
        Service::Registry { common, tables, builtins, net_guard, mut settings } => {
            let mut this = Process::new(Role::Registry, common, lifecycle).await?;
            settings.files.files = settings.files.files.or_else(|| Some(StateDir::find(None).ok()?.files()));
            let (builtins, admin_key) = (builtins.manifests()?, process::admin_key()?);
            let (admin_key, database) = (admin_key.as_deref(), tables.database(lifecycle).await?);
            let supervisor = Arc::new(this.mesh.supervisor.clone());
            this.authenticator = capmesh_registry::build(
                (settings, net_guard),
                &builtins,
                admin_key,
                supervisor,
                &this.mesh,
                &database,
                &mut this.routes,
            )
            .await?;
            this.start().await
        }
        Service::Config { common, public_url, net_guard, settings } => {
            let mut this = Process::new(Role::Config, common, lifecycle).await?;
            capmesh_config::build(settings, public_url, &this.mesh, cipher()?, net_guard, &mut this.routes);
            this.start().await
        }
        Service::Quota(common) => {
            let mut this = Process::new(Role::Quota, common, lifecycle).await?;
            capmesh_quota::build(&this.mesh, &mut this.routes);
            this.start().await
        }
        Service::Store { common, tables, settings } => {
            let mut this = Process::new(Role::Store, common, lifecycle).await?;
            // The store is not given the encryption key. What it seals is made anew when the mesh's key is gone.
            let cipher = Cipher::new(this.mesh_keys.clone());
            capmesh_store::build(settings, &this.mesh, &tables.database(lifecycle).await?, cipher, &mut this.routes)
                .await?;
            this.start().await
        }
        Service::Hostdesk { common, bridge, providers_address, settings } => {
            let mut this = Process::new(Role::Hostdesk, common, lifecycle).await?;
            this.internal.push(process::bind(socket.insert(bridge.socket()?).address()).await?);
            let shipped = match providers_address {
                Some(address) => Some(process::shipped_providers(
                    Link::over(&this.tls.dial(), &address, "")?.with_keys(&provider_keys(&this.mesh_keys)?),
                )),
                None => None,
            };
            capmesh_hostdesk::build(settings, shipped, &this.mesh, &mut this.routes)?;
            this.start().await
        }
        Service::Supervisor { common, bridge, net_guard, settings } => {
            let mut this = Process::new(Role::Supervisor, common, lifecycle).await?;
            this.mesh.hostdesk =
                Link::remote(socket.insert(bridge.socket()?).address(), "")?.with_keys(&this.mesh_keys);
            let dir = bridge.state.create()?.supervisor();
            capmesh_supervisor::build(
                settings,
                &dir,
                net_guard,
                crate::adding::build_for_tenant,
                &this.mesh,
                &mut this.routes,
            )
            .await?;
            this.start().await
        }
        Service::Providers { common, tables, net_guard, settings } => {
            let mut this = Process::new(Role::Providers, common, lifecycle).await?;
            let database = tables.database(lifecycle).await?;
            capmesh_providers::build(settings, &this.mesh, &database, cipher()?, net_guard, &mut this.routes).await?;
            this.start().await
        }
        Service::Gateway { common, providers_address, settings } => {
            let this = Process::new(Role::Gateway, common, lifecycle).await?;
            let providers = Link::over(&this.tls.dial(), &providers_address, "")?;
            capmesh_gateway::start(settings, this.tls.clone(), &this.mesh, &providers).await?;
            this.start().await
        }
    }
}

fn provider_keys(mesh_keys: &Keys) -> anyhow::Result<Keys> {
    let keys = process::keys(PROVIDER_KEY)?;
    anyhow::ensure!(!keys.overlap(mesh_keys), "{PROVIDER_KEY} must differ from {MESH_KEY}");
    Ok(keys)
}

impl Process {
    async fn new(own: Role, common: Common, lifecycle: &Lifecycle) -> anyhow::Result<Self> {
        let Common { addresses, serving, mesh_tls } = common;
        serving.logging.install(&format!("capmesh-{own:?}").to_lowercase())?;
        let mesh_keys = process::keys(MESH_KEY)?;
        let provider_keys = (own == Role::Providers).then(|| provider_keys(&mesh_keys)).transpose()?;
        let (host, tls) = serving.host((&mesh_keys, provider_keys.as_ref()), mesh_tls, lifecycle).await?;
        let link = |role| match role == own {
            true => Ok(host.link(&mesh_keys)),
            false => Link::over(&tls.dial(), addresses.address(role), "").map(|link| link.with_keys(&mesh_keys)),
        };
        let mesh = Mesh {
            registry: link(Role::Registry)?,
            config: link(Role::Config)?,
            quota: link(Role::Quota)?,
            store: link(Role::Store)?,
            hostdesk: link(Role::Hostdesk)?,
            supervisor: link(Role::Supervisor)?,
            load: host.load(),
            lifecycle: lifecycle.clone(),
        };
        let listen = addresses.listen.as_deref().unwrap_or(addresses.address(own));
        let names_replicas = listen.contains(',') || listen.starts_with("dns:///");
        anyhow::ensure!(!names_replicas, "`{listen}` names several replicas: give --listen with this one's address");
        let public = process::bind(listen).await?;
        Ok(Self {
            authenticator: Arc::new(mesh.registry.clone()),
            host,
            mesh,
            mesh_keys,
            tls,
            routes: Routes::default(),
            public,
            internal: Vec::new(),
        })
    }

    async fn start(self) -> anyhow::Result<String> {
        let address = self.public.address()?;
        self.host.start(self.routes, self.authenticator, vec![self.public], self.internal).await?;
        Ok(address)
    }
}

impl Addresses {
    fn address(&self, role: Role) -> &str {
        match role {
            Role::Registry => &self.registry_address,
            Role::Config => &self.config_address,
            Role::Quota => &self.quota_address,
            Role::Store => &self.store_address,
            Role::Hostdesk => &self.hostdesk_address,
            Role::Supervisor => &self.supervisor_address,
            Role::Providers => PROVIDERS_ADDRESS,
            Role::Gateway => GATEWAY_ADDRESS,
        }
    }
}

impl Tables {
    async fn database(&self, lifecycle: &Lifecycle) -> anyhow::Result<Database> {
        self.connections.to(&self.database_url, lifecycle).await
    }
}

impl Bridge {
    fn socket(&self) -> anyhow::Result<Socket> {
        match &self.bridge {
            Some(path) => Socket::at(path),
            None => Socket::at(&self.state.create()?.bridge()),
        }
    }
}
