//! Makes a tenant match a tenant file.
//!
//! The registry's part is written first, in a transaction that stays open while config checks and writes the
//! settings. So a refusal from either leaves nothing behind, and a repeat mends a crash between the two commits.

mod glob;
mod plan;

use capmesh_platform::{
    database::{Sql, db_error},
    error::{Reason, invalid_fields, reason_of, violations},
    identity::{Bearer, Scope},
    ids::CapabilityRef,
};
use capmesh_proto::{
    config::v1::WriteRequest,
    registry::v1::{ApplyRequest, KeyKind, Owner},
};
use serde_json::json;
use sqlx::{PgConnection, types::Json};

use self::plan::Plan;
use super::{Registration, Tenants, orphan, registration, set_switch};
use crate::{Result, audit, catalogue::Role, input};

/// Every replica keeps a tenant's roles in memory. Subjects stay in the database, where this is several million.
const MAX_SIZES: [(usize, &str); 2] = [(16 << 20, "bytes of roles"), (1 << 30, "bytes of subjects")];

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
        let mut transaction = self.catalogue.begin_change(&tenant).await?;
        let mut known_roles: Vec<String> =
            sqlx::query_scalar("SELECT name FROM roles WHERE tenant = '*' OR tenant = $1 AND NOT $2")
                .all(&mut *transaction, (&tenant, request.prune))
                .await?;
        known_roles.extend(request.roles.keys().cloned());
        let mut plan = Plan::new(&view, &tenant, &request, &known_roles);
        let with_storage = view.entries.iter().filter(|entry| request.prune && entry.resolved);
        let mut settings = WriteRequest {
            tenant: tenant.to_string(),
            changes: std::mem::take(&mut plan.settings),
            prune: with_storage.filter_map(|entry| entry.declared.wire()).collect(),
            as_owner: bearer.kind() == KeyKind::Owner,
            dry_run: request.dry_run,
        };
        if !plan.violations.is_empty() {
            settings.dry_run = true;
            let also = self.write_settings(settings).await.err().map(|status| violations(&status));
            return Err(invalid_fields(plan.violations.into_iter().chain(also.into_iter().flatten())));
        }

        let (prune, has_subjects) = (request.prune, !request.subjects.is_empty());
        let mut writer = Writer { database: &mut transaction, tenant: &tenant, prune, has_subjects, changes };
        let before = writer.size().await?;
        writer.owner(&request.owner.unwrap_or_default()).await?;
        let removed_subjects = writer.prune(&plan).await?;
        writer.plan(plan).await?;
        writer.refuse_shared_sub().await?;
        for ((now, before), (limit, unit)) in writer.size().await?.into_iter().zip(before).zip(MAX_SIZES) {
            // A tenant that is over a bound can still shrink.
            input::at_most("the tenant", now, limit.max(before), unit)?;
        }
        let mut changes = writer.changes;
        if request.prune
            && let Some(problem) = orphan(&mut *transaction, &tenant).await?
        {
            return Err(invalid_fields([("/roles".into(), problem)]));
        }
        changes.extend(self.write_settings(settings).await?);
        if !request.dry_run && !changes.is_empty() {
            self.disconnect(&tenant, removed_subjects).await?;
            let entry = audit::Entry::new("tenant.apply", &tenant, bearer.id(), json!({"changes": changes}));
            self.audit.record(&mut *transaction, entry).await?;
            self.catalogue.commit_change(&tenant, transaction).await?;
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

struct Writer<'a> {
    database: &'a mut PgConnection,
    tenant: &'a Scope,
    prune: bool,
    has_subjects: bool,
    changes: Vec<String>,
}

impl Writer<'_> {
    /// In the order of [`MAX_SIZES`].
    async fn size(&mut self) -> Result<[usize; 2]> {
        let size = sqlx::query_as(
            "SELECT (SELECT coalesce(sum(256 + octet_length(spec::text)), 0) FROM roles WHERE tenant = $1),
                    (SELECT coalesce(sum(pg_column_size(s.*)), 0) FROM subjects s WHERE tenant = $1 AND $2)",
        );
        let size = size.bind(self.tenant).bind(self.has_subjects).fetch_one(&mut *self.database).await;
        let (roles, subjects): (i64, i64) = size.map_err(db_error)?;
        Ok([roles as usize, subjects as usize])
    }

    async fn owner(&mut self, owner: &Owner) -> Result<()> {
        let done = sqlx::query(
            "UPDATE tenants SET full_name = coalesce($2, full_name), email = coalesce($3, email),
                 timezone = coalesce($4, timezone)
             WHERE id = $1 AND (full_name, email, timezone)
                 IS DISTINCT FROM (coalesce($2, full_name), coalesce($3, email), coalesce($4, timezone))",
        )
        .run(&mut *self.database, (self.tenant, &owner.full_name, &owner.email, &owner.timezone))
        .await?;
        if done > 0 {
            self.changes.push("set the owner".into());
        }
        Ok(())
    }

    /// Gives the subjects that it has removed.
    async fn prune(&mut self, plan: &Plan) -> Result<Vec<String>> {
        let mut subjects = Vec::new();
        if !self.prune {
            return Ok(subjects);
        }
        let removals: [(_, Vec<_>, _); 3] = [
            (
                "the switch of",
                plan.switches.keys().map(|name| &**name).collect(),
                "DELETE FROM switches WHERE tenant = $1 AND capability <> ALL($2) RETURNING capability",
            ),
            (
                "role",
                plan.roles.keys().map(String::as_str).collect(),
                "DELETE FROM roles WHERE tenant = $1 AND name <> ALL($2) RETURNING name",
            ),
            (
                "subject",
                plan.subjects.keys().map(String::as_str).collect(),
                // No file knows of an issued subject, so it stays as long as its roles do.
                "DELETE FROM subjects s WHERE tenant = $1 AND subject <> ALL($2) AND NOT (
                     EXISTS (SELECT FROM issued_subjects i WHERE i.tenant = $1 AND i.subject = s.subject)
                     AND s.roles <@ ARRAY(SELECT name COLLATE \"default\" FROM roles WHERE tenant IN ('*', $1))
                 ) RETURNING subject",
            ),
        ];
        for (what, kept, sql) in removals {
            let removed = sqlx::query_scalar(sql).bind(self.tenant).bind(kept).fetch_all(&mut *self.database).await;
            let removed: Vec<String> = removed.map_err(db_error)?;
            self.changes.extend(removed.iter().map(|name| format!("remove {what} {name}")));
            if what == "subject" {
                subjects = removed;
            }
        }
        Ok(subjects)
    }

    async fn plan(&mut self, plan: Plan) -> Result<()> {
        for (capability, enabled) in &plan.switches {
            if set_switch(&mut *self.database, self.tenant, capability, *enabled).await? {
                self.changes.push(format!("switch {} {}", capability.id(), if *enabled { "on" } else { "off" }));
            }
        }
        for (name, role) in plan.roles {
            self.role(&name, role).await?;
        }
        for (subject, given) in plan.subjects {
            let old = registration(&mut *self.database, self.tenant, &subject).await?;
            let kept = old.clone().filter(|_| !self.prune).unwrap_or_default();
            let new = Registration {
                roles: given.roles.unwrap_or(kept.roles),
                deny: given.deny.unwrap_or(kept.deny),
                oauth_sub: given.oauth_sub.unwrap_or(kept.oauth_sub),
            };
            if old.as_ref() != Some(&new) {
                self.subject(&subject, &new).await?;
                let (verb, deny) = (verb(old.is_some()), listed(&new.deny));
                let sub =
                    if new.oauth_sub.is_empty() { String::new() } else { format!(", oauth_sub {}", new.oauth_sub) };
                self.changes.push(format!("{verb} subject {subject}: roles {}, deny {deny}{sub}", listed(&new.roles)));
            }
        }
        Ok(())
    }

    /// Checked once all is written, so that one file can move a `sub` from one subject to another.
    async fn refuse_shared_sub(&mut self) -> Result<()> {
        let shared: Option<(String, String)> = sqlx::query_as(
            "SELECT min(subject), max(subject) FROM subjects WHERE tenant = $1 AND oauth_sub <> ''
             GROUP BY oauth_sub HAVING count(*) > 1 LIMIT 1",
        )
        .optional(&mut *self.database, (self.tenant,))
        .await?;
        let Some((one, other)) = shared else { return Ok(()) };
        Err(invalid_fields([("/subjects".into(), format!("`{one}` and `{other}` have the same oauth_sub"))]))
    }

    async fn role(&mut self, name: &str, given: Role) -> Result<()> {
        let old: Option<Json<Role>> = sqlx::query_scalar("SELECT spec FROM roles WHERE tenant = $1 AND name = $2")
            .optional(&mut *self.database, (self.tenant, name))
            .await?;
        let old = old.map(|Json(role)| role);
        let new = given.over(old.clone().filter(|_| !self.prune).unwrap_or_default());
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        sqlx::query("INSERT INTO roles VALUES ($1, $2, $3) ON CONFLICT (tenant, name) DO UPDATE SET spec = $3")
            .run(&mut *self.database, (self.tenant, name, Json(&new)))
            .await?;
        let parts = [
            new.grants.map(|grants| format!(", capabilities {}", listed(&grants))),
            new.permissions.map(|permissions| format!(", permissions {}", listed(&permissions))),
            new.corpus_scope.map(|reach| format!(", corpus_scope {}", json!(reach))),
            new.issued_by
                .map(|all| format!(", issued_by {}", listed(&Vec::from_iter(all.iter().map(CapabilityRef::id))))),
        ];
        let parts = parts.into_iter().flatten().collect::<String>().replacen(',', ":", 1);
        self.changes.push(format!("{} role {name}{parts}", verb(old.is_some())));
        Ok(())
    }

    async fn subject(&mut self, subject: &str, new: &Registration) -> Result<()> {
        sqlx::query(
            "INSERT INTO subjects VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (tenant, subject) DO UPDATE SET roles = $3, deny = $4, oauth_sub = $5",
        )
        .run(&mut *self.database, (self.tenant, subject, &new.roles, Json(&new.deny), &new.oauth_sub))
        .await
        .map(drop)
    }
}

fn verb(existed: bool) -> &'static str {
    if existed { "change" } else { "add" }
}

fn listed(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}
