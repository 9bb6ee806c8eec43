//! Budgets, and the usage that a bill is made from.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{
    ChargeCreditsRequest, GetBudgetsRequest, GetCallRequest, OpenSessionRequest,
    session_service_client::SessionServiceClient,
};
use futures::future::join_all;

use super::{assert_refused, events, keyed, servers, usage, usage_client};
use crate::harness::*;

in_one_process!(
    a_quota_and_a_budget_take_both_or_neither,
    each_scope_has_its_own_count,
    a_backend_charges_its_own_tokens_once,
    a_call_that_ran_counts_once_and_outlives_the_audit_log,
    a_report_of_many_rows_comes_in_pages,
    a_tenant_whose_budget_is_locked_holds_up_no_other,
);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_budget_is_exact_under_races_across_replicas_and_capabilities() {
    let mesh = servers(Shape::Split).start().await;
    mesh.apply("{tenant: acme, costs: {'*': 3}, budgets: [{name: all, credits: 100}]}").await;
    let ((_replica, link), ann) = (mesh.replica(Service::Registry).await, mesh.session("acme", "user:ann").await);
    let sessions = [Session { client: client!(SessionServiceClient, link), ..ann.clone() }, ann];
    let calls = (0..120).map(|number| sessions[number % 2].call(["shop_list", "crm_ping"][number / 2 % 2], json!({})));
    let (ran, refused): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(Result::is_ok);
    assert_eq!((ran.len(), mesh.mirror_runs("shop").await + mesh.mirror_runs("crm").await), (33, 33));
    refused.into_iter().for_each(|call| assert_refused(call, Reason::QuotaExhausted, "1 of 100 credits left"));
    assert_eq!(usage(&mesh, "tenant").await, ["acme,33,99"]);
    let mut percents = Vec::from_iter(events(&mesh, "quota.threshold").await.iter().map(|it| it["percent"].as_i64()));
    percents.sort_unstable();
    assert_eq!(percents, [Some(80), Some(100)]);
}

async fn a_quota_and_a_budget_take_both_or_neither(shape: Shape) {
    let keys = json!({
        "acl": "always",
        "config": [{"key": "most", "type": "int", "default": 5}],
        "quotas": [{"name": "calls", "config_key": "most", "per": "call"}],
    });
    let mesh = servers(shape).mirror("metered", json!(["go"]), keys).start().await;
    for (tenant, credits, runs) in [("large", 9000, 5), ("small", 3, 3)] {
        mesh.apply(&format!("{{tenant: {tenant}, budgets: [{{name: all, credits: {credits}}}]}}")).await;
        let ann = mesh.session(tenant, "user:ann").await;
        let called = join_all((0..20).map(|_| ann.call("metered_go", json!({})))).await;
        assert_eq!(called.iter().flatten().count(), runs, "{tenant}");
        let state = mesh.cli(&["explain", "metered_go", "--session", &ann.id, "--json"]).await.json();
        assert!(state["quotas"][0]["used"] == runs && state["budgets"][0]["used"] == runs, "{state}");
    }
    assert_eq!(usage(&mesh, "tenant").await, ["large,5,5", "small,3,3"]);
}

async fn each_scope_has_its_own_count(shape: Shape) {
    let mesh = servers(shape).start().await;
    let open = async |tenant: &str, subject: &str, conversation: &str| {
        let (tenant, subject, conversation_id) = (tenant.into(), subject.into(), conversation.into());
        mesh.open(&mesh.admin_key(), OpenSessionRequest { tenant, subject, conversation_id, ..Default::default() })
            .await
            .unwrap()
    };
    let spenders = [("user:ann", "a"), ("user:ann", "a"), ("user:ann", "b"), ("user:bob", "c"), ("", "d"), ("", "e")];
    for (scope, wanted) in
        [("tenant", "ynnnnn"), ("subject", "ynnyyy"), ("conversation", "ynyyyy"), ("anonymous", "yyyyyn")]
    {
        mesh.apply(&format!(
            "{{tenant: {scope}, costs: {{crm: 0}}, budgets: [{{name: one, credits: 1, scope: {scope}}}]}}"
        ))
        .await;
        let mut ran = String::new();
        for (subject, conversation) in spenders {
            let session = open(scope, subject, conversation).await;
            ran.push(if session.call("shop_list", json!({})).await.is_ok() { 'y' } else { 'n' });
            session.ok("crm_ping", json!({})).await;
        }
        assert_eq!(ran, wanted, "{scope}");
    }
    mesh.apply("{tenant: '*', plans: {free: {budgets: [{name: one, credits: 1}]}}}").await;
    mesh.apply("{tenant: tenant, plan: free, budgets: [{name: one, credits: 99}]}").await;
    let said = mesh.cli(&["explain", "shop_list", "--tenant", "tenant"]).await.success();
    assert!(said.contains("0 of 1 credits are left") && said.contains("QUOTA_EXHAUSTED"), "{said}");
}

async fn a_backend_charges_its_own_tokens_once(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply("{tenant: acme, budgets: [{name: visitors, credits: 1000, window: month, scope: anonymous}]}").await;
    let (backend, visitor) =
        (usage_client(&mesh, &mesh.key(KeyKind::Backend, "acme", "").await), mesh.session("acme", "").await);
    let charge = async |credits, key: &str, already_spent| {
        let (session_id, idempotency_key) = (visitor.id.clone(), key.into());
        let request =
            ChargeCreditsRequest { session_id, credits, idempotency_key, already_spent, ..Default::default() };
        backend
            .clone()
            .charge_credits(request)
            .await
            .map(|charged| (charged.get_ref().budgets[0].used, charged.get_ref().replayed))
    };
    let charged = join_all((0..8).map(|_| charge(600, "turn-1", false))).await;
    assert_eq!(charged.into_iter().map(Result::unwrap).filter(|(used, replayed)| *used == 600 && *replayed).count(), 7);
    assert_eq!(reason(charge(601, "turn-1", false).await), Reason::IdempotencyMismatch);
    assert_eq!(reason(charge(600, "turn-2", false).await), Reason::QuotaExhausted);
    assert_eq!(reason(charge(-5, "turn-2", false).await), Reason::InvalidInput);
    visitor.ok("shop_list", json!({})).await;
    assert_eq!(charge(600, "turn-2", true).await.unwrap(), (1201, false));
    assert_refused(visitor.call("shop_list", json!({})).await, Reason::QuotaExhausted, "it resets at");
    let left = backend.clone().get_budgets(GetBudgetsRequest::default()).await.unwrap().into_inner().budgets;
    assert_eq!((left[0].used, left[0].remaining), (1201, 0));
    mesh.session("acme", "user:ann").await.ok("shop_list", json!({})).await;
    assert_eq!(usage(&mesh, "subject,tool").await, [",,model,0,1200", ",shop,list,1,1", "user:ann,shop,list,1,1"]);
}

async fn a_call_that_ran_counts_once_and_outlives_the_audit_log(shape: Shape) {
    let needy = json!({"acl": "always", "env": {"NEEDS": "ABSENT"}, "visitor_tools": ["go"]});
    let mesh = servers(shape).mirror("down", json!(["go"]), needy).start().await;
    for (tenant, keys) in [("billed", ", budgets: [{name: all, credits: 99}]"), ("plain", "")] {
        mesh.apply(&format!("{{tenant: {tenant}, rules: [{{tool: shop/refund, then: approve}}]{keys}}}")).await;
        let ann = mesh.open(&mesh.key(KeyKind::Subject, tenant, "user:ann").await, Default::default()).await.unwrap();
        for _ in 0..3 {
            ann.send(keyed(&ann, "shop_list", json!({}), "once")).await.unwrap();
            ann.refused("down_go", json!({})).await;
            ann.refused("shop_refund", json!({})).await;
        }
        assert_eq!(ann.call("shop_list", json!({"ok": false})).await.unwrap().outcome(), Outcome::Failed);
        let refund = keyed(&ann, "shop_refund", json!({"amount": 1}), "approved");
        let call_id = ann.send(refund.clone()).await.unwrap().call_id;
        mesh.cli(&["approvals", "approve", &call_id]).await.success();
        ann.send(refund).await.unwrap();
        let poll = GetCallRequest { call_id, session_id: ann.id.clone(), turn_id: "2".into(), wait: None };
        ann.client.clone().get_call(poll).await.unwrap();
        mesh.owner_session(tenant).await.ok("crm_ping", json!({})).await;
    }
    let bill = ["billed,owner,1,1", "billed,user:ann,3,3", "plain,owner,1,1", "plain,user:ann,3,3"];
    assert_eq!(usage(&mesh, "tenant,subject").await, bill);
    let database = mesh.database().await;
    sqlx::query("DELETE FROM capmesh_registry.audit_log").execute(&database).await.unwrap();
    let waiting = || sqlx::query("SELECT FROM capmesh_registry.new_usage").fetch_optional(&database);
    eventually("usage is rolled up", async || waiting().await.unwrap().is_none()).await;
    assert_eq!(usage(&mesh, "tenant,subject").await, bill);
    assert_eq!(usage(&mesh, "capability").await, ["crm,2,2", "shop,6,6"]);
    let own = mesh
        .cli_as(&mesh.key(KeyKind::Owner, "plain", "").await, &["usage", "--since", "2000-01-01", "--json"])
        .await
        .json();
    assert!(
        own["rows"].as_array().unwrap().len() == 1 && own["rows"][0]["calls"] == 4 && own["rows"][0]["credits"] == 4,
        "{own}"
    );
    assert_eq!(mesh.cli(&["usage", "--month", "2001-02", "--csv"]).await.success(), "tenant,calls,credits\n");
}

async fn a_report_of_many_rows_comes_in_pages(shape: Shape) {
    let mesh = Mesh::builder(shape).start().await;
    let fill = "INSERT INTO capmesh_registry.new_usage
                SELECT 'acme', date '2030-01-30' + n % 3, 'user:' || n / 3, 'shop', '=SUM(\"a\",1)', 1, 2 FROM generate_series(0, 11999) n";
    sqlx::query(fill).execute(&mesh.database().await).await.unwrap();
    let rows = usage(&mesh, "day,subject").await;
    assert!(rows.len() == 12_000 && rows.is_sorted() && rows[0] == "2030-01-30,user:0,1,2");
    let january = mesh.cli(&["usage", "--month", "2030-01", "--by", "tool", "--csv"]).await.success();
    assert_eq!(january, "capability,tool,calls,credits\nshop,\"'=SUM(\"\"a\"\",1)\",8000,16000\n");
}

async fn a_tenant_whose_budget_is_locked_holds_up_no_other(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply("{tenant: '*', budgets: [{name: all, credits: 99}]}").await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: bolt").await;
    let (stuck, free) = (mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await);
    stuck.ok("shop_list", json!({})).await;
    let mut lock = mesh.database().await.begin().await.unwrap();
    sqlx::query("SELECT FROM capmesh_registry.budget_tallies FOR UPDATE").execute(&mut *lock).await.unwrap();
    let others = async {
        join_all((0..8).map(|_| free.ok("shop_list", json!({})))).await;
        lock.rollback().await.unwrap();
    };
    tokio::join!(join_all((0..4).map(|_| stuck.ok("shop_list", json!({})))), others);
    assert_eq!(usage(&mesh, "tenant").await, ["acme,5,5", "bolt,8,8"]);
}
