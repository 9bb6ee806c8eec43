//! New secrets for users' keys, the services' own keys and the encryption key, while the mesh serves.

use std::{fs, path::Path};

use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    client,
};
use capmesh_proto::registry::v1::{
    CreateKeyRequest, GetOwnerRequest, OpenSessionRequest, RotateKeyRequest, SessionSecret,
    mesh_service_client::MeshServiceClient,
};

use crate::{errand::*, harness::*};

in_both_shapes!(the_encryption_key_is_replaced_without_losing_a_secret);

/// Writes a key file, and waits until this many readers have taken it.
async fn rewrite(mesh: &Mesh, path: &Path, keys: &[&str], readers: usize) {
    let read = || mesh.logs().matches("read changed files").count();
    let before = read();
    // As an editor on Windows saves it.
    fs::write(path, format!("\u{feff}{}\r\n", keys.join("\r\n"))).unwrap();
    eventually("every process has read the file", async || read() == before + readers).await;
}

#[tokio::test]
async fn a_rotated_key_keeps_its_sessions_and_its_old_secret_ends_with_the_grace() {
    let mesh = Mesh::builder(Shape::Up).errand(&Errand::new("e")).start().await;
    mesh.apply("tenant: acme").await;
    let create = async |kind: KeyKind, subject: &str, public_key: Vec<u8>| {
        let (kind, tenant, subject) = (kind.into(), "acme".into(), subject.into());
        let request = CreateKeyRequest { kind, tenant, subject, public_key, ..Default::default() };
        let created = mesh.access(&mesh.admin_key()).create_key(request).await.unwrap().into_inner();
        (created.key.unwrap().id, created.secret)
    };
    let (id, first) = create(KeyKind::Subject, "code:a", Vec::new()).await;
    let session = mesh.open(&first, OpenSessionRequest::default()).await.unwrap();
    let with =
        async |key: &str| Session { client: mesh.sessions(key), ..session.clone() }.call("e_run", json!({})).await;
    let rotate = async |grace: &str| mesh.cli(&["keys", "rotate", &id, "--grace", grace]).await;

    let (owner_id, earlier) = create(KeyKind::Owner, "", Vec::new()).await;
    mesh.cli(&["keys", "rotate", &owner_id]).await.success();
    for command in [&["keys", "rotate"][..], &["console", "--public-url", "http://localhost"]] {
        assert!(mesh.cli_as(&earlier, command).await.failure().contains("current secret"));
    }

    let second = rotate("1h").await.success();
    with(&first).await.unwrap();
    with(second.trim()).await.unwrap();
    let third = rotate("0s").await.success();
    for old in [first.as_str(), second.trim()] {
        assert_eq!(reason(with(old).await), Reason::Unauthenticated);
    }
    let fourth = rotate("1s").await.success();
    eventually("the grace is over", async || with(third.trim()).await.is_err()).await;
    with(fourth.trim()).await.unwrap();
    assert!(rotate("31days").await.failure().contains("at most 30 days"));
    let fifth = rotate("1h").await.success();
    mesh.cli(&["keys", "revoke", &id]).await.success();
    for revoked in [fourth.trim(), fifth.trim()] {
        assert_eq!(reason(with(revoked).await), Reason::Unauthenticated);
    }
    assert!(mesh.audit_text().await.contains("key.rotate") && !mesh.audit_text().await.contains(fifth.trim()));

    let mut owner = mesh.access(&create(KeyKind::Owner, "", Vec::new()).await.1);
    for ((key_id, _), refusal) in [
        (create(KeyKind::Viewer, "", Vec::new()).await, Reason::PermissionDenied),
        (create(KeyKind::Subject, "code:a", vec![1; 32]).await, Reason::InvalidInput),
        ((id, String::new()), Reason::NotFound),
    ] {
        assert_eq!(reason(owner.rotate_key(RotateKeyRequest { key_id, grace: None }).await), refusal);
    }
}

#[tokio::test]
async fn a_rotated_admin_key_is_rewritten_and_a_restart_does_not_bring_the_old_one_back() {
    let mut mesh = Mesh::builder(Shape::Up).start().await;
    let (old, mut rotate) = (mesh.admin_key(), mesh.command());
    rotate.args(["keys", "rotate", "--grace", "0s", "--state-dir"]).arg(mesh.state_dir());
    let new = Output::of(rotate).await.success();
    assert_eq!(mesh.admin_key(), new.trim());

    let (key_file, aside) = (mesh.state_dir().join("encryption.key"), mesh.home().join("aside"));
    fs::create_dir_all(mesh.state_dir().join("postgres")).unwrap();
    mesh.stop().await;
    fs::rename(&key_file, &aside).unwrap();
    mesh.spawn(Service::Registry);
    assert!(!mesh.exited(Service::Registry).await.success() && mesh.logs().contains("restore that file"));
    fs::rename(&aside, &key_file).unwrap();

    fs::write(mesh.state_dir().join("admin.key"), &old).unwrap();
    mesh.restart().await;
    assert!(mesh.cli_as(&old, &["keys", "list"]).await.failure().contains("UNAUTHENTICATED"));
    assert_eq!(mesh.cli_as(new.trim(), &["keys", "list", "--json"]).await.json()["keys"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_services_keys_are_replaced_without_a_failed_call() {
    let mut mesh = Mesh::builder(Shape::Split).providers().errand(&Errand::new("e")).prepare().await;
    let files = [(mesh.key_file("MESH"), 7), (mesh.key_file("PROVIDER"), 2)];
    mesh.start().await;
    mesh.apply("tenant: acme").await;
    let (session, first) = (mesh.session("acme", "code:a").await, fs::read_to_string(&files[0].0).unwrap());
    let ask = async |key: &str| {
        let mut registry = client!(MeshServiceClient, mesh.link(Service::Registry, key));
        registry.get_owner(GetOwnerRequest { tenant: "acme".into() }).await
    };
    ask(&first).await.unwrap();

    let rotate = |(path, readers): &(std::path::PathBuf, usize)| {
        let (old, new) = (fs::read_to_string(path).unwrap(), random_token());
        (path.clone(), *readers, [vec![old.clone(), new.clone()], vec![new.clone(), old], vec![new]])
    };
    let plans = files.each_ref().map(rotate);
    let rotation = async {
        for step in 0..3 {
            fs::write(&plans[1].0, plans[1].2[step].join("\n")).unwrap();
            let keys: Vec<_> = plans[0].2[step].iter().map(String::as_str).collect();
            rewrite(&mesh, &plans[0].0, &keys, plans[0].1 + plans[1].1).await;
            // This goes through hostdesk to the providers.
            mesh.cli(&["reseal"]).await.success();
        }
    };
    let calls = async {
        loop {
            assert!(session.step("e_run", insert("c", json!({}))).await["error"].is_null());
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! { () = rotation => {}, () = calls => {} }
    assert_eq!(reason(ask(&first).await), Reason::Unauthenticated);

    let last = &plans[0].2[2][0];
    fs::write(&files[0].0, "too short").unwrap();
    eventually("the bad file is noticed", async || mesh.logs().contains("kept the earlier contents")).await;
    ask(last).await.unwrap();
}

async fn the_encryption_key_is_replaced_without_losing_a_secret(shape: Shape) {
    let secret = json!([{"key": "token", "type": "secret"}]);
    let errand = Errand::new("e").with("config", secret.clone()).with("code_config", secret);
    let errand = errand.with("transport.secrets.AUTH", json!("{token}"));
    let errand = errand.with("visitor_tools", json!(["run", {"name": "spend", "approval": "required"}]));
    let mut mesh = Mesh::builder(shape).providers().errand(&errand).prepare().await;
    let (file, readers) = match shape {
        Shape::Up => (mesh.state_dir().join("encryption.key"), 1),
        Shape::Split => (mesh.key_file("ENCRYPTION"), 2),
    };
    mesh.start().await;
    mesh.apply("{tenant: acme, connectors: {calendar: {kind: builtin}}}").await;
    let admin = Admin::new(&mesh, "acme", "e");
    admin.set("", json!({"token": "of the tenant"})).await.unwrap();
    admin.set("user:ann", json!({"token": "of ann"})).await.unwrap();
    let secrets = vec![SessionSecret { capability_id: "e".into(), key: "token".into(), value: "handed over".into() }];
    let request =
        OpenSessionRequest { tenant: "acme".into(), subject: "user:bob".into(), secrets, ..Default::default() };
    let handed = mesh.open(&mesh.admin_key(), request).await.unwrap();
    assert_eq!(handed.call("e_spend", json!({})).await.unwrap().outcome(), Outcome::Pending);
    let reseal = async |count: &str| {
        let printed: Value = serde_json::from_str(&mesh.cli(&["reseal", "--json"]).await.stdout).unwrap();
        printed["reports"].as_array().unwrap().iter().map(|report| report[count].as_u64().unwrap()).collect::<Vec<_>>()
    };
    // Settings; the session and its copy in the approval; the connector; no connection and no data key.
    let all = [2, 2, 1, 0, 0];

    let (old, new) = (fs::read_to_string(&file).unwrap().trim().to_owned(), random_token());
    rewrite(&mesh, &file, &[&new], readers).await;
    assert_eq!(reseal("unreadable").await, all);
    assert!(mesh.cli(&["reseal"]).await.failure().contains("5 secrets open with none of the keys"));
    rewrite(&mesh, &file, &[&new, &old], readers).await;
    assert_eq!(reseal("resealed").await, all);
    rewrite(&mesh, &file, &[&new], readers).await;
    assert_eq!(reseal("current").await, all);

    let (anyone, ann) = (mesh.session("acme", "user:eve").await, mesh.session("acme", "user:ann").await);
    for (session, token) in [(anyone, "of the tenant"), (ann, "of ann"), (handed, "handed over")] {
        assert_eq!(session.step("e_run", json!({"digest": "AUTH"})).await, sha256_hex(token));
    }
    mesh.cli(&["connectors", "test", "calendar", "--tenant", "acme"]).await.success();
}
