//! The files that people write: manifests and tenant files, good and bad.

use std::{fs, path::Path, process::Command};

use capmesh_manifest::Trust;
use capmesh_proto::registry::v1::OpenSessionRequest;

use crate::{errand::Errand, harness::*};

/// Runs the binary in `dir`, with no mesh to find.
pub async fn offline(dir: &Path, args: &[&str]) -> Output {
    let mut command = Command::new(&*BINARY);
    command.args(args).current_dir(dir).env_clear().env("HOME", dir);
    Output::of(command).await
}

async fn with_notes(shape: Shape) -> Mesh {
    Mesh::builder(shape).folder(repository("capabilities/examples/notes")).start().await
}

fn example_tenant() -> String {
    fs::read_to_string(repository("capabilities/examples/tenant.yaml")).unwrap()
}

/// The YAML blocks of a page that start with this key.
fn shown(page: &str, first_key: &str) -> Vec<String> {
    let text = fs::read_to_string(repository(page)).unwrap();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
    let blocks: Vec<_> = blocks.filter(|block| block.starts_with(first_key)).collect();
    assert!(!blocks.is_empty(), "{page} shows nothing with {first_key}");
    blocks
}

#[tokio::test]
async fn every_example_and_every_manifest_in_the_docs_is_clean() {
    let examples = fs::read_dir(repository("capabilities/examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples.filter(|path| path.is_dir()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        offline(&example, &["check", ".", "--strict"]).await.success();
    }
    for manifest in shown("docs/manifest.md", "id:") {
        assert_eq!(capmesh_manifest::load(manifest.as_bytes(), Trust::Operator).findings, [], "{manifest}");
    }
}

#[tokio::test]
async fn check_fails_on_errors_and_on_warnings_only_when_strict() {
    let dir = scratch_dir();
    let check = async |extra: &str, flags: &[&str]| {
        let manifest = format!("id: a\ntransport: {{kind: stdio, command: x, sandbox: {{allow_net: true}}}}\n{extra}");
        fs::write(dir.path().join("manifest.yaml"), manifest).unwrap();
        offline(dir.path(), &[&["check", "manifest.yaml"], flags].concat()).await
    };
    let warned = check("titel: x", &[]).await;
    assert_eq!(warned.stderr, "./manifest.yaml:3: warning: titel: unknown key; did you mean `title`?\n");
    warned.success();
    assert_eq!(check("titel: x", &["--strict"]).await.code, Some(1));
    assert!(check("", &["--owner"]).await.failure().contains(":2: error: transport.sandbox.allow_net:"));

    let refused = check("shape: bth", &["--json"]).await;
    let report: Value = serde_json::from_str(&refused.stdout).unwrap();
    assert_eq!((refused.code, &report["ok"], &report["findings"][0]["line"]), (Some(1), &json!(false), &json!(3)));
    assert!(offline(dir.path(), &["check", "gone"]).await.failure().contains("gone: No such file"));
}

#[tokio::test]
async fn a_misshapen_tenant_file_is_refused_by_line_before_any_mesh_is_asked() {
    let dir = scratch_dir();
    let bomb: String = (1..30).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9))).collect();
    for (text, expected) in [
        (
            "subjects:\n  code:a:\n    denny: [x]",
            "t.yaml:4: error: subjects.code:a.denny: unknown key; did you mean `deny`?",
        ),
        (
            "subjects:\n  code:a: {role: a, roles: [b]}",
            "t.yaml:3: error: subjects.code:a.role: write `role` or `roles`",
        ),
        ("roles:\n  guest:\n    capabilities:", "t.yaml:4: error: roles.guest.capabilities: has no value; write []"),
        ("roles:\n  guest: {}\n  guest: {}", "t.yaml:4: error: guest: this key is given twice"),
        ("capabilities:\n  a: {enabled: no}", "t.yaml:3: error: capabilities.a.enabled: must be true or false"),
        ("owner: {email: \"a\\0\"}", "U+0000"),
        ("---\ntenant: other", "more than one document"),
        (&format!("k0: &k0 x\n{bomb}"), "once its aliases are expanded"),
    ] {
        fs::write(dir.path().join("t.yaml"), format!("tenant: acme\n{text}\n")).unwrap();
        let said = offline(dir.path(), &["apply", "-f", "t.yaml"]).await.failure();
        assert!(said.contains(expected) && said.ends_with("nothing of t.yaml was applied\n"), "{said}");
    }
}

in_both_shapes!(what_the_mesh_refuses_is_shown_on_its_line_and_nothing_is_applied);

async fn what_the_mesh_refuses_is_shown_on_its_line_and_nothing_is_applied(shape: Shape) {
    let mesh = with_notes(shape).await;
    let good = example_tenant();
    mesh.apply(&good).await;
    let changed = good.replace("full_name: Demo", "full_name: Other").replace("max_notes: 3", "max_notes: 4");
    for (right, wrong, place) in [
        ("[notes.keep]", "[notes.kep]", ":6: error: roles.guest.capabilities[0]: "),
        ("role: guest", "role: gust", ":9: error: subjects.code:spring.role: "),
        ("max_notes: 4", "max_notes: -1", ":11: error: subjects.code:spring.config.notes.keep.max_notes: "),
        ("max_notes: 4", "max_note: 4", ":11: error: subjects.code:spring.config.notes.keep.max_note: "),
        ("UTC", "Mars/Olympus", ":3: error: owner.timezone: "),
    ] {
        let said = mesh.try_apply(&changed.replace(right, wrong), &[]).await.failure();
        assert!(said.contains(place), "{wrong}: {said}");
        assert_eq!(mesh.try_apply(&good, &["--prune", "--dry-run"]).await.success(), "demo: no changes\n", "{wrong}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenant_file_means_the_same_however_it_is_saved() {
    let mesh = Mesh::builder(Shape::Up).builtins().folder(repository("capabilities/examples/notes")).start().await;
    let text = example_tenant().replace("full_name: Demo", "full_name: Démo");
    assert!(mesh.try_apply(&text, &["--dry-run"]).await.success().ends_with("nothing was applied\n"));
    assert!(mesh.try_apply(&text, &[]).await.success().ends_with(" changed\n"));
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fs::write(mesh.home().join("saved.yaml"), bytes).unwrap();
        assert_eq!(mesh.cli(&["apply", "-f", "saved.yaml", "--prune"]).await.success(), "demo: no changes\n");
    }
    for file in shown("docs/tenants.md", "tenant:") {
        mesh.apply(&file).await;
    }
    let of_notes = |tools: Vec<String>| Vec::from_iter(tools.into_iter().filter(|name| name.starts_with("note_")));
    assert_eq!(of_notes(mesh.session("acme", "code:spring").await.tools().await), ["note_add", "note_list"]);
    assert_eq!(of_notes(mesh.session_as("demo", "user:u", &["reader"]).await.tools().await), ["note_list"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_notes_example_keeps_each_subjects_notes_within_its_cap() {
    let mesh = with_notes(Shape::Up).await;
    mesh.apply(&example_tenant()).await;
    let (spring, other) =
        (mesh.session("demo", "code:spring").await, mesh.session_as("demo", "user:spring", &["guest"]).await);
    let too_long = spring.call("note_add", json!({"text": "x".repeat(501)})).await.unwrap();
    assert_eq!(structured(&too_long)["detail"], "a note has at most 500 characters");
    let mut notes = Vec::new();
    for text in ["one", "twö", "three"] {
        notes.push(json!({"id": spring.ok("note_add", json!({"text": text})).await["id"], "text": text}));
    }
    assert_eq!(spring.refused("note_add", json!({"text": "four"})).await, Reason::QuotaExhausted);
    assert_eq!(spring.ok("note_list", json!({})).await["notes"], json!(notes));

    let first = json!({"id": notes[0]["id"]});
    assert_eq!(other.ok("note_list", json!({})).await["notes"], json!([]));
    assert_eq!(structured(&other.call("note_delete", first.clone()).await.unwrap())["error"], "not_found");
    spring.ok("note_delete", first).await;
    spring.ok("note_add", json!({"text": "four"})).await;
}

#[tokio::test]
async fn a_misspelt_guard_keeps_its_capability_from_running() {
    let shop = |id, key: &str| Errand::new(id).with("visitor_tools", json!([{"name": "spend", key: "required"}]));
    let mesh =
        Mesh::builder(Shape::Up).errand(&shop("slip", "aproval")).errand(&shop("good", "approval")).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:ann").await;
    assert_eq!(session.call("good_spend", json!({})).await.unwrap().outcome(), Outcome::Pending);
    assert_eq!(session.refused("slip_spend", json!({})).await, Reason::UnknownTool);
    assert!(mesh.cli(&["capabilities", "slip"]).await.stdout.contains("did you mean `approval`?"));
}

#[tokio::test]
async fn a_misspelt_guard_in_a_tenant_file_applies_nothing() {
    let mesh = with_notes(Shape::Up).await;
    for (keys, meant) in [
        ("subjects: {'user:ann': {denny: [note_add]}}", "deny"),
        ("roles: {guest: {Permissions: []}}", "permissions"),
        ("roles: {guest: {corpus_scope: {denyed: [a]}}}", "denied"),
        ("capabilities: {notes.keep: {enable: false}}", "enabled"),
        ("subjects: {'user:ann': {config: {notes.keep: {max_note: 1}}}}", "max_notes"),
    ] {
        let refusal = mesh.try_apply(&format!("{{tenant: acme, {keys}}}"), &[]).await.failure();
        assert!(refusal.contains(&format!("did you mean `{meant}`?")), "{refusal}");
    }
    let request = OpenSessionRequest { tenant: "acme".into(), ..Default::default() };
    assert_eq!(reason(mesh.open(&mesh.admin_key(), request).await.map(drop)), Reason::NotFound);
}
