//! What an owner's own AI does through /mcp.

use capmesh_proto::registry::v1::GetTenantRequest;

use crate::harness::*;

in_both_shapes!(an_owners_client_writes_a_note_that_a_visitor_then_finds, an_owner_keeps_its_profile_persona_and_codes);

const TENANT: &str = r#"{tenant: acme, subjects: {"code:spring": {role: guest}, "user:1": {role: staff}}, roles: {staff: {}, guest: {
    capabilities: [owner.desk], issued_by: [owner.desk], corpus_scope: {granted: ["wiki://**"], published_only: true}}}}"#;

/// With the owner's client and a visitor's.
async fn start(shape: Shape) -> (Mesh, Http, Http) {
    let mesh = Mesh::builder(shape).builtins().gateway().start().await;
    mesh.apply(TENANT).await;
    let owner = mesh.http(&mesh.key(KeyKind::Owner, "acme", "").await);
    let visitor = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:spring").await);
    (mesh, owner, visitor)
}

/// The tool's data, or else the protocol's error.
async fn call(client: &Http, name: &str, arguments: Value) -> Value {
    let mut answer = client.mcp("/mcp", "tools/call", json!({"name": name, "arguments": arguments})).await.json();
    if answer["error"].is_null() {
        answer["result"]["structuredContent"].take()
    } else {
        answer["error"]["data"].take()
    }
}

async fn an_owners_client_writes_a_note_that_a_visitor_then_finds(shape: Shape) {
    let (mesh, owner, visitor) = start(shape).await;
    let hits = async |client: &Http| call(client, "corpus_search", json!({"query": "zebra"})).await["hits"].take();
    let note = json!({"path": "zoo/animals.md", "text": "# Animals\n\nWe keep a zebra."});
    assert!(!visitor.tools("/mcp").await.contains(&"corpus_put".into()));
    assert_eq!(call(&visitor, "corpus_put", note.clone()).await["reason"], "PERMISSION_DENIED");

    let stored =
        json!({"path": "zoo/animals", "title": "Animals", "genre": "wiki", "published": false, "created": true});
    assert_eq!(call(&owner, "corpus_put", note).await, stored);
    assert_eq!((&hits(&owner).await[0]["path"], hits(&visitor).await), (&json!("zoo/animals"), json!([])));
    call(&owner, "corpus_put", json!({"path": "zoo/animals", "text": "One zebra.", "published": true})).await;
    assert_eq!(hits(&visitor).await[0]["summary"], "One zebra.");
    for (tool, arguments, expected) in [
        ("corpus_read", json!({"path": "zoo/animals"}), "One zebra."),
        ("corpus_list", json!({}), "zoo/animals"),
        ("corpus_links", json!({"path": "zoo/animals"}), "backlinks"),
        ("corpus_map", json!({}), "zoo"),
        ("corpus_peek", json!({"paths": ["zoo/animals"]}), "zoo/animals"),
        ("corpus_grep", json!({"pattern": "zebra"}), "zoo/animals"),
    ] {
        let answer = owner.mcp("/mcp", "tools/call", json!({"name": tool, "arguments": arguments})).await.json();
        let result = &answer["result"];
        assert!(result["isError"] != true && result.to_string().contains(expected), "{tool}: {answer}");
    }

    // A rewrite changes nobody's access, and a refused one changes nothing.
    call(&owner, "corpus_put", json!({"path": "diary", "text": "---\ngenre: raw\npublished: true\n---\nZebra"})).await;
    assert_eq!(call(&owner, "corpus_put", json!({"path": "diary", "text": "A zebra again."})).await["genre"], "raw");
    call(&owner, "corpus_put", json!({"path": "zoo/animals", "text": "Two zebras."})).await;
    for (path, text) in [("zoo/animals", "---\npublished: perhaps\n---\n"), ("zoo/../up", "")] {
        assert_eq!(call(&owner, "corpus_put", json!({"path": path, "text": text})).await["error"], "invalid_args");
    }
    assert_eq!(
        hits(&visitor).await,
        json!([{"path": "zoo/animals", "title": "animals", "genre": "wiki", "summary": "Two zebras."}])
    );

    assert_eq!(call(&owner, "corpus_delete", json!({"path": "zoo/animals"})).await["deleted"], true);
    assert_eq!(call(&owner, "corpus_delete", json!({"path": "zoo/animals"})).await["error"], "not_found");
    assert_eq!(hits(&visitor).await, json!([]));
    assert!(mesh.audit_text().await.contains("corpus.delete"));
}

async fn an_owner_keeps_its_profile_persona_and_codes(shape: Shape) {
    let (mesh, owner, visitor) = start(shape).await;
    let own = |name: &String| name.starts_with("owner_");
    assert_eq!(Vec::from_iter(visitor.tools("/mcp").await.into_iter().filter(own)), ["owner_read_persona"]);
    assert!(!mesh.session("acme", "user:1").await.tools().await.iter().any(own));

    let profile = json!({"full_name": "Ada", "email": null, "timezone": "Asia/Kolkata"});
    assert_eq!(call(&owner, "owner_set_profile", profile.clone()).await, profile);
    let refused = call(&owner, "owner_set_profile", json!({"full_name": "Eve", "timezone": "Mars/Base"})).await;
    assert!(refused["detail"].as_str().unwrap().contains("IANA"), "{refused}");
    assert_eq!(call(&owner, "owner_get_profile", json!({})).await, profile);
    let tenant = mesh.access(&mesh.admin_key()).get_tenant(GetTenantRequest { tenant: "acme".into() }).await;
    assert_eq!(tenant.unwrap().into_inner().tenant.unwrap().owner.unwrap().full_name(), "Ada");

    let read = async || call(&visitor, "owner_read_persona", json!({})).await;
    call(&owner, "owner_set_persona", json!({"published": true})).await;
    assert_eq!(read().await["error"], "not_found");
    call(&owner, "owner_set_persona", json!({"text": "I build engines.", "published": false})).await;
    assert_eq!(read().await["error"], "not_found");
    call(&owner, "owner_set_persona", json!({"published": true})).await;
    assert_eq!(read().await, json!({"name": "Ada", "text": "I build engines."}));

    assert_eq!(call(&owner, "owner_issue_code", json!({"role": "staff"})).await["conflict"], "cannot_issue_code");
    let issued = call(&owner, "owner_issue_code", json!({"label": "For\nBo"})).await;
    let holder = mesh.session("acme", issued["subject"].as_str().unwrap()).await;
    holder.ok("owner_read_persona", json!({})).await;
    let codes = json!([{"code": issued["code"], "roles": ["guest"], "label": "For Bo", "revoked": false},
                       {"code": "spring", "roles": ["guest"], "label": null, "revoked": false}]);
    assert_eq!(call(&owner, "owner_list_codes", json!({})).await, json!({"codes": codes, "next": null}));

    assert_eq!(call(&owner, "owner_revoke_code", json!({"code": issued["code"]})).await["sessions_closed"], 1);
    assert_eq!(holder.refused("owner_read_persona", json!({})).await, Reason::SessionExpired);
    let again = mesh.session("acme", issued["subject"].as_str().unwrap()).await;
    assert_eq!(again.refused("owner_read_persona", json!({})).await, Reason::PermissionDenied);
    assert_eq!(call(&owner, "owner_list_codes", json!({})).await["codes"][0]["revoked"], true);
    assert_eq!(call(&owner, "owner_revoke_code", json!({"code": "unknown"})).await["error"], "not_found");
    call(&owner, "owner_revoke_code", json!({"code": "code:spring"})).await;
    assert_eq!(visitor.get("/api/tools").await.status, 401);
}

#[tokio::test]
async fn the_owners_ops_are_refused_in_any_other_session() {
    let ops = ["subject.list", "owner.update", "subject.revoke"];
    let mesh = Mesh::builder(Shape::Up).errand(&crate::errand::Errand::new("desk").host_ops(&ops)).start().await;
    mesh.apply("{tenant: acme, roles: {guest: {}}, subjects: {'code:a': {role: guest}, 'user:b': {role: guest}}}")
        .await;
    let (visitor, owner) = (mesh.session("acme", "code:a").await, mesh.owner_session("acme").await);
    for op in ops {
        let step = json!({"op": op, "subject": "code:a", "full_name": "Eve"});
        assert_eq!(visitor.step("desk_run", step.clone()).await["code"], "permission_denied", "{op}");
        assert_eq!(owner.step("desk_run", step).await["code"], Value::Null, "{op}");
    }
    assert_eq!(owner.step("desk_run", json!({"op": "subject.revoke", "subject": "user:b"})).await["code"], "not_found");
}

#[tokio::test]
async fn a_note_that_is_put_back_keeps_what_reading_does_not_show() {
    let (_mesh, owner, _) = start(Shape::Up).await;
    let put = async |path: &str, text: &str| call(&owner, "corpus_put", json!({"path": path, "text": text})).await;
    let resolve = async || {
        let asked = json!({"name": "corpus_resolve", "arguments": {"name": "stripes"}});
        let result = owner.mcp("/mcp", "tools/call", asked).await.json()["result"].take();
        // This client's revision allows only an object there.
        assert_eq!((result.get("structuredContent"), &result["content"][1]), (None, &Value::Null));
        result["content"][0]["text"].as_str().unwrap().parse::<Value>().unwrap()
    };
    put("faq://zoo", "---\ntitle: Zebras\nsummary: All of them\naliases: [stripes]\n---\nOne.").await;
    put("zoo.md", "Two.").await;
    assert_eq!(resolve().await, json!([{"path": "zoo", "title": "Zebras", "genre": "faq", "summary": "All of them"}]));
    assert_eq!(put("zoo", "---\n---\n# Horses").await["title"], "Horses");
    assert_eq!(resolve().await, json!([]));

    assert_eq!(put("raw://zoo", "---\ngenre: wiki\n---\n").await["error"], "invalid_args");
    let misplaced = json!({"name": "corpus_put", "arguments": {"path": "zoo", "text": "", "genre": "raw"}});
    assert_eq!(owner.mcp("/mcp", "tools/call", misplaced).await.json()["result"]["isError"], true);

    assert_eq!(put("zoo.md.md", "").await["path"], "zoo.md");
    for path in ["zoo.md", "zoo"] {
        assert_eq!(call(&owner, "corpus_delete", json!({"path": "zoo.md"})).await["path"], path);
    }
}

#[tokio::test]
async fn an_operators_owner_tool_keeps_a_name_that_a_built_in_has_too() {
    let keys = json!({"shape": "owner_only", "raw_tool_names": true, "owner_tools": ["corpus_put"]});
    let mesh = Mesh::builder(Shape::Up).builtins().mirror("wiki", json!(["corpus_put"]), keys).start().await;
    mesh.apply("tenant: acme").await;
    let tools = mesh.owner_session("acme").await.opened.tools.clone();
    let puts = tools.iter().filter(|tool| tool.name.starts_with("corpus_put"));
    assert_eq!(
        Vec::from_iter(puts.map(|tool| (&*tool.capability_id, tool.name == "corpus_put"))),
        [("corpus.retrieval", false), ("wiki", true)]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_official_python_client_writes_a_note_that_a_visitor_finds() {
    let (mesh, ..) = start(Shape::Up).await;
    let mut client = crate::clients::gateway::official_python_client();
    client.arg(fixture("clients/owner.py")).arg(format!("{}/mcp", mesh.url()));
    client.env("OWNER_KEY", mesh.key(KeyKind::Owner, "acme", "").await);
    client.env("VISITOR_KEY", mesh.key(KeyKind::Subject, "acme", "code:spring").await);
    let seen = ["legacy", "auto"].map(|mode| json!({"searched": [mode], "listed": [mode], "left": []}));
    assert_eq!(Output::of(client).await.json(), json!(seen));
}
