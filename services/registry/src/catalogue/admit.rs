//! One version's way into the catalogue: host ops, storage, package and tool list, and then its row.

use std::{path::Path, sync::Arc};

use anyhow::bail;
use capmesh_manifest::{Report, SettingType, TIMER_HOOK, Trust};
use capmesh_package::Folder;
use capmesh_platform::{
    capability::{Declared, origin_name},
    cipher::sha256_hex,
    database::{Sql, db_error},
    error::{Reason, reason_of},
    identity::Scope,
};
use capmesh_proto::{
    common::v1::Origin,
    hostdesk::v1::CheckOpsRequest,
    store::v1::EnsureSchemaRequest,
    supervisor::v1::{RetireRequest, Target},
};
use sqlx::PgExecutor;
use tonic::Status;

use super::{Catalogue, packages};
use crate::Result;

#[derive(Clone)]
pub struct Candidate {
    pub slot: Slot,
    pub declared: Declared,
    /// See [`Folder::binding`]. `None` where no subject has a secret.
    binding: Option<String>,
    warnings: Vec<String>,
    /// `None` for a built-in.
    folder: Option<Arc<Folder>>,
}

/// The key of a row in `capabilities`.
#[derive(Clone)]
pub struct Slot {
    pub origin: Origin,
    pub tenant: String,
    pub source: String,
}

/// A folder whose manifest or files cannot be used.
pub struct Rejected {
    pub id: Option<String>,
    pub problem: String,
}

pub enum Trouble {
    /// Only a change can mend it.
    Refused(String),
    /// Its server did not start or answer.
    Unavailable(String),
    /// A service or the database failed, which says nothing about the capability.
    Outage(Status),
}

impl From<Status> for Trouble {
    fn from(status: Status) -> Self {
        match reason_of(&status) {
            Some(Reason::InvalidInput | Reason::LimitExceeded) => Self::Refused(status.message().into()),
            Some(Reason::CapabilityUnavailable | Reason::CredentialsRejected) => {
                Self::Unavailable(status.message().into())
            }
            _ => Self::Outage(status),
        }
    }
}

impl Candidate {
    pub fn builtin(text: &str) -> anyhow::Result<Self> {
        let report = capmesh_manifest::load(text.as_bytes(), Trust::Operator);
        let Some(manifest) = report.manifest.clone() else {
            let id = report.id.as_deref().unwrap_or_default();
            bail!("the built-in {id} is in error: {}", errors(&report, "manifest.yaml"));
        };
        let slot = Slot { origin: Origin::Builtin, tenant: String::new(), source: manifest.id.clone() };
        let version = sha256_hex(format!("{}\n{text}", env!("CARGO_PKG_VERSION")));
        let declared = Declared::new(Origin::Builtin, "", version, manifest)?;
        Ok(Self { slot, declared, binding: None, warnings: Vec::new(), folder: None })
    }

    /// Reads and digests a folder, which blocks. A tenant's own capability comes with that tenant.
    pub fn read(dir: &Path, name: &str, tenant: Option<&str>) -> Result<Self, Rejected> {
        let (origin, trust, file) = match tenant {
            Some(_) => (Origin::Owner, Trust::Owner, "manifest.yaml".to_owned()),
            None => (Origin::Managed, Trust::Operator, format!("{name}/manifest.yaml")),
        };
        let folder = Folder::read(dir, trust).map_err(|error| Rejected { id: None, problem: error.to_string() })?;
        let reject = |problem| Rejected { id: folder.report.id.clone(), problem };
        let manifest = folder.report.manifest.clone().ok_or_else(|| reject(errors(&folder.report, &file)))?;
        let version = folder.version().map_err(|error| reject(error.to_string()))?;
        // It reads every file again, and only subjects' secrets need it.
        let has_own_secrets = manifest.code_config.iter().any(|setting| setting.kind == SettingType::Secret);
        let binding =
            has_own_secrets.then(|| folder.binding()).transpose().map_err(|error| reject(error.to_string()))?;
        let source = if tenant.is_some() { manifest.id.clone() } else { name.to_owned() };
        let tenant = tenant.unwrap_or_default();
        Ok(Self {
            slot: Slot { origin, tenant: tenant.into(), source },
            declared: Declared::new(origin, tenant, version, manifest)
                .map_err(|status| reject(status.message().into()))?,
            binding,
            warnings: folder.report.warnings().map(|finding| finding.render(&file)).collect(),
            folder: Some(Arc::new(folder)),
        })
    }

    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!(capability = self.declared.key.id, "{warning}");
        }
    }

    /// Makes this the slot's version.
    pub async fn publish(&self, database: impl PgExecutor<'_>, resolved: bool, problem: &str) -> Result<()> {
        self.slot.write(database, &self.declared.key.id, Some(self), resolved, problem).await
    }
}

impl Slot {
    /// Leaves nothing registered but the reason.
    pub async fn refuse(&self, database: impl PgExecutor<'_>, id: &str, problem: &str) -> Result<()> {
        self.write(database, id, None, false, problem).await
    }

    /// True if a working version of `id` is in the slot, which then goes on serving, with the problem noted.
    /// `except` is a version that does not count.
    pub async fn keep_old(
        &self,
        database: impl PgExecutor<'_>,
        id: Option<&str>,
        except: &str,
        problem: &str,
    ) -> Result<bool> {
        let kept = sqlx::query(
            "UPDATE capabilities c SET problem = $6
             WHERE (origin, tenant, source) = ($1, $2, $3) AND id = coalesce($4, id) AND version <> $5 AND resolved
             AND EXISTS (SELECT FROM listings WHERE version = c.version)",
        )
        .run(database, (origin_name(self.origin), &self.tenant, &self.source, id, except, printable(problem)))
        .await?;
        Ok(kept > 0)
    }

    async fn write(
        &self,
        database: impl PgExecutor<'_>,
        id: &str,
        served: Option<&Candidate>,
        resolved: bool,
        problem: &str,
    ) -> Result<()> {
        let (declared, warnings) = (served.map(|it| &it.declared), served.iter().flat_map(|it| &it.warnings));
        let hooks = declared.iter().flat_map(|declared| declared.manifest.hooks.keys());
        sqlx::query(
            "INSERT INTO capabilities AS old (origin, tenant, source, id, version, manifest, resolved, problem, warnings,
                 hooks, off_by_default, binding, bound_version, bindings, resident)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $5, array_remove(ARRAY[$12 || $5], NULL), $13)
             ON CONFLICT (tenant, origin, source) DO UPDATE
             SET id = $4, version = $5, manifest = $6, resolved = $7, problem = $8, warnings = $9, hooks = $10,
                 off_by_default = $11, resident = $13, binding = $12, bound_version = $5, bindings = CASE
                     WHEN EXISTS (SELECT FROM unnest(old.bindings) known WHERE starts_with(known, $12)) THEN old.bindings
                     ELSE (excluded.bindings || old.bindings)[1:32] END",
        )
        .bind(origin_name(self.origin))
        .bind(&self.tenant)
        .bind(&self.source)
        .bind(printable(id))
        .bind(declared.map(Declared::version))
        .bind(declared.and_then(Declared::wire).map(|wire| wire.manifest_json))
        .bind(resolved)
        .bind(printable(problem))
        .bind(warnings.map(|warning| printable(warning)).collect::<Vec<_>>())
        .bind(hooks.filter(|hook| *hook != TIMER_HOOK).collect::<Vec<_>>())
        .bind(declared.is_some_and(|declared| declared.manifest.off_by_default))
        .bind(served.and_then(|served| served.binding.as_ref()))
        .bind(declared.is_some_and(|declared| declared.manifest.resident))
        .execute(database)
        .await
        .map(drop)
        .map_err(db_error)
    }
}

impl Catalogue {
    /// Prepares all that the candidate needs to serve, and publishes nothing. `owner` has installed it, or is the default.
    pub(super) async fn admit(&self, owner: &Scope, candidate: &Candidate) -> Result<(), Trouble> {
        let declared = &candidate.declared;
        let checked = self.peers.hostdesk().check_ops(CheckOpsRequest { capability: declared.wire() }).await?;
        let problems = checked.into_inner().problems;
        if !problems.is_empty() {
            return Err(Trouble::Refused(problems.join("; ")));
        }
        if let Some(folder) = candidate.folder.clone().filter(|_| declared.manifest.process().is_some()) {
            packages::store(&self.pool, declared.version(), folder).await?;
        }
        // A tenant's failed installs must leave no storage behind. The operator's capabilities are published even so.
        let listed = self.list(owner, candidate).await;
        if listed.is_ok() || declared.key.origin != Origin::Owner {
            self.peers.store().ensure_schema(EnsureSchemaRequest { capability: declared.wire() }).await?;
        }
        listed
    }

    async fn list(&self, owner: &Scope, candidate: &Candidate) -> Result<(), Trouble> {
        let declared = &candidate.declared;
        // A built-in's code can change under the same manifest.
        if candidate.folder.is_some() && self.is_listed(owner, declared).await? {
            return Ok(());
        }
        let target = Target { capability: declared.wire(), ..Target::default() };
        match self.describe(declared, target, owner).await.map_err(Trouble::from) {
            // It is listed for each tenant instead, once that tenant's secrets are there.
            Err(Trouble::Unavailable(_)) if !declared.manifest.transport.secrets.is_empty() => Ok(()),
            described => described,
        }
    }

    /// Idle eviction ends the children of old versions too, so a failure here costs only memory for a while.
    pub(super) async fn retire_others(&self, declared: &Declared) {
        let request = RetireRequest { capability: declared.wire(), keep_version: true, purge: false };
        if let Err(cause) = self.peers.retire(request).await {
            tracing::warn!(capability = declared.key.id, cause = cause.message(), "cannot retire old children");
        }
    }
}

fn errors(report: &Report, file: &str) -> String {
    report.errors().map(|finding| finding.render(file)).collect::<Vec<_>>().join("\n")
}

/// A problem may quote a file or a child, and PostgreSQL's text holds no NUL.
fn printable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
