//! The commands that run, try and inspect a mesh.

use crate::harness::*;

const TENANT: &str = "
tenant: acme
roles: {guest: {capabilities: [diary]}}
subjects: {'code:a': {role: guest, config: {diary: {max_entries: 1}}}}
";
const LONG_KEY: &str = "0123456789abcdef0123456789abcdef";

in_both_shapes!(tools_call_and_explain_follow_an_allowance, capabilities_and_logs_show_what_is_wrong);
in_one_process!(
    call_exits_by_outcome_and_keeps_numbers_exact,
    keys_are_created_listed_and_revoked,
    audit_filters_and_joins_pages
);

async fn diary(builder: Builder) -> Mesh {
    let mesh = builder.fixture("diary").start().await;
    mesh.apply(TENANT).await;
    mesh
}

async fn as_guest(mesh: &Mesh, args: &[&str]) -> Output {
    mesh.cli(&[args, &["--tenant", "acme", "--subject", "code:a"]].concat()).await
}

/// Runs the binary with nothing in its environment but these variables.
async fn bare(mesh: &Mesh, args: &[&str], env: &[(&str, &str)]) -> Output {
    let mut command = mesh.command();
    command.args(args).envs(env.iter().copied());
    Output::of(command).await
}

#[track_caller]
fn assert_line(text: &str, parts: &[&str]) {
    assert!(text.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no line has {parts:?} in:\n{text}");
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

async fn tools_call_and_explain_follow_an_allowance(shape: Shape) {
    let mesh = diary(Mesh::builder(shape)).await;
    assert_line(&as_guest(&mesh, &["tools"]).await.success(), &["diary", "1 of 1 left"]);
    assert_line(&as_guest(&mesh, &["explain", "write"]).await.success(), &["write of diary is exposed"]);

    let write = ["call", "write", r#"{"text": "hi", "seconds": 0.2}"#, "--idempotency-key", "k"];
    let first = as_guest(&mesh, &write).await;
    assert_line(&first.stderr, &["[1/2] writing"]);
    assert_line(&first.stderr, &["succeeded", "0 of 1 left"]);
    let again = as_guest(&mesh, &write).await;
    assert_line(&again.stderr, &["replayed"]);
    assert_eq!(first.json()["id"].as_str().unwrap(), again.json()["id"]);

    let refused = as_guest(&mesh, &write[..3]).await;
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    assert_line(&refused.stderr, &["error: QUOTA_EXHAUSTED: "]);
    assert_line(&as_guest(&mesh, &["tools"]).await.success(), &["write", "QUOTA_EXHAUSTED"]);
    assert_line(&as_guest(&mesh, &["explain", "write"]).await.success(), &["quota", " no "]);

    let session = mesh.session("acme", "code:a").await;
    let shown = mesh.cli(&["tools", "--session", &session.id, "--json"]).await.json();
    assert_eq!(column(&shown["hidden_tools"], "name"), ["write"]);
    assert_eq!(shown["capabilities"][0]["quota_remaining"], 0);
    let explained = mesh.cli(&["explain", "write", "--session", &session.id, "--json"]).await.json();
    assert_eq!(column(&explained["terms"], "name"), ["exists", "enabled", "acl", "dependencies", "quota"]);
    assert_eq!(mesh.cli(&["call", "read", "--session", &session.id]).await.json()["entries"], json!(["hi"]));
    session.get().await.expect("a session that was given stays open");

    mesh.cli(&["call", "read", "--tenant", "acme", "--role", "guest"]).await.success();
    assert_line(&mesh.cli(&["call", "read", "--tenant", "acme"]).await.failure(), &["PERMISSION_DENIED"]);
}

async fn call_exits_by_outcome_and_keeps_numbers_exact(shape: Shape) {
    let mesh = diary(Mesh::builder(shape)).await;
    for (arguments, code) in [("{}", 0), ("{", 1), (r#"{"error": "broken"}"#, 3), (r#"{"conflict": "taken"}"#, 4)] {
        assert_eq!(as_guest(&mesh, &["call", "answer", arguments]).await.code, Some(code), "{arguments}");
    }
    assert_eq!(as_guest(&mesh, &["call", "answer", "--owner"]).await.code, Some(2));
    assert_line(
        &as_guest(&mesh, &["call", "answer", r#"{"n": 9007199254740993}"#]).await.success(),
        &["9007199254740993"],
    );

    let response = as_guest(&mesh, &["call", "write", r#"{"text": "hi"}"#, "--turn", "t7", "--json"]).await.json();
    assert_eq!(response["outcome"], "OUTCOME_SUCCEEDED");
    let audit = mesh.cli(&["audit", "--action", "call", "--limit", "1", "--json"]).await.json();
    assert_eq!((&audit["entries"][0]["id"], &audit["entries"][0]["turn_id"]), (&response["call_id"], &json!("t7")));
}

async fn keys_are_created_listed_and_revoked(shape: Shape) {
    let mesh = diary(Mesh::builder(shape)).await;
    let printed = as_guest(&mesh, &["keys", "create", "--label", "kiosk"]).await.success();
    let key = printed.strip_suffix('\n').unwrap();
    mesh.cli_as(key, &["call", "read"]).await.success();
    for kind in ["owner", "backend", "viewer"] {
        let created = mesh.cli(&["keys", "create", "--tenant", "acme", &format!("--{kind}"), "--json"]).await.json();
        assert_eq!(created["key"]["kind"], format!("KEY_KIND_{}", kind.to_uppercase()));
    }
    assert_eq!(mesh.cli(&["keys", "create", "--tenant", "acme"]).await.code, Some(2), "no kind is the default");

    let listed = mesh.cli(&["keys", "list", "--tenant", "acme"]).await.success();
    assert!(listed.lines().count() == 5 && !listed.contains(key), "{listed}");
    let id = listed.lines().find(|line| line.ends_with("kiosk")).unwrap().split(' ').next().unwrap();
    mesh.cli(&["keys", "revoke", id]).await.success();
    assert_line(&mesh.cli_as(key, &["call", "read"]).await.failure(), &["UNAUTHENTICATED"]);
}

async fn audit_filters_and_joins_pages(shape: Shape) {
    let mesh = diary(Mesh::builder(shape)).await;
    let session = mesh.session("acme", "code:a").await;
    for _ in 0..1010 {
        session.refused("nothing", json!({})).await;
    }
    let count = async |flags: &[&str]| {
        let audit = mesh.cli(&[&["audit", "--json", "--action", "call"], flags].concat()).await.json();
        column(&audit["entries"], "id").into_iter().collect::<std::collections::HashSet<_>>().len()
    };
    eventually("every refusal is listed", async || count(&["--limit", "5000", "--since", "1h"]).await == 1010).await;
    assert_eq!(count(&["--limit", "1005"]).await, 1005);
    assert_eq!(count(&["--subject", "code:other"]).await, 0);
    assert_eq!(count(&["--since", "2999-01-01T00:00:00Z"]).await, 0);
    assert_line(&mesh.cli(&["audit"]).await.success(), &["acme", "code:a", "nothing", "UNKNOWN_TOOL"]);
}

async fn capabilities_and_logs_show_what_is_wrong(shape: Shape) {
    let manifest =
        std::fs::read_to_string(fixture("diary/manifest.yaml")).unwrap().replace("answer]", "answer, ghost]");
    let builder = Mesh::builder(shape).fixture("diary").capability("diary", &manifest, &[]);
    let mesh = builder.capability("broken", "id: [", &[]).start().await;
    mesh.apply(TENANT).await;
    let listed = mesh.cli(&["capabilities"]).await.success();
    assert_line(&listed, &["diary", "managed", "ready"]);
    assert_line(&listed, &["drift:", "ghost"]);
    assert_line(&listed, &["broken", "refused"]);
    assert_line(&listed, &["problem:", "manifest.yaml"]);
    assert_eq!(column(&mesh.cli(&["capabilities", "diary", "--json"]).await.json()["capabilities"], "id"), ["diary"]);

    as_guest(&mesh, &["call", "answer", r#"{"log": "\u001b[2Jwiped"}"#]).await.success();
    let logs = async || Some(mesh.cli(&["logs", "diary"]).await.success()).filter(|logs| logs.contains("wiped"));
    let logs = wait_for("the child's line is kept", logs).await;
    assert_line(&logs, &["acme", "stderr", "wiped"]);
    assert!(!logs.contains('\u{1b}'), "a child can write to the operator's terminal");
}

#[tokio::test]
async fn clients_find_a_mesh_on_a_free_port_through_its_state_dir() {
    let mesh = Mesh::builder(Shape::Up).prepare().await;
    let mut up = mesh.command();
    up.args([
        "up",
        "--listen",
        "127.0.0.1:0",
        "--without-builtin",
        "ask_visitor",
        "--database-url",
        &mesh.database_url(),
    ]);
    let mut up =
        tokio::process::Command::from(up).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();

    let found = async || Some(bare(&mesh, &["capabilities", "--json"], &[]).await).filter(|it| it.code == Some(0));
    let listed = wait_for("the user's own directory names the mesh", found).await.json();
    let ids = column(&listed["capabilities"], "id");
    assert!(ids.contains(&"mail.send") && !ids.contains(&"ask_visitor"), "{ids:?}");
    let state_dir = mesh.home().join(".local/state/capmesh");
    bare(&mesh, &["keys", "list"], &[("HOME", "/nonexistent"), ("CAPMESH_STATE_DIR", state_dir.to_str().unwrap())])
        .await
        .success();
    assert_line(&bare(&mesh, &["keys", "list"], &[("CAPMESH_KEY", LONG_KEY)]).await.failure(), &["UNAUTHENTICATED"]);

    up.kill().await.unwrap();
    assert_line(&bare(&mesh, &["keys", "list"], &[]).await.failure(), &["no mesh is running in"]);
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_cause() {
    let mesh = Mesh::builder(Shape::Split).prepare().await;
    let idle = mesh.address(Service::Quota);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let keyed = [("CAPMESH_MESH_KEY", LONG_KEY), ("CAPMESH_LISTEN", "127.0.0.1:0")];
    let same_keys = [keyed[0], keyed[1], ("CAPMESH_PROVIDER_KEY", LONG_KEY)];
    for (args, env, cause) in [
        (&["serve", "quota"][..], &keyed[1..], "CAPMESH_MESH_KEY is not set"),
        (&["serve", "quota"], &[("CAPMESH_MESH_KEY", "short"), keyed[1]], "at least 32"),
        (&["serve", "config"], &keyed, "CAPMESH_ENCRYPTION_KEY is not set"),
        (&["serve", "store"], &keyed, "--database-url"),
        (&["serve", "store", "--database-url", "nonsense"], &keyed, "write --database-url as"),
        (&["serve", "providers", "--database-url", &mesh.database_url()], &same_keys, "must differ"),
        (&["serve", "quota", "--listen", &taken], &keyed, "cannot listen on"),
        (&["up", "--postgres-bin", "/nonexistent"], &keyed, "cannot find PostgreSQL"),
        (&["up", "--without-builtin", "nope"], &keyed, "no built-in `nope`"),
        (&["tools", "--server", &idle], &[], "needs a key in CAPMESH_KEY"),
        (&["tools", "--server", &idle], &[("CAPMESH_KEY", LONG_KEY)], "SERVICE_UNAVAILABLE: cannot reach"),
    ] {
        assert_line(&bare(&mesh, args, env).await.failure(), &[cause]);
    }
}

#[tokio::test]
async fn help_shows_no_secret() {
    let mesh = Mesh::builder(Shape::Split).providers().prepare().await;
    let secrets = ["MESH_KEY", "ADMIN_KEY", "ENCRYPTION_KEY", "PROVIDER_KEY", "KEY", "DATABASE_URL"];
    let secrets = secrets.map(|name| format!("CAPMESH_{name}"));
    let env: Vec<_> = secrets.iter().map(|name| (name.as_str(), LONG_KEY)).collect();
    let services = mesh.services().into_iter().map(|service| format!("serve {service:?} --help").to_lowercase());
    for command in services.chain(["up --help".into(), "call --help".into()]) {
        let help = bare(&mesh, &command.split(' ').collect::<Vec<_>>(), &env).await.success();
        assert!(help.contains("CAPMESH_") && !help.contains(LONG_KEY), "{help}");
    }
}

#[tokio::test]
async fn doctor_names_what_is_missing() {
    let mesh = Mesh::builder(Shape::Up).prepare().await;
    let healthy = bare(&mesh, &["doctor"], &[]).await.success();
    for check in ["bubblewrap", "sandbox", "postgresql"] {
        assert_line(&healthy, &["ok ", check]);
    }
    let mut command = std::process::Command::new(&*BINARY);
    command.args(["doctor", "--postgres-bin", "/nonexistent"]).env("PATH", "/nonexistent");
    let lacking = Output::of(command).await;
    assert_eq!(lacking.code, Some(1));
    assert_line(&lacking.stdout, &["apt install bubblewrap"]);
    assert_line(&lacking.stdout, &["FAIL", "cannot find PostgreSQL"]);
}

#[tokio::test]
async fn tools_gives_a_capabilitys_hidden_tools_one_line() {
    let mesh = Mesh::builder(Shape::Up).fixture("diary").start().await;
    mesh.apply("{tenant: acme, capabilities: {diary: {enabled: false}}}").await;
    let hidden = as_guest(&mesh, &["tools", "--json"]).await.json()["hidden_tools"].as_array().unwrap().len();
    let folded = as_guest(&mesh, &["tools"]).await.success();
    assert_line(&folded, &[&format!("{hidden} tools"), "diary", "CAPABILITY_DISABLED"]);
    let all = as_guest(&mesh, &["tools", "--all"]).await.success();
    assert_eq!([&folded, &all].map(|text| text.matches("CAPABILITY_DISABLED").count()), [1, hidden]);
}
