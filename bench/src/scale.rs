//! Whether a call slows down as the data grows.

use capmesh_proto::registry::v1::SearchToolsRequest;
use futures::{StreamExt, stream};
use sqlx::AssertSqlSafe;

use crate::{
    clients::Caller,
    harness::*,
    hosts,
    load::{self, SECOND, at_most},
};

const TENANTS: usize = 10_000;
const SESSIONS_EACH: usize = 10;

/// A million rows, a tenth of them `user:1`'s, with the counts that the store would have kept.
const FILL: &str = "
    INSERT INTO records (id, tenant, subject, collection, doc, position, bytes)
    SELECT gen_random_uuid(), 'acme', 'user:' || n % 10, 'rows',
           jsonb_build_object('message', rpad(n::text, 64, 'y'), 'who', (n % 10)::text), n, 100
    FROM generate_series(1, 1000000) n;
    INSERT INTO counts SELECT tenant, coalesce(subject, ''), collection, count(*) FROM records
    GROUP BY tenant, collection, ROLLUP (subject);
    INSERT INTO usage SELECT tenant, sum(bytes), max(position) FROM records GROUP BY tenant;
    ANALYZE records;
    CHECKPOINT";

pub async fn rows() {
    let mesh = hosts::up().inserting("empty").inserting("full").start().await;
    mesh.grant(&["empty", "full"]).await;
    let (session, database) = (mesh.member_session("acme").await, mesh.database().await);
    let schema = sqlx::query_scalar("SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'mcp_full_%'");
    let schema: String = schema.fetch_one(&database).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("SET search_path = {schema}; {FILL}"))).execute(&database).await.unwrap();
    let states = session.get().await.unwrap().capabilities;
    assert_eq!(Vec::from_iter(states.iter().map(|state| state.quota_remaining)), [Some(1_000_000), Some(900_000)]);

    let callers = ["empty_echo", "full_echo"].map(|tool| Caller::of(&session, tool));
    let times = load::medians(2, SECOND, async |kind| callers[kind].echo().await).await;
    println!(
        "a quota-checked insert: {:.2} ms in a collection that began empty, {:.2} ms beside a million rows\n",
        times[0], times[1]
    );
    at_most("full over empty", times[1] / times[0], 1.5);
}

pub async fn tenants() {
    let mut meshes = Vec::new();
    for (tenants, sessions) in [(1, 1), (TENANTS, SESSIONS_EACH)] {
        let mesh = hosts::up().echo("echo", json!({})).start().await;
        mesh.grant(&["echo"]).await;
        let admin = mesh.link(Service::Registry, &mesh.admin_key());
        let populate = async |number| drop(mesh.populate(&admin, number, sessions).await);
        stream::iter(1..tenants).for_each_concurrent(32, populate).await;
        meshes.push((Caller::of(&mesh.populate(&admin, 0, sessions).await, "echo"), mesh));
    }
    let times = load::medians(2, SECOND, async |kind| meshes[kind].0.echo().await).await;
    println!("a call: {:.3} ms with one tenant and session, {:.3} ms with 10,000 and 100,000\n", times[0], times[1]);
    at_most("many over one", times[1] / times[0], 1.2);
}

pub async fn tools() {
    let mut meshes = Vec::new();
    for tools in [10, 10_000] {
        let mesh = hosts::up().wide("echo", tools).start().await;
        mesh.grant(&["echo"]).await;
        let session = mesh.member_session("acme").await;
        assert_eq!(session.opened.tools.len(), tools);
        meshes.push((Caller::of(&session, "echo"), mesh));
    }
    let times = load::medians(2, SECOND, async |kind| meshes[kind].0.echo().await).await;
    println!("a call: {:.3} ms among 10 tools, {:.3} ms among 10,000\n", times[0], times[1]);
    at_most("many over few", times[1] / times[0], 1.2);
}

/// All tools have the same description, so each word of the query matches every one. No real query costs more.
pub async fn search() {
    let mesh = hosts::up().wide("echo", 10_000).start().await;
    mesh.grant(&["echo"]).await;
    let session = mesh.member_session("acme").await;
    let request = SearchToolsRequest { session_id: session.id.clone(), query: "give my message back".into(), limit: 5 };
    let search = async |_| {
        let found = session.client.clone().search_tools(request.clone()).await.unwrap();
        assert_eq!(found.get_ref().tools.len(), 5);
    };
    at_most("milliseconds for a search among 10,000 tools", load::medians(1, SECOND, search).await[0], 5.0);
}
