//! Lists tenants, roles and subjects.

use capmesh_platform::{
    database::Sql,
    identity::Scope,
    ids::{CapabilityRef, plan_name},
    page::Page,
};
use capmesh_proto::registry::v1::*;
use sqlx::types::Json;

use super::{Registration, Tenants, policy, revisions};
use crate::{Result, catalogue::Grant, events::Endpoint};

impl Tenants {
    pub async fn tenant(&self, id: Scope) -> Result<Tenant> {
        let owner = self.owner(&id).await?;
        let switches: Vec<(CapabilityRef, bool)> =
            sqlx::query_as("SELECT capability, enabled FROM switches WHERE tenant = $1")
                .all(&self.pool, (&id,))
                .await?;
        let enabled = switches.iter().map(|(capability, enabled)| (capability.id().to_owned(), *enabled)).collect();
        let (plan, directory): (Option<String>, Option<CapabilityRef>) =
            sqlx::query_as("SELECT (lineage($1))[2], directory FROM tenants WHERE id = $1")
                .one(&self.pool, (&id,))
                .await?;
        let directory = directory.iter().map(CapabilityRef::id).collect();
        let plan = plan.as_deref().and_then(plan_name).unwrap_or_default().into();
        Ok(Tenant { id: id.to_string(), owner: Some(owner), enabled, plan, directory })
    }

    /// The revision is read first, so that it is never newer than the rest.
    pub async fn in_full(&self, id: Scope) -> Result<GetTenantResponse> {
        let revision = revisions::of_tenant(&self.pool, &id).await?;
        let (policy, webhooks) = (policy(&self.pool, &id).await?.wire(), Some(self.webhooks(&id).await?));
        Ok(GetTenantResponse { tenant: Some(self.tenant(id).await?), webhooks, revision, ..policy })
    }

    async fn webhooks(&self, tenant: &Scope) -> Result<Webhooks> {
        let rows = sqlx::query_as("SELECT name, events, sealed FROM webhooks WHERE tenant = $1 ORDER BY name");
        let rows: Vec<(String, Vec<String>, Vec<u8>)> = rows.all(&self.pool, (tenant,)).await?;
        if rows.is_empty() {
            return Ok(Webhooks::default());
        }
        let cipher = self.vault.for_opening(tenant).await?;
        let webhooks = rows.into_iter().map(|(name, events, sealed)| {
            let host = Endpoint::open(&cipher, &name, &sealed).and_then(|endpoint| Endpoint::host_of(&endpoint.url));
            Webhook { name, events, host: host.unwrap_or_default(), ..Default::default() }
        });
        Ok(Webhooks { webhooks: webhooks.collect() })
    }

    pub async fn list(&self, only: Option<Scope>, page: &Page) -> Result<ListTenantsResponse> {
        let mut ids: Vec<Scope> = sqlx::query_scalar(
            "SELECT id FROM tenants WHERE id = coalesce($1, id) AND id > $2 AND id NOT LIKE '*%' ORDER BY id LIMIT $3",
        )
        .all(&self.pool, (only, &page.after, page.limit()))
        .await?;
        let next_page_token = page.finish(&mut ids, Scope::to_string);
        let mut tenants = Vec::new();
        for id in ids {
            tenants.push(self.tenant(id).await?);
        }
        Ok(ListTenantsResponse { tenants, next_page_token })
    }

    pub async fn roles(&self, tenant: &Scope, page: &Page) -> Result<ListRolesResponse> {
        let view = self.catalogue.view(tenant).await?;
        let own: Vec<String> = sqlx::query_scalar("SELECT name FROM roles WHERE tenant = $1 AND tenant <> '*'")
            .all(&self.pool, (tenant,))
            .await?;
        let later = view.roles.iter().filter(|(name, _)| **name > page.after).take(page.size + 1);
        let mut roles: Vec<_> = later
            .map(|(name, role)| Role {
                name: name.clone(),
                shared: !own.contains(name),
                capabilities: role.grants.iter().flatten().map(Grant::to_string).collect(),
                permissions: role.permissions.clone().unwrap_or_default(),
                corpus_scope: role.corpus_scope.clone().map(Into::into),
                issued_by: role.issued_by.iter().flatten().map(|issuer| issuer.id().to_owned()).collect(),
                revision: revisions::of_role(role),
            })
            .collect();
        let next_page_token = page.finish(&mut roles, |role| role.name.clone());
        Ok(ListRolesResponse { roles, next_page_token })
    }

    pub async fn subjects(&self, tenant: &Scope, contains: &str, page: &Page) -> Result<ListSubjectsResponse> {
        self.owner(tenant).await?;
        let mut rows = sqlx::query_as::<_, (String, Vec<String>, Json<Vec<Grant>>, String)>(
            "SELECT subject, roles, deny, oauth_sub FROM subjects
             WHERE tenant = $1 AND subject > $2 AND strpos(lower(subject COLLATE \"default\"), lower($4)) > 0
             ORDER BY subject LIMIT $3",
        )
        .all(&self.pool, (tenant, &page.after, page.limit(), contains))
        .await?;
        let next_page_token = page.finish(&mut rows, |(subject, ..)| subject.clone());
        let subjects = rows.into_iter().map(|(subject, roles, Json(deny), oauth_sub)| {
            let registered = Registration { roles, deny, oauth_sub };
            let (revision, Registration { roles, deny, oauth_sub }) = (revisions::of_subject(&registered), registered);
            Subject { subject, roles, deny: deny.iter().map(Grant::to_string).collect(), oauth_sub, revision }
        });
        Ok(ListSubjectsResponse { subjects: subjects.collect(), next_page_token })
    }
}
