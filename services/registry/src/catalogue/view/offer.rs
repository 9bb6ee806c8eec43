//! What a server offers: a supervisor's listing, taken apart. It keeps text, which is a fraction of parsed JSON's size.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use capmesh_manifest::OwnerTool;
use capmesh_platform::{cipher::sha256_hex, error::internal};
use capmesh_proto::{registry::v1 as wire, supervisor::v1::Listing};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json, value::RawValue};

use super::{Offers, headers, output, schema::InputSchema, shape};
use crate::{Result, input::MAX_NAME_BYTES};

/// What a tool, resource or prompt takes in memory beside its text.
pub(super) const ITEM_BYTES: usize = 640;

/// Most tenants see the same listings, so each is parsed once. It stays only for as long as some view has it.
static IN_USE: LazyLock<Mutex<HashMap<String, Weak<Offer>>>> = LazyLock::new(Mutex::default);

pub struct Offer {
    pub listing: Listing,
    /// In the server's order, with distinct names.
    pub tools: Vec<Arc<LiveTool>>,
    by_name: HashMap<String, usize>,
    pub offers: Arc<Offers>,
    /// About what it keeps in memory.
    pub bytes: usize,
    pub digest: String,
}

pub struct LiveTool {
    pub name: String,
    /// The MCP object.
    pub json: String,
    /// The same for equal objects, in whatever order their fields stand.
    pub digest: String,
    /// What a listing shows of the server's own words.
    pub shown: wire::Tool,
    pub read_only: bool,
    pub task_support: TaskSupport,
    /// Its `_meta` says so, or it runs only as a task.
    pub is_slow: bool,
    /// The URI of the tool's card.
    pub card: Option<String>,
    /// Its schema has some argument repeated in an HTTP header.
    pub has_headers: bool,
    /// The error says why no call of this tool can be checked.
    pub schema: Result<Arc<InputSchema>, String>,
}

/// Whether a server runs a tool's calls as MCP tasks.
#[derive(Clone, Copy, PartialEq)]
pub enum TaskSupport {
    Forbidden,
    Optional,
    Required,
}

impl Offer {
    /// Takes a while for a large listing that is new.
    pub fn decode(encoded: &[u8]) -> Result<Arc<Self>> {
        let digest = sha256_hex(encoded);
        let known = IN_USE.lock().get(&digest).and_then(Weak::upgrade);
        if let Some(known) = known {
            return Ok(known);
        }
        let offer = Arc::new(Self::new(Listing::decode(encoded).map_err(internal)?, digest.clone()));
        IN_USE.lock().insert(digest, Arc::downgrade(&offer));
        Ok(offer)
    }

    fn new(listing: Listing, digest: String) -> Self {
        let (mut tools, mut by_name, mut schemas) = (Vec::new(), HashMap::new(), HashMap::new());
        let read = |definition| LiveTool::new(definition, listing.makes_tasks, &mut schemas);
        for tool in items(&listing.tools_json).filter_map(read) {
            by_name.entry(tool.name.clone()).or_insert_with(|| {
                tools.push(Arc::new(tool));
                tools.len() - 1
            });
        }
        let lists = [&*listing.resources_json, &listing.resource_templates_json, &listing.prompts_json];
        let offers = Arc::new(Offers::new(lists, String::new()));
        let count = tools.len() + offers.resources.len() + offers.templates.len() + offers.prompts.len();
        let bytes = super::LISTING_COPIES * listing.encoded_len() + ITEM_BYTES * count;
        Self { listing, tools, by_name, offers, bytes, digest }
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<LiveTool>> {
        self.tools.get(*self.by_name.get(name)?)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        if in_use.get(&self.digest).is_some_and(|offer| offer.strong_count() == 0) {
            in_use.remove(&self.digest);
        }
    }
}

/// Parses one item at a time.
pub(super) fn items(json: &str) -> impl Iterator<Item = Value> {
    let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    items.into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).filter(Value::is_object)
}

impl LiveTool {
    /// An owner tool as its manifest describes it.
    pub(super) fn declared(tool: &OwnerTool) -> Option<Self> {
        let definition = json!({"name": tool.tool, "inputSchema": tool.input_schema.as_ref()?});
        Self::new(definition, false, &mut HashMap::new())
    }

    /// `schemas` has those of the tools before it, by their text, since many tools have the same.
    fn new(
        mut definition: Value,
        makes_tasks: bool,
        schemas: &mut HashMap<String, Result<Arc<InputSchema>, String>>,
    ) -> Option<Self> {
        let name = definition["name"].as_str()?.to_owned();
        let text = |key: &str| definition[key].as_str().unwrap_or_default().to_owned();
        let (meta, mut input_schema) = (&definition["_meta"], shape::input_schema(&definition["inputSchema"]));
        let has_headers = headers::keep_valid(&mut input_schema);
        let visibility = meta["ui"]["visibility"].as_array();
        let task_support = match definition["execution"]["taskSupport"].as_str() {
            Some("required") => TaskSupport::Required,
            given if given == Some("optional") || makes_tasks => TaskSupport::Optional,
            _ => TaskSupport::Forbidden,
        };
        let is_slow = meta["long_running"] == true || task_support == TaskSupport::Required;
        let shown = wire::Tool {
            long_running: is_slow || task_support == TaskSupport::Optional,
            description: text("description"),
            title: text("title"),
            input_schema_json: input_schema.to_string(),
            output_schema_json: output::schema(&definition["outputSchema"])
                .as_ref()
                .map(Value::to_string)
                .unwrap_or_default(),
            icons_json: shape::icons(&definition["icons"]).as_ref().map(Value::to_string).unwrap_or_default(),
            annotations_json: shape::annotations(&definition["annotations"]),
            meta_json: if meta.is_object() { meta.to_string() } else { String::new() },
            app_only: visibility.is_some_and(|audiences| !audiences.iter().any(|audience| audience == "model")),
            ..Default::default()
        };
        let schema = if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            Err(format!("its name must be 1 to {MAX_NAME_BYTES} printable bytes"))
        } else {
            let checked = || InputSchema::new(&input_schema).map(Arc::new);
            schemas.entry(shown.input_schema_json.clone()).or_insert_with(checked).clone()
        };
        let read_only = definition["annotations"]["readOnlyHint"] == true;
        let card = [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["ui_resource"]];
        let card = card.into_iter().find_map(Value::as_str).map(Into::into);
        let json = definition.to_string();
        definition.sort_all_objects();
        let digest = sha256_hex(definition.to_string());
        Some(Self { name, json, digest, shown, read_only, task_support, is_slow, card, has_headers, schema })
    }

    pub fn fault(&self) -> Option<&str> {
        self.schema.as_ref().err().map(String::as_str)
    }
}
