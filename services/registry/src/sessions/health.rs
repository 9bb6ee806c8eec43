//! Whether the servers that take secrets work for a tenant. The catalogue cannot tell, since it starts them without any.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account,
    error::{Reason, reason_of},
    identity::Scope,
};
use capmesh_proto::registry::v1::{CapabilityInfo, CapabilityStatus};
use futures::future::join_all;
use tokio::time::timeout;

use super::{Session, Sessions};
use crate::{Result, catalogue::Entry, reader::Reader};

/// A slower start goes on, and a later request learns how it ended.
const TRY_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Finding {
    missing_secrets: Vec<String>,
    failure: Option<String>,
}

impl Sessions {
    /// As the catalogue gives them, once each server that waits for the tenant's secrets has been tried with them.
    pub async fn infos(
        self: &Arc<Self>,
        tenant: &Scope,
        only: Option<&str>,
        reader: Reader,
    ) -> Result<Vec<CapabilityInfo>> {
        let view = self.catalogue.view(tenant).await?;
        let is_wanted = |entry: &Entry| {
            let takes_secrets = entry.resolved && !entry.manifest().transport.secrets.is_empty();
            takes_secrets && !tenant.is_shared() && only.is_none_or(|only| only == entry.id())
        };
        let tries = view.entries.iter().enumerate().filter(|(_, entry)| is_wanted(entry)).map(async |(at, entry)| {
            let (sessions, view) = (self.clone(), view.clone());
            let examine = async move { sessions.examine(&view.tenant, &view.entries[at]).await };
            let finding = timeout(TRY_WAIT, tokio::spawn(account::inherit(examine))).await;
            (entry.id(), finding.ok().and_then(Result::ok).unwrap_or_default())
        });
        let findings = join_all(tries).await;
        let mut infos = self.catalogue.infos(tenant, only, reader).await?;
        for (id, Finding { missing_secrets, failure }) in findings {
            let Some(info) = infos.iter_mut().find(|info| info.id == id && info.reach.is_some()) else { continue };
            info.missing_secrets = missing_secrets;
            if let Some(cause) = failure {
                info.set_status(CapabilityStatus::Unavailable);
                info.problem = reader.problem(info.origin(), &cause);
            }
        }
        Ok(infos)
    }

    async fn examine(&self, tenant: &Scope, entry: &Entry) -> Finding {
        let anonymous = Session { tenant: tenant.clone(), ..Session::default() };
        let gate = self.gate(&anonymous, entry);
        let Ok(Some(secrets)) = gate.secrets().await else { return Finding::default() };
        let mut finding = Finding { missing_secrets: secrets.missing.clone(), failure: None };
        if entry.enabled && entry.awaits_secrets() && !secrets.rendered.is_empty() {
            let failure = gate.list_with_secrets().await.err().filter(|cause| {
                matches!(reason_of(cause), Some(Reason::CapabilityUnavailable | Reason::CredentialsRejected))
            });
            finding.failure = failure.map(|cause| cause.message().into());
        }
        finding
    }
}
