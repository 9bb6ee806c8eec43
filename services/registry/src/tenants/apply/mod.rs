//! Makes a tenant match a tenant file. Each plan in the file of "*" is applied as if it were a tenant too.
//!
//! The registry's part is written first, in a transaction that stays open while config checks and writes the
//! settings. So a refusal from either leaves nothing behind, and a repeat mends a crash between the two commits.

mod check;
mod check_policy;
mod glob;
mod write;
mod write_policy;

use capmesh_platform::{
    database::Sql,
    error::{Reason, exceeded, invalid_fields, reason_of, violations},
    heavy,
    identity::{Bearer, Scope},
    ids::plan_name,
    json::pointer,
};
use capmesh_proto::{
    config::v1::WriteRequest,
    registry::v1::{ApplyRequest, KeyKind, PlanSpec},
};
use serde_json::json;
use sqlx::PgConnection;

use self::{check::Checked, write::Writer};
use super::{Tenants, orphan, revisions};
use crate::{Result, audit, catalogue::View};

const MAX_PLANS: usize = 100;

/// One file on its way, with what its parts have found so far.
struct Applying<'a> {
    tenants: &'a Tenants,
    database: &'a mut PgConnection,
    view: &'a View,
    by_operator: bool,
    prune: bool,
    changes: Vec<String>,
    /// JSON pointers into the file, each with what to write.
    violations: Vec<(String, String)>,
    settings: Vec<WriteRequest>,
    removed_subjects: Vec<String>,
    /// The key through which registered subjects may have lost a role.
    removes_roles: Option<&'static str>,
}

impl Tenants {
    /// Gives one line for each difference.
    pub async fn apply_file(&self, bearer: &Bearer, request: ApplyRequest) -> Result<Vec<String>> {
        let tenant = bearer.manages(&request.tenant).map_err(|status| match reason_of(&status) {
            Some(Reason::InvalidInput) => invalid_fields([("/tenant".into(), status.message().into())]),
            _ => status,
        })?;
        let mut changes = Vec::new();
        let view = match self.catalogue.view(&tenant).await {
            Err(status) if reason_of(&status) == Some(Reason::NotFound) => {
                changes.push(format!("create tenant {tenant}"));
                self.catalogue.view(&Scope::shared()).await?
            }
            view => view?,
        };
        let (mut transaction, ApplyRequest { prune, dry_run, .. }) =
            (self.catalogue.begin_change(&tenant).await?, &request);
        let (violations, settings, removed_subjects) = Default::default();
        let mut file = Applying {
            tenants: self,
            database: &mut transaction,
            view: &view,
            by_operator: bearer.kind() != KeyKind::Owner,
            prune: *prune,
            changes,
            violations,
            settings,
            removed_subjects,
            removes_roles: prune.then_some("/roles"),
        };
        file.part(&tenant, "", &request).await?;
        if tenant.is_shared() {
            file.plans(&request).await?;
        }
        file.finish(&tenant, *dry_run).await?;
        let Applying { changes, removed_subjects, .. } = file;
        if !dry_run && !changes.is_empty() {
            self.disconnect(&tenant, removed_subjects).await?;
            let entry = audit::Entry::new("tenant.apply", &tenant, bearer.id(), json!({"changes": changes}));
            self.audit.record(&mut *transaction, entry).await?;
            self.catalogue.commit_change(&tenant, transaction).await?;
            if request.directory.is_some() {
                self.close_stragglers(&tenant).await?;
            }
        }
        Ok(changes)
    }

    pub(super) async fn write_settings(&self, request: WriteRequest) -> Result<Vec<String>> {
        if request.changes.is_empty() && request.prune.is_empty() {
            return Ok(Vec::new());
        }
        let (tenant, written) = (request.tenant.clone(), self.peers.config().write(request).await);
        self.catalogue.invalidate_settings(&tenant);
        Ok(written?.into_inner().changed)
    }
}

impl Applying<'_> {
    /// `at` is where the part stands in the file.
    async fn part(&mut self, id: &Scope, at: &str, request: &ApplyRequest) -> Result<()> {
        let Self { prune, by_operator, .. } = *self;
        revisions::check(self.database, id, request).await?;
        let mut writer = Writer {
            database: self.database,
            vault: &self.tenants.vault,
            tenant: id,
            prune,
            by_operator,
            changes: Vec::new(),
        };
        if let Some(plan) = request.plan.as_ref().filter(|_| !id.is_shared())
            && writer.assign(plan).await?
        {
            self.removes_roles = Some("/plan");
        }
        let known =
            sqlx::query_scalar("SELECT name FROM roles WHERE tenant = ANY (lineage($1)) AND NOT (tenant = $1 AND $2)");
        let mut known_roles: Vec<String> = known.all(&mut *writer.database, (id, prune)).await?;
        known_roles.extend(request.roles.keys().cloned());
        if request.rules.is_some() {
            heavy::begin().await;
        }
        let mut checked = Checked::new(self.view, id, request, &known_roles);
        let mut changes = std::mem::take(&mut checked.settings);
        changes.iter_mut().for_each(|change| change.pointer.insert_str(0, at));
        let with_storage = self.view.entries.iter().filter(|entry| prune && entry.resolved);
        let prune = with_storage.filter_map(|entry| entry.declared.wire()).collect();
        self.settings.push(WriteRequest {
            tenant: id.to_string(),
            changes,
            prune,
            as_owner: !by_operator,
            dry_run: true,
        });
        self.violations.extend(checked.violations.drain(..).map(|(key, problem)| (format!("{at}{key}"), problem)));
        if self.violations.is_empty() {
            self.removed_subjects.extend(writer.write(&request.owner.clone().unwrap_or_default(), checked).await?);
        }
        self.changes.extend(writer.changes.into_iter().map(|line| labelled(id, line)));
        Ok(())
    }

    async fn plans(&mut self, request: &ApplyRequest) -> Result<()> {
        let known = plans(self.database).await?;
        for (name, spec) in &request.plans {
            let at = pointer("/plans", name);
            let id = Scope::of_plan(name).map_err(|status| invalid_fields([(at.clone(), status.message().into())]))?;
            if !known.contains(&id) {
                sqlx::query("INSERT INTO tenants (id) VALUES ($1)").run(&mut *self.database, (&id,)).await?;
                self.changes.push(format!("add plan {name}"));
            }
            let PlanSpec { capabilities, roles, rules, costs, budgets, record } = spec.clone();
            self.part(
                &id,
                &at,
                &ApplyRequest { capabilities, roles, rules, costs, budgets, record, ..Default::default() },
            )
            .await?;
        }
        for id in known
            .iter()
            .filter(|id| request.prune && plan_name(id).is_some_and(|name| !request.plans.contains_key(name)))
        {
            self.remove_plan(id).await?;
        }
        if plans(self.database).await?.len() > MAX_PLANS {
            return Err(exceeded(format!("\"*\" is over the limit of {MAX_PLANS} plans")));
        }
        Ok(())
    }

    async fn remove_plan(&mut self, id: &Scope) -> Result<()> {
        let name = plan_name(id).unwrap_or_default();
        let user = sqlx::query_scalar("SELECT id FROM tenants WHERE plan = $1 LIMIT 1");
        let user: Option<String> = user.optional(&mut *self.database, (id,)).await?;
        self.violations
            .extend(user.map(|user| ("/plans".into(), format!("tenant `{user}` still has the plan `{name}`"))));
        self.part(id, "/plans", &ApplyRequest::default()).await?;
        if self.violations.is_empty() {
            let remove = "WITH gone AS (DELETE FROM policies WHERE tenant = $1) DELETE FROM tenants WHERE id = $1";
            sqlx::query(remove).run(&mut *self.database, (id,)).await?;
            self.changes.push(format!("remove plan {name}"));
        }
        Ok(())
    }

    /// Refuses the file for all that is wrong in it, or else writes its settings.
    async fn finish(&mut self, tenant: &Scope, dry_run: bool) -> Result<()> {
        if let Some(key) = self.removes_roles.filter(|_| self.violations.is_empty()) {
            let problem = orphan(&mut *self.database, tenant).await?;
            self.violations.extend(problem.map(|problem| (key.into(), format!("{problem}, which would be gone"))));
        }
        // Config takes each request whole or not at all, so a single one needs no trial.
        if !self.violations.is_empty() || self.settings.len() > 1 {
            for request in &self.settings {
                match self.tenants.write_settings(request.clone()).await {
                    Err(status) if violations(&status).is_empty() && self.violations.is_empty() => return Err(status),
                    tried => self.violations.extend(tried.err().iter().flat_map(violations)),
                }
            }
        }
        if !self.violations.is_empty() {
            return Err(invalid_fields(std::mem::take(&mut self.violations)));
        }
        for request in std::mem::take(&mut self.settings) {
            let (id, lines) =
                (request.tenant.clone(), self.tenants.write_settings(WriteRequest { dry_run, ..request }).await?);
            self.changes.extend(lines.into_iter().map(|line| labelled(&id, line)));
        }
        Ok(())
    }
}

async fn plans(database: &mut PgConnection) -> Result<Vec<Scope>> {
    sqlx::query_scalar("SELECT id FROM tenants WHERE id LIKE '*:%'").all(database, ()).await
}

fn labelled(id: &str, line: String) -> String {
    match plan_name(id) {
        Some(plan) => format!("plan {plan}: {line}"),
        None => line,
    }
}
