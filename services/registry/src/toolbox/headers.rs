//! Checks a call's `Mcp-Param-*` headers against its arguments, since a proxy may have trusted the headers.

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{
    error::{Reason, fail_about},
    heavy,
    json::{self, Exact},
};
use capmesh_proto::registry::v1::{CallToolRequest, ParamHeaders};
use serde_json::Value;

use super::Toolbox;
use crate::{Result, catalogue::mirrored, pipeline::MAX_ARGUMENT_BYTES, sessions::Session};

/// JavaScript's largest exact integer. MCP lets no larger one into a header.
const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

impl Toolbox {
    /// Against the schema that the session is shown. Whatever else is wrong with the call is left to the pipeline.
    pub(super) async fn check_headers(
        &self,
        session: &Session,
        call: &CallToolRequest,
        sent: &ParamHeaders,
    ) -> Result<()> {
        let view = self.catalogue.view(&session.tenant).await;
        let Some(view) = view.ok().filter(|view| view.has_headers) else { return Ok(()) };
        let Ok(Some((gate, Some(tool)))) = self.sessions.named_tool(&view, session, &call.tool, &call.capability_id)
        else {
            return Ok(());
        };
        let Some(live) = tool.live.as_ref().filter(|live| live.has_headers) else { return Ok(()) };
        if session.check_open().is_err() || gate.admit(Some(tool)).is_err() || tool.withheld {
            return Ok(());
        }
        heavy::begin_if_large(live.json.len() + call.arguments_json.len()).await;
        let shown = Box::pin(session.translated(gate.describe(tool, live, false))).await;
        let Ok(arguments) = Exact::object("", &call.arguments_json, MAX_ARGUMENT_BYTES) else { return Ok(()) };
        for each in mirrored(&json::parse(&shown.input_schema_json).unwrap_or_default()) {
            let argument = arguments.value.pointer(&each.argument).unwrap_or(&Value::Null);
            if !agrees(sent.values.get(&each.header.to_lowercase()).map(Vec::as_slice), argument) {
                let header = format!("Mcp-Param-{}", each.header);
                let message = format!("the header {header} is missing or differs from the argument {}", each.argument);
                return Err(fail_about(Reason::InvalidInput, message, "header", &header));
            }
        }
        Ok(())
    }
}

fn agrees(header: Option<&[u8]>, argument: &Value) -> bool {
    let is_safe = |number: &f64| number.abs() <= MAX_SAFE_INTEGER;
    match (header.map(decoded), argument) {
        (Some(Some(text)), Value::String(given)) => text == *given,
        (Some(Some(text)), Value::Bool(given)) => text == given.to_string(),
        (Some(Some(text)), Value::Number(given)) => {
            text == given.to_string() || text.parse().ok().filter(is_safe).is_some_and(|it| Some(it) == given.as_f64())
        }
        (Some(_), _) | (None, Value::String(_) | Value::Bool(_)) => false,
        (None, other) => other.as_f64().filter(is_safe).is_none(),
    }
}

/// `None` for a value that no client may send.
fn decoded(value: &[u8]) -> Option<String> {
    let bytes = match value.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok()?,
        None => value.iter().all(|byte| matches!(byte, b'\t' | b' '..=b'~')).then(|| value.to_vec())?,
    };
    String::from_utf8(bytes).ok()
}
