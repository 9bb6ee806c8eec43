//! A revision names the state that somebody has read, so that their write cannot undo another that came in between.

use capmesh_platform::{cipher::sha256_hex, database::Sql, error::conflict, identity::Scope};
use capmesh_proto::registry::v1::ApplyRequest;
use serde_json::json;
use sqlx::{PgConnection, PgExecutor, types::Json};

use super::{Registration, registration};
use crate::{Result, catalogue::Role};

/// Of a role together with what it inherits.
pub fn of_role(role: &Role) -> String {
    sha256_hex(json!(role).to_string())
}

pub fn of_subject(Registration { roles, deny, oauth_sub }: &Registration) -> String {
    sha256_hex(json!([roles, deny, oauth_sub]).to_string())
}

/// Of the owner, the policy and the webhooks.
pub async fn of_tenant(database: impl PgExecutor<'_>, tenant: &Scope) -> Result<String> {
    let parts = sqlx::query_scalar(
        "SELECT json_build_array(
             (SELECT ARRAY[full_name, email, timezone] FROM tenants WHERE id = $1),
             (SELECT spec FROM policies WHERE tenant = $1),
             (SELECT json_agg(w ORDER BY name) FROM webhooks w WHERE tenant = $1))::text",
    );
    parts.one(database, (tenant,)).await.map(|parts: String| sha256_hex(parts))
}

/// Checks each `if_revision` of a request, in a transaction that has the tenant locked.
pub async fn check(database: &mut PgConnection, tenant: &Scope, request: &ApplyRequest) -> Result<()> {
    if !request.if_revision.is_empty() {
        compare("the tenant", &request.if_revision, Some(of_tenant(&mut *database, tenant).await?))?;
    }
    for (name, expected) in request.roles.iter().filter_map(|(name, spec)| Some((name, spec.if_revision.as_ref()?))) {
        let layers = sqlx::query_scalar(
            "SELECT spec FROM roles WHERE tenant = ANY (lineage($1)) AND name = $2 ORDER BY array_position(lineage($1), tenant)",
        );
        let layers: Vec<Json<Role>> = layers.all(&mut *database, (tenant, name)).await?;
        let role = layers.into_iter().map(|Json(role)| role).reduce(|wider, role| role.over(wider));
        compare(&format!("the role `{name}`"), expected, role.as_ref().map(of_role))?;
    }
    for (name, expected) in request.subjects.iter().filter_map(|(name, spec)| Some((name, spec.if_revision.as_ref()?)))
    {
        let subject = registration(&mut *database, tenant, name).await?;
        compare(&format!("the subject `{name}`"), expected, subject.as_ref().map(of_subject))?;
    }
    Ok(())
}

/// `found` is `None` for what does not exist.
fn compare(what: &str, expected: &str, found: Option<String>) -> Result<()> {
    let problem = match found {
        _ if found.as_deref().unwrap_or_default() == expected => return Ok(()),
        None => "has been deleted since you read it",
        Some(_) if expected.is_empty() => "exists already",
        Some(_) => "has been changed since you read it",
    };
    Err(conflict(format!("{what} {problem}, so nothing was saved")))
}
