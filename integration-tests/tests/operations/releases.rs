//! Today's binary on the database and the state directory that each release wrote. `releases/record.sh` made them, and
//! says what they hold. Only behaviour is checked, so any migration may change the tables.

use std::{fs, path::Path, process::Command};

use capmesh_platform::cipher::sha256_hex;
use capmesh_proto::registry::v1::{CallToolRequest, GetCallRequest, ListAuditEntriesRequest, OpenSessionRequest};
use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use serde::Deserialize;

use crate::{
    errand::{Admin, assert_op_error, query},
    harness::*,
    operations::tenant_data::sql,
};

in_both_shapes!(all_that_a_release_wrote_is_whole);

/// What the release's clients were given.
#[derive(Deserialize)]
struct Facts {
    recorded_at: DateTime<Utc>,
    admin_key: String,
    encryption_key: String,
    subject_key: String,
    backend_key: String,
    owner_key: String,
    revoked_key: String,
    session: String,
    session_with_secret: String,
    keyed_call: String,
    denied_call: String,
    pending_call: String,
    cursor: String,
}

async fn all_that_a_release_wrote_is_whole(shape: Shape) {
    let entries = fs::read_dir(repository("integration-tests/releases")).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty(), "no release is recorded");
    for release in releases {
        println!("opening {}", release.display());
        let facts: Facts = serde_json::from_slice(&fs::read(release.join("facts.json")).unwrap()).unwrap();
        let dir = scratch_dir();
        let postgres = database(&release, Utc::now() - facts.recorded_at, dir.path()).await;
        let mut mesh = upgraded(shape, &release, &facts, &postgres).await;

        audit_log(&mesh, &facts).await;
        keys_and_grants(&mesh, &facts).await;
        settings_and_secrets(&mesh, &facts).await;
        stored_data(&mesh, &facts).await;
        calls_and_quotas(&mesh, &facts).await;
        events(&mesh, &facts).await;
        a_published_slip_is_reported_and_can_be_mended(&mesh).await;
        // Whatever the first start has rewritten must be readable too.
        mesh.restart().await;
        settings_and_secrets(&mesh, &facts).await;
        let items =
            resumed(&mesh, &facts, &facts.session).step("shop_run", sql("SELECT name FROM items ORDER BY 1")).await;
        assert_eq!(items["rows"], json!([{"name": "anvil"}, {"name": "bolt"}]));

        drop(mesh);
        postgres.stop().await.unwrap();
    }
}

/// A server of its own, since SQL roles belong to a whole server. As in production, they need their passwords.
async fn database(release: &Path, age: TimeDelta, dir: &Path) -> Postgres {
    let (data, dump) = (dir.join("postgres"), dir.join("database.sql"));
    Postgres::start(&Binaries::default(), &data, &["fsync=off"]).await.unwrap().stop().await.unwrap();
    fs::write(data.join("pg_hba.conf"), "local all capmesh trust\nlocal all all scram-sha-256\n").unwrap();
    let postgres = Postgres::start(&Binaries::default(), &data, &["fsync=off"]).await.unwrap();
    fs::write(&dump, postponed(&fs::read_to_string(release.join("database.sql")).unwrap(), age)).unwrap();
    let mut psql = Command::new(Binaries::default().find(None).unwrap().dir.join("psql"));
    psql.args(["-qX1", "-v", "ON_ERROR_STOP=1", "-d", &postgres.url(), "-f"]).arg(dump);
    Output::of(psql).await.success();
    postgres
}

/// Moves every time, in a column or in JSON, as if the release had stopped a moment ago. So nothing has expired.
fn postponed(dump: &str, by: TimeDelta) -> String {
    let mut moved = dump.to_owned();
    for (at, _) in dump.match_indices("20") {
        for format in ["%F %T", "%FT%T"] {
            let place = at..at + "2001-02-03 04:05:06".len();
            if let Some(time) =
                dump.get(place.clone()).and_then(|text| NaiveDateTime::parse_from_str(text, format).ok())
            {
                moved.replace_range(place, &(time + by).format(format).to_string());
            }
        }
    }
    moved
}

async fn upgraded(shape: Shape, release: &Path, facts: &Facts, postgres: &Postgres) -> Mesh {
    let mut builder = Mesh::builder(shape).providers().env("CAPMESH_DATABASE_URL", postgres.url());
    let server = fs::read_to_string(fixture("errand/server.py")).unwrap();
    for id in ["shop", "slip"] {
        let manifest = fs::read_to_string(release.join("capabilities").join(id).join("manifest.yaml")).unwrap();
        builder = builder.capability(id, &manifest, &[("server.py", &server)]);
    }
    let mut mesh = builder.prepare().await;
    fs::create_dir(mesh.state_dir()).unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(release.join("supervisor")).arg(mesh.state_dir());
    Output::of(copy).await.success();
    for (name, key) in [("admin", &facts.admin_key), ("encryption", &facts.encryption_key)] {
        match shape {
            Shape::Up => fs::write(mesh.state_dir().join(format!("{name}.key")), key).unwrap(),
            Shape::Split => mesh.set_env(&format!("CAPMESH_{}_KEY", name.to_uppercase()), key),
        }
    }
    mesh.start().await;
    mesh
}

fn resumed(mesh: &Mesh, facts: &Facts, id: &str) -> Session {
    Session { id: id.into(), opened: Default::default(), client: mesh.sessions(&facts.backend_key) }
}

async fn audit_log(mesh: &Mesh, facts: &Facts) {
    let request = ListAuditEntriesRequest { page_size: 1000, ..Default::default() };
    let entries = mesh.audit(&facts.owner_key).list_audit_entries(request).await.unwrap().into_inner().entries;
    for action in ["capability.install", "key.revoke", "approval.deny"] {
        assert_eq!(entries.iter().filter(|entry| entry.action == action).count(), 1, "{action}: {entries:?}");
    }
    let request = GetCallRequest { call_id: facts.keyed_call.clone(), ..Default::default() };
    let call = mesh.sessions(&facts.backend_key).get_call(request).await.unwrap().into_inner();
    assert_eq!((call.outcome(), &*call.subject, &*call.capability_id), (Outcome::Succeeded, "user:ann", "shop"));
}

async fn keys_and_grants(mesh: &Mesh, facts: &Facts) {
    let shop_tools = async |session: Session| {
        let mut tools = session.tools().await;
        tools.retain(|tool| tool.starts_with("shop_"));
        tools.sort();
        tools
    };
    let ann = mesh.open(&facts.subject_key, OpenSessionRequest::default()).await.unwrap();
    assert_eq!(shop_tools(ann).await, ["shop_look", "shop_run", "shop_spend"]);
    assert_eq!(shop_tools(resumed(mesh, facts, &facts.session)).await, ["shop_look", "shop_run", "shop_spend"]);
    assert_eq!(shop_tools(mesh.session("acme", "user:bob").await).await, ["shop_run", "shop_spend"], "his denial");
    assert!(shop_tools(mesh.session("acme", "user:nobody").await).await.is_empty());
    assert!(shop_tools(mesh.owner_session("closed").await).await.is_empty(), "its switch is off");

    let as_owner = || OpenSessionRequest { owner: true, ..Default::default() };
    mesh.open(&facts.owner_key, as_owner()).await.unwrap();
    assert_eq!(reason(mesh.open(&facts.revoked_key, as_owner()).await.map(drop)), Reason::Unauthenticated);
    assert_eq!(reason(mesh.open(&facts.subject_key, as_owner()).await.map(drop)), Reason::PermissionDenied);
}

async fn settings_and_secrets(mesh: &Mesh, facts: &Facts) {
    let ann = resumed(mesh, facts, &facts.session);
    let [settings, owner] = ann
        .steps("shop_run", [json!({"op": "capconfig.get"}), json!({"op": "owner.meta", "field": "full_name"})])
        .await;
    assert_eq!((&settings["greeting"], &owner["value"]), (&json!("hello"), &json!("Ann Acme")), "{settings} {owner}");
    for (session, token) in [
        (ann, "of-acme"),
        (mesh.session("acme", "user:bob").await, "of-bob"),
        (resumed(mesh, facts, &facts.session_with_secret), "of-cy"),
    ] {
        assert_eq!(session.step("shop_run", json!({"digest": "AUTH"})).await, sha256_hex(token), "{token}");
    }
    // This decrypts the connector's settings.
    mesh.cli_as(&facts.owner_key, &["connectors", "test", "calendar"]).await.success();
}

async fn stored_data(mesh: &Mesh, facts: &Facts) {
    let ann = resumed(mesh, facts, &facts.session);
    let add = |name| sql(&format!("INSERT INTO items (name) VALUES ('{name}')"));
    let steps =
        [query("notes"), sql("SELECT name FROM items"), add("anvil"), add("bolt"), json!({"read": "/state/kept"})];
    let [notes, items, repeated, added, file] = ann.steps("shop_run", steps).await;
    assert_eq!(notes["records"], json!([{"by": "ann", "text": "keyed"}]));
    assert_eq!((&items["rows"], &added["rows_affected"]), (&json!([{"name": "anvil"}]), &json!(1)));
    assert_op_error(&repeated, "conflict", "");
    assert_eq!(file, "of the tenant");
    mesh.apply("{tenant: new, roles: {buyer: {capabilities: [shop], permissions: ['data:write']}}, capabilities: {shop: {config: {token: t}}}}").await;
    let stranger = mesh.session_as("new", "user:ann", &["buyer"]).await;
    assert_eq!(stranger.step("shop_run", sql("SELECT name FROM items")).await["rows"], json!([]));

    // The tenant's own capability runs from the package in the database, with a /state for each subject.
    assert_eq!(ann.step("own_run", json!({"read": "/state/kept"})).await, "of ann");
    let bob = mesh.session("acme", "user:bob").await;
    assert_eq!(bob.step("own_run", json!({"read": "/state/kept"})).await, Value::Null);
    assert!(mesh.cli_as(&facts.owner_key, &["corpus", "list"]).await.success().contains("hours"));
}

async fn calls_and_quotas(mesh: &Mesh, facts: &Facts) {
    let ann = resumed(mesh, facts, &facts.session);
    let note = |text| json!({"steps": [{"op": "capstore.insert", "collection": "notes", "doc": {"text": text}}]});
    let keyed = |text| CallToolRequest { idempotency_key: "order-17".into(), ..ann.request("shop_run", note(text)) };
    let again = ann.send(keyed("keyed")).await.unwrap();
    assert_eq!((again.replayed, &again.call_id), (true, &facts.keyed_call));
    assert_eq!(structured(&again)["replies"][0]["id"], Admin::new(mesh, "acme", "shop").records("notes").await[0].id);
    assert_eq!(reason(ann.send(keyed("other")).await), Reason::IdempotencyMismatch);

    let approve = async |call: &str| mesh.cli_as(&facts.owner_key, &["approvals", "approve", call]).await;
    assert!(approve(&facts.denied_call).await.failure().contains("CONFLICT"));
    approve(&facts.pending_call).await.success();
    assert_eq!(ann.step("shop_run", query("notes")).await["records"][1]["text"], "approved");

    // Of three notes, the release and the approval took one each. Of three looks, the release took two.
    assert!(ann.ok("shop_run", note("third")).await["replies"][0]["id"].is_string());
    assert_eq!(ann.refused("shop_spend", json!({})).await, Reason::QuotaExhausted);
    ann.ok("shop_look", json!({})).await;
    assert_eq!(ann.refused("shop_look", json!({})).await, Reason::QuotaExhausted);
}

async fn events(mesh: &Mesh, facts: &Facts) {
    let list =
        async |flags: &[&str]| mesh.cli_as(&facts.owner_key, &[&["events"], flags, &["--json"]].concat()).await.json();
    let old = list(&["list", "--source", "shop"]).await;
    assert_eq!(old["event"]["payload_json"], r#"{"order":17}"#, "{old}");
    assert_eq!(list(&["deliveries", "--dead"]).await["deliveries"].as_array().unwrap().len(), 1);

    let publish = json!({"op": "events.publish", "type": "sold", "payload": {"order": 18}});
    resumed(mesh, facts, &facts.session).step("shop_run", publish).await;
    assert_eq!(
        list(&["list", "--source", "shop", "--cursor", &facts.cursor]).await["event"]["payload_json"],
        r#"{"order":18}"#
    );
}

/// `aproval: required`, which the first release only warned of.
async fn a_published_slip_is_reported_and_can_be_mended(mesh: &Mesh) {
    let listed = mesh.cli(&["capabilities", "slip", "--json"]).await.json();
    let problem = listed["capabilities"][0]["problem"].as_str().unwrap_or_default();
    assert!(problem.contains("error: visitor_tools[0].aproval: unknown key; did you mean `approval`?"), "{listed}");

    let manifest = mesh.capabilities_dir().join("slip/manifest.yaml");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("aproval", "approval")).unwrap();
    mesh.cli(&["reload"]).await.success();
    let call = mesh.session("acme", "user:ann").await.call("slip_spend", json!({})).await.unwrap();
    assert_eq!(call.outcome(), Outcome::Pending);
}
