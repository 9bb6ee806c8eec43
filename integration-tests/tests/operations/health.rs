//! Health follows the database, and a call that could not be recorded does not run.

use std::fs;

use futures::future::join_all;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use sqlx::PgPool;

use crate::{
    errand::{Admin, Errand},
    harness::*,
    host_ops::tables::{execute, texts},
    unruly::*,
};

/// A mesh on a PostgreSQL of its own.
struct Rig {
    mesh: Mesh,
    session: Session,
    database: PgPool,
    server: Postgres,
}

impl Rig {
    async fn start(shape: Shape) -> Self {
        let mut mesh = add(Mesh::builder(shape), "u", json!({})).prepare().await;
        let server = Postgres::start(&Binaries::default(), &mesh.home().join("own"), &["fsync=off"]).await.unwrap();
        mesh.set_env("CAPMESH_DATABASE_URL", server.url());
        mesh.start().await;
        mesh.apply("tenant: acme").await;
        let (session, database) = (mesh.session("acme", "user:a").await, PgPool::connect(&server.url()).await.unwrap());
        instance(&session, "u").await;
        Self { mesh, session, database, server }
    }

    async fn becomes(&self, ready: bool, services: &[Service]) {
        for service in services {
            eventually(&format!("{service:?} is ready: {ready}"), async || {
                self.mesh.health(*service, "").await == ready
            })
            .await;
            assert!(self.mesh.health(*service, "liveness").await);
        }
    }

    async fn refuses(&self) {
        assert_eq!(self.session.refused("u_run", json!({"code": "open('/tmp/ran', 'w')"})).await, Reason::CheckFailed);
    }

    async fn recovers(mut self) {
        self.becomes(true, &WITH_TABLES).await;
        assert_eq!(run(&self.session, "u", "value = os.path.exists('/tmp/ran')").await["value"], false);
        self.mesh.stop().await;
        self.server.stop().await.unwrap();
    }
}

const WITH_TABLES: [Service; 2] = [Service::Registry, Service::Store];

in_both_shapes!(a_read_only_database_is_not_healthy);

async fn a_read_only_database_is_not_healthy(shape: Shape) {
    let rig = Rig::start(shape).await;
    for value in ["on", "off"] {
        execute(&rig.database, &format!("ALTER SYSTEM SET default_transaction_read_only = {value}")).await;
        execute(&rig.database, "SELECT pg_reload_conf()").await;
        if value == "on" {
            rig.becomes(false, &WITH_TABLES).await;
            rig.refuses().await;
        }
    }
    rig.recovers().await;
}

#[tokio::test]
async fn a_frozen_database_is_not_healthy() {
    /// Also after a failure: a stopped server would never end.
    struct Frozen(Vec<Pid>);
    impl Drop for Frozen {
        fn drop(&mut self) {
            for pid in &self.0 {
                let _ = kill(*pid, Signal::SIGCONT);
            }
        }
    }
    let rig = Rig::start(Shape::Up).await;
    let pid_file = fs::read_to_string(rig.mesh.home().join("own/postmaster.pid")).unwrap();
    let (server, mut frozen) = (pid_file.lines().next().unwrap().parse().unwrap(), Frozen(Vec::new()));
    let mut freeze =
        |pid: u32| frozen.0.extend(Some(Pid::from_raw(pid as i32)).filter(|pid| kill(*pid, Signal::SIGSTOP).is_ok()));
    freeze(server);
    descendants(server).into_iter().for_each(freeze);
    rig.becomes(false, &WITH_TABLES).await;
    rig.refuses().await;
    drop(frozen);
    rig.recovers().await;
}

/// No disk is filled: the function that the probe spills raises what PostgreSQL raises then.
#[tokio::test]
async fn a_full_database_is_not_healthy_and_a_limit_on_temporary_files_is_no_fault() {
    let rig = Rig::start(Shape::Up).await;
    let full = "ALTER FUNCTION pg_catalog.generate_series(int, int) RENAME TO away;
                CREATE FUNCTION pg_catalog.generate_series(int, int) RETURNS SETOF int LANGUAGE plpgsql
                AS 'BEGIN RAISE disk_full; END'";
    execute(&rig.database, full).await;
    rig.becomes(false, &WITH_TABLES).await;
    rig.refuses().await;
    execute(&rig.database, "ALTER SYSTEM SET temp_file_limit = 0").await;
    execute(&rig.database, "SELECT pg_reload_conf()").await;
    let room = "DROP FUNCTION pg_catalog.generate_series(int, int);
                ALTER FUNCTION pg_catalog.away(int, int) RENAME TO generate_series";
    execute(&rig.database, room).await;
    rig.recovers().await;
}

#[tokio::test]
async fn an_audit_log_that_takes_no_entry_stops_calls_and_loses_none() {
    let rig = Rig::start(Shape::Up).await;
    execute(&rig.database, "ALTER TABLE capmesh_registry.audit_log ADD CONSTRAINT shut CHECK (false) NOT VALID").await;
    rig.session.ok("u_echo", json!({})).await;
    rig.becomes(false, &[Service::Registry]).await;
    rig.refuses().await;
    execute(&rig.database, "ALTER TABLE capmesh_registry.audit_log DROP CONSTRAINT shut").await;
    assert!(rig.mesh.audit_text().await.contains("tool: \"echo\""));
    rig.recovers().await;
}

#[tokio::test]
async fn a_pool_that_is_used_up_leaves_health_alone() {
    let builder = Mesh::builder(Shape::Split).env("CAPMESH_DATABASE_CONNECTIONS", 2);
    let mesh = start(builder.errand(&Errand::new("e"))).await;
    let (database, admin) = (mesh.database().await, Admin::new(&mesh, "acme", "e"));
    let schema = &texts(&database, "SELECT name FROM capmesh_store.schemas").await[0];
    let mut lock = database.begin().await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("LOCK {schema}.records"))).execute(&mut *lock).await.unwrap();
    let reads = join_all((0..8).map(|_| async { admin.store.clone().list_records(admin.listing("c")).await }));
    let watch = async {
        // Longer than the probe takes to find a frozen database.
        let stuck = "SELECT query FROM pg_stat_activity WHERE datname = current_database()
                     AND wait_event_type = 'Lock' AND query_start < now() - interval '8 s'";
        eventually("the reads have waited", async || {
            assert!(mesh.health(Service::Store, "").await);
            !texts(&database, stuck).await.is_empty()
        })
        .await;
        lock.rollback().await.unwrap();
    };
    tokio::join!(reads, watch);
}
