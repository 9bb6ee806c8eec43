//! Lists tenants, roles and subjects.

use capmesh_platform::{
    database::Sql,
    identity::Scope,
    ids::{CapabilityRef, plan_name},
    page::Page,
};
use capmesh_proto::registry::v1::*;
use sqlx::types::Json;

use super::Tenants;
use crate::{Result, catalogue::Grant};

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
            })
            .collect();
        let next_page_token = page.finish(&mut roles, |role| role.name.clone());
        Ok(ListRolesResponse { roles, next_page_token })
    }

    pub async fn subjects(&self, tenant: &Scope, page: &Page) -> Result<ListSubjectsResponse> {
        self.owner(tenant).await?;
        let mut rows = sqlx::query_as::<_, (String, Vec<String>, Json<Vec<Grant>>, String)>(
            "SELECT subject, roles, deny, oauth_sub FROM subjects
             WHERE tenant = $1 AND subject > $2 ORDER BY subject LIMIT $3",
        )
        .all(&self.pool, (tenant, &page.after, page.limit()))
        .await?;
        let next_page_token = page.finish(&mut rows, |(subject, ..)| subject.clone());
        let subjects = rows.into_iter().map(|(subject, roles, deny, oauth_sub)| Subject {
            oauth_sub,
            subject,
            roles,
            deny: deny.iter().map(Grant::to_string).collect(),
        });
        Ok(ListSubjectsResponse { subjects: subjects.collect(), next_page_token })
    }
}
