//! What a supervisor does for the RPC `AddServer`: `capmesh add` for a tenant that has no shell on its machine.

use std::fs;

use anyhow::{Context, bail, ensure};
use capmesh_manifest::Trust;
use capmesh_package::MANIFEST_FILE;
use capmesh_proto::common::v1::NewServer;
use capmesh_supervisor::Workshop;
use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    Draft, Origin, Package, Reach, Server,
    draft::settings_json,
    installer::{self, Site},
    reach::Isolation,
    recipe::PACKAGE_DIR,
    remote,
};

/// A [`capmesh_supervisor::Builder`].
pub fn build_for_tenant(workshop: &Workshop, server: NewServer) -> LocalBoxFuture<'_, anyhow::Result<String>> {
    build(workshop, server).boxed_local()
}

async fn build(workshop: &Workshop, server: NewServer) -> anyhow::Result<String> {
    let Draft { mut recipe, tokens, .. } = draft(server)?;
    recipe.check(Trust::Owner)?;
    remote::find_oauth(&mut recipe, Some(&workshop.shared.guard)).await.context("cannot ask the server")?;
    let mut installed = None;
    if let Server::Package { package, bin, .. } = &recipe.server {
        let (into, site) = (workshop.folder.join(PACKAGE_DIR), Site::Supervisor(workshop));
        let done = installer::install(package, bin.as_deref(), None, recipe.arguments(), &into, site).await;
        installed = Some(done.with_context(|| format!("cannot install {package}"))?);
    }
    fs::write(workshop.folder.join(MANIFEST_FILE), recipe.manifest(installed.as_ref())?)?;
    Ok(settings_json(&tokens))
}

fn draft(server: NewServer) -> anyhow::Result<Draft> {
    let NewServer { id, source, secrets, always_granted, timeout_s, arguments, env, egress, state, per_subject, bin } =
        server;
    let most = Reach::MAX_TIMEOUT_S;
    let timeout = u16::try_from(timeout_s).ok().filter(|seconds| *seconds <= most);
    let reach = Reach {
        egress,
        state,
        isolation: per_subject.then_some(Isolation::Subject),
        timeout: Some(timeout.with_context(|| format!("a call may take {most} seconds at most"))?).filter(|it| *it > 0),
        acl: always_granted.then(|| "always".into()),
        ..Reach::default()
    };
    let mut draft = match Package::parse(&source) {
        Some(package) if package.origin == Origin::Index => {
            let mut draft = Draft::new(id, Server::package(package, Some(bin).filter(|bin| !bin.is_empty())), reach);
            draft.arguments(&arguments, false)?;
            draft
                .open_databases(&arguments, &env.iter().chain(&secrets).map(|(a, b)| (a.clone(), b.clone())).collect());
            draft.recipe.plain = env;
            draft
        }
        None if source.starts_with("http://") || source.starts_with("https://") => {
            ensure!(
                !reach.needs_sandbox() && arguments.is_empty() && env.is_empty() && bin.is_empty(),
                "a remote server runs elsewhere, so it takes no arguments, variables, hosts or directory"
            );
            Draft::remote(id, &source, reach).0
        }
        _ => bail!(
            "write a server's URL, npm:PACKAGE[@VERSION] or pypi:PACKAGE[==VERSION]; `capmesh add` also takes \
             repositories, images and OpenAPI documents"
        ),
    };
    secrets.iter().for_each(|(name, value)| draft.declare_with(name, value));
    Ok(draft)
}
