//! What the settings mean for one session before one capability: its secrets, limits and hosts.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{error::internal, json};
use capmesh_proto::{
    common::v1::{CallContext, QuotaLimit},
    config::v1::{Refusal, RenderSecretsRequest, RenderSecretsResponse, ResolveRequest},
    quota::v1::ReserveRequest,
    supervisor::v1::Target,
};
use prost::Message;
use tonic::{Response, Status};

use super::Gate;
use crate::Result;

const SECRETS: &str = "secrets";

impl Gate<'_> {
    /// What the supervisor runs for this session. Ask only once the dependencies are met.
    pub async fn target(&self) -> Result<Target> {
        let RenderSecretsResponse { rendered, plain, personal, .. } =
            self.secrets().await?.as_deref().cloned().unwrap_or_default();
        let egress = self.egress().await?;
        Ok(Target { capability: self.entry.declared.wire(), secrets: rendered, redact: plain, personal, egress })
    }

    pub async fn context_with_limits(&self) -> Result<CallContext> {
        Ok(CallContext { limits: self.limits().await?.to_vec(), limits_known: true, ..self.context() })
    }

    pub async fn limits(&self) -> Result<&[QuotaLimit]> {
        if self.entry.manifest().quotas.is_empty() {
            return Ok(&[]);
        }
        // A reservation of nothing gives the limits.
        let ask = || async {
            let (capability, context, none) =
                (self.entry.declared.wire(), Some(self.context()), Some(Default::default()));
            let request = ReserveRequest { capability, context, ttl: none, wait: none, ..Default::default() };
            self.sessions.peers.quota().reserve(request).await
        };
        let read = self
            .limits
            .get_or_init(|| Box::pin(self.kept("quota", self.session.role_values(self.entry), ask, |_| None)));
        read.await.as_ref().map(|answer| &*answer.limits).map_err(Status::clone)
    }

    /// `None` for a capability that takes none.
    pub(super) async fn secrets(&self) -> Result<Option<Arc<RenderSecretsResponse>>> {
        if self.entry.manifest().transport.secrets.is_empty() {
            return Ok(None);
        }
        if let Some(renewed) = self.renewed.lock().clone() {
            return Ok(Some(renewed));
        }
        let read = self
            .secrets
            .get_or_init(|| Box::pin(self.kept(SECRETS, self.handed_over(), || self.render(None), token_life)));
        read.await.clone().map(Some)
    }

    /// Asks past the cache, since the server has refused the token that was in it.
    pub(super) async fn render_anew(&self, refusal: Refusal) -> Result<()> {
        let renewed = self.render(Some(refusal)).await.map_err(|cause| self.unreadable(SECRETS, &cause))?;
        self.sessions.catalogue.invalidate_answer(&self.session.tenant, &self.question(SECRETS, self.handed_over()));
        *self.renewed.lock() = Some(Arc::new(renewed.into_inner()));
        Ok(())
    }

    fn handed_over(&self) -> &str {
        self.session.secrets.get(&self.entry.reference).map_or("", String::as_str)
    }

    async fn render(&self, refusal: Option<Refusal>) -> Result<Response<RenderSecretsResponse>> {
        let request = RenderSecretsRequest {
            capability: self.entry.declared.wire(),
            tenant: self.session.tenant.to_string(),
            subject: self.session.subject.to_string(),
            sealed: hex::decode(self.handed_over()).map_err(internal)?,
            owner: self.session.owner,
            refusal,
            plan: self.entry.policy.plan.clone(),
        };
        self.sessions.peers.config().render_secrets(request).await
    }

    /// The hosts that the tenant's settings add to `sandbox.egress`.
    async fn egress(&self) -> Result<Vec<String>> {
        if self.entry.manifest().egress_settings().next().is_none() {
            return Ok(Vec::new());
        }
        let ask = || async {
            let request = ResolveRequest { capability: self.entry.declared.wire(), context: Some(self.context()) };
            self.sessions.peers.config().resolve(request).await
        };
        let resolved = Box::pin(self.kept("settings", self.session.role_values(self.entry), ask, |_| None)).await?;
        let values = json::object("the settings", &resolved.values_json, usize::MAX)?;
        let lists = self.entry.manifest().egress_settings().filter_map(|setting| values.get(&setting.key)?.as_array());
        Ok(lists.flatten().filter_map(|host| host.as_str().map(str::to_owned)).collect())
    }

    /// Sessions of one subject share the answer, if what is `frozen` in them is the same.
    fn question<'q>(&'q self, what: &'q str, frozen: &'q str) -> [&'q str; 5] {
        [what, &self.entry.reference, self.entry.declared.version(), self.session.holder(), frozen]
    }

    async fn kept<T: Message + 'static, F: Future<Output = Result<Response<T>>>>(
        &self,
        what: &str,
        frozen: &str,
        ask: impl FnOnce() -> F,
        fresh_for: fn(&T) -> Option<Duration>,
    ) -> Result<Arc<T>> {
        let (session, question) = (self.session, self.question(what, frozen));
        let answer = self.sessions.catalogue.by_settings(
            &session.tenant,
            &question,
            || async { Box::pin(ask()).await.map(Response::into_inner) },
            fresh_for,
        );
        answer.await.map_err(|cause| self.unreadable(what, &cause))
    }
}

fn token_life(secrets: &RenderSecretsResponse) -> Option<Duration> {
    secrets.access.as_ref()?.fresh_for?.try_into().ok()
}
