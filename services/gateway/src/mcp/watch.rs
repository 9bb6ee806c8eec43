//! `list_changed`: tells a client when its tools, resources or prompts have changed.
//!
//! A list depends on switches, accounts, quotas and running servers, and no one event covers those. So a watch asks the
//! registry for the lists' hashes, again and again.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    error::{Reason, reason_of},
    shares::{Bounds, Share, Shares},
};
use capmesh_proto::registry::v1::ListHashes;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Exchange, Peer, message::*};
use crate::{Result, access::Access, raw::Object};

pub const LISTS: [&str; 3] = ["tools", "resources", "prompts"];
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const WHAT: &str = "clients that listen for changes";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows by this much with each watch of the same tenant, and of any. That bounds the checks in a second.
const TENANT_STEP: Duration = Duration::from_millis(50);
const COMMON_STEP: Duration = Duration::from_millis(10);
/// As much of a hash as is compared.
const HASH_CHARS: usize = 16;

/// All those of one process.
pub struct Watches {
    by_tenant: Shares,
    by_key: Shares,
    /// Ends them all.
    pub closing: CancellationToken,
}

impl Default for Watches {
    fn default() -> Self {
        Self {
            by_tenant: Shares::new(Bounds::per_tenant(WHAT, 256, 1024)),
            by_key: Shares::new(Bounds { per: "key", ..Bounds::per_tenant(WHAT, 32, usize::MAX) }),
            closing: CancellationToken::new(),
        }
    }
}

pub struct Watch {
    access: Access,
    capability_id: String,
    watches: Arc<Watches>,
    places: [Share; 2],
    /// The hashes of [`LISTS`] that the client has been told of.
    known: [String; 3],
    revision: String,
    /// When every session from before the tenant's last change will have been replaced, on every replica.
    renew_at: Option<Instant>,
}

impl Peer {
    /// Notices what changes from now on.
    pub async fn watch(&self) -> Result<Watch> {
        let Self { access, capability_id, watches, key_id, .. } = self.clone();
        let places = [watches.by_tenant.take(&Account::current().party, 1)?, watches.by_key.take(&key_id, 1)?];
        let hashes = access.list_hashes(&capability_id, true).await?;
        // This session may be from before a change itself.
        let renew_at = Some(Instant::now() + access.session_age());
        Ok(Watch {
            access,
            capability_id,
            watches,
            places,
            known: shortened(&hashes),
            revision: hashes.revision,
            renew_at,
        })
    }
}

impl Watch {
    /// As the id of an event, it lets a client that reconnects hear of what has changed in between.
    pub fn position(&self) -> String {
        self.known.join(".")
    }

    /// Ignores any text but a [`Self::position`].
    pub fn go_back_to(&mut self, position: &str) {
        if let Ok(known) = Vec::from_iter(position.split('.').map(String::from)).try_into() {
            self.known = known;
        }
    }

    /// The names of the next lists to change. `None` once the credential no longer holds, or the process is ending.
    pub async fn changes(&mut self) -> Option<Vec<&'static str>> {
        let closing = self.watches.closing.clone();
        closing.run_until_cancelled(self.poll()).await.flatten()
    }

    async fn poll(&mut self) -> Option<Vec<&'static str>> {
        loop {
            let (all, tenant) = (&self.watches.by_tenant, self.places[0].party());
            sleep(SHORTEST_PAUSE.max(TENANT_STEP * all.held_by(tenant) as u32).max(COMMON_STEP * all.total() as u32))
                .await;
            let renew = self.renew_at.is_some_and(|time| time <= Instant::now());
            let hashes = match self.access.list_hashes(&self.capability_id, renew).await {
                Ok(hashes) => hashes,
                Err(refusal) => match reason_of(&refusal) {
                    Some(
                        Reason::Unauthenticated | Reason::SessionExpired | Reason::PermissionDenied | Reason::NotFound,
                    ) => {
                        return None;
                    }
                    _ => continue,
                },
            };
            self.renew_at.take_if(|_| renew);
            if hashes.revision != self.revision && self.renew_at.is_none() {
                (self.revision, self.renew_at) =
                    (hashes.revision.clone(), Some(Instant::now() + self.access.session_age()));
            }
            let before = std::mem::replace(&mut self.known, shortened(&hashes));
            let changed = (0..LISTS.len()).filter(|list| before[*list] != self.known[*list]).map(|list| LISTS[list]);
            if before != self.known {
                return Some(changed.collect());
            }
        }
    }
}

impl Exchange {
    /// `subscriptions/listen`, of 2026-07-28. Its response ends the subscription.
    pub async fn listen(&self) -> Result<Object, Error> {
        let asked = self.request.params.get::<Value>("notifications").filter(Value::is_object);
        let asked = asked.ok_or_else(|| Error::new(INVALID_PARAMS, "`notifications` must be an object"))?;
        let field = |list: &str| format!("{list}ListChanged");
        let wanted: Map<_, _> =
            LISTS.into_iter().map(field).filter(|name| asked[name] == true).map(|name| (name, true.into())).collect();
        let (mut watch, meta) = (self.peer.watch().await?, json!({SUBSCRIPTION_KEY: self.request.id}));
        let acknowledged = json!({"_meta": meta, "notifications": wanted});
        // A client that has gone ends the request by itself.
        let _ = self.out.send(Outgoing::interim(None, "notifications/subscriptions/acknowledged", acknowledged)).await;
        while !wanted.is_empty()
            && let Some(lists) = watch.changes().await
        {
            for list in lists.into_iter().filter(|list| wanted.contains_key(&field(list))) {
                let _ = self.out.send(notification(list, json!({"_meta": meta}))).await;
            }
        }
        Ok(Object::default().with("_meta", meta))
    }
}

pub fn notification(list: &str, params: Value) -> Outgoing {
    Outgoing::interim(None, &format!("notifications/{list}/list_changed"), params)
}

fn shortened(hashes: &ListHashes) -> [String; 3] {
    [&hashes.tools, &hashes.resources, &hashes.prompts].map(|hash| hash.chars().take(HASH_CHARS).collect())
}
