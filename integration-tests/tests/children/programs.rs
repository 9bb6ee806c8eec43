//! Programs of the machine in the sandbox, and `doctor`'s advice on those that it lacks.

use std::{fs, process::Command};

use axum::response::Html;
use tokio::net::TcpListener;

use crate::{catalogue::install::added_once, harness::*, unruly::*};

/// Serves one page on loopback, and gives its host and port.
async fn site(page: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async move || Html(page))).into_future());
    host
}

fn allowing_loopback() -> Builder {
    Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")
}

#[tokio::test]
async fn the_machine_s_java_runs_within_its_memory_and_uses_the_proxy() {
    let host = site("hello").await;
    let transport = |command: &str, argument: &str| {
        let (env, sandbox) = (json!({"SITE": format!("http://{host}/")}), json!({"egress": [host], "state": true}));
        json!({"command": command, "args": [argument], "env": env, "sandbox": sandbox})
    };
    let builder = add(allowing_loopback(), "java", transport("/usr/bin/java", "Server"));
    let builder = add(builder, "scripted", transport("/bin/sh", "start"));
    let mut build = Command::new("sh");
    let script = "/usr/bin/javac -d java \"$0\" && mkdir scripted/lib && \
        /usr/bin/jar cfe scripted/lib/server.jar Server -C java Server.class && \
        echo 'exec java -jar lib/server.jar' > scripted/start";
    build.args(["-c", script]).arg(fixture("java/Server.java")).current_dir(builder.capabilities_dir());
    Output::of(build).await.success();
    let mesh = start(builder).await;
    for id in ["java", "scripted"] {
        let facts = mesh.session("acme", "user:a").await.ok(&format!("{id}_probe"), json!({})).await;
        assert_eq!(
            [&facts["has_roots"], &facts["page"], &facts["home"]],
            [&json!(true), &json!("hello"), &json!("/state")]
        );
        assert!((200..=256).contains(&facts["heap_mb"].as_u64().unwrap()), "{facts}");
        logged(&mesh, id, "INFO: digest of 32 bytes").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn playwright_drives_the_machine_s_chromium_for_each_subject_and_to_listed_hosts_only() {
    let (listed, unlisted) = (site("<h1>Otters</h1>").await, site("<h1>Badgers</h1>").await);
    let added = added_once("playwright", &["npm:@playwright/mcp@0.0.86", "--acl=always", "--egress=localhost:1"]).await;
    // The installation is kept between runs, and the site's port is not.
    let manifest = fs::read_to_string(added.join("manifest.yaml")).unwrap().replace("localhost:1", &listed);
    let mesh = start(allowing_loopback().folder(added).capability("playwright", &manifest, &[])).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let visit =
        async |host: &str| ann.ok("playwright_browser_navigate", json!({"url": format!("http://{host}/")})).await;
    let page = async |session: &Session| session.ok("playwright_browser_snapshot", json!({})).await.to_string();

    visit(&listed).await;
    assert!(page(&ann).await.contains("Otters"));
    assert!(page(&bob).await.contains("about:blank"));
    visit(&unlisted).await;
    let refusal = page(&ann).await;
    assert!(refusal.contains(&format!("{unlisted} is not in")) && !refusal.contains("Badgers"), "{refusal}");
}

#[tokio::test]
async fn doctor_recommends_a_package_only_if_it_would_accept_it() {
    let dir = scratch_dir();
    let program = async |name: &str, output: &str| {
        // Written by another process: a descriptor of ours, open across a fork, would make the file busy.
        fs::write(dir.path().join("script"), format!("#!/bin/sh\n{output}\n")).unwrap();
        let mut install = Command::new("install");
        install.args(["script", name]).current_dir(dir.path());
        Output::of(install).await.success();
    };
    let advice = async || {
        let mut doctor = Command::new(&*BINARY);
        doctor.args(["doctor", "--postgres-bin", "/nonexistent"]).env("PATH", dir.path());
        let said = Output::of(doctor).await.stdout;
        ["bubblewrap", "postgresql"].map(|package| said.contains(&format!("apt install {package}")))
    };
    let offer = |bwrap: &str, postgres: &str| {
        format!("case $2 in bubblewrap) echo '  Candidate: {bwrap}';; *) echo '  Candidate: {postgres}';; esac")
    };
    program("bwrap", "echo bubblewrap 0.6.1").await;
    assert_eq!(advice().await, [false, true]);
    program("apt-cache", &offer("0.6.1-1ubuntu0.1", "14+238")).await;
    assert_eq!(advice().await, [false, true]);
    program("apt-cache", &offer("0.10.0-1", "13+225+deb11u1")).await;
    assert_eq!(advice().await, [true, false]);
    fs::remove_file(dir.path().join("bwrap")).unwrap();
    program("apt-cache", &offer("1:0.4.1-3", "(none)")).await;
    assert_eq!(advice().await, [false, true]);
}
