//! Quota is exact, through the whole pipeline.

use capmesh_platform::client;
use capmesh_proto::{
    common::v1::QuotaState,
    quota::v1::{GetQuotaRequest, GetQuotaResponse, quota_service_client::QuotaServiceClient},
    registry::v1::{CallToolRequest, CallToolResponse},
};
use futures::future::join_all;
use sqlx::AssertSqlSafe;
use tonic::Status;

use crate::{errand::*, harness::*};

in_both_shapes!(
    a_limit_of_3_lets_3_of_64_parallel_calls_run,
    waiting_calls_go_on_when_the_first_holders_fail,
    the_store_checks_every_insert_held_or_not,
    a_call_is_refunded_only_when_the_tool_says_that_it_failed,
    an_upgrade_never_opens_a_quota,
    a_quota_that_cannot_be_read_is_listed_as_calls_find_it
);
in_one_process!(
    deleting_a_row_brings_the_tool_back,
    settling_writes_only_for_a_hold_that_is_left,
    an_unregistered_user_gets_the_roles_daily_limit_under_a_tenant_wide_cap,
    the_last_allowed_call_can_be_repeated_with_its_key,
    no_limit_or_no_subject_is_unlimited
);

/// `max_rows` over the collection `rows`, consumed by `e_spend`.
pub fn counting_rows(default: Value) -> Errand {
    let quota = json!({"config_key": "max_rows", "collection": "rows", "subject_field": "who", "tools": ["spend"]});
    Errand::new("e")
        .with("code_config", json!([{"key": "max_rows", "type": "int", "default": default}]))
        .with("quota", quota)
}

/// `daily` for each subject, set by role, and `total` for the tenant. Every call of `e_spend` and `e_look` counts.
fn counting_calls() -> Errand {
    let tools = ["spend", "look"];
    let quotas = json!([
        {"name": "daily", "config_key": "daily", "per": "call", "window": "day", "tools": tools},
        {"name": "total", "config_key": "total", "per": "call", "scope": "tenant", "tools": tools},
    ]);
    let errand = Errand::new("e").with("quotas", quotas).with("role_config", json!([{"key": "daily", "type": "int"}]));
    errand.with("config", json!([{"key": "total", "type": "int"}]))
}

async fn start(shape: Shape, errand: Errand) -> (Mesh, Admin) {
    let mesh = Mesh::builder(shape).errand(&errand).start().await;
    mesh.apply("tenant: acme").await;
    let admin = Admin::new(&mesh, "acme", "e");
    (mesh, admin)
}

async fn get_quota(mesh: &Mesh, subject: &str, roles: &[&str]) -> GetQuotaResponse {
    let roles = roles.iter().map(ToString::to_string).collect();
    let request = GetQuotaRequest { tenant: "acme".into(), capability_id: "e".into(), subject: subject.into(), roles };
    let mut quota = client!(QuotaServiceClient, mesh.link(Service::Quota, &mesh.admin_key()));
    quota.get_quota(request).await.unwrap().into_inner()
}

/// How many calls succeeded, and how many were refused for quota. There must be no others.
fn tally(results: Vec<Result<CallToolResponse, Status>>) -> (usize, usize) {
    let (ran, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert!(ran.iter().flatten().all(|response| response.outcome() == Outcome::Succeeded), "{ran:?}");
    assert!(refused.iter().all(|result| reason(result.clone()) == Reason::QuotaExhausted), "{refused:?}");
    (ran.len(), refused.len())
}

/// Leaves a trace as soon as the tool's body starts, and its counted row only later.
fn slow_spending() -> Value {
    json!({"steps": [insert("bodies", json!({})), {"sleep": 0.5}, insert("rows", json!({}))]})
}

/// A test of a daily window must not straddle its end.
async fn keep_clear_of_midnight() {
    eventually("the day has two minutes left", async || chrono::Utc::now().timestamp() % 86_400 < 86_400 - 110).await;
}

async fn a_limit_of_3_lets_3_of_64_parallel_calls_run(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(json!(3))).await;
    for subject in ["code:same", "api_key:same"] {
        let session = mesh.session("acme", subject).await;
        assert_eq!(session.opened.capabilities[0].quota_remaining, Some(3));
        assert_eq!(tally(join_all((0..64).map(|_| session.call("e_spend", slow_spending()))).await), (3, 61));
        for collection in ["bodies", "rows"] {
            let records = admin.records(collection).await;
            assert_eq!(records.iter().filter(|record| record.subject == subject).count(), 3, "{collection}");
        }
        assert_eq!(get_quota(&mesh, subject, &[]).await.quota_remaining, Some(0));
    }
}

async fn waiting_calls_go_on_when_the_first_holders_fail(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(json!(3)).multiplex()).await;
    let session = mesh.session("acme", "code:a").await;
    let failing = json!({"steps": [insert("holders", json!({})), {"until_stored": "go"}], "result": {"ok": false}});
    let holders = join_all((0..3).map(|_| session.call("e_spend", failing.clone())));
    let others = async {
        eventually("three calls hold the allowance", async || admin.records("holders").await.len() == 3).await;
        let waiting = join_all((0..61).map(|_| session.call("e_spend", slow_spending())));
        let release = session.steps("e_run", [json!({"sleep": 1}), query("bodies"), insert("go", json!({}))]);
        let (waiting, [_, bodies, _]) = tokio::join!(waiting, release);
        assert_eq!(bodies["records"], json!([]), "nothing runs while the allowance is held");
        waiting
    };
    let (holders, others) = tokio::join!(holders, others);
    assert!(holders.into_iter().all(|result| result.unwrap().outcome() == Outcome::Failed));
    assert_eq!(tally(others), (3, 58));
    assert_eq!((admin.records("bodies").await.len(), admin.records("rows").await.len()), (3, 3));
}

async fn deleting_a_row_brings_the_tool_back(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(json!(1))).await;
    let session = mesh.session("acme", "code:a").await;
    let id = session.step("e_spend", insert("rows", json!({}))).await["id"].take();
    let listing = session.get().await.unwrap();
    let hidden: Vec<_> = listing.hidden_tools.iter().map(|tool| (&*tool.name, &*tool.reason)).collect();
    assert_eq!(hidden, [("e_spend", "QUOTA_EXHAUSTED")]);
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::QuotaExhausted);

    session.step("e_run", json!({"op": "capstore.delete_by_id", "collection": "rows", "record_id": id})).await;
    assert!(session.tools().await.contains(&"e_spend".to_owned()));
    let id = session.step("e_spend", insert("rows", json!({}))).await["id"].take();
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::QuotaExhausted);

    admin.delete("rows", id.as_str().unwrap()).await.unwrap();
    assert!(session.step("e_spend", insert("rows", json!({}))).await["id"].is_string());
    assert_eq!(reason(admin.delete("rows", id.as_str().unwrap()).await), Reason::NotFound);
    assert!(mesh.audit_text().await.contains("record.delete"));
}

async fn settling_writes_only_for_a_hold_that_is_left(shape: Shape) {
    let (mesh, _) = start(shape, counting_rows(json!(2))).await;
    let (session, database) = (mesh.session("acme", "code:a").await, mesh.database().await);
    let schema = mesh.schema_of("e").await;
    let read =
        format!("SELECT settled, (SELECT count(*) FROM {schema}.holds) FROM {schema}.reservations WHERE call_id = $1");
    for (collection, is_written, remaining) in [("rows", false, 1), ("other", true, 1), ("rows", false, 0)] {
        let response = session.call("e_spend", json!({"steps": [insert(collection, json!({}))]})).await.unwrap();
        assert_eq!(response.capability.unwrap().quota_remaining, Some(remaining));
        let left = sqlx::query_as(AssertSqlSafe(read.clone())).bind(response.call_id).fetch_one(&database).await;
        assert_eq!(left.ok(), Some((is_written, 0_i64)), "{collection}");
    }
}

async fn the_store_checks_every_insert_held_or_not(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(json!(2)).multiplex()).await;
    let row = || insert("rows", json!({}));
    let [first, second, third] =
        mesh.session("acme", "code:greedy").await.steps("e_spend", [row(), row(), row()]).await;
    assert!(first["id"].is_string() && second["id"].is_string());
    assert_op_error(&third, "quota_exhausted", "allows 2");

    let session = mesh.session("acme", "code:a").await;
    let holder = session.steps("e_spend", [insert("holders", json!({})), json!({"until_stored": "go"}), row()]);
    let unheld = session.steps("e_run", [json!({"until_stored": "holders"}), row(), row(), insert("go", json!({}))]);
    let ([.., held], [_, free, promised, _]) = tokio::join!(holder, unheld);
    assert!(free["id"].is_string() && held["id"].is_string(), "{free} {held}");
    assert_op_error(&promised, "quota_exhausted", "allows 2");
    assert_eq!(admin.records("rows").await.len(), 4);
}

async fn an_unregistered_user_gets_the_roles_daily_limit_under_a_tenant_wide_cap(shape: Shape) {
    let (mesh, _) = start(shape, counting_calls()).await;
    let roles = "roles: {free: {config: {e: {daily: 2}}}, banned: {config: {e: {daily: 0}}}}";
    mesh.apply(&format!("{{tenant: acme, capabilities: {{e: {{config: {{total: 7}}}}}}, {roles}}}")).await;
    keep_clear_of_midnight().await;
    let ann = mesh.session_as("acme", "user:ann", &["free"]).await;
    assert_eq!(tally(join_all((0..16).map(|_| ann.call("e_look", json!({})))).await), (2, 14));
    let states = get_quota(&mesh, "user:ann", &["free"]).await.quotas;
    let numbers = |state: &QuotaState| (state.limit, state.used, state.remaining);
    assert_eq!(states.iter().map(numbers).collect::<Vec<_>>(), [(Some(2), 2, Some(0)), (Some(7), 2, Some(5))]);
    assert_eq!(states[0].resets_at.unwrap().seconds, (chrono::Utc::now().timestamp() / 86_400 + 1) * 86_400);
    assert_eq!(states[1].resets_at, None);
    let banned = mesh.session_as("acme", "user:eve", &["banned"]).await;
    assert_eq!(banned.refused("e_look", json!({})).await, Reason::QuotaExhausted);

    let mut users = Vec::new();
    for number in 0..16 {
        users.push(mesh.session_as("acme", &format!("user:{number}"), &["free"]).await);
    }
    assert_eq!(tally(join_all(users.iter().map(|user| user.call("e_spend", json!({})))).await), (5, 11));
    let mut charged = 0;
    for number in 0..16 {
        charged += get_quota(&mesh, &format!("user:{number}"), &["free"]).await.quotas[0].used;
    }
    assert_eq!(charged, 5, "a call that one quota refuses takes nothing from the other");

    mesh.apply("{tenant: other, capabilities: {e: {config: {total: 1}}}}").await;
    mesh.session("other", "user:ann").await.ok("e_spend", json!({})).await;
}

async fn a_call_is_refunded_only_when_the_tool_says_that_it_failed(shape: Shape) {
    let (mesh, admin) = start(shape, counting_calls().with("transport.timeout_s", json!(3))).await;
    admin.set("", json!({"total": 2})).await.unwrap();
    let session = mesh.session("acme", "user:ann").await;
    for (result, outcome) in [(json!({"ok": false}), Outcome::Failed), (json!({"conflict": "x"}), Outcome::Conflict)] {
        let response = session.call("e_spend", json!({"result": result})).await.unwrap();
        assert_eq!((response.outcome(), response.capability.unwrap().quota_remaining), (outcome, Some(2)));
    }
    assert_eq!(session.refused("e_spend", json!({"steps": [{"sleep": 60}]})).await, Reason::Timeout);
    session.ok("e_spend", json!({})).await;
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::QuotaExhausted);
}

async fn the_last_allowed_call_can_be_repeated_with_its_key(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(json!(1))).await;
    let session = mesh.session("acme", "code:a").await;
    let keyed =
        |key: &str| CallToolRequest { idempotency_key: key.into(), ..session.request("e_spend", slow_spending()) };
    let first = session.send(keyed("one")).await.unwrap();
    assert_eq!(reason(session.send(keyed("two")).await), Reason::QuotaExhausted);
    let again = session.send(keyed("one")).await.unwrap();
    assert!(again.replayed);
    assert_eq!((again.outcome(), again.result_json), (Outcome::Succeeded, first.result_json));
    assert_eq!(admin.records("bodies").await.len(), 1);
}

async fn no_limit_or_no_subject_is_unlimited(shape: Shape) {
    let calls = counting_calls().with("id", json!("calls"));
    let mesh = Mesh::builder(shape).errand(&counting_rows(json!(1))).errand(&calls).start().await;
    mesh.apply("{tenant: acme, subjects: {'code:zero': {config: {e: {max_rows: 0}}}}}").await;
    for subject in ["", "code:zero"] {
        let session = mesh.session("acme", subject).await;
        for _ in 0..2 {
            let response = session.call("e_spend", json!({"steps": [insert("rows", json!({}))]})).await.unwrap();
            assert!(structured(&response)["replies"][0]["id"].is_string());
            assert_eq!(response.capability.unwrap().quota_remaining, None);
        }
        session.ok("calls_spend", json!({})).await;
    }
    // Both calls were counted while there was no limit.
    Admin::new(&mesh, "acme", "calls").set("", json!({"total": 2})).await.unwrap();
    assert_eq!(mesh.session("acme", "").await.refused("calls_spend", json!({})).await, Reason::QuotaExhausted);
}

async fn an_upgrade_never_opens_a_quota(shape: Shape) {
    let (mesh, admin) = start(shape, Errand::new("e")).await;
    let session = mesh.session("acme", "code:a").await;
    session.steps("e_spend", [insert("rows", json!({})), insert("rows", json!({}))]).await;

    mesh.upgrade_errand(&counting_rows(Value::Null)).await;
    admin.set("code:a", json!({"max_rows": 2})).await.unwrap();
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::QuotaExhausted, "older rows count");

    let stricter = json!([{"key": "max_rows", "type": "int", "min": 3}]);
    mesh.upgrade_errand(&counting_rows(Value::Null).with("code_config", stricter)).await;
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::CheckFailed);
    assert!(admin.setting("code:a", "max_rows").await.problem.contains("at least 3"));
    admin.set("code:a", json!({"max_rows": 3})).await.unwrap();
    session.ok("e_spend", json!({})).await;
}

async fn a_quota_that_cannot_be_read_is_listed_as_calls_find_it(shape: Shape) {
    let (mesh, admin) = start(shape, counting_rows(Value::Null)).await;
    let session = mesh.session("acme", "code:a").await;
    let only_these_work = async |working: &[&str]| {
        let listing = session.get().await.unwrap();
        let state = &listing.capabilities[0];
        assert_eq!((state.quota_remaining, &*state.reason), (Some(0), "CHECK_FAILED"));
        assert_eq!(state.exposed, !working.is_empty());
        for tool in ["e_run", "e_spend"] {
            let listed = listing.tools.iter().any(|listed| listed.name == tool);
            assert_eq!(listed, working.contains(&tool), "{tool}");
            match listed {
                true => drop(session.ok(tool, json!({})).await),
                false => assert_eq!(session.refused(tool, json!({})).await, Reason::CheckFailed, "{tool}"),
            }
        }
    };
    // The count cannot be read: only the gated tool needs it, with a limit or without.
    let database = mesh.database().await;
    let rename = async |from: &str, to: &str| {
        let sql = format!(
            "DO $$ BEGIN EXECUTE format('ALTER TABLE %I.{from} RENAME TO {to}',
                 (SELECT name FROM capmesh_store.schemas WHERE capability_id = 'e')); END $$"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&database).await.unwrap();
    };
    for limit in [Value::Null, json!(2)] {
        admin.set("code:a", json!({"max_rows": limit})).await.unwrap();
        rename("counts", "away").await;
        only_these_work(&["e_run"]).await;
        rename("away", "counts").await;
    }
    // The limit cannot be read: every tool's writes would have to keep to it.
    let stricter = json!([{"key": "max_rows", "type": "int", "min": 3}]);
    mesh.upgrade_errand(&counting_rows(Value::Null).with("code_config", stricter)).await;
    only_these_work(&[]).await;
}
