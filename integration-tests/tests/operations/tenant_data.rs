//! Export and purge of one tenant.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::cipher::{random_token, sha256_hex};
use capmesh_proto::registry::v1::{CallToolRequest, CreateKeyRequest, OpenSessionRequest, SessionSecret};
use ring::signature::{Ed25519KeyPair, KeyPair};
use sqlx::AssertSqlSafe;

use crate::{errand::*, harness::*};

/// Their folders' names start alike.
const GOING: &str = "going.co";
const STAYING: &str = "going_co";

in_both_shapes!(a_tenant_is_exported_whole_and_purged_without_a_trace);

/// It keeps something of every kind.
pub fn keeper() -> Errand {
    let secret = json!([{"key": "token", "type": "secret"}]);
    let columns = json!([{"name": "name", "type": "string"}, {"name": "tenant", "type": "string"}]);
    Errand::new("e")
        .host_ops(&["capstore.insert", "capstore.query", "data.query", "events.publish"])
        .with("config", secret.clone())
        .with("code_config", secret)
        .with("transport.secrets.AUTH", json!("{token}"))
        .with("transport.sandbox.state", json!(true))
        .with("transport.sandbox.workspace", json!(true))
        .with("tables", json!([{"name": "items", "columns": columns}]))
        .with("events.publishes", json!(["noted"]))
        .with("visitor_tools", json!(["run", {"name": "spend", "approval": "required"}]))
}

pub fn sql(statement: &str) -> Value {
    json!({"op": "data.query", "sql": statement, "params": []})
}

/// Gives a session, and its key.
async fn fill(mesh: &Mesh, tenant: &str) -> (Session, String) {
    let rest = "connectors: {calendar: {kind: builtin}}, roles: {guest: {}}, subjects: {'user:ann': {role: guest}}";
    mesh.apply(&format!("{{tenant: {tenant}, {rest}}}")).await;
    Admin::new(mesh, tenant, "e").set("", json!({"token": "hush"})).await.unwrap();
    let own = Errand::new("own").host_ops(&["capstore.insert", "data.query"]);
    let own = own.with("tables", json!([{"name": "things", "columns": [{"name": "name", "type": "string"}]}]));
    mesh.install_errand(tenant, &own).await.unwrap();

    let created = mesh.cli(&["keys", "create", "--tenant", tenant, "--subject", "user:ann", "--json"]).await.json();
    let key = mesh.cli(&["keys", "rotate", created["key"]["id"].as_str().unwrap()]).await.success().trim().to_owned();
    let secrets = vec![SessionSecret { capability_id: "e".into(), key: "token".into(), value: "hush".into() }];
    let session = mesh.open(&key, OpenSessionRequest { secrets, ..Default::default() }).await.unwrap();
    let steps = json!({"steps": [
        insert("c", json!({"of": tenant})),
        sql(&format!("INSERT INTO items (name, tenant) VALUES ('{tenant}', 'a column of its own')")),
        {"op": "events.publish", "type": "noted", "payload": {"of": tenant}},
        {"write": ["/state/large", tenant, 200_000]},
        {"write": ["/workspace/empty", "", 0]},
        {"link": [mesh.home().join("outside"), "/state/link"]},
    ]});
    let keyed = CallToolRequest { idempotency_key: "k".into(), ..session.request("e_run", steps) };
    let done = session.send(keyed).await.unwrap();
    assert!(done.outcome() == Outcome::Succeeded && !done.result_json.contains("error"), "{done:?}");
    session.steps("own_run", [insert("c", json!({})), sql("INSERT INTO things (name) VALUES ('x')")]).await;
    assert_eq!(session.call("e_spend", json!({})).await.unwrap().outcome(), Outcome::Pending);
    sign_in(mesh, tenant).await;
    (session, key)
}

async fn sign_in(mesh: &Mesh, tenant: &str) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let request = CreateKeyRequest {
        kind: KeyKind::Owner.into(),
        tenant: tenant.into(),
        public_key: pair.public_key().as_ref().into(),
        allow_unbound: true,
        ..Default::default()
    };
    let id = mesh.access(&mesh.admin_key()).create_key(request).await.unwrap().into_inner().key.unwrap().id;
    let (now, nonce) = (chrono::Utc::now().timestamp(), random_token());
    let signature = BASE64_STANDARD.encode(pair.sign(format!("standmeet-sigv1\n{id}\n{now}\n{nonce}").as_bytes()));
    let signed =
        mesh.http("").with("authorization", &format!("Sigv1 keyId={id},ts={now},nonce={nonce},sig={signature}"));
    assert_eq!(signed.get("/api/openapi.json").await.status, 200);
}

/// Every row of the database as `table row`, found without the product's help.
async fn all_rows(mesh: &Mesh) -> Vec<String> {
    let database = mesh.database().await;
    let tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname ~ '^(capmesh|mcp)_'";
    let mut rows = Vec::new();
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(&database).await.unwrap() {
        let select = AssertSqlSafe(format!("SELECT '{table} ' || _row::text FROM {table} _row"));
        rows.extend(sqlx::query_scalar::<_, String>(select).fetch_all(&database).await.unwrap());
    }
    rows
}

async fn export(mesh: &Mesh, tenant: &str) -> Vec<Value> {
    let text = mesh.cli(&["tenants", "export", tenant]).await.success();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn rows_of<'a>(export: &'a [Value], table: &'a str) -> impl Iterator<Item = &'a Value> {
    export.iter().filter(move |line| line["table"] == table).map(|line| &line["row"])
}

async fn a_tenant_is_exported_whole_and_purged_without_a_trace(shape: Shape) {
    let builder = Mesh::builder(shape).providers().gateway().errand(&keeper());
    let mesh = builder.env("CAPMESH_OWNER_HOST_OPS", "data.query").start().await;
    fs::write(mesh.home().join("outside"), "the host's own").unwrap();
    let ((going, key), (staying, _)) = (fill(&mesh, GOING).await, fill(&mesh, STAYING).await);

    let exported = export(&mesh, GOING).await;
    let tables: BTreeSet<_> = exported.iter().map(|line| line["table"].as_str().unwrap()).collect();
    let wanted = "tenants roles subjects keys retired_secrets signatures sessions conversations idempotency_keys audit_log \
                  approvals events capabilities package_chunks records settings items things connectors state workspaces";
    assert!(wanted.split_whitespace().all(|table| tables.contains(table)), "{tables:?}");
    assert_eq!(rows_of(&exported, "items").map(|row| &row["name"]).collect::<Vec<_>>(), [GOING]);
    let pieces = rows_of(&exported, "state").filter(|row| row["path"] == "large");
    let large: Vec<_> =
        pieces.flat_map(|row| BASE64_STANDARD.decode(row["base64"].as_str().unwrap()).unwrap()).collect();
    assert!(large == GOING.repeat(200_000).as_bytes());
    assert!(rows_of(&exported, "state").any(|row| row["link"].is_string() && row["base64"].is_null()));
    let text = json!(exported.iter().filter(|line| line["service"] != "supervisor").collect::<Vec<_>>()).to_string();
    for hidden in [STAYING, "hush", &sha256_hex(&key), "cipher_text", r#""sealed":"#, r#"hash":"#, r#""secrets":"#] {
        assert!(!text.replace("prompt_hash", "").contains(hidden), "the export holds {hidden}");
    }
    let file = mesh.home().join("export.jsonl");
    mesh.cli(&["tenants", "export", GOING, "-o", file.to_str().unwrap()]).await.success();
    assert_eq!(
        (file.metadata().unwrap().mode() & 0o777, fs::read_to_string(&file).unwrap().lines().count() > 20),
        (0o600, true)
    );

    for (args, cause) in [
        (&["tenants", "purge", GOING][..], "add --yes"),
        (&["tenants", "purge", "*", "--yes"], "is no tenant"),
        (&["tenants", "purge", "", "--yes"], "a tenant is 1 to 128"),
        (&["tenants", "export", "nobody"], "there is no tenant"),
    ] {
        assert!(mesh.cli(args).await.failure().contains(cause), "{args:?}");
    }

    let without_audit = |lines: Vec<Value>| -> BTreeSet<_> {
        lines
            .iter()
            .filter(|line| {
                !["audit_log", "stored_bytes", "new_usage", "usage"].iter().any(|table| line["table"] == *table)
            })
            .map(Value::to_string)
            .collect()
    };
    let others = without_audit(export(&mesh, STAYING).await);
    let its_keys: Vec<_> = rows_of(&exported, "keys").map(|key| key["id"].as_str().unwrap()).collect();
    let running = going.call("e_run", json!({"steps": [insert("begun", json!({})), {"sleep": 100}]}));
    let purge = async {
        eventually("a call runs", async || !Admin::new(&mesh, GOING, "e").records("begun").await.is_empty()).await;
        mesh.cli(&["tenants", "purge", GOING, "--yes"]).await.success()
    };
    let (ended, said) = tokio::join!(running, purge);
    assert!(reason(ended) == Reason::CapabilityCrashed && said.starts_with("Purged"), "{said}");

    let mut left = all_rows(&mesh).await;
    left.retain(|row| row.contains(GOING) || its_keys.iter().any(|id| row.contains(id)));
    assert!(left.len() == 1 && left[0].contains("tenant.purge"), "{left:#?}");
    let schemas = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'mcp_own_%'");
    assert_eq!(schemas.fetch_one(&mesh.database().await).await.unwrap(), 2, "only the other tenant's two");
    let files = walkdir::WalkDir::new(mesh.state_dir()).into_iter().flatten();
    assert_eq!(files.filter(|file| file.file_name() == "large" || file.file_name() == "empty").count(), 2);
    assert_eq!(going.refused("e_run", json!({})).await, Reason::Unauthenticated);
    assert!(without_audit(export(&mesh, STAYING).await) == others);
    assert_eq!(staying.step("e_run", query("c")).await["records"], json!([{"of": STAYING}]));
    assert!(mesh.cli(&["tenants", "purge", GOING, "--yes"]).await.success().starts_with("Found nothing"));

    mesh.apply(&format!("{{tenant: {GOING}, capabilities: {{e: {{config: {{token: new}}}}}}}}")).await;
    let steps = [query("c"), sql("SELECT name FROM items"), json!({"read": "/state/large"})];
    let [records, items, file] = mesh.session(GOING, "user:ann").await.steps("e_run", steps).await;
    assert_eq!([&records["records"], &items["rows"], &file], [&json!([]), &json!([]), &Value::Null]);
}

#[tokio::test]
async fn with_a_service_down_an_export_leaves_no_file_and_a_purge_can_be_repeated() {
    let mut mesh = Mesh::builder(Shape::Split).errand(&Errand::new("e")).start().await;
    mesh.apply(&format!("tenant: {GOING}")).await;
    mesh.session(GOING, "user:ann").await.step("e_run", insert("c", json!({}))).await;
    mesh.kill(Service::Store).await;
    let file = mesh.home().join("export.jsonl");
    let export = mesh.cli(&["tenants", "export", GOING, "-o", file.to_str().unwrap()]).await;
    assert!(export.failure().contains("the export is not complete") && !file.exists());
    assert!(mesh.cli(&["tenants", "purge", GOING, "--yes"]).await.failure().contains("the purge is not complete"));

    mesh.start().await;
    assert!(mesh.try_apply(&format!("tenant: {GOING}"), &[]).await.failure().contains("has not ended"));
    assert!(mesh.cli(&["tenants", "purge", GOING, "--yes"]).await.success().starts_with("Purged"));
    assert!(all_rows(&mesh).await.iter().all(|row| !row.contains(GOING) || row.contains("tenant.purge")));

    // The providers have run on this database, and hostdesk does not know where they are.
    sqlx::query("CREATE SCHEMA capmesh_providers").execute(&mesh.database().await).await.unwrap();
    for command in [&["tenants", "purge", GOING, "--yes"][..], &["reseal"]] {
        assert!(mesh.cli(command).await.failure().contains("--providers-address"));
    }
}
