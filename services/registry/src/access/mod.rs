//! Tenants, roles, subjects and keys.

mod apply;
mod grant;
mod grpc;
mod issue;
mod keys;
mod rotation;

use capmesh_platform::database::db_error;
use capmesh_proto::{common::v1::CorpusScope, registry::v1::Owner};
pub use grant::Grant;
use serde::{Deserialize, Serialize};
use sqlx::{PgExecutor, types::Json};

use crate::Result;

/// As stored. What a tenant's role leaves unset comes from the shared role of that name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub grants: Option<Vec<Grant>>,
    pub permissions: Option<Vec<String>>,
    pub corpus_scope: Option<Reach>,
    /// References to the capabilities that may issue subjects with this role.
    pub issued_by: Option<Vec<String>>,
}

impl Role {
    pub fn over(self, shared: Self) -> Self {
        Self {
            grants: self.grants.or(shared.grants),
            permissions: self.permissions.or(shared.permissions),
            corpus_scope: self.corpus_scope.or(shared.corpus_scope),
            issued_by: self.issued_by.or(shared.issued_by),
        }
    }
}

/// The stored form of a [`CorpusScope`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    granted: Vec<String>,
    denied: Vec<String>,
    published_only: bool,
}

impl Reach {
    /// Grants add up, and so do restrictions: a second role never uncovers what the first one denies.
    pub fn and(self, other: &Self) -> Self {
        Self {
            granted: [self.granted, other.granted.clone()].concat(),
            denied: [self.denied, other.denied.clone()].concat(),
            published_only: self.published_only || other.published_only,
        }
    }
}

impl From<CorpusScope> for Reach {
    fn from(CorpusScope { granted, denied, published_only }: CorpusScope) -> Self {
        Self { granted, denied, published_only }
    }
}

impl From<Reach> for CorpusScope {
    fn from(Reach { granted, denied, published_only }: Reach) -> Self {
        Self { granted, denied, published_only }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub roles: Vec<String>,
    pub deny: Vec<Grant>,
    /// Empty for none.
    pub oauth_sub: String,
}

pub async fn registration(database: impl PgExecutor<'_>, tenant: &str, subject: &str) -> Result<Option<Registration>> {
    let row: Option<(Vec<String>, Json<Vec<Grant>>, String)> =
        sqlx::query_as("SELECT roles, deny, oauth_sub FROM subjects WHERE tenant = $1 AND subject = $2")
            .bind(tenant)
            .bind(subject)
            .fetch_optional(database)
            .await
            .map_err(db_error)?;
    Ok(row.map(|(roles, Json(deny), oauth_sub)| Registration { roles, deny, oauth_sub }))
}

/// NOT_FOUND for an unknown tenant.
pub async fn owner(database: impl PgExecutor<'_>, tenant: &str) -> Result<Owner> {
    let row = sqlx::query_as("SELECT full_name, email, timezone FROM tenants WHERE id = $1")
        .bind(tenant)
        .fetch_optional(database)
        .await
        .map_err(db_error)?;
    let (full_name, email, timezone) = row.ok_or_else(|| unknown_tenant(tenant))?;
    Ok(Owner { full_name, email, timezone })
}

pub fn unknown_tenant(tenant: &str) -> tonic::Status {
    capmesh_platform::error::not_found(format!("there is no tenant `{tenant}`; `capmesh apply` creates one"))
}

/// Says which registered subject, if any, has a role that is gone. A change to "*" concerns every tenant.
async fn orphan(database: impl PgExecutor<'_>, tenant: &str) -> Result<Option<String>> {
    let row: Option<(String, String, String)> = sqlx::query_as(
        "SELECT s.tenant, s.subject, role FROM subjects s, unnest(s.roles) role
         WHERE $1 IN ('*', s.tenant) AND NOT EXISTS (SELECT FROM roles WHERE tenant IN ('*', s.tenant) AND name = role)
         LIMIT 1",
    )
    .bind(tenant)
    .fetch_optional(database)
    .await
    .map_err(db_error)?;
    Ok(row.map(|(tenant, subject, role)| format!("`{subject}` of tenant `{tenant}` still has the role `{role}`")))
}

/// True if that changed the switch.
async fn set_switch(database: impl PgExecutor<'_>, tenant: &str, capability: &str, enabled: bool) -> Result<bool> {
    let done = sqlx::query(
        "INSERT INTO switches (tenant, capability, enabled) VALUES ($1, $2, $3)
         ON CONFLICT (tenant, capability) DO UPDATE SET enabled = $3 WHERE switches.enabled <> $3",
    )
    .bind(tenant)
    .bind(capability)
    .bind(enabled)
    .execute(database)
    .await
    .map_err(db_error)?;
    Ok(done.rows_affected() > 0)
}
