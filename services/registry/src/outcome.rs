//! Reads a call's outcome from its MCP result.

use std::{borrow::Cow, collections::BTreeMap};

use capmesh_platform::{
    error::{Reason, fail, reason_name, reason_of},
    json::parse,
};
use capmesh_proto::registry::v1::{CallToolResponse, Outcome};
use serde_json::{Value, json, value::RawValue};

use crate::Result;

/// An object whose values stay text, since most of a result says nothing of its outcome.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// How a call ended.
#[expect(clippy::large_enum_variant, reason = "one lives per call, and the large variant is the usual one")]
pub enum End {
    Answered(CallToolResponse),
    /// The tool certainly did not run.
    Refused(tonic::Status),
    /// The tool may have had its effect.
    Lost(tonic::Status),
}

impl End {
    /// A call keeps its charge if it succeeded, or may have.
    pub fn is_refunded(&self) -> bool {
        matches!(self, Self::Refused(_))
            || matches!(self, Self::Answered(response) if response.outcome() != Outcome::Succeeded)
    }

    /// Whether it counts as usage. A call that asks for input counts with its last round.
    pub fn has_run(&self) -> bool {
        match self {
            Self::Answered(response) => response.outcome() != Outcome::InputRequired,
            Self::Refused(_) => false,
            Self::Lost(_) => true,
        }
    }

    /// The name in the audit log, such as `SUCCEEDED` or `TIMEOUT`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Answered(response) => name(response.outcome()),
            Self::Refused(status) | Self::Lost(status) => reason(status),
        }
    }

    pub fn into_result(self) -> Result<CallToolResponse> {
        match self {
            Self::Answered(response) => Ok(response),
            Self::Refused(status) | Self::Lost(status) => Err(status),
        }
    }
}

/// A response with `outcome`, `code`, `message` and `result_json` filled in.
pub fn judge(result_json: String, by_is_error: bool) -> CallToolResponse {
    let (outcome, code, message) = match serde_json::from_str(&result_json) {
        Ok(result) => verdict(&result, by_is_error),
        Err(_) => (Outcome::Failed, None, None),
    };
    CallToolResponse {
        outcome: outcome.into(),
        code: code.unwrap_or_default(),
        message: message.unwrap_or_default(),
        result_json,
        ..CallToolResponse::default()
    }
}

/// With its code and message.
fn verdict(result: &Fields, by_is_error: bool) -> (Outcome, Option<String>, Option<String>) {
    if field(result, "resultType") == "input_required" {
        return (Outcome::InputRequired, None, None);
    }
    let text = if by_is_error { None } else { data(result) };
    let data: Fields = text.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    if let Some(code) = word(&field(&data, "conflict")) {
        return (Outcome::Conflict, Some(code.clone()), word(&field(&data, "detail")).or(Some(code)));
    }
    let error = word(&field(&data, "error"));
    let has_failed = error.is_some() || field(&data, "ok") == false || field(result, "isError") == true;
    (if has_failed { Outcome::Failed } else { Outcome::Succeeded }, error, None)
}

/// An MCP result in the host's own words.
pub fn host_result(data: Value) -> String {
    json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}).to_string()
}

/// The name in the audit log, such as `SUCCEEDED`.
pub fn name(outcome: Outcome) -> &'static str {
    outcome.as_str_name().trim_start_matches("OUTCOME_")
}

pub fn named(name: &str) -> Option<Outcome> {
    Outcome::from_str_name(&format!("OUTCOME_{name}"))
}

/// A refusal's name in `ErrorInfo`.
pub fn reason(refusal: &tonic::Status) -> &'static str {
    reason_name(reason_of(refusal).unwrap_or(Reason::Internal))
}

/// Not UNAVAILABLE, which would promise that the tool did not run.
pub fn unrecorded() -> tonic::Status {
    fail(Reason::Internal, "the tool ran, but the database did not take the record of it")
}

/// The structured content, or else the text of the sole part.
fn data<'a>(result: &Fields<'a>) -> Option<Cow<'a, str>> {
    if let Some(structured) = result.get("structuredContent").filter(|structured| structured.get() != "null") {
        return Some(structured.get().into());
    }
    let [part]: [Fields; 1] = serde_json::from_str(result.get("content")?.get()).ok()?;
    serde_json::from_str(part.get("text")?.get()).ok()
}

fn field(object: &Fields, name: &str) -> Value {
    object.get(name).and_then(|value| parse(value.get()).ok()).unwrap_or_default()
}

/// A field's text, unless it is empty in any of JSON's ways. Only the start, since the whole is in the result.
fn word(value: &Value) -> Option<String> {
    const MAX_CHARS: usize = 2000;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let empty = if value.is_string() { text.is_empty() } else { ["null", "false", "0", "[]", "{}"].contains(&&*text) };
    (!empty).then(|| text.chars().take(MAX_CHARS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(data: Value) -> Value {
        json!({"content": [{"type": "text", "text": data.to_string()}]})
    }

    #[test]
    fn conflict_beats_failure_and_failure_beats_success() {
        let cases = [
            (text(json!({"ok": false, "conflict": "taken", "detail": "Gone."})), Outcome::Conflict, "taken", "Gone."),
            (json!({"structuredContent": {"conflict": "taken"}, "isError": true}), Outcome::Conflict, "taken", "taken"),
            (text(json!({"ok": false})), Outcome::Failed, "", ""),
            (text(json!({"error": "not_found"})), Outcome::Failed, "not_found", ""),
            (text(json!({"error": {"code": 1}})), Outcome::Failed, "{\"code\":1}", ""),
            (json!({"content": [], "isError": true}), Outcome::Failed, "", ""),
            (text(json!({"conflict": "", "error": null, "ok": true})), Outcome::Succeeded, "", ""),
            (text(json!([{"error": "data"}])), Outcome::Succeeded, "", ""),
            (json!({"content": [{"type": "text", "text": "error"}]}), Outcome::Succeeded, "", ""),
            (json!({"structuredContent": null, "content": [{"text": "{\"ok\":false}"}]}), Outcome::Failed, "", ""),
            (json!({"content": [{"text": "{\"ok\":false}"}, {"text": ""}]}), Outcome::Succeeded, "", ""),
            (json!([]), Outcome::Failed, "", ""),
            (json!({"resultType": "input_required"}), Outcome::InputRequired, "", ""),
        ];
        for (result, outcome, code, message) in cases {
            let judged = judge(result.to_string(), false);
            assert_eq!((judged.outcome(), &*judged.code, &*judged.message), (outcome, code, message), "{result}");
        }
    }

    #[test]
    fn by_is_error_the_data_says_nothing() {
        assert_eq!(judge(text(json!({"error": "x", "conflict": "y"})).to_string(), true).outcome(), Outcome::Succeeded);
        assert_eq!(judge(json!({"isError": true}).to_string(), true).outcome(), Outcome::Failed);
    }
}
