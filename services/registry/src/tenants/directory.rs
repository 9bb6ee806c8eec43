//! A tenant's directory: the capability whose table says who its `user:` subjects are, and which roles they have.
//!
//! The host reads that table itself, with the manifest's statement. So there is no copy that could fall behind.

use capmesh_platform::{
    database::Sql,
    error::{Reason, denied, fail},
    identity::Scope,
    ids::SubjectId,
    subject,
};
use capmesh_proto::store::v1::RunStatementRequest;
use serde::Deserialize;
use serde_json::json;

use super::Tenants;
use crate::{Result, catalogue::View};

#[derive(Deserialize)]
struct User {
    id: String,
    roles: Vec<String>,
    active: bool,
}

impl Tenants {
    /// `None` for a subject that no directory governs. A user who is unknown or inactive is PERMISSION_DENIED.
    pub async fn directory_roles(&self, view: &View, subject: &str) -> Result<Option<Vec<String>>> {
        let Some(id) = subject::user_id(subject).filter(|_| view.directory.is_some()) else { return Ok(None) };
        // Under another spelling of its name, a user would have sessions that `directory.withdraw` does not find.
        match self.find_user(view, Some(id), None).await?.filter(|user| user.id == id) {
            Some(User { active: true, mut roles, .. }) => {
                roles.retain(|role| view.roles.contains_key(role));
                Ok(Some(roles))
            }
            Some(_) => Err(denied(format!("`{subject}` is deactivated in the tenant's directory"))),
            None => Err(denied(format!("`{subject}` is not in the tenant's directory"))),
        }
    }

    /// After a tenant's `directory` is committed: closes the sessions that were opened while that was under way.
    pub(super) async fn close_stragglers(&self, tenant: &Scope) -> Result<()> {
        let close = sqlx::query(
            "UPDATE sessions SET closed = true WHERE tenant = $1 AND subject LIKE 'user:%' AND NOT closed AND expires_at > now()
             AND frozen->>'directory' IS DISTINCT FROM (SELECT directory FROM tenants WHERE id = $1)",
        );
        close.run(&self.pool, (tenant,)).await.map(drop)
    }

    /// The user whom the identity provider knows as `sub`.
    pub(super) async fn directory_subject(&self, view: &View, sub: &str) -> Result<Option<SubjectId>> {
        let user = self.find_user(view, None, Some(sub)).await?;
        user.map(|user| SubjectId::parse(&format!("user:{}", user.id))).transpose()
    }

    /// It is read also while its capability is switched off, which must let nobody back in.
    async fn find_user(&self, view: &View, id: Option<&str>, sub: Option<&str>) -> Result<Option<User>> {
        let Some(directory) = &view.directory else { return Ok(None) };
        let unreadable = |cause: &str| {
            tracing::error!(capability = directory.id(), tenant = &**view.tenant, cause, "cannot read the directory");
            fail(Reason::CheckFailed, format!("the tenant's directory `{}` could not be read", directory.id()))
        };
        let entry = view.entry(directory.id()).filter(|entry| entry.reference == *directory);
        let declared = entry.and_then(|entry| Some((entry.declared.wire(), entry.manifest().directory_sql.clone()?)));
        let (capability, sql) = declared.ok_or_else(|| unreadable("it is gone, or no longer declares `directory`"))?;
        let params_json = [id, sub].map(|param| json!(param).to_string()).into();
        let request =
            RunStatementRequest { capability, tenant: view.tenant.to_string(), sql, params_json, read_only: true };
        let found = self.peers.tables().run_statement(request).await.map_err(|cause| unreadable(cause.message()))?;
        let mut users: Vec<User> =
            serde_json::from_str(&found.get_ref().rows_json).map_err(|error| unreadable(&error.to_string()))?;
        if users.len() > 1 {
            return Err(unreadable("its statement has given several users"));
        }
        Ok(users.pop())
    }
}
