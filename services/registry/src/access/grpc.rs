//! `AccessService`.

use capmesh_manifest::Scope as Declared;
use capmesh_platform::{
    database::db_error,
    error::{Reason, fail, not_found},
    identity::{Bearer, SHARED_TENANT, from_key},
    page::Page,
};
use capmesh_proto::{
    common::v1::{SettingsScope, settings_scope::Scope},
    config::v1::{Change, WriteRequest},
    registry::v1::{access_service_server::AccessService, *},
};
use serde_json::json;
use sqlx::types::Json;
use tonic::{Request, Response};

use super::{Grant, orphan, set_switch};
use crate::{Registry, Reply, Result, audit, view::id_in};

#[tonic::async_trait]
impl AccessService for Registry {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let (bearer, request) = from_key(request)?;
        let changes = self.to_the_end(|registry| async move { registry.apply_file(&bearer, request).await }).await?;
        Ok(Response::new(ApplyResponse { changes }))
    }

    async fn get_tenant(&self, request: Request<GetTenantRequest>) -> Reply<GetTenantResponse> {
        let (bearer, request) = from_key(request)?;
        Ok(Response::new(GetTenantResponse { tenant: Some(self.tenant(bearer.reads(&request.tenant)?).await?) }))
    }

    async fn list_tenants(&self, request: Request<ListTenantsRequest>) -> Reply<ListTenantsResponse> {
        let (bearer, request) = from_key(request)?;
        let only = bearer.reads_any("")?;
        let page = Page::new(request.page_size, &request.page_token, ("tenants", &only))?;
        let mut ids: Vec<String> = sqlx::query_scalar(
            "SELECT id FROM tenants WHERE id = coalesce($1, id) AND id > $2 AND id <> '*' ORDER BY id LIMIT $3",
        )
        .bind(only)
        .bind(&page.after)
        .bind(page.limit())
        .fetch_all(&self.pool)
        .await
        .map_err(db_error)?;
        let next_page_token = page.finish(&mut ids, String::clone);
        let mut tenants = Vec::new();
        for id in ids {
            tenants.push(self.tenant(id).await?);
        }
        Ok(Response::new(ListTenantsResponse { tenants, next_page_token }))
    }

    async fn set_capability_enabled(
        &self,
        request: Request<SetCapabilityEnabledRequest>,
    ) -> Reply<SetCapabilityEnabledResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        let view = self.view(&tenant).await?;
        let entry = view.require(&request.capability_id)?;
        let mut transaction = self.begin_change(&tenant).await?;
        set_switch(&mut *transaction, &tenant, &entry.reference, request.enabled).await?;
        let record = audit::Entry::new("capability.switch", &tenant, bearer.id(), json!({"enabled": request.enabled}));
        self.audit.record(&mut *transaction, record.about(entry.id())).await?;
        self.commit_change(&tenant, transaction).await?;
        Ok(Response::new(SetCapabilityEnabledResponse {}))
    }

    async fn list_roles(&self, request: Request<ListRolesRequest>) -> Reply<ListRolesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("roles", &tenant))?;
        let view = self.view(&tenant).await?;
        let own: Vec<String> = sqlx::query_scalar("SELECT name FROM roles WHERE tenant = $1 AND tenant <> '*'")
            .bind(&tenant)
            .fetch_all(&self.pool)
            .await
            .map_err(db_error)?;
        let later = view.roles.iter().filter(|(name, _)| **name > page.after).take(page.size + 1);
        let mut roles: Vec<_> = later
            .map(|(name, role)| Role {
                name: name.clone(),
                shared: !own.contains(name),
                capabilities: role.grants.iter().flatten().map(Grant::to_string).collect(),
                permissions: role.permissions.clone().unwrap_or_default(),
                corpus_scope: role.corpus_scope.clone().map(Into::into),
                issued_by: role.issued_by.iter().flatten().map(|issuer| id_in(issuer).to_owned()).collect(),
            })
            .collect();
        let next_page_token = page.finish(&mut roles, |role| role.name.clone());
        Ok(Response::new(ListRolesResponse { roles, next_page_token }))
    }

    async fn delete_role(&self, request: Request<DeleteRoleRequest>) -> Reply<DeleteRoleResponse> {
        let (bearer, request) = from_key(request)?;
        self.remove(&bearer, &request.tenant, Scope::Role(request.role)).await?;
        Ok(Response::new(DeleteRoleResponse {}))
    }

    async fn list_subjects(&self, request: Request<ListSubjectsRequest>) -> Reply<ListSubjectsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("subjects", &tenant))?;
        super::owner(&self.pool, &tenant).await?;
        let mut rows: Vec<(String, Vec<String>, Json<Vec<Grant>>, String)> = sqlx::query_as(
            "SELECT subject, roles, deny, oauth_sub FROM subjects
             WHERE tenant = $1 AND subject > $2 ORDER BY subject LIMIT $3",
        )
        .bind(&tenant)
        .bind(&page.after)
        .bind(page.limit())
        .fetch_all(&self.pool)
        .await
        .map_err(db_error)?;
        let next_page_token = page.finish(&mut rows, |(subject, ..)| subject.clone());
        let subjects = rows.into_iter().map(|(subject, roles, deny, oauth_sub)| Subject {
            oauth_sub,
            subject,
            roles,
            deny: deny.iter().map(Grant::to_string).collect(),
        });
        Ok(Response::new(ListSubjectsResponse { subjects: subjects.collect(), next_page_token }))
    }

    async fn delete_subject(&self, request: Request<DeleteSubjectRequest>) -> Reply<DeleteSubjectResponse> {
        let (bearer, request) = from_key(request)?;
        self.remove(&bearer, &request.tenant, Scope::Subject(request.subject)).await?;
        Ok(Response::new(DeleteSubjectResponse {}))
    }

    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Reply<CreateKeyResponse> {
        let (bearer, request) = from_key(request)?;
        self.mint_key(&bearer, request).await.map(Response::new)
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Reply<ListKeysResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?;
        let page = Page::new(request.page_size, &request.page_token, ("keys", &tenant))?;
        let mut keys = self.keys_of(tenant.as_deref(), &page).await?;
        let next_page_token = page.finish(&mut keys, |key| key.id.clone());
        Ok(Response::new(ListKeysResponse { keys, next_page_token }))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Reply<RotateKeyResponse> {
        let (secret, (bearer, request)) = (crate::sign_in::shown(&request), from_key(request)?);
        self.require_own_secret(&secret).await?;
        self.rotate(&bearer, request).await.map(Response::new)
    }

    async fn get_own_key(&self, request: Request<GetOwnKeyRequest>) -> Reply<GetOwnKeyResponse> {
        Ok(Response::new(GetOwnKeyResponse { key: Some(from_key(request)?.0.0) }))
    }

    async fn create_sign_in_code(&self, request: Request<CreateSignInCodeRequest>) -> Reply<CreateSignInCodeResponse> {
        let (secret, (bearer, _)) = (crate::sign_in::shown(&request), from_key(request)?);
        self.require_own_secret(&secret).await?;
        self.mint_code(&bearer).await.map(Response::new)
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Reply<RevokeKeyResponse> {
        let (bearer, request) = from_key(request)?;
        Ok(Response::new(RevokeKeyResponse { sessions_closed: self.revoke(&bearer, &request.key_id).await? }))
    }
}

impl Registry {
    async fn tenant(&self, id: String) -> Result<Tenant> {
        let owner = super::owner(&self.pool, &id).await?;
        let switches: Vec<(String, bool)> =
            sqlx::query_as("SELECT capability, enabled FROM switches WHERE tenant = $1")
                .bind(&id)
                .fetch_all(&self.pool)
                .await
                .map_err(db_error)?;
        let enabled = switches.iter().map(|(capability, enabled)| (id_in(capability).to_owned(), *enabled)).collect();
        Ok(Tenant { id, owner: Some(owner), enabled })
    }

    /// Removes a role or a subject's registration, with its settings.
    async fn remove(&self, bearer: &Bearer, tenant: &str, scope: Scope) -> Result<()> {
        let tenant = bearer.manages(tenant)?;
        let (what, name, declared, sql) = match &scope {
            Scope::Role(name) => ("role", name, Declared::Role, "DELETE FROM roles WHERE tenant = $1 AND name = $2"),
            Scope::Subject(name) => {
                ("subject", name, Declared::Subject, "DELETE FROM subjects WHERE tenant = $1 AND subject = $2")
            }
        };
        let view = self.view(&tenant).await?;
        let mut transaction = self.begin_change(&tenant).await?;
        if sqlx::query(sql).bind(&tenant).bind(name).execute(&mut *transaction).await.map_err(db_error)?.rows_affected()
            == 0
        {
            let shared = declared == Declared::Role && view.roles.contains_key(name);
            let hint = if shared { format!("; it belongs to \"{SHARED_TENANT}\"") } else { String::new() };
            return Err(not_found(format!("`{tenant}` has no {what} `{name}`{hint}")));
        }
        if declared == Declared::Role
            && let Some(problem) = orphan(&mut *transaction, &tenant).await?
        {
            return Err(fail(Reason::Conflict, problem));
        }
        let entries =
            view.entries.iter().filter(|entry| entry.resolved && !entry.manifest().settings(declared).is_empty());
        let changes = entries.map(|entry| Change {
            capability: entry.declared.wire(),
            scope: Some(SettingsScope { scope: Some(scope.clone()) }),
            values_json: "{}".into(),
            replace: true,
            pointer: String::new(),
        });
        let as_owner = bearer.kind() == KeyKind::Owner;
        self.write_settings(WriteRequest {
            tenant: tenant.clone(),
            changes: changes.collect(),
            as_owner,
            ..Default::default()
        })
        .await?;
        let entry = audit::Entry::new(&format!("{what}.delete"), &tenant, bearer.id(), json!({what: name}));
        self.audit.record(&mut *transaction, entry).await?;
        self.commit_change(&tenant, transaction).await
    }
}
