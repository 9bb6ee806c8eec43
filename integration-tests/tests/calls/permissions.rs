//! What `data:read` without `data:write` keeps a capability from doing.

use crate::{errand::*, harness::*};

const OPS: [&str; 5] = ["data.query", "capstore.insert", "capstore.query", "capstore.delete", "capability.invoke"];

fn with_table(id: &str, permissions: Value) -> Errand {
    let tables = json!([{"name": "things", "columns": [{"name": "n", "type": "int"}]}]);
    let errand = Errand::new(id).host_ops(&OPS).with("tables", tables).with("permissions", permissions);
    errand.with("calls", json!(["tenant-user", "free"]))
}

fn sql(text: &str) -> Value {
    json!({"op": "data.query", "sql": text})
}

fn invoke(tool: &str, arguments: Value) -> Value {
    json!({"op": "capability.invoke", "tool": tool, "arguments": arguments})
}

#[tokio::test]
async fn a_call_that_may_only_read_writes_nothing_by_any_way() {
    let tools = json!([{"name": "look", "permission": "data:read"}, {"name": "run", "permission": "data:write"}]);
    let both = with_table("both", json!(["data:read", "data:write"])).with("visitor_tools", tools);
    let (reader, free) = (with_table("reader", json!(["data:read"])), with_table("free", json!([])));
    let mesh = Mesh::builder(Shape::Split).builtins().errand(&both).errand(&reader).errand(&free).start().await;
    mesh.apply("{tenant: acme, roles: {all: {capabilities: [tenant-user], permissions: [data:read, data:write, tenant-user:read, tenant-user:create]}}}").await;
    let session = mesh.session_as("acme", "user:1", &["all"]).await;
    let writes = |name: &str| {
        [
            sql("INSERT INTO things (n) VALUES (1)"),
            sql("WITH gone AS (DELETE FROM things RETURNING n) SELECT * FROM gone"),
            insert("docs", json!({})),
            json!({"op": "capstore.delete", "collection": "docs", "filter": {}}),
            invoke("tenant-user.create", json!({"username": name})),
        ]
    };
    let codes =
        |replies: &Value| Value::from_iter(replies.as_array().unwrap().iter().map(|reply| reply["code"].clone()));
    for (tool, code) in [
        ("reader_run", "permission_denied".into()),
        ("both_look", "permission_denied".into()),
        ("both_run", Value::Null),
        ("free_run", Value::Null),
    ] {
        assert_eq!(codes(&json!(session.steps(tool, writes(tool)).await)), json!(vec![code; 5]), "{tool}");
        let reads = [sql("SELECT 'update' AS word FROM things"), query("docs"), invoke("tenant-user.list", json!({}))];
        assert_eq!(codes(&json!(session.steps(tool, reads).await)), json!([null, null, null]), "{tool}");
    }
    let nested = session.step("reader_run", invoke("free/run", json!({"steps": writes("nested")}))).await;
    let nested: Value = serde_json::from_str(nested["result"]["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(codes(&nested["replies"]), json!(vec!["permission_denied"; 5]));
    let users = session.ok("tenant-user.list", json!({})).await["users"].take();
    assert_eq!(
        Value::from_iter(users.as_array().unwrap().iter().map(|user| user["username"].clone())),
        json!(["both_run", "free_run"])
    );
}

#[tokio::test]
async fn an_approval_gives_a_read_only_call_no_way_to_write() {
    let tools = json!([{"name": "run", "approval": "required"},
        {"name": "look", "approval": "required", "permission": "data:read"}]);
    let free = with_table("free", json!(["data:read", "data:write"])).with("visitor_tools", tools);
    let reader = with_table("reader", json!(["data:read"]));
    let mesh = Mesh::builder(Shape::Up).errand(&reader).errand(&free).start().await;
    mesh.apply("{tenant: acme, roles: {all: {permissions: [data:read]}}}").await;
    let session = mesh.session_as("acme", "user:1", &["all"]).await;
    let [run, look] = session.steps("reader_run", ["free/run", "free/look"].map(|tool| invoke(tool, json!({})))).await;
    assert_op_error(&run, "permission_denied", "once approved");
    assert_eq!(look["outcome"], "pending", "{look}");
}
