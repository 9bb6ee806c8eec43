//! Declared tables and `data.query`.

use std::{fs, process::Command};

use capmesh_proto::registry::v1::DeleteCapabilityRequest;
use futures::future::join_all;
use sqlx::{AssertSqlSafe, PgPool};

use crate::{
    errand::{Errand, assert_op_error, insert},
    harness::*,
};

pub const ADD: &str = "INSERT INTO items (name) VALUES ($1)";

pub fn items(more_columns: &[Value]) -> Value {
    let mut columns = vec![
        json!({"name": "name", "type": "string", "required": true}),
        json!({"name": "stock", "type": "int", "default": 1}),
    ];
    columns.extend_from_slice(more_columns);
    json!({"name": "items", "columns": columns, "unique": ["name"], "indexes": [["stock", "name"]]})
}

pub fn shelf(id: &str, tables: &[Value]) -> Errand {
    Errand::new(id).host_ops(&["data.query", "capstore.insert"]).multiplex().with("tables", json!(tables))
}

/// One tenant's use of one capability.
pub struct Sql(Session, String);

impl Sql {
    pub async fn open(mesh: &Mesh, tenant: &str, id: &str) -> Self {
        Self(mesh.session(tenant, "code:ann").await, format!("{id}_run"))
    }

    pub async fn send(&self, sql: &str, params: Value) -> Value {
        self.0.step(&self.1, json!({"op": "data.query", "sql": sql, "params": params})).await
    }

    pub async fn rows(&self, sql: &str, params: Value) -> Value {
        let mut reply = self.send(sql, params).await;
        assert!(reply["rows"].is_array(), "{sql}: {reply}");
        reply["rows"].take()
    }

    pub async fn names(&self) -> Value {
        self.rows("SELECT array(SELECT name FROM items ORDER BY 1) AS names", Value::Null).await[0]["names"].take()
    }
}

async fn start(builder: Builder) -> Mesh {
    let mesh = builder.env("CAPMESH_OWNER_HOST_OPS", "data.query").start().await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: other").await;
    mesh
}

pub async fn texts(database: &PgPool, sql: &str) -> Vec<String> {
    sqlx::query_scalar(AssertSqlSafe(sql.to_owned())).fetch_all(database).await.unwrap()
}

pub async fn execute(database: &PgPool, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(database).await.unwrap();
}

async fn delete(mesh: &Mesh, id: &str, purge: bool) {
    let request = DeleteCapabilityRequest { tenant: "acme".into(), capability_id: id.into(), purge };
    mesh.catalogue(&mesh.admin_key()).delete_capability(request).await.unwrap();
}

#[tokio::test]
async fn values_keep_their_types_keys_are_per_tenant_and_limits_hold() {
    let defaults = json!({"string": "it's", "int": -3, "float": 0.5, "bool": true, "json": {"a": ["'"]},
                          "string_list": ["a,b", "\"'"], "timestamp": "now", "date": "now", "uuid": "random"});
    let columns = defaults.as_object().unwrap().iter();
    let columns: Vec<_> = columns.map(|(kind, value)| json!({"name": kind, "type": kind, "default": value})).collect();
    let builder = Mesh::builder(Shape::Split)
        .errand(&shelf("e", &[items(&[]), json!({"name": "kinds", "columns": columns})]))
        .errand(&shelf("bare", &[]))
        .env("CAPMESH_STORE_MAX_PAGE_ROWS", 10)
        .env("CAPMESH_STORE_MAX_PAGE_BYTES", 5000)
        .env("CAPMESH_STORE_MAX_TENANT_BYTES", 20_000);
    let mesh = start(builder).await;
    let (acme, other) = (Sql::open(&mesh, "acme", "e").await, Sql::open(&mesh, "other", "e").await);

    let made = acme.rows("INSERT INTO kinds DEFAULT VALUES RETURNING *", json!([])).await[0].take();
    for kind in ["string", "int", "float", "bool", "json", "string_list"] {
        assert_eq!(made[kind], defaults[kind]);
    }
    assert!(["timestamp", "date", "uuid"].iter().all(|kind| made[kind].is_string()), "{made}");
    let row = json!({"tenant_id": "acme", "string": "'); DROP TABLE kinds; --\n", "int": i64::MAX, "float": 1.25,
        "bool": null, "json": [1, {"b": null}], "string_list": ["é", ""], "timestamp": "2031-02-03T04:05:06.789Z",
        "date": "2031-02-03", "uuid": "0b9f2c1e-5a44-4c7b-9d57-6f1f3f6f8a10"});
    let (names, values): (Vec<_>, Vec<_>) =
        row.as_object().unwrap().iter().map(|(name, value)| (format!("\"{name}\""), value)).unzip();
    let all = format!(
        "INSERT INTO kinds ({}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) RETURNING *",
        names.join(", ")
    );
    assert_eq!(acme.rows(&all, json!(values)).await, json!([row]));
    let sums =
        "SELECT sum(n) AS a, -0.00012 AS b, 20000.5 AS c, 0::numeric AS d FROM generate_series(1::bigint, 200) n";
    assert_eq!(acme.rows(sums, Value::Null).await, json!([{"a": 20100, "b": -0.00012, "c": 20000.5, "d": 0}]));

    for tenant in [&acme, &other] {
        assert_eq!(tenant.send(ADD, json!(["anvil"])).await, json!({"rows": [], "rows_affected": 1}));
    }
    assert_op_error(&acme.send(ADD, json!(["anvil"])).await, "conflict", "unique key");
    let restock = "INSERT INTO items (name) VALUES ('anvil') ON CONFLICT (tenant_id, name) DO UPDATE SET stock = 9 RETURNING stock";
    assert_eq!(acme.rows(restock, Value::Null).await, json!([{"stock": 9}]));
    assert_eq!(other.rows("SELECT stock FROM items", Value::Null).await, json!([{"stock": 1}]));

    let while_few = "INSERT INTO items (name) SELECT $1 WHERE (SELECT count(*) FROM items) < 3";
    let racers = join_all((0..16).map(|index| other.rows(while_few, json!([index.to_string()])))).await;
    assert_eq!((racers.len(), other.names().await.as_array().unwrap().len()), (16, 3));

    let many = "INSERT INTO items (name) SELECT n FROM generate_series(1, $1::int) n";
    for (sql, params, phrase) in [
        (ADD, json!([]), "takes 1 `params`, not 0"),
        (ADD, json!([7]), "$1 must be TEXT"),
        (ADD, json!({"name": "a"}), "`params` must be a list"),
        (ADD, json!([null]), "not-null"),
        (ADD, json!(["\0"]), "0x00"),
        ("SELECT nope FROM items", Value::Null, "\"nope\" does not exist"),
        ("SELECT 1, 2", Value::Null, "two columns are called"),
        ("SELECT 'NaN'::float8", Value::Null, "not finite"),
        ("SELECT 'infinity'::date", Value::Null, "out of range"),
        ("SELECT interval '1 day'", Value::Null, "cast it"),
        ("SELECT repeat('x', 6000)", Value::Null, "limit of 5000 bytes"),
        (&format!("{many} RETURNING name"), json!([11]), "limit of 10 rows"),
        (many, json!([500]), "limit of 20000 bytes"),
        (&format!("SELECT 1{}", " ".repeat(70_000)), Value::Null, "limit of 65536 bytes"),
    ] {
        assert_op_error(&acme.send(sql, params).await, "invalid", phrase);
    }
    assert_eq!(acme.names().await, json!(["anvil"]));
    // Deleting gives the room back.
    for _ in 0..3 {
        assert_eq!(acme.send(many, json!([100])).await["rows_affected"], 100);
        assert_eq!(acme.send("DELETE FROM items WHERE stock = 1", Value::Null).await["rows_affected"], 100);
    }
    let bare = Sql::open(&mesh, "acme", "bare").await;
    assert_op_error(&bare.send("SELECT 1", Value::Null).await, "invalid", "declares no `tables`");
}

#[tokio::test]
async fn sql_reaches_only_its_tenants_rows_and_leaves_nothing_behind() {
    let builder = Mesh::builder(Shape::Up).errand(&shelf("e", &[items(&[])])).errand(&shelf("f", &[items(&[])]));
    let mesh = start(builder.env("CAPMESH_STORE_MAX_STATEMENT_MS", 3000).env("CAPMESH_STORE_SWEEP_SECONDS", 1)).await;
    let (acme, other) = (Sql::open(&mesh, "acme", "e").await, Sql::open(&mesh, "other", "e").await);
    let neighbour = Sql::open(&mesh, "acme", "f").await;
    for (user, name) in [(&acme, "mine"), (&other, "theirs"), (&neighbour, "next door")] {
        user.rows(ADD, json!([name])).await;
    }
    acme.0.step("e_run", insert("c", json!({}))).await;
    let database = mesh.database().await;
    let schemas = texts(&database, "SELECT schema FROM capmesh_store.table_sets ORDER BY 1").await;
    let roles = texts(&database, "SELECT role FROM capmesh_store.table_sets ORDER BY schema").await;
    let documents = texts(&database, "SELECT name FROM capmesh_store.schemas ORDER BY 1").await;

    let (word, start, denied) = ("cannot hold the word", "must start with", "permission denied");
    for (sql, phrase) in [
        ("SELECT set_config('role', 'capmesh', false)", word),
        ("SELECT \"set_config\"('statement_timeout', '0', false)", word),
        ("SELECT/**/SeT_CoNfIg('search_path', '', false)", word),
        ("SELECT U&\"set\\005fconfig\"('role', 'capmesh', false)", "U& escapes"),
        ("SELECT _host_enter('other', true)", word),
        ("UPDATE _host_bindings SET tenant = 'other'", word),
        ("SELECT query_to_xml('select pg' || '_sleep(9)', true, true, '')", word),
        ("SELECT ts_stat('select 1')", word),
        ("SELECT 1259::regclass::text", word),
        ("SELECT query FROM pg_stat_activity", word),
        ("SELECT pg_terminate_backend(0)", word),
        ("SELECT pg_sleep(60)", word),
        ("SELECT pg_advisory_lock(1)", word),
        ("SELECT pg_notify('a', 'b')", word),
        ("SELECT lo_create(0)", word),
        ("SELECT setseed(0)", word),
        ("SELECT * FROM information_schema.tables", word),
        ("SELECT 1 INTO public.left_behind", word),
        ("SET ROLE capmesh", start),
        ("RESET ALL", start),
        ("COMMIT", start),
        ("DROP TABLE items", start),
        ("TRUNCATE items", start),
        ("ALTER TABLE items DISABLE ROW LEVEL SECURITY", start),
        ("ALTER ROLE CURRENT_USER PASSWORD 'x'", start),
        ("CREATE TEMP TABLE items (name text)", start),
        ("DECLARE kept CURSOR WITH HOLD FOR SELECT * FROM items", start),
        ("COPY items TO STDOUT", start),
        ("DO $$ BEGIN END $$", start),
        ("SELECT 1; DELETE FROM items", "multiple commands"),
        ("SELECT 1; COMMIT; SET ROLE capmesh", "multiple commands"),
        ("SELECT * INTO TEMP items FROM items", "cannot make a table"),
        ("SELECT * INTO left_behind FROM items", denied),
        ("SELECT * FROM records", "does not exist"),
        (&format!("SELECT * FROM {}.records", documents[0]), denied),
        (&format!("SELECT * FROM {}.items", schemas[1]), denied),
        ("SELECT * FROM capmesh_store.table_sets", denied),
        ("INSERT INTO items (tenant_id, name) VALUES ('other', 'theirs')", "row-level security"),
        ("UPDATE items SET tenant_id = 'other'", "row-level security"),
        ("WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r", "limit of 3000 ms"),
    ] {
        assert_op_error(&acme.send(sql, Value::Null).await, "invalid", phrase);
        assert_eq!(other.names().await, json!(["theirs"]), "after {sql}");
    }
    for sql in [
        "SELECT * FROM items WHERE tenant_id = 'other'",
        // The cast would fail, and quote the name, if it saw the other tenant's row.
        "SELECT * FROM items WHERE replace(name, 'mine', '0')::int = 1",
        "UPDATE items SET stock = 0 WHERE name = 'theirs'",
        "DELETE FROM items WHERE name <> 'mine'",
    ] {
        assert_eq!(acme.send(sql, Value::Null).await, json!({"rows": [], "rows_affected": 0}), "{sql}");
    }
    assert_eq!([acme.names().await, neighbour.names().await], [json!(["mine"]), json!(["next door"])]);
    let left = "SELECT relname::text FROM pg_class WHERE relpersistence = 't' OR relname = 'left_behind'";
    assert_eq!(texts(&database, left).await, [""; 0]);
    let bindings = format!("SELECT tenant FROM {}._host_bindings", schemas[0]);
    eventually("ended bindings are swept", async || texts(&database, &bindings).await.is_empty()).await;

    // Without the check of words, the role and the binding still keep tenants apart.
    let url = mesh.database_url().replace("//capmesh@", &format!("//{}@", roles[0]));
    let as_role = PgPool::connect(&url).await.unwrap();
    let (path, enter) = (format!("SET LOCAL search_path = {}", schemas[0]), "SELECT _host_enter('acme', false)");
    for (before, sql, expected) in [
        ("", "SELECT count(*)::text FROM items", "0"),
        (enter, "SELECT string_agg(name, ' ') FROM items", "mine"),
        (enter, "SELECT _host_enter('other', false)::text", "already has its tenant"),
        (enter, "UPDATE _host_bindings SET tenant = 'other' RETURNING tenant", denied),
        (enter, "SELECT set_config('role', 'capmesh', true)", denied),
        (enter, "TRUNCATE items", denied),
    ] {
        let mut transaction = as_role.begin().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("{path}; {before}"))).execute(&mut *transaction).await.unwrap();
        match sqlx::query_scalar::<_, String>(sql).fetch_one(&mut *transaction).await {
            Ok(found) => assert_eq!(found, expected),
            Err(error) => assert!(expected.len() > 4 && error.to_string().contains(expected), "{sql}: {error}"),
        }
    }
}

#[tokio::test]
async fn an_installed_packages_tables_only_grow_until_purged() {
    let mut mesh = Mesh::builder(Shape::Up).start().await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: other").await;
    let first = shelf("own", &[items(&[])]);
    assert!(mesh.install_errand("acme", &first).await.unwrap_err().message().contains("--owner-host-ops"));
    mesh.set_env("CAPMESH_OWNER_HOST_OPS", "data.query");
    mesh.restart().await;
    for tenant in ["acme", "other"] {
        mesh.install_errand(tenant, &first).await.unwrap();
    }
    let (acme, other) = (Sql::open(&mesh, "acme", "own").await, Sql::open(&mesh, "other", "own").await);
    acme.rows("INSERT INTO items (name) VALUES ('a'), ('b')", Value::Null).await;
    other.rows(ADD, json!(["c"])).await;
    let one = "SELECT * FROM items ORDER BY name LIMIT 1";
    acme.rows(one, Value::Null).await;

    let changed = |path: &str, value: Value| {
        let mut table = items(&[]);
        *table.pointer_mut(path).unwrap() = value;
        table
    };
    for (table, phrase) in [
        (changed("/columns/1/type", json!("float")), "`items.stock` exists with another declaration"),
        (changed("/unique", json!(["stock"])), "does not hold for the rows that exist"),
        (items(&[json!({"name": "size", "type": "int", "required": true})]), "needs a default"),
        (items(&[json!({"name": "nextval", "type": "int"})]), "cannot be called `nextval`"),
    ] {
        let refusal = mesh.install_errand("acme", &shelf("own", &[table])).await.unwrap_err();
        assert!(refusal.message().contains(phrase), "{refusal}");
    }
    let size = json!({"name": "size", "type": "int", "required": true, "default": 4});
    let tags = json!({"name": "tags", "columns": [{"name": "tag", "type": "string"}]});
    mesh.install_errand("acme", &shelf("own", &[items(&[size]), tags])).await.unwrap();
    let grown = json!([{"tenant_id": "acme", "name": "a", "stock": 1, "size": 4}]);
    assert_eq!(acme.rows(one, Value::Null).await, grown);
    acme.rows("INSERT INTO tags (tag) VALUES ('new')", Value::Null).await;
    assert_op_error(&other.send("SELECT * FROM tags", Value::Null).await, "invalid", "does not exist");

    delete(&mesh, "own", false).await;
    mesh.install_errand("acme", &first).await.unwrap();
    assert_eq!(acme.rows(one, Value::Null).await, grown);

    let database = mesh.database().await;
    let roles = texts(&database, "SELECT role FROM capmesh_store.table_sets").await.join("', '");
    delete(&mesh, "own", true).await;
    let left = texts(&database, &format!("SELECT rolname::text FROM pg_roles WHERE rolname IN ('{roles}')")).await;
    assert_eq!(left, texts(&database, "SELECT role FROM capmesh_store.table_sets").await);
    let shelves = "SELECT table_schema::text FROM information_schema.columns WHERE (table_name, column_name) = ('items', 'stock')";
    assert_eq!(texts(&database, shelves).await.len(), 1);
    mesh.install_errand("acme", &shelf("own", &[changed("/columns/1/type", json!("float"))])).await.unwrap();
    assert_eq!([acme.names().await, other.names().await], [json!([]), json!(["c"])]);
}

#[tokio::test]
async fn a_dump_works_in_a_fresh_cluster_under_a_user_with_only_createrole() {
    let own = shelf("own", &[items(&[])]);
    let mut mesh = start(Mesh::builder(Shape::Up).errand(&shelf("e", &[items(&[])]))).await;
    mesh.install_errand("acme", &own).await.unwrap();
    let users = [("acme", "e"), ("other", "e"), ("acme", "own")];
    for (tenant, id) in users {
        Sql::open(&mesh, tenant, id).await.rows(ADD, json!([format!("{tenant} {id}")])).await;
    }
    mesh.stop().await;

    let data = mesh.home().join("fresh");
    let fresh = Postgres::start(&Binaries::default(), &data, &["fsync=off"]).await.unwrap();
    let cluster = PgPool::connect(&fresh.url()).await.unwrap();
    let admit = async |rules: &str| {
        fs::write(data.join("pg_hba.conf"), format!("local all capmesh trust\n{rules}\n")).unwrap();
        execute(&cluster, "SELECT pg_reload_conf()").await;
    };
    admit("local all all scram-sha-256").await;
    execute(&cluster, "CREATE ROLE keeper LOGIN CREATEROLE PASSWORD 'secret'").await;
    execute(&cluster, "CREATE DATABASE kept OWNER keeper").await;
    let url = fresh.url().replace("//capmesh@", "//keeper:secret@").replace("/postgres?", "/kept?");
    let (programs, dump) = (Binaries::default().find(None).unwrap().dir, mesh.home().join("dump"));
    let mut save = Command::new(programs.join("pg_dump"));
    save.args(["-Fc", "-d", &mesh.database_url(), "-f"]).arg(&dump);
    Output::of(save).await.success();
    let mut restore = Command::new(programs.join("pg_restore"));
    restore.args(["--no-owner", "--no-acl", "-d", &url]).arg(&dump);
    Output::of(restore).await.success();

    mesh.set_env("CAPMESH_DATABASE_URL", &url);
    mesh.start().await;
    for (tenant, id) in users {
        let (user, name) = (Sql::open(&mesh, tenant, id).await, json!([format!("{tenant} {id}")]));
        assert_eq!(join_all([user.names(), user.names()]).await, [name.clone(), name.clone()]);
        assert_op_error(&user.send(ADD, name).await, "conflict", "unique key");
        user.rows(ADD, json!(["later"])).await;
    }
    delete(&mesh, "own", true).await;
    assert_eq!(texts(&cluster, "SELECT rolname::text FROM pg_roles WHERE rolname ~ '^capmesh_'").await.len(), 1);

    admit("local all keeper scram-sha-256").await;
    execute(&cluster, "ALTER ROLE keeper NOCREATEROLE").await;
    assert!(mesh.install_errand("acme", &own).await.unwrap_err().message().contains("with CREATEROLE"));
    execute(&cluster, "ALTER ROLE keeper CREATEROLE").await;
    assert!(mesh.install_errand("acme", &own).await.unwrap_err().message().contains("pg_hba.conf"));
    admit("local all all scram-sha-256").await;
    eventually("the role may log in", async || mesh.install_errand("acme", &own).await.is_ok()).await;
    assert_eq!(Sql::open(&mesh, "acme", "own").await.names().await, json!([]));
    mesh.stop().await;
    fresh.stop().await.unwrap();
}

#[tokio::test]
async fn a_role_s_password_is_in_no_table_or_log_and_a_plain_one_stops_working() {
    let mut mesh = Mesh::builder(Shape::Split).errand(&shelf("e", &[items(&[])])).prepare().await;
    let data = mesh.home().join("own");
    let server = Postgres::start(&Binaries::default(), &data, &["fsync=off", "log_statement=ddl"]).await.unwrap();
    let database = PgPool::connect(&server.url()).await.unwrap();
    fs::write(data.join("pg_hba.conf"), "local all capmesh trust\nlocal all all scram-sha-256\n").unwrap();
    execute(&database, "SELECT pg_reload_conf()").await;
    mesh.set_env("CAPMESH_DATABASE_URL", server.url());
    mesh.start().await;
    mesh.apply("tenant: acme").await;
    Sql::open(&mesh, "acme", "e").await.rows(ADD, json!(["kept"])).await;
    let log = fs::read_to_string(data.with_extension("log")).unwrap();
    assert_eq!((log.matches("PASSWORD '").count(), log.matches("PASSWORD 'SCRAM-SHA-256$").count()), (1, 1));
    let role = async || {
        let all = texts(&database, "SELECT rolname::text FROM pg_roles WHERE rolname ~ '^capmesh_'").await;
        assert_eq!(all, texts(&database, "SELECT role FROM capmesh_store.table_sets WHERE password IS NULL").await);
        all[0].clone()
    };

    // As the first release left it. The store alone replaces it, before anything uses the capability.
    mesh.stop().await;
    let first = role().await;
    let plain = "UPDATE capmesh_store.table_sets SET password = 'plain', sealed_password = NULL";
    execute(&database, &format!("ALTER ROLE {first} PASSWORD 'plain'; {plain}")).await;
    let url = server.url().replace("//capmesh@", &format!("//{first}:plain@"));
    PgPool::connect(&url).await.unwrap().close().await;
    mesh.spawn(Service::Store);
    eventually("the store is ready", async || mesh.health(Service::Store, "").await).await;
    assert!(PgPool::connect(&url).await.is_err());

    // Stores agree on the role for as long as they share a key.
    let (second, old, new) = (role().await, mesh.var("CAPMESH_MESH_KEY").unwrap().to_owned(), "n".repeat(32));
    for (keys, same_role) in [(format!("{new} {old}"), true), (new, false)] {
        mesh.set_env("CAPMESH_MESH_KEY", keys);
        mesh.restart().await;
        assert_eq!(Sql::open(&mesh, "acme", "e").await.names().await, json!(["kept"]));
        assert_eq!(role().await == second, same_role);
    }
    mesh.stop().await;
    server.stop().await.unwrap();
}
