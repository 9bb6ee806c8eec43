//! Tries a new version of a server that takes secrets with those of a tenant, before it replaces the old one.

use std::time::Duration;

use capmesh_platform::{
    capability::{Declared, origin_name},
    database::Sql,
    error::{Reason, fail, reason_of},
    identity::Scope,
    ids::plan_name,
};
use capmesh_proto::{common::v1::Capability, config::v1::RenderSecretsRequest, supervisor::v1::Target};
use tokio::time::timeout;

use super::{
    Catalogue,
    admit::{Candidate, Trouble},
};
use crate::Result;

/// Of those for which the old version has started.
const TENANTS_TRIED: i64 = 3;
/// For a place among the tenant's children, and the start.
const TRY_WAIT: Duration = Duration::from_secs(60);

impl Catalogue {
    /// For a tenant's own capability.
    pub(super) async fn try_for_owner(&self, tenant: &Scope, plan: &str, declared: &Declared) -> Result<()> {
        match self.target_of(declared, tenant, plan).await? {
            Some(target) => self.describe(declared, target, tenant).await,
            None => Ok(()),
        }
    }

    /// For the operator's capabilities. It fails if the new version starts for none of the tenants that are tried,
    /// while the old one does for one of them. So a token that has run out keeps no upgrade back.
    pub(super) async fn try_upgrade(&self, Candidate { slot, declared: new, .. }: &Candidate) -> Result<(), Trouble> {
        if new.manifest.transport.secrets.is_empty() {
            return Ok(());
        }
        let users = sqlx::query_as(
            "SELECT l.tenant, (lineage(l.tenant))[2], version, c.manifest FROM capabilities c JOIN listings l USING (version)
             WHERE (c.origin, c.tenant, c.source, c.id) = ($1, '', $2, $3) AND version <> $4 AND l.with_secrets AND l.tenant <> ''
             ORDER BY l.updated_at DESC LIMIT $5",
        );
        let users: Vec<(Scope, Option<String>, String, String)> = users
            .all(&self.pool, (origin_name(slot.origin), &slot.source, &new.key.id, new.version(), TENANTS_TRIED))
            .await?;
        let mut verdict = Ok(());
        for (tenant, plan, version, manifest_json) in users {
            let plan = plan.as_deref().and_then(plan_name).unwrap_or_default();
            let old = Declared::from_wire(Some(Capability { version, manifest_json, ..new.key.clone().into() }))?;
            match self.starts(new, &tenant, plan).await {
                Ok(true) => return Ok(()),
                Err(Trouble::Outage(cause)) => return Err(Trouble::Outage(cause)),
                Err(trouble) if matches!(self.starts(&old, &tenant, plan).await, Ok(true)) => verdict = Err(trouble),
                Ok(false) | Err(_) => {}
            }
        }
        verdict
    }

    /// False if there is nothing to try it with, or the try says nothing about the server. So a tenant that is busy, or
    /// has another trouble of its own, keeps no upgrade back.
    async fn starts(&self, declared: &Declared, tenant: &Scope, plan: &str) -> Result<bool, Trouble> {
        let tried = async {
            let Some(target) = self.target_of(declared, tenant, plan).await? else { return Ok(false) };
            self.ask_fresh_child(&declared.key.id, target, tenant).await.map(|_| true)
        };
        let late = |_| Err(fail(Reason::Timeout, format!("no answer within {TRY_WAIT:?}")));
        match timeout(TRY_WAIT, tried).await.unwrap_or_else(late).map_err(Trouble::from) {
            Err(Trouble::Outage(cause)) if reason_of(&cause).is_some_and(|it| it != Reason::ServiceUnavailable) => {
                tracing::warn!(capability = declared.key.id, %tenant, cause = cause.message(), "not tried");
                Ok(false)
            }
            verdict => verdict,
        }
    }

    /// `None` if it takes no secrets, or the tenant lacks one.
    async fn target_of(&self, declared: &Declared, tenant: &Scope, plan: &str) -> Result<Option<Target>> {
        if declared.manifest.transport.secrets.is_empty() {
            return Ok(None);
        }
        let (capability, tenant, plan) = (declared.wire(), tenant.to_string(), plan.into());
        let request = RenderSecretsRequest { capability: capability.clone(), tenant, plan, ..Default::default() };
        let found = self.peers.config().render_secrets(request).await?.into_inner();
        let target = Target { capability, secrets: found.rendered, redact: found.plain, ..Target::default() };
        Ok(Some(target).filter(|target| !target.secrets.is_empty()))
    }
}
