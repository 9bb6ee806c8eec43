//! What the tenants of a plan inherit.

use capmesh_proto::config::v1::Source;

use super::{apply_as, servers, usage};
use crate::{
    errand::{Admin, Errand},
    harness::*,
};

in_both_shapes!(changing_a_plan_changes_all_of_its_tenants);
in_one_process!(what_a_plan_has_off_only_the_operator_switches_on);

const PLANS: &str = "
tenant: '*'
capabilities: {desk: {config: {most: 1}}}
costs: {'*': 2}
plans:
  free: {capabilities: {crm: {enabled: false}}}
  pro:
    capabilities: {desk: {config: {most: 2, token: hush}}}
    roles: {member: {capabilities: [desk]}}
    costs: {desk: 3, desk/spend: 7}
";

async fn changing_a_plan_changes_all_of_its_tenants(shape: Shape) {
    let desk = Errand::new("desk")
        .with("acl", json!("role_granted"))
        .with("config", json!([{"key": "most", "type": "int"}, {"key": "token", "type": "secret"}]))
        .with("transport.secrets.TOKEN", json!("{token}"))
        .with("quotas", json!([{"config_key": "most", "per": "call", "tools": ["spend"]}]));
    let mesh = servers(shape).errand(&desk).start().await;
    mesh.apply(PLANS).await;
    assert_eq!(mesh.try_apply(PLANS, &["--prune"]).await.success(), "*: no changes\n");
    let mut sessions = Vec::new();
    for tenant in ["acme", "bolt"] {
        mesh.apply(&format!("{{tenant: {tenant}, plan: pro, subjects: {{'user:ann': {{role: member}}}}}}")).await;
        sessions.push(mesh.session(tenant, "user:ann").await);
    }
    for session in &sessions {
        session.ok("desk_spend", json!({})).await;
        session.ok("desk_spend", json!({})).await;
        assert_eq!(session.refused("desk_spend", json!({})).await, Reason::QuotaExhausted);
    }
    assert_eq!(Admin::new(&mesh, "acme", "desk").setting("", "most").await.source(), Source::Plan);

    let changed = mesh.try_apply(&PLANS.replace("most: 2", "most: 3").replace(": 7", ": 1"), &[]).await.success();
    assert!(changed.contains("plan pro: setting most of desk: set to 3"), "{changed}");
    for session in &sessions {
        session.ok("desk_spend", json!({})).await;
    }
    sessions[0].ok("shop_list", json!({})).await;
    let settings = sessions[0].step("desk_run", json!({"op": "capconfig.get"})).await;
    assert!(settings.to_string().contains(r#""most":3"#), "{settings}");
    let bill = ["acme,desk,run,1,3", "acme,desk,spend,3,15", "acme,shop,list,1,2", "bolt,desk,spend,3,15"];
    assert_eq!(usage(&mesh, "tenant,tool").await, bill);

    let listed = mesh
        .access(&mesh.admin_key())
        .list_tenants(tonic::Request::new(Default::default()))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        Vec::from_iter(listed.tenants.iter().map(|it| [&*it.id, &*it.plan])),
        [["acme", "pro"], ["bolt", "pro"]]
    );
    assert!(mesh.try_apply("{tenant: acme, plan: free}", &[]).await.failure().contains("still has the role `member`"));
    assert!(mesh.try_apply("tenant: '*'", &["--prune"]).await.failure().contains("still has the plan `pro`"));
    mesh.try_apply("{tenant: acme, plan: ''}", &["--prune"]).await.success();
    mesh.cli(&["tenants", "purge", "bolt", "--yes"]).await.success();
    assert!(mesh.try_apply("tenant: '*'", &["--prune"]).await.success().contains("remove plan pro"));
    mesh.apply("{tenant: '*', plans: {pro: {}}}").await;
    mesh.apply("{tenant: acme, plan: pro}").await;
    assert!(
        !Admin::new(&mesh, "acme", "desk").setting("", "token").await.is_set,
        "a new plan has the old one's secret"
    );
}

async fn what_a_plan_has_off_only_the_operator_switches_on(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply("{tenant: '*', plans: {free: {capabilities: {crm: {enabled: false}}}}}").await;
    let on = "{tenant: acme, capabilities: {crm: {enabled: true}}}";
    mesh.apply(on).await;
    mesh.apply("{tenant: acme, plan: free}").await;
    let (ann, owner) = (mesh.session("acme", "user:ann").await, mesh.key(KeyKind::Owner, "acme", "").await);
    assert_eq!(ann.refused("crm_ping", json!({})).await, Reason::CapabilityDisabled);
    assert!(apply_as(&mesh, &owner, on, &[]).await.failure().contains("plan has `crm` switched off"));
    mesh.apply(on).await;
    ann.ok("crm_ping", json!({})).await;
    assert_eq!(apply_as(&mesh, &owner, on, &[]).await.success(), "acme: no changes\n");
}
