//! The one decision behind listing, calling and explaining: exists, enabled, acl, dependencies and quota.
//!
//! Each term is `Ok`, or the refusal that a call gets. A term that cannot be read is CHECK_FAILED.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capmesh_manifest::Acl;
use capmesh_platform::error::{Reason, fail};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    config::v1::RenderSecretsResponse,
    hostdesk::v1::CheckRequirementsRequest,
    quota::v1::{MeasureRequest, ReserveResponse},
    registry::v1::CapabilityState,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::Status;

use super::{Session, Sessions};
use crate::{
    Result,
    catalogue::{Entry, Grant, Tool},
    outcome::reason,
    reader::Reader,
};

/// One session before one capability. What it reads from other services, it reads once.
///
/// Where a method takes no tool, it judges the capability as a whole.
pub struct Gate<'a> {
    pub(super) sessions: &'a Sessions,
    pub session: &'a Session,
    pub entry: &'a Entry,
    unmet: OnceCell<Result<BTreeMap<String, String>>>,
    pub(super) secrets: OnceCell<Result<Arc<RenderSecretsResponse>>>,
    /// Takes the place of `secrets` once the server has refused their token.
    pub(super) renewed: Mutex<Option<Arc<RenderSecretsResponse>>>,
    quotas: OnceCell<Result<Vec<QuotaState>>>,
    pub(super) limits: OnceCell<Result<Arc<ReserveResponse>>>,
}

impl Sessions {
    pub fn gate<'a>(&'a self, session: &'a Session, entry: &'a Entry) -> Gate<'a> {
        let (unmet, secrets, renewed, quotas, limits) = Default::default();
        Gate { sessions: self, session, entry, unmet, secrets, renewed, quotas, limits }
    }
}

impl<'a> Gate<'a> {
    pub fn tools(&self) -> &'a [Tool] {
        self.entry.tools(self.session.audience())
    }

    pub fn context(&self) -> CallContext {
        self.session.context(self.entry)
    }

    /// All terms, in the order in which a call meets them.
    pub async fn decide(&self, tool: Option<&Tool>) -> Result<()> {
        self.admit(tool)?;
        self.dependencies(tool).await?;
        // Only a call needs the server of a tool that the manifest describes.
        if self.entry.listed.is_some() || tool.is_none_or(|tool| tool.live.is_none()) {
            self.available(tool).await?;
        }
        self.quota(tool).await
    }

    /// The terms that need no other service.
    pub fn admit(&self, tool: Option<&Tool>) -> Result<()> {
        self.enabled()?;
        self.exists(tool)?;
        self.acl(tool)?;
        self.rules(tool).admit()
    }

    pub fn enabled(&self) -> Result<()> {
        if self.entry.enabled {
            return Ok(());
        }
        Err(fail(Reason::CapabilityDisabled, format!("`{}` is switched off for this tenant", self.entry.id())))
    }

    pub fn exists(&self, tool: Option<&Tool>) -> Result<()> {
        match tool {
            Some(tool) if tool.live.is_none() && self.entry.listed.is_some() => Err(fail(
                Reason::UnknownTool,
                format!("the manifest of `{}` names `{}`, but its server has none", self.entry.id(), tool.server_name),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the session may know of one of the capability's items.
    pub fn has_item(&self, name: &str) -> bool {
        let (session, entry) = (self.session, self.entry);
        let named = |list: &[Grant]| list.iter().any(|grant| grant.covers_item(entry, name));
        session.owner || !named(&session.deny) && (entry.manifest().acl == Acl::Always || named(&session.grants))
    }

    /// Whether the session is granted the capability or any of its tools.
    pub fn granted(&self) -> bool {
        self.entry.enabled && (self.acl(None).is_ok() || self.tools().iter().any(|tool| self.acl(Some(tool)).is_ok()))
    }

    /// False only if nothing of the capability is granted. Unlike [`Self::granted`], it looks at no tool.
    pub fn may_be_granted(&self) -> bool {
        let (session, entry) = (self.session, self.entry);
        let is_named = || session.grants.iter().any(|grant| grant.capability == entry.reference);
        let is_open = session.owner || entry.manifest().acl == Acl::Always;
        entry.enabled && session.options.includes(entry) && (is_open || is_named())
    }

    pub async fn dependencies(&self, tool: Option<&Tool>) -> Result<()> {
        let mut lacking = Vec::new();
        for requirement in
            self.entry.manifest().requires.iter().chain(tool.iter().flat_map(|tool| &tool.rules.requires))
        {
            lacking.extend(self.unmet().await?.get(requirement).map(|why| format!("`{requirement}`: {why}")));
        }
        lacking.extend(self.secrets().await?.iter().flat_map(|secrets| secrets.missing.clone()));
        if lacking.is_empty() {
            return self.connected().await;
        }
        Err(fail(Reason::DependencyUnmet, format!("`{}` lacks a dependency: {}", self.entry.id(), lacking.join("; "))))
    }

    /// Whether there is a server to call, and a tool as it was accepted. Any key may get the refusal.
    pub async fn available(&self, tool: Option<&Tool>) -> Result<()> {
        let (entry, origin) = (self.entry, self.entry.declared.key.origin);
        let unavailable =
            |why: &str| fail(Reason::CapabilityUnavailable, format!("`{}` is unavailable: {why}", entry.id()));
        if entry.resolved && entry.listed.is_none() && entry.awaits_secrets() {
            let listed = Box::pin(self.list_with_secrets()).await;
            listed.map_err(|refusal| Reader::Tenant.refusal(origin, refusal))?;
        }
        if !entry.resolved || entry.listed.is_none() {
            let problem = if entry.problem.is_empty() { "it is still loading" } else { &entry.problem };
            return Err(unavailable(&Reader::Tenant.problem(origin, problem)));
        }
        let Some(tool) = tool else { return Ok(()) };
        if tool.withheld {
            return Err(withheld(entry, tool));
        }
        if let Some(name) = &tool.misnamed {
            let own = &tool.server_name;
            return Err(unavailable(&format!("its manifest has rules for `{name}`; write the server's name, `{own}`")));
        }
        tool.live.as_ref().and_then(|live| live.fault()).map_or(Ok(()), |fault| Err(unavailable(fault)))
    }

    /// For listing and explaining. A call asks the quota service to reserve instead, which is exact.
    pub async fn quota(&self, tool: Option<&Tool>) -> Result<()> {
        let quotas = self.entry.manifest().quotas.iter();
        let gating = quotas.filter(|quota| tool.is_some_and(|tool| quota.gates(&tool.server_name)));
        // A tool that no quota gates needs no count, but its call still needs the limits, since they bound its writes.
        self.limits().await?;
        for quota in gating {
            let state = self.quotas().await?.iter().find(|state| state.name == quota.name);
            if let Some(state) = state.filter(|state| state.remaining.is_some_and(|left| left <= 0)) {
                let message = format!("the quota `{}` is spent: {} of {} used", state.name, state.used, state.limit());
                return Err(fail(Reason::QuotaExhausted, message));
            }
        }
        Ok(())
    }

    pub async fn quotas(&self) -> Result<&Vec<QuotaState>> {
        let read = self.quotas.get_or_init(|| async {
            if self.entry.manifest().quotas.is_empty() {
                return Ok(Vec::new());
            }
            let request = MeasureRequest {
                capability: self.entry.declared.wire(),
                context: Some(self.context_with_limits().await?),
            };
            let response = Box::pin(self.sessions.peers.quota().measure(request)).await;
            response.map(|response| response.into_inner().quotas).map_err(|cause| self.unreadable("quota", &cause))
        });
        read.await.as_ref().map_err(Status::clone)
    }

    /// Takes the states that charging or settling a call gave, in place of reading them.
    pub fn learn_quotas(&self, quotas: Vec<QuotaState>) {
        let _ = self.quotas.set(Ok(quotas));
    }

    pub(super) async fn list_with_secrets(&self) -> Result<()> {
        let (catalogue, declared, tenant) = (&self.sessions.catalogue, &self.entry.declared, &self.session.tenant);
        self.with_token(|| async { catalogue.list_with_secrets(declared, tenant, self.target().await?).await }).await
    }

    /// `likely` is tried first, which spares a look at the other tools if it can be used.
    pub async fn state(&self, likely: Option<&Tool>) -> CapabilityState {
        let mut refusals = Vec::new();
        if likely.is_none() || self.decide(likely).await.is_err() {
            refusals = Box::pin(self.refusals()).await;
        }
        // A tool that was never granted says less about the capability than one that was.
        let refusal = refusals.into_iter().min_by_key(|(not_admitted, _)| *not_admitted).map(|(_, refusal)| refusal);
        let exposed = refusal.is_none();
        let quotas = if exposed || self.granted() { self.quotas().await.cloned() } else { Ok(Vec::new()) };
        let refusal = refusal.or_else(|| quotas.as_ref().err().cloned());
        CapabilityState {
            id: self.entry.id().into(),
            exposed,
            // No number would say that there is no limit.
            quota_remaining: quotas
                .as_ref()
                .map_or(Some(0), |all| all.iter().filter_map(|quota| quota.remaining).min()),
            quotas: quotas.unwrap_or_default(),
            reason: refusal.as_ref().map(reason).unwrap_or_default().into(),
            detail: refusal.as_ref().map(Status::message).unwrap_or_default().into(),
            instructions: String::new(),
        }
    }

    /// Each tool's refusal, and whether it is not even admitted. Empty if any tool can be used.
    async fn refusals(&self) -> Vec<(bool, Status)> {
        let own: Vec<_> = self.tools().iter().filter(|tool| tool.reaches).map(Some).collect();
        let mut refusals = Vec::new();
        for tool in if own.is_empty() { vec![None] } else { own } {
            let Err(refusal) = self.decide(tool).await else { return Vec::new() };
            refusals.push((self.admit(tool).is_err(), refusal));
        }
        refusals
    }

    /// Logs why a term could not be read, and closes the gate.
    pub fn unreadable(&self, what: &str, cause: &Status) -> Status {
        let (capability, tenant, subject) = (self.entry.id(), &**self.session.tenant, &*self.session.subject);
        tracing::error!(capability, tenant, subject, cause = cause.message(), "cannot read {what}");
        fail(Reason::CheckFailed, format!("the {what} of `{capability}` could not be read"))
    }

    async fn unmet(&self) -> Result<&BTreeMap<String, String>> {
        let read = self.unmet.get_or_init(|| async {
            let per_tool = self.tools().iter().flat_map(|tool| &tool.rules.requires);
            let all: BTreeSet<_> = self.entry.manifest().requires.iter().chain(per_tool).cloned().collect();
            let request = CheckRequirementsRequest {
                tenant: self.session.tenant.to_string(),
                requirements: all.into_iter().collect(),
            };
            let response = Box::pin(self.sessions.peers.hostdesk().check_requirements(request)).await;
            response.map(|response| response.into_inner().unmet).map_err(|cause| self.unreadable("connectors", &cause))
        });
        read.await.as_ref().map_err(Status::clone)
    }
}

pub fn withheld(entry: &Entry, tool: &Tool) -> Status {
    let (id, name) = (entry.id(), &tool.server_name);
    fail(
        Reason::ToolWithheld,
        format!("`{id}` changed `{name}` after it was installed; `capmesh accept {id}` releases it"),
    )
}
