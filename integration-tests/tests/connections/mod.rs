//! Accounts that are connected with OAuth, against a server and an issuer on the official SDK.

mod clients;
mod confirming;
mod keeping;
mod refreshing;
mod servers;

use crate::{accounts::Accounts, harness::*};

/// A mesh with the remote server as `desk`.
async fn desk(shape: Shape) -> (Accounts, Mesh) {
    let accounts = Accounts::start().await;
    let mesh = accounts.mesh(Mesh::builder(shape), &[accounts.manifest("desk", json!({}))]).await;
    (accounts, mesh)
}

async fn whoami(session: &Session) -> Value {
    session.ok("desk_whoami", json!({})).await
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, tonic::Status>, expected: Reason, phrase: &str) {
    assert!(result.as_ref().is_err_and(|status| status.message().contains(phrase)), "{phrase}: {result:?}");
    assert_eq!(reason(result), expected);
}

async fn reload(mesh: &Mesh, manifest: &Value) {
    let path = mesh.capabilities_dir().join(manifest["id"].as_str().unwrap()).join("manifest.yaml");
    std::fs::write(path, manifest.to_string()).unwrap();
    mesh.cli(&["reload"]).await.success();
}
