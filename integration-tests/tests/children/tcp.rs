//! `tcp://` in `sandbox.egress`, with psql and a PostgreSQL on loopback.

use std::{fs, net::TcpListener};

use tempfile::TempDir;

use crate::{harness::*, unruly::*};

/// A server on port 5432 of a loopback address of its own, which has the names `db.test` and `other.test`.
struct Database {
    server: Postgres,
    address: String,
    dir: TempDir,
}

impl Database {
    async fn start() -> Self {
        let (dir, address) = (scratch_dir(), format!("127.{}.{}.1", fastrand::u8(1..), fastrand::u8(..)));
        let (data, listen) = (dir.path().join("data"), format!("listen_addresses={address}"));
        let server = Postgres::start(&Binaries::default(), &data, &["fsync=off", &listen]).await.unwrap();
        fs::write(data.join("pg_hba.conf"), "local all all trust\nhost all reader 127.0.0.0/8 scram-sha-256\n")
            .unwrap();
        let cluster = sqlx::PgPool::connect(&server.url()).await.unwrap();
        for sql in ["SELECT pg_reload_conf()", "CREATE ROLE reader LOGIN PASSWORD 'secret'"] {
            sqlx::raw_sql(sql).execute(&cluster).await.unwrap();
        }
        fs::write(dir.path().join("hosts"), format!("{address} db.test other.test\n")).unwrap();
        Self { server, address, dir }
    }

    /// Only the mesh's own process knows the names.
    fn builder(&self) -> Builder {
        let hosts = self.dir.path().join("hosts");
        Mesh::builder(Shape::Up).env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.display())
    }
}

/// What psql prints.
async fn psql(session: &Session, id: &str, host: &str) -> String {
    let command = json!(["psql", "-Atc", "SELECT current_user", format!("postgres://reader:secret@{host}/postgres")]);
    let code = format!("import subprocess\nvalue = subprocess.run({command}, stdout=-1, stderr=-2, text=True).stdout");
    run(session, id, &code).await["value"].as_str().unwrap().trim().to_owned()
}

#[tokio::test]
async fn psql_reaches_the_listed_host_and_port_and_nothing_else() {
    let database = Database::start().await;
    let unlisted = TcpListener::bind((database.address.as_str(), 0)).unwrap();
    let named = json!({"sandbox": {"egress": ["tcp://db.test:5432"]}});
    let builder = add(database.builder().env("CAPMESH_ALLOW_PRIVATE", &database.address), "u", named.clone());
    let builder = add(builder, "literal", json!({"sandbox": {"egress": [format!("tcp://{}:5432", database.address)]}}));
    let mesh = start(add(builder, "http", json!({"sandbox": {"egress": ["db.test:5432"]}}))).await;
    let session = mesh.session("acme", "user:a").await;
    assert_eq!(psql(&session, "u", "db.test").await, "reader");
    assert_eq!(psql(&session, "literal", &database.address).await, "reader");
    for (id, host, why) in [
        ("u", "other.test", "could not translate host name"),
        ("http", "db.test", "could not translate host name"),
        ("u", &format!("db.test:{}", unlisted.local_addr().unwrap().port()), "Connection refused"),
        ("u", &database.address, "Connection refused"),
    ] {
        let said = psql(&session, id, host).await;
        assert!(said.contains(why), "{host}: {said}");
    }
    assert_eq!(info(&mesh, "u").await.reach.unwrap().egress, ["tcp://db.test:5432"]);

    let guarded = start(add(database.builder(), "u", named)).await;
    let said = psql(&guarded.session("acme", "user:a").await, "u", "db.test").await;
    assert!(said.starts_with("psql: error"), "{said}");
    logged(&guarded, "u", "egress: db.test is a loopback address").await;
    database.server.stop().await.unwrap();
    assert!(psql(&session, "u", "db.test").await.starts_with("psql: error"));
    logged(&mesh, "u", "egress: cannot reach db.test:5432").await;
}

#[tokio::test]
async fn a_child_s_connections_are_bounded_and_leave_another_tenant_s_alone() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut from, mut to) = stream.split();
                tokio::io::copy(&mut from, &mut to).await
            });
        }
    });
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").ordinary_user();
    let mesh = start(add(builder, "u", json!({"sandbox": {"egress": [format!("tcp://localhost:{port}")]}}))).await;
    let open = |count: usize, wait: u32| {
        format!(
            "for _ in range({count}):\n  last = socket.create_connection(('localhost', {port}), {wait})\n  \
             os.__dict__.setdefault('held', []).append(last); last.send(b'x'); value = last.recv(1).decode()"
        )
    };
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    assert_eq!(run(&acme, "u", &open(64, 60)).await, json!({"value": "x"}));
    assert_eq!(run(&acme, "u", &open(1, 1)).await["value"], Value::Null);
    assert_eq!(run(&bolt, "u", &open(1, 60)).await, json!({"value": "x"}));
    let freed = "os.held[0].close(); os.held[-1].settimeout(60); value = os.held[-1].recv(1).decode()";
    assert_eq!(run(&acme, "u", freed).await, json!({"value": "x"}));
}
