//! What a server offers: a supervisor's listing, parsed, with each input schema compiled.

use std::sync::{Arc, LazyLock};

use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, fail, internal, invalid_fields},
};
use capmesh_proto::supervisor::v1::Listing;
use jsonschema::{PatternOptions, Validator};
use prost::Message;
use quick_cache::sync::Cache;
use serde_json::Value;

use super::effort::{MAX_BACKTRACKS, MAX_STEPS, Targets};
use crate::{Result, input::MAX_NAME_BYTES};

/// The validator keeps an error for each step that fails, so a longer check gives no paths.
const MAX_EXPLAINED_STEPS: usize = 100_000;

/// Most tenants see the same listings, so each is compiled once.
static PARSED: LazyLock<Cache<String, Arc<Offer>>> = LazyLock::new(|| Cache::new(1024));

pub struct Offer {
    pub listing: Listing,
    /// In the server's order, with distinct names.
    pub tools: Vec<Arc<LiveTool>>,
    pub resources: Vec<Value>,
    pub templates: Vec<Value>,
    pub prompts: Vec<Value>,
}

pub struct LiveTool {
    pub name: String,
    /// The MCP object.
    pub definition: Value,
    validator: Result<Validator, String>,
    targets: Targets,
}

impl Offer {
    pub fn decode(encoded: &[u8]) -> Result<Arc<Self>> {
        PARSED.get_or_insert_with(&sha256_hex(encoded), || {
            Ok(Arc::new(Self::new(Listing::decode(encoded).map_err(internal)?)))
        })
    }

    pub fn new(listing: Listing) -> Self {
        let array = |json: &str| serde_json::from_str::<Vec<Value>>(json).unwrap_or_default();
        let mut seen = std::collections::HashSet::new();
        let tools = array(&listing.tools_json).into_iter().filter_map(LiveTool::new);
        Self {
            tools: tools.filter(|tool| seen.insert(tool.name.clone())).map(Arc::new).collect(),
            resources: array(&listing.resources_json),
            templates: array(&listing.resource_templates_json),
            prompts: array(&listing.prompts_json),
            listing,
        }
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<LiveTool>> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

impl LiveTool {
    fn new(definition: Value) -> Option<Self> {
        let name = definition["name"].as_str()?.to_owned();
        let validator = if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            Err(format!("its name must be 1 to {MAX_NAME_BYTES} printable bytes"))
        } else {
            jsonschema::options()
                .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS))
                .build(&definition["inputSchema"])
                .map_err(|error| format!("its input schema cannot be used: {error}"))
        };
        Some(Self { name, targets: Targets::of(&definition["inputSchema"]), definition, validator })
    }

    /// Why no call of this tool can be checked.
    pub fn fault(&self) -> Option<&str> {
        self.validator.as_ref().err().map(String::as_str)
    }

    /// The error gives each field's path, and never its value.
    pub fn check(&self, arguments: &Value) -> Result<()> {
        let validator = self.validator.as_ref().map_err(internal)?;
        let Some(steps) = self.targets.steps(&self.definition["inputSchema"], arguments) else {
            let message =
                format!("checking the arguments against the input schema is over the limit of {MAX_STEPS} steps");
            return Err(fail(Reason::LimitExceeded, message));
        };
        if validator.is_valid(arguments) {
            return Ok(());
        }
        if steps > MAX_EXPLAINED_STEPS {
            return Err(invalid_fields([("/".into(), "does not fit the input schema".into())]));
        }
        Err(invalid_fields(validator.iter_errors(arguments).map(|error| {
            let mut path = error.instance_path().to_string();
            if let jsonschema::error::ValidationErrorKind::Required { property: Value::String(name) } = error.kind() {
                path = capmesh_platform::json::pointer(&path, name);
            }
            (if path.is_empty() { "/".into() } else { path }, error.masked().to_string())
        })))
    }

    pub fn read_only(&self) -> bool {
        self.definition["annotations"]["readOnlyHint"] == true
    }

    pub fn long_running(&self) -> bool {
        self.definition["_meta"]["long_running"] == true
    }

    pub fn app_only(&self) -> bool {
        let visibility = self.definition["_meta"]["ui"]["visibility"].as_array();
        visibility.is_some_and(|audiences| !audiences.iter().any(|audience| audience == "model"))
    }

    /// The URI of the tool's card.
    pub fn card(&self) -> Option<&str> {
        let meta = &self.definition["_meta"];
        meta["ui"]["resourceUri"].as_str().or(meta["ui_resource"].as_str())
    }
}
