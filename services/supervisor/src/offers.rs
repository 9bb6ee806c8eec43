//! What running children offer beyond their stored listing: changed lists, and the links in their results.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use capmesh_platform::{cache::Cache, cipher::sha256_hex, heavy};
use capmesh_proto::{
    common::v1::CallContext,
    supervisor::v1::{Offers, ReadListsResponse, SurveyResponse},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::{
    child::{RELIST_WAIT, REMOTE_LIST_AGE},
    mcp::listing,
    pool::{Lease, Pool},
    resume::whose,
    spec::Spec,
};

/// In place of [`REMOTE_LIST_AGE`], for a client that only waits for changes.
const POLLED_LIST_AGE: Duration = Duration::from_secs(60);
const MAX_RESULT_LINKS: usize = 1000;

/// By [`link_key`]: the capability's id, and the time. A tenant's share holds about 20,000.
static LINKS: LazyLock<Cache<(String, SystemTime)>> = LazyLock::new(|| Cache::new(64 << 20));

/// A tool's result, a prompt, or one of a prompt's messages.
#[derive(Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow, default)]
    messages: Vec<Parts<'a>>,
}

#[derive(Deserialize)]
struct Link {
    r#type: String,
    uri: String,
}

/// After a request, while its child is still leased.
pub async fn note(lease: &Lease, spec: &Spec, context: &CallContext, result: &str) {
    if result.contains("\"resource_link\"") {
        note_links(spec, context, result);
    }
    if listing::offers_changed(&lease.child.handle.connection) {
        Box::pin(lease.child.refresh_offers(Duration::MAX)).await;
    }
}

fn note_links(spec: &Spec, context: &CallContext, result: &str) {
    let Ok(Parts { content, messages }) = serde_json::from_str(result) else { return };
    let parts: Vec<&RawValue> = serde_json::from_str(content.map_or("[]", RawValue::get)).unwrap_or_default();
    let parts = parts.into_iter().chain(messages.iter().filter_map(|message| message.content));
    let links = parts.filter_map(|part| serde_json::from_str::<Link>(part.get()).ok());
    let id = &spec.capability.key.id;
    for link in links.filter(|link| link.r#type == "resource_link").take(MAX_RESULT_LINKS) {
        LINKS.insert(&link_key(context, &link.uri), (id.clone(), SystemTime::now()), &context.tenant, id.len());
    }
}

fn link_key(context: &CallContext, uri: &str) -> String {
    sha256_hex(format!("{} {uri}", whose(context)))
}

pub fn survey(pool: &Pool, context: &CallContext, uri: &str) -> SurveyResponse {
    let live = pool.live(&context.tenant).into_iter();
    let telling = live.filter(|(_, child)| child.has_offers() || listing::changed(&child.handle.connection));
    let ids: BTreeSet<_> = telling.map(|(spec, _)| spec.capability.key.id.clone()).collect();
    let (linked_by, time) = LINKS.get(&link_key(context, uri)).filter(|_| !uri.is_empty()).unzip();
    SurveyResponse {
        capability_ids: ids.into_iter().collect(),
        linked_by: linked_by.unwrap_or_default(),
        linked_at: time.map(Into::into),
    }
}

/// `known` are the digests of the tools and the offers that the registry has.
pub async fn read(pool: &Pool, spec: &Spec, known: [&str; 2], polling: bool) -> ReadListsResponse {
    let Some((_, child)) = pool.live(&spec.tenant).into_iter().find(|(own, _)| own.key == spec.key) else {
        return ReadListsResponse::default();
    };
    let mut listing = None;
    // There a host op that the server makes for a list would pass for one of the running call's.
    if !spec.one_call_at_a_time() {
        if listing::changed(&child.handle.connection) {
            listing = timeout(RELIST_WAIT, child.listing_unless(known[0])).await.ok().and_then(Result::ok).flatten();
        }
        child.refresh_offers(if polling { POLLED_LIST_AGE } else { REMOTE_LIST_AGE }).await;
    }
    let offers = match child.offers() {
        Some(offers) if offers.digest == known[1] => Some(Offers { digest: known[1].into(), ..Offers::default() }),
        Some(offers) => {
            let Offers { resources_json, resource_templates_json, prompts_json, .. } = &*offers;
            heavy::begin_if_large(resources_json.len() + resource_templates_json.len() + prompts_json.len()).await;
            Some(Offers::clone(&offers))
        }
        None => None,
    };
    ReadListsResponse { offers, listing }
}
