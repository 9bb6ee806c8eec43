//! Narrow sessions, spent tools, dialects, and noticing a changed listing.

use capmesh_proto::registry::v1::{CheckListingRequest, Dialect, SessionOptions};

use super::{daily_quota, open};
use crate::{errand::Errand, harness::*};

in_one_process!(
    a_narrow_session_has_only_its_capabilities_but_their_tools_still_call_others,
    a_spent_tool_stays_listed_and_the_hash_follows_every_change,
    arguments_in_a_dialect_are_mapped_back_before_rules_and_schema,
    bad_options_are_refused_by_name,
);

fn always() -> Value {
    json!({"acl": "always"})
}

async fn a_narrow_session_has_only_its_capabilities_but_their_tools_still_call_others(shape: Shape) {
    let front = Errand::new("front").host_ops(&["capability.invoke"]).with("calls", json!(["back"]));
    let builder = Mesh::builder(shape).gateway().errand(&front).mirror("back", json!(["go"]), always());
    let mesh = builder.mirror("closed", json!(["go"]), json!({})).start().await;
    mesh.apply("tenant: acme").await;
    let wide = open(&mesh, SessionOptions::default()).await.unwrap();
    assert!(wide.opened.options.is_none() && wide.opened.hidden_tools.iter().any(|tool| tool.name == "closed_go"));
    let quiet = open(&mesh, SessionOptions { omit_hidden_tools: true, ..Default::default() }).await.unwrap();
    assert!(quiet.opened.hidden_tools.is_empty() && quiet.opened.tools == wide.opened.tools);

    let narrow =
        open(&mesh, SessionOptions { capabilities: vec!["front".into()], ..Default::default() }).await.unwrap();
    let listing = narrow.get().await.unwrap();
    assert!(listing.tools.iter().all(|tool| tool.capability_id == "front") && !listing.tools.is_empty());
    assert_eq!((listing.capabilities.len(), listing.options.unwrap().capabilities), (1, vec!["front".to_owned()]));
    assert_eq!(narrow.refused("back_go", json!({})).await, Reason::PermissionDenied);
    let nested = narrow.ok("front_run", json!({"steps": [{"op": "capability.invoke", "tool": "back_go"}]})).await;
    assert!(nested["replies"][0]["outcome"] == "succeeded" && mesh.mirror_runs("back").await == 1, "{nested}");

    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    assert_eq!(http.tools("/mcp?capabilities=back&utm=ignored").await, ["back_go"]);
    let call = Answer::to(http.request("POST", "/api/tools/back_go?capabilities=front")).await;
    assert_eq!((call.status, Answer::to(http.request("POST", "/api/tools/back_go")).await.status), (403, 200));
}

async fn a_spent_tool_stays_listed_and_the_hash_follows_every_change(shape: Shape) {
    let schema = json!({"type": "object", "properties": {"account": {"type": "string"}}});
    let mut keys = daily_quota(1);
    keys["env"] = json!({"INSTRUCTIONS": "Go once."});
    let builder = Mesh::builder(shape).gateway().mirror("once", json!(["go"]), keys);
    let mesh = builder.mirror("m", json!([{"name": "a", "inputSchema": schema}]), always()).start().await;
    mesh.apply("tenant: acme").await;
    let usual = open(&mesh, SessionOptions::default()).await.unwrap();
    let keeping = open(&mesh, SessionOptions { keep_spent_tools: true, ..Default::default() }).await.unwrap();
    let mut known = usual.opened.listing_hash.clone();
    let mut has_changed = async || {
        let request =
            CheckListingRequest { session_id: usual.id.clone(), listing_hash: known.clone(), ..Default::default() };
        let checked = usual.client.clone().check_listing(request).await.unwrap().into_inner();
        known = usual.get().await.unwrap().listing_hash;
        assert_eq!(checked.listing_hash, known);
        checked.changed
    };
    usual.ok("m_a", json!({})).await;
    assert!(!has_changed().await);
    usual.ok("once_go", json!({})).await;
    assert!(has_changed().await && usual.tools().await == ["m_a"]);
    mesh.apply("{tenant: acme, rules: [{tool: m, set: {account: subject.id}}]}").await;
    assert!(has_changed().await && !has_changed().await);
    usual.ok("m_a", json!({"become": [{"name": "a", "description": "New."}]})).await;
    assert!(has_changed().await);

    let kept = keeping.get().await.unwrap();
    assert!(kept.tools.iter().any(|tool| tool.name == "once_go" && tool.spent) && kept.prompt == "Go once.");
    assert_eq!(keeping.refused("once_go", json!({})).await, Reason::QuotaExhausted);
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let told = http.mcp("/mcp?keep_spent_tools", "tools/call", json!({"name": "once_go"})).await.json();
    assert_eq!(told["result"]["_meta"]["capmesh/call"]["reason"], "QUOTA_EXHAUSTED");
    let asking = http.with("if-none-match", http.get("/api/tools").await.header("etag"));
    assert_eq!(asking.get("/api/tools").await.status, 304);
    mesh.apply("{tenant: acme, capabilities: {m: {enabled: false}}}").await;
    assert_eq!(asking.get("/api/tools").await.json()["tools"], json!([]));
}

async fn arguments_in_a_dialect_are_mapped_back_before_rules_and_schema(shape: Shape) {
    let properties = json!({
        "account": {"type": "string"}, "note": {"type": "string", "maxLength": 3}, "n": {"type": "integer"}, "filter": {"type": "object"},
    });
    let tool =
        json!({"name": "a", "inputSchema": {"type": "object", "properties": properties, "required": ["account"]}});
    let mesh = Mesh::builder(shape).gateway().mirror("m", json!([tool]), always()).start().await;
    mesh.apply(
        "{tenant: acme, rules: [{tool: m, set: {account: subject.id}},
          {tool: m, when: 'has(args.filter) && has(args.filter.all)', then: deny}]}",
    )
    .await;
    let session = open(&mesh, SessionOptions { dialect: Dialect::Openai.into(), ..Default::default() }).await.unwrap();
    let shown: Value = serde_json::from_str(&session.opened.tools[0].input_schema_json).unwrap();
    assert!(session.opened.tools[0].strict && shown["additionalProperties"] == false);
    assert_eq!(shown["required"], json!(["note", "n", "filter"]));

    let got = session.ok("m_a", json!({"note": null, "n": 7, "filter": "{\"x\": [1]}"})).await;
    assert_eq!((got.get("note"), &got["filter"], &got["account"]), (None, &json!({"x": [1]}), &json!("ann")));
    for (filter, note, reason) in [
        ("{\"all\": true}", "ok", Reason::RuleDenied),
        ("{broken", "ok", Reason::InvalidInput),
        ("{}", "too long", Reason::InvalidInput),
    ] {
        assert_eq!(session.refused("m_a", json!({"note": note, "n": null, "filter": filter})).await, reason);
    }
    let plain = open(&mesh, SessionOptions::default()).await.unwrap();
    assert_eq!(plain.refused("m_a", json!({"note": null})).await, Reason::InvalidInput);
    assert_eq!(mesh.mirror_runs("m").await, 1);

    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let listed = http.mcp("/mcp?dialect=openai", "tools/list", json!({})).await.json();
    assert_eq!(listed["result"]["tools"][0]["inputSchema"], shown);
    assert_eq!(http.get("/api/tools?dialect=gemini").await.json()["tools"][0]["input_schema"]["type"], "OBJECT");
}

async fn bad_options_are_refused_by_name(shape: Shape) {
    let mesh = Mesh::builder(shape).gateway().mirror("shop", json!(["go"]), always()).start().await;
    mesh.apply("tenant: acme").await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    for (query, words) in [
        ("capabilities=shpo", "did you mean `shop`"),
        ("capabilities=", "there is no capability"),
        ("search&pinned_tools=stop_it", "no tool or capability `stop_it`"),
        ("pinned_tools=shop_go", "needs options.search"),
        ("capabilites=shop", "did you mean `capabilities`"),
        ("search=maybe", "true or false"),
        ("dialect=klingon", "openai, anthropic or gemini"),
        ("max_result_bytes=10", "at least 1024"),
    ] {
        let answer = http.get(&format!("/api/tools?{query}")).await;
        assert!(answer.status == 400 && answer.text.contains(words), "{query}: {answer:?}");
    }
    assert_eq!(
        reason(open(&mesh, SessionOptions { dialect: 99, ..Default::default() }).await.map(drop)),
        Reason::InvalidInput
    );
}
