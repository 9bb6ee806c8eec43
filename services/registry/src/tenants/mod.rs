//! Tenants with their owners, plans, switches, roles, subjects and policies.

mod apply;
mod directory;
mod issue;
mod lists;
mod remove;
mod revisions;

use std::sync::Arc;

use capmesh_platform::{
    database::Sql,
    error::denied,
    identity::{Bearer, Scope},
    ids::{CapabilityRef, SubjectId, TenantId},
    pool::Pool,
    subject,
};
use capmesh_proto::registry::v1::{Key, KeyKind, Owner};
pub use remove::Holder;
use serde_json::json;
use sqlx::{PgConnection, PgExecutor, types::Json};

use crate::{
    Base, Result,
    audit::{self, Audit},
    catalogue::{Catalogue, Grant, policy::Spec, unknown_tenant},
    peers::Peers,
    vault::Vault,
};

/// Of a subject or a session.
pub const MAX_ROLES: usize = 32;

pub struct Tenants {
    pool: Pool,
    peers: Peers,
    audit: Arc<Audit>,
    vault: Arc<Vault>,
    catalogue: Arc<Catalogue>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub roles: Vec<String>,
    pub deny: Vec<Grant>,
    /// Empty for none.
    pub oauth_sub: String,
}

impl Tenants {
    pub fn new(base: &Base, catalogue: Arc<Catalogue>) -> Arc<Self> {
        let Base { pool, peers, audit, vault, .. } = base.clone();
        Arc::new(Self { pool, peers, audit, vault, catalogue })
    }

    /// NOT_FOUND for an unknown tenant.
    pub async fn owner(&self, tenant: &Scope) -> Result<Owner> {
        let row = sqlx::query_as("SELECT full_name, email, timezone FROM tenants WHERE id = $1")
            .optional(&self.pool, (tenant,))
            .await?;
        let (full_name, email, timezone) = row.ok_or_else(|| unknown_tenant(tenant))?;
        Ok(Owner { full_name, email, timezone })
    }

    /// Empty for a subject that is not registered.
    pub async fn registration(&self, tenant: &Scope, subject: &SubjectId) -> Result<Registration> {
        registration(&self.pool, tenant, subject).await.map(Option::unwrap_or_default)
    }

    /// For signing in. `None` for an unknown tenant, and else the subject with this `oauth_sub`, if there is one.
    pub async fn oauth_subject(&self, tenant: &TenantId, sub: &str) -> Result<Option<Option<String>>> {
        let found = sqlx::query_as(
            "SELECT id, directory IS NOT NULL, (SELECT subject FROM subjects WHERE tenant = $1 AND oauth_sub = $2)
             FROM tenants WHERE id = $1",
        );
        let found: Option<(Scope, bool, Option<String>)> = found.optional(&self.pool, (tenant, sub)).await?;
        match found {
            Some((tenant, true, None)) => {
                let subject = self.directory_subject(&*self.catalogue.view(&tenant).await?, sub).await?;
                Ok(Some(subject.map(|subject| subject.to_string())))
            }
            found => Ok(found.map(|(.., registered)| registered)),
        }
    }

    /// For signing in: refuses the key of a user whom the tenant's directory does not let in.
    pub async fn check_user(&self, key: &Key) -> Result<()> {
        if subject::user_id(&key.subject).is_none() {
            return Ok(());
        }
        let tenant = Bearer::on_behalf_of(&key.id, None).tenant(&key.tenant)?;
        self.directory_roles(&*self.catalogue.view(&tenant).await?, &key.subject).await.map(drop)
    }

    pub async fn switch(&self, bearer: &Bearer, tenant: &Scope, capability_id: &str, enabled: bool) -> Result<()> {
        let view = self.catalogue.view(tenant).await?;
        let entry = view.require(capability_id)?;
        let mut transaction = self.catalogue.begin_change(tenant).await?;
        set_switch(&mut transaction, tenant, &entry.reference, enabled, bearer.kind() == KeyKind::Admin).await?;
        let record = audit::Entry::new("capability.switch", tenant, bearer.id(), json!({"enabled": enabled}));
        self.audit.record(&mut *transaction, record.about(entry.id())).await?;
        self.catalogue.commit_change(tenant, transaction).await
    }
}

async fn policy(database: impl PgExecutor<'_>, tenant: &Scope) -> Result<Spec> {
    let stored =
        sqlx::query_scalar("SELECT spec FROM policies WHERE tenant = $1").optional(database, (tenant,)).await?;
    Ok(stored.map(|Json(spec)| spec).unwrap_or_default())
}

async fn registration(database: impl PgExecutor<'_>, tenant: &Scope, subject: &str) -> Result<Option<Registration>> {
    let row: Option<(Vec<String>, Json<Vec<Grant>>, String)> =
        sqlx::query_as("SELECT roles, deny, oauth_sub FROM subjects WHERE tenant = $1 AND subject = $2")
            .optional(database, (tenant, subject))
            .await?;
    Ok(row.map(|(roles, Json(deny), oauth_sub)| Registration { roles, deny, oauth_sub }))
}

/// Says which registered subject, if any, has a role that is gone. A change to "*" concerns every tenant.
async fn orphan(database: impl PgExecutor<'_>, tenant: &Scope) -> Result<Option<String>> {
    let row: Option<(String, String, String)> = sqlx::query_as(
        "SELECT s.tenant, s.subject, role FROM subjects s JOIN tenants t ON t.id = s.tenant, unnest(s.roles) role
         WHERE $1 IN ('*', s.tenant) AND NOT EXISTS (SELECT FROM roles WHERE tenant IN ('*', t.plan, s.tenant) AND name = role)
         LIMIT 1",
    )
    .optional(database, (tenant,))
    .await?;
    Ok(row.map(|(tenant, subject, role)| format!("`{subject}` of tenant `{tenant}` still has the role `{role}`")))
}

/// True if that changed the switch. Only the operator switches on what the tenant's plan has off.
async fn set_switch(
    database: &mut PgConnection,
    tenant: &Scope,
    capability: &CapabilityRef,
    enabled: bool,
    by_operator: bool,
) -> Result<bool> {
    let (over_plan, is_allowed): (bool, bool) = sqlx::query_as(
        "SELECT $3 AND EXISTS (SELECT FROM switches WHERE tenant = (lineage($1))[2] AND capability = $2 AND NOT enabled),
             EXISTS (SELECT FROM switches WHERE (tenant, capability) = ($1, $2) AND over_plan)",
    )
    .one(&mut *database, (tenant, capability, enabled))
    .await?;
    if over_plan && !(by_operator || is_allowed) {
        return Err(denied(format!("the tenant's plan has `{}` switched off", capability.id())));
    }
    let done = sqlx::query(
        "INSERT INTO switches AS old VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, capability)
         DO UPDATE SET enabled = $3, over_plan = $4 WHERE (old.enabled, old.over_plan) <> ($3, $4)",
    )
    .run(database, (tenant, capability, enabled, over_plan))
    .await?;
    Ok(done > 0)
}
