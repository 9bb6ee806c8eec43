//! A call's key, quota and credits share one commit, and each stays exact.

use capmesh_platform::client;
use capmesh_proto::registry::v1::session_service_client::SessionServiceClient;
use futures::future::join_all;
use sqlx::AssertSqlSafe;

use super::{assert_refused, keyed, usage};
use crate::harness::*;

in_one_process!(
    a_key_a_quota_and_credits_are_written_in_one_transaction,
    only_a_call_that_runs_is_charged,
    a_replay_wins_over_checks_that_would_now_refuse,
    a_call_whose_batch_fails_is_charged_once,
    a_call_writes_only_the_tallies_that_it_adds_to,
);

/// `go` takes a unit of `own` and of `all`, and `other` one of `apart`. A call costs 2 credits.
async fn start(shape: Shape, [own, all]: [usize; 2], credits: usize) -> Mesh {
    let setting = |key, default| json!({"key": key, "type": "int", "default": default});
    let keys = json!({
        "acl": "always",
        "config": [setting("own", own), setting("all", all), setting("apart", 0)],
        "quotas": [
            {"name": "own", "config_key": "own", "per": "call", "tools": ["go"]},
            {"name": "all", "config_key": "all", "per": "call", "scope": "tenant", "tools": ["go"]},
            {"name": "apart", "config_key": "apart", "per": "call", "tools": ["other"]},
        ],
    });
    let mesh = Mesh::builder(shape).mirror("metered", json!(["go", "other"]), keys).start().await;
    for tenant in ["acme", "bolt"] {
        mesh.apply(&format!("{{tenant: {tenant}, costs: {{'*': 2}}, budgets: [{{name: all, credits: {credits}}}]}}"))
            .await;
    }
    mesh
}

/// Of `own`, `all`, `apart` and the budget.
async fn used(mesh: &Mesh, session: &Session) -> Value {
    let state = mesh.cli(&["explain", "metered_go", "--session", &session.id, "--json"]).await.json();
    let counts = ["quotas", "budgets"].iter().flat_map(|kind| state[kind].as_array().unwrap());
    counts.map(|count| count["used"].as_i64().unwrap_or(0)).collect()
}

async fn a_key_a_quota_and_credits_are_written_in_one_transaction(shape: Shape) {
    let mesh = start(shape, [9, 9], 99).await;
    let (ann, database) = (mesh.session("acme", "user:ann").await, mesh.database().await);
    // Storing its result would give the key's row another transaction.
    let note = "CREATE TABLE claimed (id uuid);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN INSERT INTO public.claimed VALUES (new.call_id); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON capmesh_registry.idempotency_keys FOR EACH ROW EXECUTE FUNCTION note()";
    sqlx::raw_sql(note).execute(&database).await.unwrap();
    ann.send(keyed(&ann, "metered_go", json!({}), "one")).await.unwrap();
    ann.ok("metered_go", json!({})).await;
    let together = format!(
        "SELECT r.xmin = c.xmin, r.xmin = k.xmin FROM {}.reservations r
         JOIN capmesh_registry.credit_charges c ON id::text = call_id LEFT JOIN claimed k USING (id) ORDER BY id",
        mesh.schema_of("metered").await
    );
    let together: Vec<(bool, Option<bool>)> =
        sqlx::query_as(AssertSqlSafe(together)).fetch_all(&database).await.unwrap();
    assert_eq!(together, [(true, Some(true)), (true, None)]);
}

async fn only_a_call_that_runs_is_charged(shape: Shape) {
    let mesh = start(shape, [9, 9], 6).await;
    mesh.apply("{tenant: acme, rules: [{tool: metered, when: 'has(args.no)', then: deny}, {tool: metered, when: 'has(args.ask)', then: approve}]}").await;
    let ann = mesh.session("acme", "user:ann").await;
    let call = async |arguments, key| ann.send(keyed(&ann, "metered_go", arguments, key)).await;
    let states = call(json!({}), "one").await.unwrap().capability.unwrap().quotas;
    assert_eq!(Vec::from_iter(states.iter().map(|state| (state.used, state.remaining()))), [(1, 8), (1, 8), (0, 0)]);
    assert!(call(json!({}), "one").await.unwrap().replayed);
    assert_eq!(reason(call(json!({"other": 1}), "one").await), Reason::IdempotencyMismatch);
    assert_eq!(reason(call(json!({"no": 1}), "two").await), Reason::RuleDenied);
    assert_eq!(call(json!({"ask": 1}), "asked").await.unwrap().outcome(), Outcome::Pending);
    assert_refused(ann.send(keyed(&ann, "metered_other", json!({}), "two")).await, Reason::QuotaExhausted, "`apart`");
    assert_eq!(used(&mesh, &ann).await, json!([1, 1, 0, 2]));

    // A failure gets its quota back, but not its credits.
    assert_eq!(call(json!({"ok": false}), "two").await.unwrap().outcome(), Outcome::Failed);
    call(json!({}), "three").await.unwrap();
    assert_refused(call(json!({}), "four").await, Reason::QuotaExhausted, "the budget `all`");
    assert_eq!(used(&mesh, &ann).await, json!([2, 2, 0, 6]));
    mesh.apply("{tenant: acme, budgets: [{name: all, credits: 8}]}").await;
    assert!(!call(json!({}), "four").await.unwrap().replayed);
    assert_eq!(usage(&mesh, "tenant").await, ["acme,4,8"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failed_call_gets_its_quota_back_while_a_service_is_down() {
    for service in [Service::Quota, Service::Store] {
        let mut mesh = start(Shape::Split, [2, 9], 99).await;
        let ann = mesh.session("acme", "user:ann").await;
        let call = async |arguments, key| ann.send(keyed(&ann, "metered_go", arguments, key)).await.unwrap().outcome();
        assert_eq!(call(json!({}), "first").await, Outcome::Succeeded);
        mesh.kill(service).await;
        for key in ["one", "two"] {
            assert_eq!(call(json!({"ok": false}), key).await, Outcome::Failed);
        }
        assert_eq!(call(json!({}), "last").await, Outcome::Succeeded);
        assert_eq!(reason(ann.send(keyed(&ann, "metered_go", json!({}), "over")).await), Reason::CheckFailed);
    }
}

async fn a_call_writes_only_the_tallies_that_it_adds_to(shape: Shape) {
    let mesh = start(shape, [9, 9], 99).await;
    let (ann, database) = (mesh.session("acme", "user:ann").await, mesh.database().await);
    let read = format!("SELECT quota, xmin::text FROM {}.tallies ORDER BY quota", mesh.schema_of("metered").await);
    let written = async || -> Vec<(String, String)> {
        ann.send(keyed(&ann, "metered_go", json!({}), "one")).await.unwrap();
        sqlx::query_as(AssertSqlSafe(read.clone())).fetch_all(&database).await.unwrap()
    };
    let (first, replay) = (written().await, written().await);
    assert_eq!(Vec::from_iter(first.iter().map(|(quota, _)| quota)), ["all", "own"]);
    assert_eq!(first, replay);
}

async fn a_replay_wins_over_checks_that_would_now_refuse(shape: Shape) {
    let mesh = start(shape, [9, 9], 99).await;
    let ann = mesh.session("acme", "user:ann").await;
    let request = keyed(&ann, "metered_go", json!({"amount": 5}), "one");
    let first = ann.send(request.clone()).await.unwrap();
    for then in ["deny", "approve"] {
        mesh.apply(&format!("{{tenant: acme, rules: [{{tool: metered, when: 'args.amount > 1', then: {then}}}]}}"))
            .await;
        let again = ann.send(request.clone()).await.unwrap();
        assert_eq!((again.replayed, &again.result_json), (true, &first.result_json));
    }
    let audit = mesh.cli(&["audit", "--tenant", "acme", "--json"]).await.success();
    let replays = Vec::from_iter(audit.lines().filter(|entry| entry.contains("replay_of")));
    assert!(replays.len() == 2 && !replays.concat().contains("rule"), "{audit}");
}

async fn a_call_whose_batch_fails_is_charged_once(shape: Shape) {
    let mesh = start(shape, [99, 99], 999).await;
    let (acme, bolt) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    let rush = async |session: &Session, keys: std::ops::Range<usize>| {
        let calls = keys.map(|key| session.send(keyed(session, "metered_go", json!({}), &key.to_string())));
        join_all(calls).await.into_iter().filter(|call| !call.as_ref().unwrap().replayed).count()
    };
    assert_eq!(rush(&acme, 0..5).await, 5);
    let database = mesh.database().await;
    let schema = mesh.schema_of("metered").await;
    for (table, first) in [(format!("{schema}.tallies"), 0), ("capmesh_registry.budget_tallies".into(), 5)] {
        let mut lock = database.begin().await.unwrap();
        let locking = format!("SELECT FROM {table} WHERE tenant = 'acme' FOR UPDATE");
        sqlx::query(AssertSqlSafe(locking)).execute(&mut *lock).await.unwrap();
        let meanwhile = async {
            assert_eq!(rush(&bolt, first..first + 5).await, 5);
            let alone = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
                         AND clock_timestamp() - query_start > '300ms'";
            let waits = async || sqlx::query(alone).fetch_optional(&database).await.unwrap().is_some();
            eventually("the locked tenant waits on its own", waits).await;
            lock.rollback().await.unwrap();
        };
        assert_eq!(tokio::join!(rush(&acme, first..first + 10), meanwhile).0, 5);
    }
    // As with a store that has yet to be upgraded.
    sqlx::query(AssertSqlSafe(format!("DROP FUNCTION {schema}.charge_calls"))).execute(&database).await.unwrap();
    assert_eq!(rush(&acme, 10..20).await, 5);
    assert_eq!([used(&mesh, &acme).await, used(&mesh, &bolt).await], [json!([20, 20, 0, 40]), json!([10, 10, 0, 20])]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_registries_stop_at_whichever_limit_comes_first() {
    // The limits of each subject, of the tenant and of the budget, and how many calls of a tenant they let run.
    for (quotas, credits, runs) in [([7, 99], 999, 21), ([99, 20], 999, 20), ([99, 99], 39, 19)] {
        let mesh = start(Shape::Split, quotas, credits).await;
        let (_replica, link) = mesh.replica(Service::Registry).await;
        let rush = async |tenant| {
            let sessions = join_all(["user:a", "user:b", "user:c"].map(|subject| mesh.session(tenant, subject))).await;
            // Each key goes to both registries.
            let calls = (0..120).map(|number| {
                let (key, session) = (number / 2, &sessions[number / 2 % 3]);
                let request = keyed(session, "metered_go", json!({}), &key.to_string());
                let mut registry = [session.client.clone(), client!(SessionServiceClient, link)][number % 2].clone();
                async move { registry.call_tool(request).await.map(tonic::Response::into_inner) }
            });
            let (answered, refused): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(Result::is_ok);
            assert!(refused.into_iter().all(|refusal| reason(refusal) == Reason::QuotaExhausted));
            assert_eq!(answered.iter().flatten().filter(|response| !response.replayed).count(), runs);
            let used = join_all(sessions.iter().map(|session| used(&mesh, session))).await;
            assert_eq!(used.iter().map(|used| used[0].as_u64().unwrap()).sum::<u64>(), runs as u64);
            assert_eq!([&used[0][1], &used[0][3]], [runs, 2 * runs]);
        };
        tokio::join!(rush("acme"), rush("bolt"));
        assert_eq!(mesh.mirror_runs("metered").await, 2 * runs);
    }
}
