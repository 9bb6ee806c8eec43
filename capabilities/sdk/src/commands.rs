//! The audit log, events, the timer, issued subjects, and calls of other capabilities' tools.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Error, Host, HostError, Result};

/// The arguments of a tool that `events.subscribes` names. An event can arrive more than once, with the same `id`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event<P = Value> {
    pub id: String,
    /// The publishing capability's id.
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    /// RFC 3339.
    pub time: String,
    pub payload: P,
}

/// What [`Host::invoke`] gives for a call that was not refused.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Invoked {
    pub call_id: String,
    pub outcome: Outcome,
    /// This is the stored result of the key's first call.
    pub replayed: bool,
    /// The MCP result; null for [`Outcome::Unknown`].
    pub result: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Succeeded,
    Failed,
    Conflict,
    InputRequired,
    /// The call waits for a person's approval, and has not run.
    Pending,
    /// The tool may have had its effect.
    #[serde(other)]
    Unknown,
}

/// What [`Host::issue_subject`] gives.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Issued {
    /// `code:<id>`, as [`Session::subject`](crate::Session::subject) gives it in that code's sessions.
    pub subject: String,
    pub role: String,
    /// The key had issued this subject before.
    pub replayed: bool,
}

impl Invoked {
    /// The data of a call that succeeded. Any other outcome is an error, which `?` passes on with the tool's own code.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T> {
        let data = match (&self.result["structuredContent"], self.result["content"][0]["text"].as_str()) {
            (Value::Null, Some(text)) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            (structured, _) => structured.clone(),
        };
        let code = |field: &str, default: &str| data[field].as_str().unwrap_or(default).to_owned();
        let detail = data["detail"].as_str().or(data.as_str()).unwrap_or("the other tool did not succeed");
        match self.outcome {
            Outcome::Succeeded => T::deserialize(&data)
                .map_err(|error| Error::failed("internal", format!("cannot read the other tool's result: {error}"))),
            Outcome::Conflict => Err(Error::conflict(code("conflict", "conflict"), detail)),
            Outcome::Pending => Err(Error::conflict("approval_pending", detail)),
            Outcome::Failed | Outcome::InputRequired | Outcome::Unknown => {
                Err(Error::failed(code("error", "failed"), detail))
            }
        }
    }
}

impl Host {
    /// `audit.record`. The entry's action is `<capability id>:<action>`, and the host adds who acted.
    pub async fn audit(&self, action: &str, target: &str, detail: impl Serialize) -> Result<(), HostError> {
        let fields = json!({"action": action, "target": target, "detail": to_json(detail)?});
        self.reply("audit.record", fields).await.map(drop)
    }

    /// `events.publish`, of a type in the manifest's `events.publishes`. `payload` must serialize to an object.
    /// Once this returns the event is stored, and is delivered however the call ends.
    pub async fn publish(&self, event_type: &str, payload: impl Serialize) -> Result<(), HostError> {
        self.reply("events.publish", json!({"type": event_type, "payload": to_json(payload)?})).await.map(drop)
    }

    /// `timer.set`: has the host call the tool in `hooks.on_timer` after this many whole seconds, in place of any
    /// earlier time.
    pub async fn set_timer(&self, after: Duration) -> Result<(), HostError> {
        self.reply("timer.set", json!({"after_s": after.as_secs()})).await.map(drop)
    }

    /// `capability.invoke`, of a tool in the manifest's `calls`, as this call's caller. A refusal's code is its reason
    /// in lower case, such as `permission_denied`.
    pub async fn invoke(&self, tool: &str, arguments: impl Serialize) -> Result<Invoked, HostError> {
        self.invoke_once(tool, arguments, "").await
    }

    /// As [`Self::invoke`], with an idempotency key.
    pub async fn invoke_once(&self, tool: &str, arguments: impl Serialize, key: &str) -> Result<Invoked, HostError> {
        self.op("capability.invoke", json!({"tool": tool, "arguments": to_json(arguments)?, "key": key})).await
    }

    /// `subject.issue`, in an owner session: one invitation code for each `key`. The role's `issued_by` must name this
    /// capability; `None` means the only such role.
    pub async fn issue_subject(&self, key: &str, role: Option<&str>) -> Result<Issued, HostError> {
        self.op("subject.issue", json!({"key": key, "role": role})).await
    }
}

fn to_json(value: impl Serialize) -> Result<Value, HostError> {
    serde_json::to_value(value).map_err(|error| HostError::new(Code::Invalid, format!("cannot write JSON: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invoked(outcome: &str, result: Value) -> Invoked {
        serde_json::from_value(json!({"call_id": "1", "outcome": outcome, "replayed": false, "result": result}))
            .unwrap()
    }

    #[test]
    fn only_a_success_has_data() {
        let structured = json!({"structuredContent": {"n": 1}});
        assert_eq!(invoked("succeeded", structured.clone()).data::<Value>().unwrap(), json!({"n": 1}));
        assert_eq!(invoked("succeeded", json!({"content": [{"text": "[2]"}]})).data::<Vec<u8>>().unwrap(), [2]);
        assert_eq!(invoked("succeeded", json!({"content": [{"text": "hi"}]})).data::<String>().unwrap(), "hi");
        for outcome in ["failed", "conflict", "pending", "input_required", "unknown", "of_a_later_host"] {
            assert!(invoked(outcome, structured.clone()).data::<Value>().is_err(), "{outcome}");
        }
    }
}
