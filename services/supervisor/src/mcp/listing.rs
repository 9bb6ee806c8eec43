//! What a server offers, with all pages joined.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use capmesh_platform::heavy;
use capmesh_proto::supervisor::v1::{Listing, Offers};
use serde_json::{Map, Value, value::RawValue};

use super::{Agreed, Connection, Era, Fault, Params, Reply, headers, task};
use crate::spec::digest;

const MAX_PAGES: usize = 1000;
/// For each of the four lists, so that a listing fits in one gRPC message.
const MAX_LIST_BYTES: usize = 4 << 20;
const METHOD_NOT_FOUND: i64 = -32601;

pub struct Tools {
    pub json: String,
    pub digest: String,
}

pub async fn tools(connection: &Arc<Connection>, agreed: &Agreed) -> Result<Tools, Fault> {
    connection.list_changed.store(false, Ordering::Relaxed);
    let json = all_pages(connection, "tools/list", "tools").await?;
    // Some servers list in the order of a hash table, which is no change.
    let mut tools: Vec<Value> = serde_json::from_str(&json).map_err(|error| format!("tools/list: {error}"))?;
    *connection.mirrored.lock() = headers::mirrored(&tools);
    tools.iter_mut().for_each(Value::sort_all_objects);
    let mut texts: Vec<_> = tools.iter().map(Value::to_string).collect();
    texts.sort();
    let digest = hex::encode(digest(texts.iter().chain([&agreed.instructions]).map(String::as_str)));
    Ok(Tools { json, digest })
}

/// Whether the server has announced a change since [`tools`] began.
pub fn changed(connection: &Connection) -> bool {
    connection.list_changed.load(Ordering::Relaxed)
}

/// Whether the server has announced other resources or prompts since [`offers`] began.
pub fn offers_changed(connection: &Connection) -> bool {
    connection.offers_changed.load(Ordering::Relaxed)
}

/// From 2026-07-28, a server announces changes only to a client that has asked.
pub fn subscribe(connection: &Arc<Connection>, agreed: &Agreed) {
    let announced = |list: &&str| agreed.era == Era::Discover && agreed.capabilities[list]["listChanged"] == true;
    let lists = ["tools", "resources", "prompts"].into_iter().filter(announced);
    let wanted: Map<_, _> = lists.map(|list| (format!("{list}ListChanged"), true.into())).collect();
    if !wanted.is_empty() {
        let mut request =
            connection.request("subscriptions/listen", Params::default().with("notifications", wanted), None);
        tokio::spawn(async move { drop(request.reply().await) });
    }
}

/// An announced change that is being read. If the reader gives up, the change counts as announced again.
struct Unread<'a>(Option<&'a Connection>);

impl Drop for Unread<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            connection.offers_changed.store(true, Ordering::Relaxed);
        }
    }
}

/// The resources and prompts. The tools work without them, so a failure here is only logged.
pub async fn offers(connection: &Arc<Connection>, agreed: &Agreed) -> Offers {
    let mut unread = Unread(connection.offers_changed.swap(false, Ordering::Relaxed).then_some(&**connection));
    let list = async |capability: &str, method: &str, field: &str| {
        if agreed.capabilities[capability].is_null() {
            return "[]".to_owned();
        }
        let listed = all_pages(connection, method, field).await;
        listed.inspect_err(|cause| connection.journal.write("host", &cause.message)).unwrap_or_default()
    };
    let resources_json = list("resources", "resources/list", "resources").await;
    let resource_templates_json = list("resources", "resources/templates/list", "resourceTemplates").await;
    let prompts_json = list("prompts", "prompts/list", "prompts").await;
    unread.0.take();
    let digest = hex::encode(digest([&*resources_json, &resource_templates_json, &prompts_json]));
    Offers { resources_json, resource_templates_json, prompts_json, digest }
}

pub fn whole(agreed: &Agreed, tools: &Tools, offers: &Offers) -> Listing {
    let or_none = |list: &str| if list.is_empty() { "[]" } else { list }.to_owned();
    Listing {
        tools_json: tools.json.clone(),
        instructions: agreed.instructions.clone(),
        resources_json: or_none(&offers.resources_json),
        resource_templates_json: or_none(&offers.resource_templates_json),
        prompts_json: or_none(&offers.prompts_json),
        digest: tools.digest.clone(),
        protocol_version: agreed.version.clone(),
        makes_tasks: agreed.era == Era::Discover && agreed.capabilities["extensions"][task::EXTENSION].is_object(),
    }
}

async fn all_pages(connection: &Arc<Connection>, method: &str, field: &str) -> Result<String, Fault> {
    let misshapen = |error: serde_json::Error| format!("the result of {method} is not as MCP describes it: {error}");
    let (mut items, mut bytes, mut cursors) = (Vec::<Box<RawValue>>::new(), 0, HashSet::new());
    let mut params = Params::default();
    for _ in 0..MAX_PAGES {
        let page = match connection.request(method, params, None).reply().await {
            Reply::Result(page) => page,
            Reply::Error(error) if error.code == METHOD_NOT_FOUND && cursors.is_empty() => return Ok("[]".into()),
            Reply::Error(error) => return Err(format!("{method} failed: {}", error.message).into()),
            Reply::Lost(fault) => return Err(fault.before_dispatch()),
        };
        bytes += page.get().len();
        heavy::begin_if_large(bytes).await;
        if bytes > MAX_LIST_BYTES {
            return Err(format!("{method} is over the limit of {} MiB", MAX_LIST_BYTES >> 20).into());
        }
        let page: HashMap<String, &RawValue> = serde_json::from_str(page.get()).map_err(misshapen)?;
        let text = |name: &str| page.get(name).map_or("null", |value| value.get());
        items.extend(serde_json::from_str::<Option<Vec<_>>>(text(field)).map_err(misshapen)?.unwrap_or_default());
        // An empty cursor is a cursor like any other.
        let Some(cursor) = serde_json::from_str::<Option<String>>(text("nextCursor")).map_err(misshapen)? else {
            return Ok(serde_json::to_string(&items).map_err(misshapen)?);
        };
        if !cursors.insert(cursor.clone()) {
            return Err(format!("{method} never ends: the server gave the same cursor twice").into());
        }
        params = Params::default().with("cursor", cursor);
    }
    Err(format!("{method} is over the limit of {MAX_PAGES} pages").into())
}
