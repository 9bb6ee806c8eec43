//! Programs of the machine in the sandbox, and `doctor`'s advice on those that it lacks.

use std::{fs, process::Command};

use axum::response::Html;
use tokio::net::TcpListener;

use crate::{harness::*, unruly::*};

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
    let transport = json!({
        "command": "/usr/bin/java", "args": ["Server"], "env": {"SITE": format!("http://{host}/")},
        "sandbox": {"egress": [host], "state": true},
    });
    let (builder, mut javac) = (add(allowing_loopback(), "java", transport), Command::new("/usr/bin/javac"));
    javac.arg("-d").arg(builder.capabilities_dir().join("java")).arg(fixture("java/Server.java"));
    Output::of(javac).await.success();
    let mesh = start(builder).await;
    let facts = mesh.session("acme", "user:a").await.ok("java_probe", json!({})).await;
    assert_eq!(
        [&facts["has_roots"], &facts["page"], &facts["home"]],
        [&json!(true), &json!("hello"), &json!("/state")]
    );
    assert!((200..=256).contains(&facts["heap_mb"].as_u64().unwrap()), "{facts}");
    logged(&mesh, "java", "INFO: digest of 32 bytes").await;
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
