//! A capability registers, lists and revokes invitation codes.
//!
//! The capability chooses neither the code nor what it grants. The id is random, so no subject that exists is ever
//! changed, and the role is one whose `issued_by` names the capability.

use capmesh_platform::{
    capability::CapabilityKey,
    cipher::{random_token, sha256_hex},
    database::{Sql, db_error},
    error::{denied, exceeded, invalid, not_found},
    identity::Scope,
    ids::SubjectId,
};
use capmesh_proto::registry::v1::{Code, IssueSubjectResponse, ListCodesResponse};
use sqlx::PgConnection;

use super::Tenants;
use crate::{Result, audit, catalogue::unknown_tenant};

/// For one tenant and capability, revoked ones included.
const MAX_ISSUED: i64 = 10_000;
const PAGE: usize = 200;

impl Tenants {
    /// `record` makes the audit entry from the subject and its role.
    pub async fn issue(
        &self,
        tenant: &Scope,
        issuer: &CapabilityKey,
        key: &str,
        role: &str,
        record: impl FnOnce(&str, &str) -> audit::Entry,
    ) -> Result<IssueSubjectResponse> {
        let capability = issuer.reference();
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        // The lock that every change to the tenant takes. No view holds subjects, so the revision stays.
        let locked = sqlx::query("SELECT 1 FROM tenants WHERE id = $1 FOR NO KEY UPDATE").bind(tenant);
        locked.fetch_optional(&mut *transaction).await.map_err(db_error)?.ok_or_else(|| unknown_tenant(tenant))?;
        let earlier = sqlx::query_as(
            "SELECT subject, role FROM issued_subjects WHERE tenant = $1 AND capability = $2 AND key = $3",
        );
        let earlier = earlier.bind(tenant).bind(&capability).bind(key).fetch_optional(&mut *transaction).await;
        if let Some((subject, role)) = earlier.map_err(db_error)? {
            return Ok(IssueSubjectResponse { subject, role, replayed: true });
        }

        let role = choose(issuable(&mut transaction, tenant, &capability).await?, role, &issuer.id)?;
        let subject = new_code();
        let stored = sqlx::query(
            "WITH issued AS (
                 INSERT INTO issued_subjects (tenant, capability, key, subject, role) SELECT $1, $2, $3, $4, $5
                 WHERE (SELECT count(*) FROM issued_subjects WHERE tenant = $1 AND capability = $2) < $6
                 RETURNING tenant, subject, role
             )
             INSERT INTO subjects (tenant, subject, roles, deny) SELECT tenant, subject, ARRAY[role], '[]' FROM issued",
        );
        let stored = stored.bind(tenant).bind(&capability).bind(key).bind(&subject).bind(&role).bind(MAX_ISSUED);
        if stored.execute(&mut *transaction).await.map_err(db_error)?.rows_affected() == 0 {
            let message = format!("`{}` has issued its limit of {MAX_ISSUED} subjects", issuer.id);
            return Err(exceeded(message));
        }
        self.audit.record(&mut *transaction, record(&subject, &role)).await?;
        transaction.commit().await.map_err(db_error)?;
        Ok(IssueSubjectResponse { subject, role, replayed: false })
    }

    /// All of the tenant's, whoever has registered them.
    pub async fn codes(&self, tenant: &Scope, asker: &CapabilityKey, after: &str) -> Result<ListCodesResponse> {
        let rows: Vec<(String, Vec<String>, String)> = sqlx::query_as(
            "SELECT s.subject, s.roles, coalesce(i.key, '') FROM subjects s
             LEFT JOIN issued_subjects i ON (i.tenant, i.subject, i.capability) = (s.tenant, s.subject, $2)
             WHERE s.tenant = $1 AND s.subject LIKE 'code:%' AND s.subject > $3 ORDER BY s.subject LIMIT $4",
        )
        .all(&self.pool, (tenant, asker.reference(), after, PAGE as i64 + 1))
        .await?;
        let next = if rows.len() > PAGE { rows[PAGE - 1].0.clone() } else { String::new() };
        let codes = rows.into_iter().take(PAGE).map(|(subject, roles, key)| Code { subject, roles, key });
        Ok(ListCodesResponse { codes: codes.collect(), next })
    }

    /// Takes its roles away. Its denials and settings stay.
    pub async fn revoke_code(&self, tenant: &Scope, subject: &SubjectId) -> Result<()> {
        let revoke = sqlx::query(
            "UPDATE subjects SET roles = '{}' WHERE (tenant, subject) = ($1, $2) AND subject LIKE 'code:%'",
        );
        match revoke.run(&self.pool, (tenant, subject)).await? {
            0 => Err(not_found(format!("the tenant has no code `{subject}`"))),
            _ => Ok(()),
        }
    }
}

/// Read under the lock, since a view may be older. A tenant's own `issued_by` replaces the shared role's.
async fn issuable(database: &mut PgConnection, tenant: &Scope, capability: &str) -> Result<Vec<String>> {
    let roles = sqlx::query_scalar(
        "SELECT name FROM (
             SELECT DISTINCT ON (name) name, spec->'issued_by' AS issuers FROM roles
             WHERE tenant = ANY (lineage($1)) AND spec->'issued_by' <> 'null' ORDER BY name, array_position(lineage($1), tenant) DESC
         ) effective WHERE issuers ? $2",
    );
    roles.all(database, (tenant, capability)).await
}

/// A role that does not exist reads like one that may not be issued.
fn choose(issuable: Vec<String>, asked: &str, id: &str) -> Result<String> {
    match (issuable.as_slice(), asked) {
        ([only], "") => Ok(only.clone()),
        ([], "") => Err(denied(format!("no role has `issued_by: [{id}]`; add that to the role that codes should get"))),
        (several, "") => Err(invalid(format!("`{id}` may issue several roles; name one of {}", several.join(", ")))),
        (roles, _) if roles.iter().any(|role| role == asked) => Ok(asked.into()),
        _ => Err(denied(format!("there is no role `{asked}` with `issued_by: [{id}]`"))),
    }
}

/// 80 random bits, in a form that can be typed from paper.
fn new_code() -> String {
    let digits = sha256_hex(random_token());
    format!("code:{}", [0, 4, 8, 12, 16].map(|start| &digits[start..start + 4]).join("-"))
}
