//! Tenants with their owners, switches, roles and subjects.

mod apply;
mod issue;
mod lists;
mod remove;

use std::sync::Arc;

use capmesh_platform::{
    database::Sql,
    identity::{Bearer, Scope},
    ids::{CapabilityRef, SubjectId, TenantId},
    pool::Pool,
};
use capmesh_proto::registry::v1::Owner;
pub use remove::Holder;
use serde_json::json;
use sqlx::{PgExecutor, types::Json};

use crate::{
    Base, Result,
    audit::{self, Audit},
    catalogue::{Catalogue, Grant, unknown_tenant},
    peers::Peers,
};

/// Of a subject or a session.
pub const MAX_ROLES: usize = 32;

pub struct Tenants {
    pool: Pool,
    peers: Peers,
    audit: Arc<Audit>,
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
        Arc::new(Self { pool: base.pool.clone(), peers: base.peers.clone(), audit: base.audit.clone(), catalogue })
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
        let found = sqlx::query_scalar(
            "SELECT (SELECT subject FROM subjects WHERE tenant = $1 AND oauth_sub = $2) FROM tenants WHERE id = $1",
        );
        found.optional(&self.pool, (tenant, sub)).await
    }

    pub async fn switch(&self, bearer: &Bearer, tenant: &Scope, capability_id: &str, enabled: bool) -> Result<()> {
        let view = self.catalogue.view(tenant).await?;
        let entry = view.require(capability_id)?;
        let mut transaction = self.catalogue.begin_change(tenant).await?;
        set_switch(&mut *transaction, tenant, &entry.reference, enabled).await?;
        let record = audit::Entry::new("capability.switch", tenant, bearer.id(), json!({"enabled": enabled}));
        self.audit.record(&mut *transaction, record.about(entry.id())).await?;
        self.catalogue.commit_change(tenant, transaction).await
    }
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
        "SELECT s.tenant, s.subject, role FROM subjects s, unnest(s.roles) role
         WHERE $1 IN ('*', s.tenant) AND NOT EXISTS (SELECT FROM roles WHERE tenant IN ('*', s.tenant) AND name = role)
         LIMIT 1",
    )
    .optional(database, (tenant,))
    .await?;
    Ok(row.map(|(tenant, subject, role)| format!("`{subject}` of tenant `{tenant}` still has the role `{role}`")))
}

/// True if that changed the switch.
async fn set_switch(
    database: impl PgExecutor<'_>,
    tenant: &Scope,
    capability: &CapabilityRef,
    enabled: bool,
) -> Result<bool> {
    let done = sqlx::query(
        "INSERT INTO switches (tenant, capability, enabled) VALUES ($1, $2, $3)
         ON CONFLICT (tenant, capability) DO UPDATE SET enabled = $3 WHERE switches.enabled <> $3",
    )
    .run(database, (tenant, capability, enabled))
    .await?;
    Ok(done > 0)
}
