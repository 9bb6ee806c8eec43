//! Writes what a tenant file says of one tenant or plan, and notes each difference.

use capmesh_platform::{
    database::{Sql, db_error},
    error::invalid_fields,
    identity::Scope,
    ids::CapabilityRef,
};
use capmesh_proto::registry::v1::Owner;
use serde_json::json;
use sqlx::{PgConnection, types::Json};

use super::{
    super::{Registration, registration, set_switch},
    check::Checked,
};
use crate::{Result, catalogue::Role, input, vault::Vault};

/// Every replica keeps a tenant's roles in memory. Subjects stay in the database, where this is several million.
const MAX_SIZES: [(usize, &str); 2] = [(16 << 20, "bytes of roles"), (1 << 30, "bytes of subjects")];

pub struct Writer<'a> {
    pub database: &'a mut PgConnection,
    pub vault: &'a Vault,
    /// A tenant, "*" or a plan.
    pub tenant: &'a Scope,
    pub prune: bool,
    pub by_operator: bool,
    pub changes: Vec<String>,
}

impl Writer<'_> {
    /// Gives the subjects that it has removed.
    pub async fn write(&mut self, owner: &Owner, mut checked: Checked) -> Result<Vec<String>> {
        let has_subjects = !checked.subjects.is_empty();
        let before = self.size(has_subjects).await?;
        self.owner(owner).await?;
        if let Some(directory) = checked.directory.take() {
            self.directory(directory).await?;
        }
        let removed_subjects = self.prune(&checked).await?;
        self.policy(std::mem::take(&mut checked.policy)).await?;
        self.webhooks(checked.webhooks.take()).await?;
        self.access(checked).await?;
        self.refuse_shared_sub().await?;
        for ((now, before), (limit, unit)) in self.size(has_subjects).await?.into_iter().zip(before).zip(MAX_SIZES) {
            // A tenant that is over a bound can still shrink.
            input::at_most("the tenant", now, limit.max(before), unit)?;
        }
        Ok(removed_subjects)
    }

    /// In the order of [`MAX_SIZES`].
    async fn size(&mut self, has_subjects: bool) -> Result<[usize; 2]> {
        let size = sqlx::query_as(
            "SELECT (SELECT coalesce(sum(256 + octet_length(spec::text)), 0) FROM roles WHERE tenant = $1),
                    (SELECT coalesce(sum(pg_column_size(s.*)), 0) FROM subjects s WHERE tenant = $1 AND $2)",
        );
        let size = size.bind(self.tenant).bind(has_subjects).fetch_one(&mut *self.database).await;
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

    /// Who the users are changes with it, so their sessions end. Writing a key's row has every replica check it again.
    async fn directory(&mut self, directory: Option<CapabilityRef>) -> Result<()> {
        let set = sqlx::query("UPDATE tenants SET directory = $2 WHERE id = $1 AND directory IS DISTINCT FROM $2");
        if set.run(&mut *self.database, (self.tenant, &directory)).await? == 0 {
            return Ok(());
        }
        sqlx::query(
            "WITH checked AS (UPDATE keys SET label = label WHERE tenant = $1 AND subject LIKE 'user:%' AND revoked_at IS NULL)
             UPDATE sessions SET closed = true WHERE tenant = $1 AND subject LIKE 'user:%' AND NOT closed AND expires_at > now()",
        )
        .run(&mut *self.database, (self.tenant,))
        .await?;
        self.changes
            .push(directory.map_or("remove the directory".into(), |it| format!("set the directory to {}", it.id())));
        Ok(())
    }

    /// Gives the subjects that it has removed.
    async fn prune(&mut self, checked: &Checked) -> Result<Vec<String>> {
        let mut subjects = Vec::new();
        if !self.prune {
            return Ok(subjects);
        }
        let removals: [(_, Vec<_>, _); 3] = [
            (
                "the switch of",
                checked.switches.keys().map(|name| &**name).collect(),
                "DELETE FROM switches WHERE tenant = $1 AND capability <> ALL($2) RETURNING capability",
            ),
            (
                "role",
                checked.roles.keys().map(String::as_str).collect(),
                "DELETE FROM roles WHERE tenant = $1 AND name <> ALL($2) RETURNING name",
            ),
            (
                "subject",
                checked.subjects.keys().map(String::as_str).collect(),
                // No file knows of an issued subject, so it stays as long as its roles do.
                "DELETE FROM subjects s WHERE tenant = $1 AND subject <> ALL($2) AND NOT (
                     EXISTS (SELECT FROM issued_subjects i WHERE i.tenant = $1 AND i.subject = s.subject)
                     AND s.roles <@ ARRAY(SELECT name COLLATE \"default\" FROM roles WHERE tenant = ANY (lineage($1)))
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

    async fn access(&mut self, checked: Checked) -> Result<()> {
        for (capability, enabled) in &checked.switches {
            if set_switch(self.database, self.tenant, capability, *enabled, self.by_operator).await? {
                self.changes.push(format!("switch {} {}", capability.id(), if *enabled { "on" } else { "off" }));
            }
        }
        for (name, role) in checked.roles {
            self.role(&name, role).await?;
        }
        for (subject, given) in checked.subjects {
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

pub fn verb(existed: bool) -> &'static str {
    if existed { "change" } else { "add" }
}

fn listed(items: &[impl ToString]) -> String {
    format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}
