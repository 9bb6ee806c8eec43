//! Conditions, pinned arguments and redaction.

use capmesh_proto::registry::v1::{ApplyRequest, CallToolRequest, GetTenantRequest, GetTenantResponse};

use super::{apply_as, assert_refused, keyed, servers};
use crate::{errand::Errand, harness::*};

in_both_shapes!(a_rule_decides_on_every_surface_for_nested_calls_and_again_at_approval);
in_one_process!(
    a_pinned_argument_is_hidden_and_cannot_be_overridden,
    a_result_is_masked_before_anything_keeps_it,
    an_owner_cannot_lift_the_rules_of_its_plan_or_of_all,
    a_mistake_in_a_file_names_its_line,
);

const REFUNDS: &str = r#"
tenant: acme
roles: {support: {}}
subjects: {"user:ann": {role: support}}
rules:
  - {tool: shop/refund, when: "args.amount > 20", then: approve, message: Sue looks at it.}
  - {tool: shop/refund, roles: [support], when: "args.amount > 100", then: deny, message: Ask a manager.}
"#;

async fn a_rule_decides_on_every_surface_for_nested_calls_and_again_at_approval(shape: Shape) {
    let front = Errand::new("front").host_ops(&["capability.invoke"]).with("calls", json!(["shop"]));
    let mesh = servers(shape).errand(&front).gateway().start().await;
    mesh.apply(REFUNDS).await;
    let key = mesh.key(KeyKind::Subject, "acme", "user:ann").await;
    let (ann, http) = (mesh.open(&key, Default::default()).await.unwrap(), mesh.http(&key));
    let large = json!({"amount": 100.5});
    ann.ok("shop_refund", json!({"amount": 20})).await;
    assert_refused(ann.call("shop_refund", large.clone()).await, Reason::RuleDenied, "Ask a manager.");
    assert_eq!(ann.refused("shop_refund", json!({})).await, Reason::InvalidInput);
    assert_refused(
        ann.call("shop_refund", json!({"amount": 1, "AMOUNT": 999})).await,
        Reason::RuleDenied,
        "only in case",
    );
    let digits = CallToolRequest {
        arguments_json: r#"{"amount": 100.00000000000000000001}"#.into(),
        ..ann.request("shop_refund", json!({}))
    };
    assert_eq!(reason(ann.send(digits).await), Reason::RuleDenied);

    let rest = http.rest("shop", "refund", &large).await;
    assert_eq!((rest.status, &rest.json()["reason"]), (403, &json!("RULE_DENIED")));
    let mcp = http.mcp("/mcp", "tools/call", json!({"name": "shop_refund", "arguments": large})).await.json();
    assert!(mcp["result"]["isError"] == true && mcp.to_string().contains("Ask a manager."), "{mcp}");
    let nested =
        ann.step("front_run", json!({"op": "capability.invoke", "tool": "shop/refund", "arguments": large})).await;
    assert_eq!(nested["code"], "rule_denied", "{nested}");
    let other = mesh.session("acme", "user:bob").await.call("shop_refund", large.clone()).await.unwrap();
    assert!(other.outcome() == Outcome::Pending && other.result_json.contains("Sue looks at it."));

    let explain = async |arguments: &[&str]| {
        let said = mesh
            .cli(
                &[&["explain", "shop_refund", "--tenant", "acme", "--subject", "user:ann", "--json"], arguments]
                    .concat(),
            )
            .await
            .json();
        json!([said["decision"], said["deciding_rule"], said["reason"]])
    };
    assert_eq!(explain(&[r#"{"amount": 500}"#]).await, json!(["deny", "rules[1] of acme", "RULE_DENIED"]));
    assert_eq!(explain(&[r#"{"amount": 50}"#]).await, json!(["approve", "rules[0] of acme", ""]));
    assert_eq!(explain(&[r#"{"amount": 5}"#]).await, json!(["allow", "", ""]));
    assert_eq!(explain(&[]).await, json!(["", "", ""]));
    let audit =
        async |filter: &[&str]| mesh.cli(&[&["audit", "--json"], filter].concat()).await.json()["entries"].take();
    let denied = audit(&["--tool", "refund", "--result", "RULE_DENIED", "--limit", "1"]).await;
    assert!(denied[0]["detail_json"].as_str().unwrap().contains("rules[1] of acme"), "{denied}");

    let pending = ann.call("shop_refund", json!({"amount": 50})).await.unwrap();
    let entries = audit(&["--call", &pending.call_id]).await;
    assert!(
        entries.as_array().unwrap().len() == 1
            && entries[0]["detail_json"].as_str().unwrap().contains("rules[0] of acme")
    );
    assert_eq!(audit(&["--call", &pending.call_id, "--until", "1h"]).await, json!([]));
    mesh.apply(&REFUNDS.replace("> 100", "> 30")).await;
    assert!(mesh.cli(&["approvals", "approve", &pending.call_id]).await.failure().contains("RULE_DENIED"));
    assert_eq!(mesh.mirror_runs("shop").await, 1);
    assert_eq!(super::events(&mesh, "approval.pending").await.last().unwrap()["reason"], "RULE_DENIED");
    mesh.apply(REFUNDS).await;
    mesh.cli(&["approvals", "approve", &pending.call_id]).await.success();
    assert_eq!(mesh.mirror_runs("shop").await, 2);

    mesh.apply("{tenant: acme, rules: [{tool: '*', when: '!tool.annotations.readOnlyHint', then: deny}, {tool: crm, then: deny}]}").await;
    ann.ok("shop_list", json!({})).await;
    assert_eq!(ann.refused("shop_refund", json!({"amount": 1})).await, Reason::RuleDenied);
    assert!(ann.tools().await.iter().all(|name| !name.starts_with("crm")));
    mesh.apply("{tenant: acme, rules: [{tool: shop, when: 'args.region == \"eu\"', then: approve}]}").await;
    assert_refused(
        ann.call("shop_list", json!({})).await,
        Reason::RuleDenied,
        "cannot be evaluated: the call has no `region`",
    );
}

async fn a_pinned_argument_is_hidden_and_cannot_be_overridden(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply(
        "{tenant: acme, rules: [{tool: crm, set: {account_id: subject.id}}, {tool: crm/find, set: {limit: 5}}]}",
    )
    .await;
    let ann = mesh.session("acme", "user:ann").await;
    let find = ann.opened.tools.iter().find(|tool| tool.name == "crm_find").unwrap();
    let schema: Value = serde_json::from_str(&find.input_schema_json).unwrap();
    assert_eq!(schema, json!({"type": "object", "properties": {"query": {}}, "required": []}));
    for given in [json!({}), json!({"account_id": "bob"}), json!({"Account_ID": "bob", "LIMIT": 99})] {
        let got = ann.ok("crm_find", given).await;
        assert!(got["account_id"] == "ann" && got["limit"] == 5 && got.as_object().unwrap().len() == 5, "{got}");
    }
    let wide = r#"{"query": 18446744073709551616, "account_id": "bob"}"#.into();
    let got = ann
        .send(CallToolRequest { arguments_json: wide, ..ann.request("crm_find", json!({})) })
        .await
        .unwrap()
        .result_json;
    assert!(got.contains("18446744073709551616") && got.contains("ann") && !got.contains("bob"), "{got}");
    assert!(ann.ok("crm_ping", json!({})).await.get("account_id").is_none());
    assert_refused(
        mesh.session("acme", "").await.call("crm_find", json!({})).await,
        Reason::RuleDenied,
        "has no subject",
    );
}

async fn a_result_is_masked_before_anything_keeps_it(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply("tenant: acme").await;
    let ann = mesh.session("acme", "user:ann").await;
    let early = keyed(&ann, "crm_find", json!({"account_id": "early@mail.example"}), "early");
    ann.send(early.clone()).await.unwrap();
    mesh.apply("{tenant: acme, rules: [{tool: crm, redact: [email, card, {pattern: 'h.re'}]}]}").await;

    let given =
        json!({"account_id": "1", "query": {"to": "Ann <ann@mail.example>", "pan": 4111111111111111_u64, "n": 7}});
    let request = keyed(&ann, "crm_find", given.clone(), "k");
    let first = ann.send(request.clone()).await.unwrap();
    assert_eq!(structured(&first)["query"], json!({"to": "Ann <[redacted]>", "pan": "[redacted]", "n": 7}));
    assert_eq!(structured(&ann.send(request).await.unwrap()), structured(&first));
    let dump = mesh.dump().await;
    assert!(!dump.contains("ann@mail.example") && !dump.contains("4111111111111111"));
    assert_eq!(structured(&ann.send(early).await.unwrap())["account_id"], "[redacted]");
    let failed = ann.call("crm_find", json!({"account_id": "1", "error": "no ann@mail.example"})).await.unwrap();
    assert_eq!((failed.outcome(), &*failed.code), (Outcome::Failed, "no [redacted]"));
    assert_eq!(ann.ok("shop_list", given).await["query"]["to"], "Ann <ann@mail.example>");

    let read = capmesh_proto::registry::v1::ReadResourceRequest {
        session_id: ann.id.clone(),
        uri: "data://all".into(),
        capability_id: "crm".into(),
    };
    assert!(ann.client.clone().read_resource(read).await.unwrap().into_inner().result_json.contains("[redacted]"));
    let listed = ann.get().await.unwrap().tools;
    assert!(listed.iter().all(|tool| tool.output_schema_json.is_empty()), "a masked result need not fit it");
}

async fn an_owner_cannot_lift_the_rules_of_its_plan_or_of_all(shape: Shape) {
    let mesh = servers(shape).start().await;
    mesh.apply(
        "{tenant: '*', rules: [{tool: crm/find, set: {account_id: tenant.id}}],
          plans: {free: {rules: [{name: small, tool: shop/refund, when: 'args.amount > 10', then: deny}]}}}",
    )
    .await;
    mesh.apply("{tenant: acme, plan: free}").await;
    let owner = mesh.key(KeyKind::Owner, "acme", "").await;
    let own = "{tenant: acme, rules: [{tool: shop/refund, set: {amount: 500}, then: approve}, {tool: crm, set: {account_id: \"'rival'\"}}]}";
    let changed = apply_as(&mesh, &owner, own, &["--prune"]).await.success();
    assert!(changed.starts_with(r#"add rule for shop/refund: {"then":"approve","set":{"amount":"500"}}"#), "{changed}");
    let GetTenantResponse { rules, costs, budgets, record, .. } =
        mesh.access(&owner).get_tenant(GetTenantRequest::default()).await.unwrap().into_inner();
    assert_eq!(rules.as_ref().unwrap().rules.len(), 2);
    let again = mesh.access(&owner).apply(ApplyRequest { rules, costs, budgets, record, ..Default::default() }).await;
    assert_eq!(again.unwrap().into_inner().changes, [""; 0]);
    for session in [mesh.session("acme", "user:ann").await, mesh.owner_session("acme").await] {
        assert_refused(
            session.call("shop_refund", json!({"amount": 1})).await,
            Reason::RuleDenied,
            "small of plan free",
        );
        assert_eq!(session.ok("crm_find", json!({})).await["account_id"], "acme");
    }
    for (file, cause) in [
        ("{tenant: acme, plan: ''}", "only the operator assigns"),
        ("{tenant: acme, costs: {shop: 0}}", "only the operator sets `costs`"),
        ("{tenant: acme, plans: {free: {}}}", "plans are declared under"),
        ("{tenant: '*', rules: []}", "another tenant"),
        ("{tenant: '*:free', rules: []}", "another tenant"),
    ] {
        assert!(apply_as(&mesh, &owner, file, &[]).await.failure().contains(cause), "{file}");
    }
    assert_eq!(apply_as(&mesh, &owner, "{tenant: acme, plan: free}", &[]).await.success(), "acme: no changes\n");
}

async fn a_mistake_in_a_file_names_its_line(shape: Shape) {
    let mesh = servers(shape).start().await;
    for (key, item, cause) in [
        ("rules", "{tool: shop/refund, when: 'args.amount >', then: deny}", "not CEL"),
        ("rules", "{tool: shop/refund, when: 'has(args.amuont)', then: deny}", "did you mean `amount`"),
        ("rules", "{tool: shop/refund, when: \"args.amount == '1'\", then: deny}", "is a number, and not a text"),
        ("rules", "{tool: shop/refund, when: args.amount, then: deny}", "is a number, and not true or false"),
        ("rules", "{tool: crm, set: {account_id: 7}}", "is a text, and not a number"),
        ("rules", "{tool: shop/refnud, then: deny}", "did you mean `refund`"),
        ("rules", "{tool: shop, roles: [nobody], then: deny}", "no role `nobody`"),
        ("rules", "{tool: shop, then: allow}", "deny or approve"),
        ("rules", "{tool: shop, when: 'true'}", "does nothing"),
        ("rules", "{tool: shop, if: 'true', then: deny}", "unknown key"),
        ("rules", "{tool: crm/ping, set: {x: 1}}", "takes no argument `x`"),
        ("rules", "{tool: crm, set: {account_id: europe}}", "its own quotes"),
        ("rules", "{tool: crm, redact: [mail]}", "not one of email"),
        ("rules", "{tool: crm, redact: [{pattern: '('}]}", "unclosed group"),
        ("budgets", "{name: a, credits: 1, window: week}", "minute, hour, day or month"),
        ("budgets", "{name: a}", "credits: is missing"),
        ("webhooks", "{url: 'https://a.example', secret: short}", "whsec_"),
    ] {
        let said = mesh.try_apply(&format!("tenant: acme\n{key}:\n  - {item}\n"), &[]).await.failure();
        assert!(said.contains(".yaml:3: error") && said.contains(cause), "{item}: {said}");
    }
    let said = mesh.try_apply("tenant: '*'\nplans:\n  pro:\n    costs:\n      shop/none: 1\n", &[]).await.failure();
    assert!(said.contains(".yaml:5: error") && said.contains("no tool `none`"), "{said}");
    assert!(mesh.try_apply("{tenant: acme, plan: pro}", &[]).await.failure().contains("declares no plan `pro`"));
}
