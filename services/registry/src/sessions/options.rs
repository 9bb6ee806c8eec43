//! How a session presents its tools to a model.

use capmesh_platform::error::invalid;
use capmesh_proto::registry::v1::{Dialect, SessionOptions};
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    catalogue::{Audience, Entry, Tool, View},
    input::{self, did_you_mean},
};

const MAX_NAMES: usize = 256;
/// Room for the start of a result, and for the note about its rest.
const MIN_RESULT_BYTES: u32 = 1024;

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    capabilities: Vec<String>,
    pub search: bool,
    pinned_tools: Vec<String>,
    /// The number in the API.
    dialect: i32,
    pub max_result_bytes: u32,
    pub omit_hidden_tools: bool,
    pub keep_spent_tools: bool,
}

impl Options {
    pub fn new(given: SessionOptions, view: &View, audience: Audience) -> Result<Self> {
        let SessionOptions {
            capabilities,
            search,
            pinned_tools,
            dialect,
            max_result_bytes,
            omit_hidden_tools,
            keep_spent_tools,
        } = given;
        for (field, names) in [("options.capabilities", &capabilities), ("options.pinned_tools", &pinned_tools)] {
            input::at_most(field, names.len(), MAX_NAMES, "names")?;
            names.iter().try_for_each(|name| input::names(&[(field, name)]))?;
        }
        if let Some(id) = capabilities.iter().find(|id| view.entry(id).is_none()) {
            return Err(invalid(format!("options.capabilities: {}", view.why_absent(id))));
        }
        if !search && !pinned_tools.is_empty() {
            return Err(invalid("options.pinned_tools needs options.search, without which every tool is listed"));
        }
        let may_exist = |name: &&String| {
            view.entry(name).or_else(|| view.unlisted_owner_of(name)).is_some()
                || !view.tools_named(audience, name, None).is_empty()
        };
        if let Some(name) = pinned_tools.iter().find(|name| !may_exist(name)) {
            let near = did_you_mean(name, view.entries.iter().map(Entry::id));
            return Err(invalid(format!("options.pinned_tools: there is no tool or capability `{name}`{near}")));
        }
        Dialect::try_from(dialect).map_err(|_| invalid("options.dialect is not one that this mesh knows"))?;
        if (1..MIN_RESULT_BYTES).contains(&max_result_bytes) {
            return Err(invalid(format!("options.max_result_bytes must be 0, or at least {MIN_RESULT_BYTES}")));
        }
        Ok(Self { capabilities, search, pinned_tools, dialect, max_result_bytes, omit_hidden_tools, keep_spent_tools })
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn includes(&self, entry: &Entry) -> bool {
        self.capabilities.is_empty() || self.capabilities.iter().any(|id| id == entry.id())
    }

    /// Leaves only this capability, unless it is left out already.
    pub(super) fn narrow(&mut self, id: &str) {
        if self.capabilities.is_empty() || self.capabilities.iter().any(|own| own == id) {
            self.capabilities = vec![id.into()];
        }
    }

    /// Whether a tool that is exposed stands in the listing.
    pub fn lists(&self, entry: &Entry, tool: &Tool) -> bool {
        let is_pinned = |name: &String| [entry.id(), &tool.exposed_name, &tool.declared_name].contains(&name.as_str());
        !self.search || self.pinned_tools.iter().any(is_pinned)
    }

    pub fn dialect(&self) -> Option<capmesh_dialect::Dialect> {
        match Dialect::try_from(self.dialect).ok()? {
            Dialect::Unspecified => None,
            Dialect::Openai => Some(capmesh_dialect::Dialect::OpenAi),
            Dialect::Anthropic => Some(capmesh_dialect::Dialect::Anthropic),
            Dialect::Gemini => Some(capmesh_dialect::Dialect::Gemini),
        }
    }

    /// `None` if none is set.
    pub fn wire(&self) -> Option<SessionOptions> {
        let Self { capabilities, search, pinned_tools, dialect, max_result_bytes, omit_hidden_tools, keep_spent_tools } =
            (!self.is_default()).then(|| self.clone())?;
        Some(SessionOptions {
            capabilities,
            search,
            pinned_tools,
            dialect,
            max_result_bytes,
            omit_hidden_tools,
            keep_spent_tools,
        })
    }
}
