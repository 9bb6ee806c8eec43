//! A mesh's processes.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use capmesh_platform::{Link, cipher::random_token, tls::Dial};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{
    Builder, Port, eventually, is_running,
    run::{self, Database, ORDINARY_USER, PUBLIC_BINARY},
    wait_for,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// `capmesh up`. Every [`Service`] names that one process.
    Up,
    /// One `capmesh serve` for each service.
    Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Registry,
    Config,
    Quota,
    Store,
    Hostdesk,
    Supervisor,
    Providers,
    Gateway,
}

pub struct Mesh {
    setup: Builder,
    database: Option<Database>,
    ports: BTreeMap<Service, Port>,
    http: Option<Port>,
    running: BTreeMap<Service, Child>,
}

impl Mesh {
    pub fn builder(shape: Shape) -> Builder {
        Builder::new(shape)
    }

    pub(super) async fn prepare(mut setup: Builder, migrated: &[&str]) -> Self {
        use Service::*;
        let services = match setup.shape {
            Shape::Up => &[Registry][..],
            Shape::Split if setup.providers => &[Registry, Config, Quota, Store, Hostdesk, Supervisor, Providers],
            Shape::Split => &[Registry, Config, Quota, Store, Hostdesk, Supervisor],
        };
        let gateway = (setup.gateway && setup.shape == Shape::Split).then_some(&Gateway);
        let http = setup.gateway.then(Port::reserve);
        let ports: BTreeMap<_, _> = services.iter().chain(gateway).map(|service| (*service, Port::reserve())).collect();
        let database = if setup.private_postgres { None } else { Some(Database::create(migrated).await) };

        let mut defaults = vec![
            ("CAPMESH_STATE_DIR".to_owned(), setup.state_dir.display().to_string()),
            ("CAPMESH_CAPABILITIES".to_owned(), setup.capabilities_dir().display().to_string()),
        ];
        defaults.extend(database.as_ref().map(|database| ("CAPMESH_DATABASE_URL".to_owned(), database.url())));
        defaults.extend(http.as_ref().map(|port| ("CAPMESH_HTTP".to_owned(), port.address().to_string())));
        if setup.shape == Shape::Split {
            defaults
                .extend(http.as_ref().map(|port| ("CAPMESH_PUBLIC_URL".into(), format!("http://{}", port.address()))));
            for key in ["MESH", "ADMIN", "ENCRYPTION", "PROVIDER"] {
                defaults.push((format!("CAPMESH_{key}_KEY"), random_token()));
            }
            for (service, port) in &ports {
                defaults.push((format!("CAPMESH_{service:?}_ADDRESS").to_uppercase(), port.address().to_string()));
            }
        }
        for (name, value) in defaults {
            setup.env.entry(name).or_insert(value);
        }
        if setup.drops_root {
            let owner = format!("{ORDINARY_USER}:{ORDINARY_USER}");
            assert!(Command::new("chown").args(["-R", &owner]).arg(setup.home.path()).status().unwrap().success());
        }
        Self { setup, database, ports, http, running: BTreeMap::new() }
    }

    pub fn shape(&self) -> Shape {
        self.setup.shape
    }

    /// One for each process.
    pub fn services(&self) -> Vec<Service> {
        self.ports.keys().copied().collect()
    }

    /// Starts whatever is not running, and waits until everything is healthy.
    pub async fn start(&mut self) {
        for service in self.services() {
            if !self.running.contains_key(&service) {
                self.spawn(service);
            }
        }
        for service in self.services() {
            eventually(&format!("{service:?} is healthy"), async || {
                assert!(is_running(self.pid(service)), "{service:?} ended while starting");
                self.health(service, "").await
            })
            .await;
        }
    }

    /// Starts one process, and does not wait for it.
    pub fn spawn(&mut self, service: Service) {
        let service = self.process(service);
        let mut command = self.command();
        match self.shape() {
            Shape::Up => command.arg("up"),
            Shape::Split => command.arg("serve").arg(format!("{service:?}").to_lowercase()),
        };
        let log = File::options().create(true).append(true).open(self.log_path(service)).unwrap();
        command.envs(&self.setup.env).env("CAPMESH_LISTEN", self.address(service));
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        assert!(self.running.insert(service, child).is_none(), "{service:?} was already running");
    }

    /// A second, healthy process of one service in the split shape, with an admin's link to it. Dropping it ends it.
    pub async fn replica(&self, service: Service) -> (tokio::process::Child, Link) {
        let port = Port::reserve();
        let child = self.spawn_replica(service, &port);
        let link = Link::remote(&port.address().to_string(), &self.admin_key()).unwrap();
        eventually("the replica is healthy", async || is_serving(link.clone(), "").await).await;
        (child, link)
    }

    /// As [`Self::replica`], on a port that the others may have been given, and without the wait.
    pub fn spawn_replica(&self, service: Service, port: &Port) -> tokio::process::Child {
        self.replica_command(service, &port.address().to_string()).spawn().unwrap()
    }

    pub fn replica_command(&self, service: Service, address: &str) -> tokio::process::Command {
        let log = File::options().create(true).append(true).open(self.home().join("replicas.log")).unwrap();
        let mut command = tokio::process::Command::from(self.command());
        command.arg("serve").arg(format!("{service:?}").to_lowercase()).stderr(log);
        command.envs(&self.setup.env).env("CAPMESH_LISTEN", address).kill_on_drop(true);
        command
    }

    /// The binary, as the mesh's user, in its home, with a bare environment. It dies with the calling thread.
    pub fn command(&self) -> Command {
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL");
        if self.setup.drops_root {
            command.args([format!("--reuid={ORDINARY_USER}"), format!("--regid={ORDINARY_USER}")]);
            command.arg("--clear-groups").arg(&*PUBLIC_BINARY);
        } else {
            command.arg(&*run::BINARY);
        }
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", self.home());
        // Zeroing huge pages costs a process that lives for a second more than they save it.
        command.env("MIMALLOC_ALLOW_THP", "0");
        command.current_dir(self.home()).stdin(Stdio::null());
        command
    }

    /// Whether a health service is SERVING: "" is readiness, and "liveness" is that.
    pub async fn health(&self, service: Service, name: &str) -> bool {
        is_serving(self.link(service, ""), name).await
    }

    pub fn signal(&self, service: Service, signal: Signal) {
        kill(Pid::from_raw(self.pid(service) as i32), signal).unwrap();
    }

    /// Waits for a process to end.
    pub async fn exited(&mut self, service: Service) -> ExitStatus {
        let service = self.process(service);
        let child = self.running.get_mut(&service).expect("a running service");
        let status = wait_for(&format!("{service:?} ends"), async || child.try_wait().unwrap()).await;
        self.running.remove(&service);
        status
    }

    /// `kill -9`. [`Self::start`] brings it back.
    pub async fn kill(&mut self, service: Service) {
        self.signal(service, Signal::SIGKILL);
        self.exited(service).await;
    }

    /// `kill -9` of every process at once.
    pub fn kill_all(&mut self) {
        self.running.values_mut().for_each(|child| child.kill().unwrap());
        for (_, mut child) in std::mem::take(&mut self.running) {
            child.wait().unwrap();
        }
    }

    /// SIGTERM, which must end in exit status 0.
    pub async fn terminate(&mut self, service: Service) {
        self.signal(service, Signal::SIGTERM);
        let status = self.exited(service).await;
        assert!(status.success(), "{service:?} ended with {status}");
    }

    /// Terminates every process, the registry first.
    pub async fn stop(&mut self) {
        while let Some(service) = self.running.keys().next().copied() {
            self.terminate(service).await;
        }
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    /// For the processes that start from now on.
    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.setup.env.insert(name.into(), value.to_string());
    }

    /// Moves CAPMESH_<NAME>_KEY into a file, or makes one, for the processes that start from now on.
    pub fn key_file(&mut self, name: &str) -> PathBuf {
        let (variable, path) = (format!("CAPMESH_{name}_KEY"), self.home().join(format!("{name}.key")));
        fs::write(&path, self.setup.env.remove(&variable).unwrap_or_else(random_token)).unwrap();
        self.set_env(&format!("{variable}_FILE"), path.display());
        path
    }

    /// A variable of the processes, such as the split shape's CAPMESH_MESH_KEY.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.setup.env.get(name).map(String::as_str)
    }

    pub fn pid(&self, service: Service) -> u32 {
        self.running[&self.process(service)].id()
    }

    pub fn address(&self, service: Service) -> String {
        self.ports[&self.process(service)].address().to_string()
    }

    /// The gateway's origin.
    pub fn url(&self) -> String {
        format!("http://{}", self.http.as_ref().expect("a mesh with a gateway").address())
    }

    /// Wrap it with `capmesh_platform::client!`. It speaks TLS if the mesh has the variable CAPMESH_CA_FILE.
    pub fn link(&self, service: Service, key: &str) -> Link {
        let way = self.var("CAPMESH_CA_FILE").map(|ca| Dial::secure(Some(ca.as_ref())).unwrap());
        Link::over(&way.unwrap_or_default(), &self.address(service), key).unwrap()
    }

    pub fn admin_key(&self) -> String {
        match self.shape() {
            Shape::Up => fs::read_to_string(self.state_dir().join("admin.key")).unwrap().trim().to_owned(),
            Shape::Split => self.setup.env["CAPMESH_ADMIN_KEY"].clone(),
        }
    }

    pub fn database_url(&self) -> String {
        self.database.as_ref().map_or_else(|| run::url(&self.state_dir().join("postgres"), "postgres"), Database::url)
    }

    /// A directory of mode 0700 that holds the rest. Tests may keep their own files here.
    pub fn home(&self) -> &Path {
        self.setup.home.path()
    }

    pub fn state_dir(&self) -> &Path {
        &self.setup.state_dir
    }

    pub fn capabilities_dir(&self) -> PathBuf {
        self.setup.capabilities_dir()
    }

    /// All that the processes have written, over all their starts.
    pub fn logs(&self) -> String {
        let log = |service| {
            let bytes = fs::read(self.log_path(service)).unwrap_or_default();
            format!("---- {service:?}\n{}", String::from_utf8_lossy(&bytes))
        };
        let replicas = fs::read_to_string(self.home().join("replicas.log")).map(|log| format!("---- replicas\n{log}"));
        self.services().into_iter().map(log).chain(replicas).collect()
    }

    fn log_path(&self, service: Service) -> PathBuf {
        self.home().join(format!("{service:?}.log"))
    }

    fn process(&self, service: Service) -> Service {
        if self.shape() == Shape::Up { Service::Registry } else { service }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.kill_all();
        if thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}

pub async fn is_serving(link: Link, name: &str) -> bool {
    let answer = HealthClient::new(link).check(HealthCheckRequest { service: name.into() }).await;
    answer.is_ok_and(|answer| answer.get_ref().status() == ServingStatus::Serving)
}
