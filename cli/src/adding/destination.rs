//! Putting a new capability in place, whole or not at all.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use capmesh_manifest::Trust;
use capmesh_package::{Folder, MANIFEST_FILE};
use capmesh_platform::{Link, client};
use capmesh_proto::registry::v1::{
    CapabilityInfo, CapabilityStatus, GetCapabilityRequest, GetTenantRequest,
    catalogue_service_client::CatalogueServiceClient,
};
use tempfile::TempDir;
use tonic::Code;

use super::{
    Recipe, Server,
    installer::{self, Site},
    known::{self, Known},
    reach::Isolation,
    recipe::PACKAGE_DIR,
};
use crate::{catalogue, client::Connection, output};

#[derive(clap::Args)]
#[command(next_help_heading = "Where it goes")]
pub struct Destination {
    /// The operator's directory, as the mesh was started with [default: capabilities in the state directory]
    #[arg(long, env = "CAPMESH_CAPABILITIES", value_name = "DIR")]
    capabilities: Option<PathBuf>,
    /// Install it as this tenant's own instead, over gRPC
    #[arg(long, value_name = "TENANT")]
    pub tenant: Option<String>,
    /// Store the given tokens as this tenant's secrets [default: --tenant; without either, they are not stored]
    #[arg(long, value_name = "TENANT", conflicts_with = "tenant")]
    secrets_for: Option<String>,
    /// Replace a capability of the same id, and its manifest. Its data stays
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Destination {
    pub async fn add(&self, recipe: &mut Recipe) -> anyhow::Result<()> {
        self.check(recipe)?;
        let capability = match &self.tenant {
            Some(tenant) => self.add_for_tenant(recipe, tenant).await?,
            None => self.add_to_directory(recipe).await?,
        };
        Ok(catalogue::introduce(&capability, self.tenant.as_deref(), recipe.needs_grant())?)
    }

    /// The tenant whose secrets the given tokens become.
    pub fn keeper(&self) -> Option<&str> {
        self.secrets_for.as_deref().or(self.tenant.as_deref())
    }

    /// Before anything is added, so that no token is left without a place.
    pub async fn check_keeper(&self) -> anyhow::Result<()> {
        if let Some(tenant) = self.keeper() {
            self.connection.access()?.get_tenant(GetTenantRequest { tenant: tenant.into() }).await?;
        }
        Ok(())
    }

    /// Finds what is wrong with a recipe before anything is fetched.
    pub fn check(&self, recipe: &Recipe) -> anyhow::Result<()> {
        recipe.check(self.trust())?;
        known::lack(recipe).iter().for_each(|lack| output::note(format!("warning: {lack}")));
        for path in recipe.unseen_paths() {
            output::note(format!("warning: the sandbox has no {}; --mount shows it read-only", path.display()));
        }
        Ok(())
    }

    fn trust(&self) -> Trust {
        if self.tenant.is_some() { Trust::Owner } else { Trust::Operator }
    }

    async fn add_for_tenant(&self, recipe: &mut Recipe, tenant: &str) -> anyhow::Result<CapabilityInfo> {
        let registry = self.connection.registry()?;
        let old = self.replaced(registry.clone(), tenant, &recipe.id).await?;
        if let Some(old) = old.and_then(|old| old.reach) {
            keep_isolation(recipe, old.per_subject, old.state);
        }
        let staging = tempfile::tempdir().context("cannot make a temporary directory")?;
        let folder = catalogue::checked(&self.build(recipe, &staging).await?, Trust::Owner)?;
        let capability = catalogue::install(registry, tenant, catalogue::archive(&folder)?).await?;
        output::line(format!("Installed {} for {tenant}", recipe.id))?;
        Ok(capability)
    }

    async fn add_to_directory(&self, recipe: &mut Recipe) -> anyhow::Result<CapabilityInfo> {
        let state = self.connection.local_state()?;
        let dir = self.capabilities.clone().or_else(|| state.as_ref().map(|state| state.capabilities()));
        let dir = dir.context("with --server, give --tenant, or --capabilities with the directory that it reads")?;
        let is_running = state.is_none_or(|state| state.address().is_ok());
        let registry = is_running.then(|| self.connection.registry()).transpose()?;
        let target = dir.join(&recipe.id);
        ensure!(!recipe.id.starts_with('.'), "an id that starts with a dot would be a hidden folder: give --id");
        ensure!(self.replace || !target.exists(), "{} exists: give --replace, or another id", target.display());
        if let Some(registry) = &registry {
            self.replaced(registry.clone(), "", &recipe.id).await?;
        }
        let old = Folder::read(&target, Trust::Operator).ok().and_then(|old| old.report.manifest);
        if let Some(old) = old.as_ref().and_then(|old| old.process()) {
            keep_isolation(recipe, old.sandbox.per_subject, old.sandbox.state);
        }

        // This may make the state directory too, which is private.
        let staging = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        let staging = staging.and_then(|()| tempfile::Builder::new().prefix(".adding-").tempdir_in(&dir));
        let staging = staging.with_context(|| format!("cannot write to {}", dir.display()))?;
        let built = self.build(recipe, &staging).await?;
        let folder = catalogue::checked(&built, Trust::Operator)?;
        let version = folder.version()?;
        let swap = Swap::new(staging, &built, &target).with_context(|| format!("cannot write {}", target.display()))?;

        let warnings = folder.report.warnings().map(|finding| finding.render(MANIFEST_FILE)).collect();
        let mut capability = CapabilityInfo { id: recipe.id.clone(), warnings, ..Default::default() };
        if let Some(registry) = &registry {
            output::note(format!("Starting {}", recipe.id));
            match serving(registry.clone(), &recipe.id, &version, &dir).await {
                Ok(found) => capability = found,
                Err(error) => {
                    drop(swap);
                    // The first error is the one to tell.
                    let _ = catalogue::reload(registry.clone()).await;
                    return Err(error.context(format!("{} was not added", recipe.id)));
                }
            }
        }
        swap.keep();
        output::line(format!("Added {}: {}", recipe.id, target.join(MANIFEST_FILE).display()))?;
        if registry.is_none() {
            output::line("No mesh is running, so it has not been started yet. `capmesh up` loads it.")?;
        }
        Ok(capability)
    }

    /// The capability that has this id now, which is an error without `--replace`.
    async fn replaced(&self, registry: Link, tenant: &str, id: &str) -> anyhow::Result<Option<CapabilityInfo>> {
        let request = GetCapabilityRequest { tenant: tenant.into(), capability_id: id.into() };
        match client!(CatalogueServiceClient, registry).get_capability(request).await {
            Ok(_) if !self.replace => bail!("a capability `{id}` exists: give --replace, or another id"),
            Err(status) if status.code() != Code::NotFound => Err(status.into()),
            found => Ok(found.ok().and_then(|found| found.into_inner().capability)),
        }
    }

    async fn build(&self, recipe: &Recipe, staging: &TempDir) -> anyhow::Result<PathBuf> {
        let folder = staging.path().join("new");
        fs::create_dir(&folder)?;
        let (into, args) = (folder.join(PACKAGE_DIR), recipe.arguments());
        let installed = match &recipe.server {
            Server::Package { package, bin, runtime } => {
                output::note(format!("Installing {package} in a sandbox"));
                let site = if self.tenant.is_some() { Site::Tenant } else { Site::Operator };
                let installed =
                    installer::install(package, bin.as_deref(), runtime.as_deref(), args, &into, site).await;
                Some(installed.with_context(|| format!("cannot install {package}"))?)
            }
            Server::Container(container) => {
                let pulled = container.pull(args, &recipe.reach, &into).await;
                Some(pulled.with_context(|| format!("cannot add oci:{}", container.image))?)
            }
            Server::OpenApi(spec) => {
                fs::write(folder.join(spec.file), &spec.bytes)?;
                None
            }
            Server::Remote { .. } => None,
        };
        installed.iter().for_each(|installed| output::note(format!("Pinned to {}", installed.pinned)));
        fs::write(folder.join(MANIFEST_FILE), recipe.manifest(installed.as_ref())?)?;
        Ok(folder)
    }
}

/// Unless another is given, a replacement keeps the old capability's isolation, which decides where its /state is.
fn keep_isolation(recipe: &mut Recipe, was_per_subject: bool, had_state: bool) {
    if recipe.reach.isolation.is_some() || !was_per_subject && !had_state {
        return;
    }
    if !was_per_subject && Known::of(&recipe.server).per_subject {
        output::note("warning: a tenant's subjects still share its data; `--isolation subject` starts each one afresh");
    }
    recipe.reach.isolation = Some(if was_per_subject { Isolation::Subject } else { Isolation::Tenant });
}

/// Reloads the mesh, which must then serve this version.
async fn serving(registry: Link, id: &str, version: &str, dir: &Path) -> anyhow::Result<CapabilityInfo> {
    let mut named = catalogue::reload(registry).await?;
    named.retain(|capability| capability.id == id);
    if let Some(troubled) = named.iter().find(|capability| !capability.problem.is_empty()) {
        bail!("{}", troubled.problem);
    }
    let is_new = |found: &CapabilityInfo| found.version == version && found.status() != CapabilityStatus::Refused;
    let elsewhere = || format!("the mesh does not read {}: give --capabilities as it was started with", dir.display());
    named.into_iter().find(is_new).with_context(elsewhere)
}

/// A new folder in the place of an old one, if there was one. Unless it is kept, dropping this puts the old one back.
struct Swap {
    staging: TempDir,
    target: PathBuf,
    placed: bool,
    kept: bool,
}

impl Swap {
    fn new(staging: TempDir, built: &Path, target: &Path) -> std::io::Result<Self> {
        let mut swap = Self { staging, target: target.into(), placed: false, kept: false };
        if target.exists() {
            fs::rename(target, swap.staging.path().join("old"))?;
        }
        fs::rename(built, target)?;
        swap.placed = true;
        Ok(swap)
    }

    fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        if self.kept {
            return;
        }
        let old = self.staging.path().join("old");
        let removed = if self.placed { fs::rename(&self.target, self.staging.path().join("failed")) } else { Ok(()) };
        if let Err(error) = removed.and_then(|()| if old.exists() { fs::rename(&old, &self.target) } else { Ok(()) }) {
            self.staging.disable_cleanup(true);
            output::note(format!("cannot restore {} from {}: {error}", self.target.display(), old.display()));
        }
    }
}
