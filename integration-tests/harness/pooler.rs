//! A real PgBouncer in front of a PostgreSQL of its own, on unix sockets. `PGBOUNCER` names another build of it.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use nix::unistd::geteuid;
use sqlx::PgPool;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Binaries, Postgres, eventually, scratch_dir};

pub struct Pooler {
    process: Option<Child>,
    /// The pooled database, as its superuser and without the pooler.
    pub direct: PgPool,
    server: Postgres,
    dir: TempDir,
}

fn program() -> PathBuf {
    let debian = Some(Path::new("/usr/sbin/pgbouncer")).filter(|path| path.exists());
    env::var_os("PGBOUNCER").map_or_else(|| debian.unwrap_or("pgbouncer".as_ref()).into(), Into::into)
}

impl Pooler {
    /// PostgreSQL has the database `mesh` of the user `keeper`, and asks for passwords. The pooler does not run yet.
    pub async fn prepare() -> Self {
        let dir = scratch_dir();
        // Under root neither runs as root, and each has a user of its own.
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let sockets = format!("unix_socket_directories=/proc/self/cwd,{}", dir.path().display());
        let data = dir.path().join("data");
        let server = Postgres::start(&Binaries::default(), &data, &["fsync=off", &sockets]).await.unwrap();
        fs::write(data.join("pg_hba.conf"), "local all capmesh trust\nlocal all all scram-sha-256\n").unwrap();
        let cluster = PgPool::connect(&server.url()).await.unwrap();
        for sql in [
            "CREATE ROLE keeper LOGIN CREATEROLE PASSWORD 'secret'",
            "CREATE DATABASE mesh OWNER keeper",
            "SELECT pg_reload_conf()",
        ] {
            sqlx::raw_sql(sql).execute(&cluster).await.unwrap();
        }
        let direct = PgPool::connect(&server.url().replace("/postgres?", "/mesh?")).await.unwrap();
        Self { process: None, direct, server, dir }
    }

    /// Whether it can carry prepared statements in transaction mode.
    pub async fn is_from_1_21() -> bool {
        let said = String::from_utf8(Command::new(program()).arg("--version").output().await.unwrap().stdout).unwrap();
        said.split([' ', '.', '\n']).filter_map(|part| part.parse().ok()).take(2).collect::<Vec<u32>>() >= vec![1, 21]
    }

    /// Starts it anew, with these additions to the database's line and to `[pgbouncer]`.
    pub async fn run(&mut self, database: &str, settings: &str) {
        if let Some(mut old) = self.process.take() {
            old.kill().await.unwrap();
        }
        let (dir, file) = (self.dir.path().display(), |name: &str| self.dir.path().join(name));
        let _ = fs::remove_file(file(".s.PGSQL.6432"));
        fs::write(file("users"), "\"capmesh\" \"\"\n\"keeper\" \"secret\"\n").unwrap();
        let ini = format!(
            "[databases]\nmesh = host={dir} auth_user=capmesh {database}\n[pgbouncer]\nunix_socket_dir = {dir}\n\
             auth_type = scram-sha-256\nauth_file = {dir}/users\ndefault_pool_size = 60\n{settings}\n"
        );
        fs::write(file("ini"), ini).unwrap();
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL");
        if geteuid().is_root() {
            command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        command.arg(program()).arg(file("ini")).stdin(Stdio::null()).stderr(fs::File::create(file("log")).unwrap());
        let process = self.process.insert(command.kill_on_drop(true).spawn().unwrap());
        eventually("PgBouncer listens", async || {
            assert!(process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(file("log")).unwrap());
            tokio::net::UnixStream::connect(file(".s.PGSQL.6432")).await.is_ok()
        })
        .await;
    }

    pub fn url(&self) -> String {
        self.direct_url().replace(":5432/", ":6432/")
    }

    pub fn direct_url(&self) -> String {
        format!("postgres://keeper:secret@localhost:5432/mesh?host={}&sslmode=disable", self.dir.path().display())
    }

    pub async fn stop(self) {
        drop(self.process);
        self.server.stop().await.unwrap();
    }
}
