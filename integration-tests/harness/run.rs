//! What the tests of one run share: a directory, a PostgreSQL server, and ports.

use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
};

use nix::unistd::geteuid;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::{net::TcpSocket, runtime};

use super::postgres::{Binaries, Postgres};

/// `nobody`: the ordinary user of tests that run as root.
pub const ORDINARY_USER: u32 = 65534;
const POSTGRES_USER: u32 = 64990;

/// The shell wakes when our end of its stdin closes, and then waits for PostgreSQL to let go of its directory.
static DIR: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let dir = tempfile::Builder::new().prefix("capmesh-test-").tempdir().unwrap().keep();
    fs::set_permissions(&dir, Permissions::from_mode(0o711)).unwrap();
    let sweep = r#"read _; flock -w 60 "$0/postgres" true; for _ in 1 2 3; do chmod -R u+rwX "$0"; rm -rf "$0" && break; sleep 1; done"#;
    let mut sweeper = Command::new("sh");
    sweeper.args(["-c", sweep]).arg(&dir).process_group(0);
    (dir, sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

/// The server stops with the thread that started it, so that thread lives as long as the process.
static SERVER: LazyLock<runtime::Handle> = LazyLock::new(|| {
    let sockets = DIR.0.join("sockets");
    fs::create_dir(&sockets).unwrap();
    fs::set_permissions(&sockets, Permissions::from_mode(0o700)).unwrap();
    if geteuid().is_root() {
        chown(&sockets, Some(POSTGRES_USER), Some(ORDINARY_USER)).unwrap();
        fs::set_permissions(&sockets, Permissions::from_mode(0o750)).unwrap();
    }
    let (started, handle) = mpsc::channel();
    thread::spawn(move || {
        runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let sockets = format!("unix_socket_directories=/proc/self/cwd,{}", sockets.display());
            // The tests that crash PostgreSQL have a server of their own.
            let unlogged = ["fsync=off", "full_page_writes=off", "wal_level=minimal", "max_wal_senders=0"];
            let settings = [&unlogged[..], &[&sockets, "max_connections=1000", "log_min_messages=warning"]].concat();
            let _server = Postgres::start(&Binaries::default(), &DIR.0.join("postgres"), &settings).await.unwrap();
            started.send(runtime::Handle::current()).unwrap();
            std::future::pending::<()>().await;
        });
    });
    handle.recv().expect("PostgreSQL starts")
});

/// The one in CAPMESH_BIN, or else Cargo's: beside this program, or beside its folder `deps`.
pub static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let this = std::env::current_exe().unwrap();
    let found = this.ancestors().skip(1).take(2).map(|dir| dir.join("capmesh")).find(|path| path.is_file());
    std::env::var_os("CAPMESH_BIN")
        .map(PathBuf::from)
        .or(found)
        .expect("capmesh is built: use ./dev, or give cargo --workspace")
});

/// The binary, where the ordinary user can run it.
pub static PUBLIC_BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let (built, public) = (&*BINARY, DIR.0.join("capmesh"));
    // Copied by another process: a descriptor of ours, open for writing across a fork, would make the file busy.
    if fs::hard_link(built, &public).is_err() {
        assert!(Command::new("cp").arg(built).arg(&public).status().unwrap().success());
    }
    public
});

/// A directory of mode 0700, like a home.
pub fn scratch_dir() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(&DIR.0).unwrap()
}

/// A database on the run's server.
pub struct Database(String);

impl Database {
    /// It starts with the tables of these services, copied from a template that the first test to ask has migrated.
    pub async fn create(services: &[&str]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        static TEMPLATES: tokio::sync::Mutex<Vec<String>> = tokio::sync::Mutex::const_new(Vec::new());
        LazyLock::force(&SERVER);
        let (template, mut made) = (Self(format!("with_{}", services.join("_"))), TEMPLATES.lock().await);
        let template = std::mem::ManuallyDrop::new(template);
        if !made.contains(&template.0) {
            execute(format!("CREATE DATABASE {}", template.0)).await.unwrap();
            let mut connection = PgConnection::connect(&template.url()).await.unwrap();
            for service in services {
                let enter = format!("CREATE SCHEMA capmesh_{service}; SET search_path = capmesh_{service}");
                sqlx::raw_sql(AssertSqlSafe(enter)).execute(&mut connection).await.unwrap();
                let migrator =
                    sqlx::migrate::Migrator::new(super::repository("migrations").join(service)).await.unwrap();
                migrator.run_direct(None, &mut connection, false).await.unwrap();
            }
            connection.close().await.unwrap();
            made.push(template.0.clone());
        }
        drop(made);
        let name = format!("mesh_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        execute(format!("CREATE DATABASE {name} TEMPLATE {}", template.0)).await.unwrap();
        Self(name)
    }

    pub fn url(&self) -> String {
        url(&DIR.0.join("sockets"), &self.0)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        SERVER.spawn(execute(format!("DROP DATABASE {} WITH (FORCE)", self.0)));
    }
}

pub fn url(sockets: &Path, database: &str) -> String {
    format!("postgres://capmesh@localhost:5432/{database}?host={}&sslmode=disable", sockets.display())
}

async fn execute(statement: String) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(&url(&DIR.0.join("sockets"), "postgres")).await?;
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
    connection.close().await
}

/// A loopback port that the kernel gives to nobody else, and that a server with SO_REUSEADDR can listen on.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}
