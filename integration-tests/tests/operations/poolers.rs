//! Behind PgBouncer the mesh works, or stops at once and has written nothing.

use std::io::Write;

use capmesh_platform::client;
use capmesh_proto::{
    providers::v1::{AppendTurnsRequest, Turn, conversation_service_client::ConversationServiceClient},
    registry::v1::CallToolRequest,
};
use futures::future::join_all;
use sqlx::PgPool;

use crate::{errand::assert_op_error, harness::*, host_ops::tables::*};

const IGNORING: &str = "ignore_startup_parameters = options,extra_float_digits";
const TABLES: &str = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'";

async fn behind(pooler: &Pooler, shape: Shape) -> Mesh {
    let errand = shelf("e", &[items(&[])])
        .with("config", json!([{"key": "most", "type": "int", "default": 1000}]))
        .with("quotas", json!([{"name": "calls", "config_key": "most", "per": "call"}]));
    let builder =
        Mesh::builder(shape).errand(&errand).providers().gateway().env("CAPMESH_STORE_MAX_STATEMENT_MS", 3000);
    builder.env("CAPMESH_DATABASE_URL", pooler.url()).prepare().await
}

/// Keys, quotas, audit, the capability's role, a changed table, and the table name that two services have.
async fn works(mesh: &mut Mesh, pooler: &Pooler, round: &str) {
    mesh.start().await;
    mesh.apply(&format!("tenant: {round}")).await;
    let (session, sql) = (mesh.session(round, "user:a").await, Sql::open(mesh, round, "e").await);
    let keyed =
        |n: usize| CallToolRequest { idempotency_key: (n / 2).to_string(), ..session.request("e_run", json!({})) };
    let responses = join_all((0..24).map(|n| session.send(keyed(n)))).await;
    assert_eq!(responses.into_iter().filter(|response| response.as_ref().unwrap().replayed).count(), 12);
    sql.rows(ADD, json!([round])).await;
    assert_eq!(sql.names().await, json!([round]));
    sql.rows("SELECT * FROM items", Value::Null).await;
    mesh.upgrade_errand(&shelf("e", &[items(&[json!({"name": round, "type": "int", "default": 7})])])).await;
    assert_eq!(sql.rows("SELECT * FROM items", Value::Null).await[0][round], 7);
    let endless = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n";
    assert_op_error(&sql.send(endless, Value::Null).await, "invalid", "3000 ms");
    assert!(mesh.audit_text().await.contains("SUCCEEDED"));
    let turns = vec![Turn { role: "user".into(), content: "hi".into(), ..Default::default() }];
    let append = AppendTurnsRequest { tenant: round.into(), conversation_id: "c".into(), turns };
    client!(ConversationServiceClient, mesh.link(Service::Providers, &mesh.admin_key()))
        .append_turns(append)
        .await
        .unwrap();
    mesh.cli(&["tenants", "export", round]).await.success();
    let tables = texts(&pooler.direct, TABLES).await;
    assert!(!tables.iter().any(|table| table.starts_with("public.")), "{tables:?}");
}

async fn listeners(database: &PgPool) -> usize {
    texts(database, "SELECT query FROM pg_stat_activity WHERE query LIKE 'LISTEN %capmesh_changes%'").await.len()
}

/// The reason that it gives.
async fn stops(mesh: &mut Mesh, pooler: &Pooler) -> String {
    let before = mesh.logs().len();
    mesh.spawn(Service::Registry);
    assert_eq!(mesh.exited(Service::Registry).await.code(), Some(1));
    let said = mesh.logs().split_off(before);
    assert!(said.contains("pooler") && !said.contains("waiting for"), "{said}");
    assert_eq!(texts(&pooler.direct, "SELECT nspname::text FROM pg_namespace WHERE nspname ~ 'mesh'").await, [""; 0]);
    assert_eq!(texts(&pooler.direct, TABLES).await, [""; 0]);
    said
}

in_both_shapes!(session_mode_works_whether_options_are_refused_or_dropped);

async fn session_mode_works_whether_options_are_refused_or_dropped(shape: Shape) {
    let mut pooler = Pooler::prepare().await;
    let mut mesh = behind(&pooler, shape).await;
    for (round, settings) in [("refused", ""), ("dropped", IGNORING)] {
        pooler.run("", settings).await;
        works(&mut mesh, &pooler, round).await;
        eventually("the registry listens", async || listeners(&pooler.direct).await == 1).await;
        mesh.stop().await;
    }
    pooler.stop().await;
}

#[tokio::test]
async fn transaction_mode_works_where_the_pooler_can_and_else_nothing_is_written() {
    let (mut pooler, is_able) = (Pooler::prepare().await, Pooler::is_from_1_21().await);
    let mut mesh = behind(&pooler, Shape::Up).await;
    pooler.run("", "pool_mode = statement").await;
    assert!(stops(&mut mesh, &pooler).await.contains("allows no transactions"));
    let unable = format!("pool_mode = transaction\n{}", if is_able { "max_prepared_statements = 0" } else { "" });
    for more in ["", IGNORING, "server_round_robin = 1"] {
        pooler.run("", &format!("{unable}\n{more}")).await;
        assert!(stops(&mut mesh, &pooler).await.contains("without prepared statements"));
    }
    if is_able {
        let able = "pool_mode = transaction\nmax_prepared_statements = 200\nserver_round_robin = 1";
        pooler.run("", able).await;
        let said = stops(&mut mesh, &pooler).await;
        execute(&pooler.direct, said.split('`').find(|part| part.starts_with("ALTER ROLE")).unwrap()).await;
        pooler.run("", able).await;
        works(&mut mesh, &pooler, "unheard").await;
        assert!(mesh.logs().contains("--database-listen-url"));
        mesh.stop().await;
        mesh.set_env("CAPMESH_DATABASE_LISTEN_URL", pooler.direct_url());
        works(&mut mesh, &pooler, "heard").await;
        eventually("the registry listens", async || listeners(&pooler.direct).await == 1).await;
        mesh.stop().await;
    } else {
        // Past the test runner, which shows only what a failing test prints.
        writeln!(
            std::io::stderr(),
            "PgBouncer is older than 1.21: name a newer one in PGBOUNCER to run the rest of this test"
        )
        .unwrap();
    }
    pooler.stop().await;
}

#[tokio::test]
async fn a_pooler_that_puts_the_owner_in_a_role_s_place_gets_no_sql() {
    let mut pooler = Pooler::prepare().await;
    pooler.run("user=keeper password=secret", "").await;
    let mut mesh = behind(&pooler, Shape::Up).await;
    mesh.start().await;
    // From the log: after the role's login, PgBouncer may fail to open further servers, and then answers no request.
    assert!(mesh.logs().contains(r#"refused capability="e" problem="a pooler puts another user"#));
    mesh.stop().await;
    pooler.stop().await;
}

#[tokio::test]
async fn tables_that_the_first_release_left_in_public_move_to_their_schema() {
    for schema in ["capmesh_store", "capmesh_providers", "capmesh_registry"] {
        let mut mesh = Mesh::builder(Shape::Up).prepare().await;
        let database = mesh.database().await;
        let folder = repository("migrations").join(schema.trim_start_matches("capmesh_"));
        let released = if schema == "capmesh_store" { 2 } else { 10 };
        sqlx::migrate::Migrator::new(folder).await.unwrap().run_to(released, &database).await.unwrap();
        execute(&database, "CREATE TABLE unrelated ()").await;
        let identify = "SELECT oid::text FROM pg_class WHERE relkind = 'r' AND relname <> 'unrelated' AND relnamespace";
        let strays = texts(&database, &format!("{identify} = 'public'::regnamespace")).await;
        mesh.start().await;
        mesh.apply("tenant: acme").await;
        let moved = texts(&database, &format!("{identify} = '{schema}'::regnamespace")).await;
        assert!(strays.len() > 2 && strays.iter().all(|table| moved.contains(table)), "{schema}");
        assert_eq!(texts(&database, &format!("{TABLES} AND schemaname = 'public'")).await, ["public.unrelated"]);

        // In transaction mode the services share one search path.
        let twice = "SELECT tablename::text FROM pg_tables WHERE schemaname ~ '^capmesh_' GROUP BY 1 HAVING count(*) > 1 ORDER BY 1";
        assert_eq!(texts(&database, twice).await, ["_sqlx_migrations", "conversations"]);
    }
}
