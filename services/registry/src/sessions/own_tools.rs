//! The tools that capmesh adds to a session, as they are listed. The toolbox runs them.

use capmesh_proto::registry::v1 as wire;
use serde_json::{Value, json};

use super::Options;

/// Of the capabilities' names in the description of [`OwnTool::Search`].
const MAX_NAMES_BYTES: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum OwnTool {
    Search,
    Call,
    ReadResult,
}

impl Options {
    pub fn own_tools(&self) -> impl Iterator<Item = OwnTool> {
        let searching = self.search.then_some([OwnTool::Search, OwnTool::Call]).into_iter().flatten();
        searching.chain((self.max_result_bytes > 0).then_some(OwnTool::ReadResult))
    }

    /// It wins over a server's tool of the same name.
    pub fn own_tool(&self, name: &str) -> Option<OwnTool> {
        self.own_tools().find(|tool| tool.name() == name)
    }
}

impl OwnTool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "capmesh_search_tools",
            Self::Call => "capmesh_call_tool",
            Self::ReadResult => "capmesh_read_result",
        }
    }

    /// `capabilities` are the ids of those that can be searched.
    pub(super) fn definition(self, capabilities: &[&str]) -> wire::Tool {
        let (title, description) = match self {
            Self::Search => (
                "Search for tools",
                format!(
                    "Finds more tools. Search before you conclude that something cannot be done, once for each step of \
                     the task. Run what you find with {}. There are tools from: {}.",
                    Self::Call.name(),
                    names(capabilities)
                ),
            ),
            Self::Call => ("Call a tool", format!("Runs a tool that {} has found.", Self::Search.name())),
            Self::ReadResult => (
                "Read a long result",
                "Reads on in a tool's result that was too long to show whole, or searches it for a text.".into(),
            ),
        };
        let annotations = (self != Self::Call).then(|| json!({"readOnlyHint": true, "openWorldHint": false}));
        wire::Tool {
            name: self.name().into(),
            declared_name: self.name().into(),
            title: title.into(),
            description,
            input_schema_json: self.schema().to_string(),
            annotations_json: annotations.as_ref().map(Value::to_string).unwrap_or_default(),
            ..Default::default()
        }
    }

    pub fn schema(self) -> Value {
        let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
        let (properties, required): (_, &[&str]) = match self {
            Self::Search => (
                json!({
                    "query": field("string", "What you want to do, in a few words."),
                    "limit": field("integer", "How many tools to show. 5 by default."),
                }),
                &["query"],
            ),
            Self::Call => (
                json!({
                    "name": field("string", "The tool's name, as the search gave it."),
                    "arguments": field("object", "The tool's arguments, which must fit its input_schema."),
                }),
                &["name"],
            ),
            Self::ReadResult => (
                json!({
                    "result_id": field("string", "The id from the note at the end of the result."),
                    "offset": field("integer", "Where to start, in bytes. 0 by default."),
                    "query": field("string", "Show only the places that have this text, in any case."),
                }),
                &["result_id"],
            ),
        };
        json!({"type": "object", "properties": properties, "required": required})
    }
}

fn names(capabilities: &[&str]) -> String {
    let mut bytes = 0;
    let fits = |id: &&&str| {
        bytes += id.len() + 2;
        bytes <= MAX_NAMES_BYTES
    };
    let shown: Vec<_> = capabilities.iter().take_while(fits).copied().collect();
    match capabilities.len() - shown.len() {
        0 if shown.is_empty() => "nowhere, at the moment".into(),
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}
