//! The resources and prompts of a running child. They are never stored, since they may be one subject's, and end with it.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{cipher::sha256_hex, heavy, identity::Scope, patient};
use capmesh_proto::{
    common::v1::CallContext,
    supervisor::v1::{ReadListsRequest, ReadListsResponse, Target},
};
use prost::Message;
use serde_json::json;

use super::{Catalogue, Entry, Offers};

const READ_WAIT: Duration = Duration::from_secs(10);

impl Catalogue {
    /// `None` if no child runs for this context. It also takes note of other tools that the child has announced.
    pub async fn live_offers(
        &self,
        (entry, tenant): (&Entry, &Scope),
        target: Target,
        context: CallContext,
        polling: bool,
    ) -> Option<Arc<Offers>> {
        let (listed, personal) = (entry.listed.as_ref()?, target.personal);
        let CallContext { subject, owner, conversation_id, .. } = &context;
        let key = json!([tenant, entry.reference, entry.declared.version(), subject, owner, conversation_id]);
        let key = sha256_hex(key.to_string());
        let known = self.live.get(&key);
        let request = ReadListsRequest {
            target: Some(target),
            context: Some(context),
            listing_digest: listed.offered.listing.digest.clone(),
            offers_digest: known.iter().map(|known| known.digest.as_str()).collect(),
            polling,
        };
        let read = self.peers.supervisor(tenant, entry.id()).read_lists(patient(request, READ_WAIT)).await;
        let ReadListsResponse { offers, listing } = read.ok()?.into_inner();
        if let Some(listing) = listing {
            self.note_listing(entry, tenant, listing, personal).await.ok()?;
        }
        let given = offers?;
        if let Some(known) = known.filter(|known| known.digest == given.digest) {
            return Some(known);
        }
        heavy::begin_if_large(given.encoded_len()).await;
        let stored = &listed.accepted.listing;
        let lists = [
            (&given.resources_json, &stored.resources_json),
            (&given.resource_templates_json, &stored.resource_templates_json),
            (&given.prompts_json, &stored.prompts_json),
        ];
        let lists = lists.map(|(live, stored)| if live.is_empty() { stored.as_str() } else { live.as_str() });
        let offers = Arc::new(Offers::new(lists, given.digest.clone()));
        self.live.insert(&key, offers.clone(), tenant, offers.bytes);
        Some(offers)
    }
}
