//! The embeddings of a tenant's tools, from its own endpoint. A search goes on without them whenever they are not at hand.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    cache::Cache,
    error::{Reason, fail, reason_of},
    heavy,
    shares::{Bounds, Shares},
};
use capmesh_proto::hostdesk::v1::{EmbedRequest, EmbedResponse};
use capmesh_search::Vectors;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::{key, with_documents};
use crate::{Base, Result, peers::Peers, sessions::Gate};

/// For the query's embedding, and again for those of tools that are new.
const WAIT: Duration = Duration::from_secs(2);
/// How long a tenant is not asked again: one that has no endpoint, and one whose endpoint has failed.
const PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];
/// The smallest limit among the usual servers.
const TEXTS_PER_REQUEST: usize = 32;
const CACHE_BYTES: usize = 512 << 20;
/// Tools times dimensions. It is half of a tenant's part of the cache, beyond which each search would embed them anew.
const MAX_NUMBERS: usize = CACHE_BYTES / 16;
const FILLING: Bounds = Bounds::per_tenant("tenants whose tools are being embedded", 1, 16);

pub(super) struct Embeddings {
    peers: Peers,
    lifecycle: Lifecycle,
    /// By tenant, model and [`key`].
    vectors: Cache<Arc<Vectors>>,
    /// By tenant: until when.
    paused: Cache<Instant>,
    filling: Shares,
}

pub(super) struct Embedded {
    pub query: Vec<f32>,
    /// For each gate.
    pub tools: Vec<Arc<Vectors>>,
}

impl Embeddings {
    pub fn new(base: &Base) -> Arc<Self> {
        let (peers, lifecycle, filling) = (base.peers.clone(), base.lifecycle.clone(), Shares::new(FILLING));
        Arc::new(Self { peers, lifecycle, vectors: Cache::new(CACHE_BYTES), paused: Cache::new(8 << 20), filling })
    }

    pub async fn of(self: &Arc<Self>, tenant: &str, query: &str, gates: &[Gate<'_>]) -> Option<Embedded> {
        if self.paused.get(tenant).is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let asked = timeout(WAIT, self.embed(tenant, vec![query.into()])).await;
        let asked = asked.unwrap_or_else(|_| Err(fail(Reason::Timeout, format!("no answer within {WAIT:?}"))));
        let EmbedResponse { model, mut embeddings } = asked.map_err(|cause| self.pause(tenant, &cause)).ok()?;
        let query = embeddings.pop()?.values;
        if gates.iter().map(|gate| gate.tools().len()).sum::<usize>() * query.len() > MAX_NUMBERS {
            self.pause(tenant, &fail(Reason::LimitExceeded, "the tenant has too many tools for so many dimensions"));
            return None;
        }
        let keys = Vec::from_iter(gates.iter().map(|gate| format!("{tenant} {model} {} {}", query.len(), key(gate))));
        let known = || keys.iter().map(|key| self.vectors.get(key)).collect::<Option<Vec<_>>>();
        if let Some(tools) = known() {
            return Some(Embedded { query, tools });
        }
        let turn = self.filling.take(tenant, 1).ok()?;
        heavy::begin().await;
        let missing = keys.iter().zip(gates).filter(|(key, _)| self.vectors.get(key).is_none());
        let texts = |gate| with_documents(gate, |documents| Vec::from_iter(documents.iter().map(|each| each.text())));
        let missing = Vec::from_iter(missing.map(|(key, gate)| (key.clone(), texts(gate))));
        let (this, own, dimensions, (done, filled)) =
            (self.clone(), tenant.to_owned(), query.len(), tokio::sync::oneshot::channel::<()>());
        self.lifecycle.spawn_until_stopped(Account::of_calls(tenant).scope(heavy::task(async move {
            if let Err(cause) = this.fill(&own, (&model, dimensions), missing).await {
                this.pause(&own, &cause);
            }
            drop((turn, done));
        })));
        let _ = timeout(WAIT, filled).await;
        Some(Embedded { query, tools: known()? })
    }

    pub fn forget(&self, tenant: &str) {
        self.vectors.forget(tenant);
    }

    async fn fill(
        &self,
        tenant: &str,
        (model, dimensions): (&str, usize),
        missing: Vec<(String, Vec<String>)>,
    ) -> Result<()> {
        let unfit = |problem: String| fail(Reason::CheckFailed, problem);
        for (key, texts) in missing {
            let mut vectors = Vectors::new(dimensions);
            for texts in texts.chunks(TEXTS_PER_REQUEST) {
                let answer = self.embed(tenant, texts.into()).await?;
                if answer.model != model {
                    return Err(unfit("the connector has changed meanwhile".into()));
                }
                answer.embeddings.iter().try_for_each(|each| vectors.push(&each.values)).map_err(unfit)?;
            }
            let bytes = vectors.bytes();
            self.vectors.insert(&key, vectors.into(), tenant, bytes);
        }
        Ok(())
    }

    async fn embed(&self, tenant: &str, texts: Vec<String>) -> Result<EmbedResponse> {
        Ok(self.peers.hostdesk().embed(EmbedRequest { tenant: tenant.into(), texts }).await?.into_inner())
    }

    fn pause(&self, tenant: &str, cause: &Status) {
        let has_failed = reason_of(cause) != Some(Reason::DependencyUnmet);
        if has_failed {
            tracing::warn!(tenant, cause = cause.message(), "tools are searched without embeddings");
        }
        self.paused.insert(tenant, Instant::now() + PAUSES[usize::from(has_failed)], tenant, 0);
    }
}
