//! `AddServer`, with which a supervisor installs a package for a tenant.

use std::{fs, process::Command};

use axum::{Router, extract::Path, response::Html, routing::get};
use capmesh_proto::{
    common::v1::NewServer,
    registry::v1::{AddServerRequest, CapabilityInfo, CapabilityStatus},
};
use tonic::Status;

use super::install::Npm;
use crate::{children::remote, harness::*, unruly::start};

in_both_shapes!(a_package_is_installed_without_the_supervisors_own_settings);

fn named(id: &str, source: &str) -> NewServer {
    NewServer { id: id.into(), source: source.into(), always_granted: true, ..Default::default() }
}

async fn add(mesh: &Mesh, server: NewServer) -> Result<CapabilityInfo, Status> {
    let request = AddServerRequest { tenant: "acme".into(), server: Some(server) };
    let mut catalogue = mesh.catalogue(&mesh.key(KeyKind::Owner, "acme", "").await);
    Ok(catalogue.add_server(capmesh_platform::patient(request, 5 * PATIENCE)).await?.into_inner().capability.unwrap())
}

async fn a_package_is_installed_without_the_supervisors_own_settings(shape: Shape) {
    let builder = Mesh::builder(shape).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").env("ALL_PROXY", "http://a:canary@b");
    let npmrc = builder.capabilities_dir().with_file_name(".npmrc");
    fs::write(&npmrc, "@team:registry=https://a:canary@npm.example\n").unwrap();
    let npm = Npm::serve(&npmrc).await;
    let mesh = start(builder.env("CAPMESH_NPM_REGISTRY", &npm.url)).await;

    let server = NewServer {
        secrets: [("PROBE_KEY".into(), "tiger 1".into())].into(),
        arguments: vec!["--api-key=tiger 2".into()],
        env: [("LEVEL".into(), "debug".into())].into(),
        state: true,
        per_subject: true,
        ..named("probe", "npm:mcp-probe@1.0.0")
    };
    let added = add(&mesh, server.clone()).await.unwrap();
    assert_eq!(
        (added.status(), added.untried, added.reach.unwrap().per_subject),
        (CapabilityStatus::Ready, false, true)
    );
    let about = mesh.session("acme", "user:a").await.ok("probe_about", json!({})).await;
    let given = [&about["env"]["PROBE_KEY"], &about["args"][0], &about["env"]["LEVEL"], &about["writes"]];
    assert_eq!(given, ["tiger 1", "--api-key=tiger 2", "debug", "/state"]);
    assert!(about["install"]["file"] == "ENOENT" && !about.to_string().contains("canary"), "{about}");
    assert!(!mesh.dump().await.contains("tiger"));
    assert_eq!(mesh.session("bolt", "user:a").await.refused("probe_about", json!({})).await, Reason::UnknownTool);

    assert_eq!(reason(add(&mesh, server).await), Reason::Conflict);
    for (source, cause) in [
        ("npm:mcp-probe@4.0.0", "exit 7"),
        ("npm:mcp-probe@3.0.0", "probe gives up"),
        ("git+file:///etc", "write a server's URL"),
        ("npm:git+file:///etc", "write a server's URL"),
    ] {
        let refusal = add(&mesh, named("other", source)).await.unwrap_err();
        assert!(refusal.message().contains(cause), "{source}: {refusal:?}");
    }
    assert!(add(&mesh, named("../other", "npm:mcp-probe")).await.unwrap_err().message().starts_with("id"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_python_package_comes_from_the_index_and_a_remote_server_from_its_url() {
    let dir = scratch_dir();
    assert!(
        Command::new("/usr/bin/python3")
            .arg(fixture("install/projects.py"))
            .arg(dir.path())
            .status()
            .unwrap()
            .success()
    );
    let (listener, wheels) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), dir.path().join("wheels"));
    let index = format!("http://{}/simple", listener.local_addr().unwrap());
    let page = async |Path(name): Path<String>| {
        let file = format!("{}-1.0-py3-none-any.whl", name.replace('-', "_"));
        Html(format!("<!DOCTYPE html><a href='/files/{file}'>{file}</a>"))
    };
    let file = move |Path(name): Path<String>| async move { fs::read(wheels.join(name)).unwrap() };
    let routes = Router::new().route("/simple/{name}/", get(page)).route("/files/{name}", get(file));
    tokio::spawn(async { axum::serve(listener, routes).await });
    let mesh =
        start(Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").env("CAPMESH_PYPI_INDEX", index))
            .await;

    add(&mesh, named("python", "pypi:py-probe")).await.unwrap();
    let (_server, transport) = remote::serve("json", "new").await;
    let url = transport["url"].as_str().unwrap();
    assert_eq!(reason(add(&mesh, NewServer { state: true, ..named("far", url) }).await), Reason::InvalidInput);
    add(&mesh, named("far", url)).await.unwrap();
    let session = mesh.session("acme", "user:a").await;
    assert_eq!(session.ok("python_about", json!({})).await["kit"], "1.0");
    assert_eq!(session.ok("far_echo", json!({"n": 1})).await, json!({"n": 1}));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn neither_the_installer_nor_the_question_about_oauth_reaches_a_private_address() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mesh = start(Mesh::builder(Shape::Up).env("CAPMESH_NPM_REGISTRY", &url)).await;
    for source in ["npm:mcp-probe", &url] {
        let refusal = add(&mesh, named("probe", source)).await.unwrap_err();
        assert!(refusal.message().contains("--allow-private"), "{refusal:?}");
    }
    assert!(futures::FutureExt::now_or_never(listener.accept()).is_none());
}

/// Only a supervisor that is not root can be locked out.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_installer_that_locks_its_files_leaves_none_behind() {
    let npm = Npm::serve(std::path::Path::new("/nonexistent")).await;
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1");
    let mesh = start(builder.env("CAPMESH_NPM_REGISTRY", &npm.url)).await;
    let refusal = add(&mesh, named("probe", "npm:mcp-probe@4.0.0")).await.unwrap_err();
    assert!(refusal.message().contains("code 7"), "{refusal:?}");
    let mut scratch = fs::read_dir(mesh.state_dir().join("supervisor/sockets")).unwrap();
    assert!(!scratch.any(|dir| dir.unwrap().path().join("server").exists()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_that_is_added_again_gets_its_new_token_with_the_scheme_that_was_given() {
    let mesh = start(Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")).await;
    let (_server, transport) = remote::serve("json", "new").await;
    let with = |token: &str| NewServer {
        secrets: [("Authorization".into(), token.into())].into(),
        ..named("far", transport["url"].as_str().unwrap())
    };
    assert_eq!(add(&mesh, with("wrong-token")).await.unwrap().status(), CapabilityStatus::Unavailable);
    for (given, before) in [("tiger-1", "Bearer "), ("Basic tiger-2", ""), ("Bot tiger-3", "")] {
        mesh.cli(&["uninstall", "far", "--tenant=acme"]).await.success();
        add(&mesh, with(given)).await.unwrap();
        let seen = mesh.session("acme", "user:a").await.ok("far_whoami", json!({})).await;
        assert_eq!(seen["headers"]["authorization"], format!("{before}{given}"));
    }
}
