//! JSON-RPC messages, and what they say about the client that sent them.

use capmesh_platform::{
    error::{Reason, reason_name, reason_of},
    json::{is_wide, parse},
};
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::raw::Object;

/// The revision without `initialize`, whose requests each say who is asking.
pub const STATELESS: &str = "2026-07-28";
/// Newest first.
pub const VERSIONS: [&str; 5] = [STATELESS, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
const UI_EXTENSION: &str = "io.modelcontextprotocol/ui";
/// In a failed result's `_meta`: the code and the `data` of the server's JSON-RPC error.
pub const RPC_ERROR_KEY: &str = "capmesh/rpc_error";
pub const RPC_DATA_KEY: &str = "capmesh/rpc_error_data";
const ANSWERS: [&str; 3] = ["elicitation", "sampling", "roots"];

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
pub const RESOURCE_NOT_FOUND: i32 = -32002;
pub const URL_ELICITATION_REQUIRED: i32 = -32042;
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;

pub enum Incoming {
    Request(Request),
    /// Names the request to cancel.
    Cancelled(Value),
    /// The id of one of our questions, and the whole response.
    Answer(Value, Object),
    Ignored,
}

pub struct Request {
    pub id: Value,
    pub method: String,
    pub params: Object,
    pub meta: Object,
}

pub struct Outgoing {
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Progress or a question, ahead of the response.
    Interim,
    Result,
    Error(i32),
    /// The credential, or the session that the request names, no longer holds.
    SignedOut,
}

#[derive(Debug)]
pub struct Error {
    pub code: i32,
    pub message: String,
    pub data: Box<Value>,
}

/// What a client can do: some of [`ANSWERS`], `url` for that mode of elicitation, `ui`, and in a stateless request `tasks`.
#[derive(Clone, Default)]
pub struct Abilities(pub Vec<String>);

impl Incoming {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let malformed = |why| Error::new(INVALID_REQUEST, why);
        let message: Object = serde_json::from_slice(bytes).map_err(|error| match error.is_data() {
            true => malformed("send one JSON-RPC message; batches are not supported"),
            false => Error::new(PARSE_ERROR, format!("the message is not JSON: {error}")),
        })?;
        let id = message.get::<Value>("id");
        if message.get::<String>("jsonrpc").as_deref() != Some("2.0")
            || message.text("id").is_some_and(|written| !can_echo(written, id.as_ref()))
        {
            return Err(malformed("`jsonrpc` must be \"2.0\", and `id` a string or a number of at most 64 bits"));
        }
        let params = Object::parse(message.text("params").unwrap_or("{}"))
            .map_err(|_| malformed("`params` must be an object"))?;
        Ok(match (message.get::<String>("method"), id) {
            (Some(method), Some(id)) => {
                Self::Request(Request { id, method, meta: params.get("_meta").unwrap_or_default(), params })
            }
            (Some(method), None) if method == "notifications/cancelled" => {
                Self::Cancelled(params.get("requestId").unwrap_or_default())
            }
            (Some(_), None) => Self::Ignored,
            (None, id) if message.text("result").or(message.text("error")).is_some() => {
                Self::Answer(id.unwrap_or_default(), message)
            }
            (None, _) => return Err(malformed("the message has no `method`")),
        })
    }
}

/// Whether a response can carry this id. A longer integer would come back rounded.
fn can_echo(written: &str, id: Option<&Value>) -> bool {
    !is_wide(written) && id.is_some_and(|id| id.is_string() || id.is_number())
}

impl Request {
    pub fn version(&self) -> Option<String> {
        self.meta.get(VERSION_KEY)
    }

    /// The abilities of a [`STATELESS`] request's client, or `None` for a request of the `initialize` era.
    /// `announced` is the version that the transport names.
    pub fn stateless(&self, announced: Option<&str>) -> Result<Option<Abilities>, Error> {
        let own = self.version();
        match own.as_deref().or(announced) {
            Some(STATELESS) => {}
            // A newer client's `initialize` is answered with a version that we have.
            Some(version) if !VERSIONS.contains(&version) && self.method != "initialize" => {
                let error = Error::new(UNSUPPORTED_VERSION, "this protocol version is not supported");
                return Err(error.with("supported", VERSIONS.as_slice()).with("requested", version));
            }
            _ if self.method != "server/discover" => return Ok(None),
            _ => {}
        }
        match (own, self.meta.get::<Value>(CAPABILITIES_KEY).filter(Value::is_object)) {
            (Some(_), Some(capabilities)) => {
                let mut abilities = Abilities::of(&capabilities);
                abilities.0.extend(capabilities["extensions"][TASKS_EXTENSION].is_object().then(|| "tasks".into()));
                Ok(Some(abilities))
            }
            _ => Err(Error::new(INVALID_PARAMS, format!("`_meta` needs {VERSION_KEY} and {CAPABILITIES_KEY}"))),
        }
    }
}

impl Abilities {
    pub fn of(capabilities: &Value) -> Self {
        let declared = ANSWERS.into_iter().filter(|name| capabilities[name].is_object());
        let links = capabilities["elicitation"]["url"].is_object().then_some("url");
        let cards = capabilities["extensions"][UI_EXTENSION].is_object().then_some("ui");
        Self(declared.chain(links).chain(cards).map(Into::into).collect())
    }

    /// What a server is told of them.
    pub fn for_server(&self) -> Value {
        let answers = ANSWERS.into_iter().filter(|name| self.has(name));
        let mut capabilities: Value = answers.map(|name| (name, json!({}))).collect();
        if self.has("url") {
            capabilities["elicitation"] = json!({"form": {}, "url": {}});
        }
        if self.has("tasks") {
            capabilities["extensions"][TASKS_EXTENSION] = json!({});
        }
        if self.has("ui") {
            capabilities["extensions"][UI_EXTENSION] = json!({"mimeTypes": ["text/html;profile=mcp-app"]});
        }
        capabilities
    }

    pub fn has(&self, ability: &str) -> bool {
        self.0.iter().any(|own| own == ability)
    }
}

impl Outgoing {
    /// A notification, or with an `id` a request.
    pub fn interim(id: Option<&Value>, method: &str, params: impl Serialize) -> Self {
        let message = Object::default().with("jsonrpc", "2.0").with("method", method).with("params", params);
        Self { kind: Kind::Interim, text: id.into_iter().fold(message, |all, id| all.with("id", id)).to_text() }
    }

    pub fn response(id: &Value, result: Result<Object, Error>) -> Self {
        #[derive(Serialize)]
        struct Success<'a> {
            jsonrpc: &'a str,
            id: &'a Value,
            result: Object,
        }
        match result {
            Ok(result) => {
                let text = serde_json::to_string(&Success { jsonrpc: "2.0", id, result });
                Self { kind: Kind::Result, text: text.expect("its keys are strings") }
            }
            Err(Error { code, message, data }) => {
                let signed_out = [Reason::Unauthenticated, Reason::SessionExpired].map(reason_name);
                let signed_out = signed_out.iter().any(|reason| data["reason"] == *reason);
                let mut error = json!({"code": code, "message": message});
                if !data.is_null() {
                    error["data"] = *data;
                }
                let text = json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string();
                Self { kind: if signed_out { Kind::SignedOut } else { Kind::Error(code) }, text }
            }
        }
    }

    /// In JSON text a line break can only be white space.
    pub fn into_line(self) -> String {
        let broken = self.text.contains('\n') || self.text.contains('\r');
        if broken { self.text.replace(['\n', '\r'], " ") } else { self.text }
    }
}

impl Error {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: Box::default() }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.data[field] = value.into();
        self
    }

    /// Adds the fields of a server's `data`. If it is no object, or would replace one of ours, it stands apart.
    pub fn with_servers_data(self, text: Option<&str>) -> Self {
        let is_free = |(name, value): (&String, &Value)| match self.data.get(name) {
            Some(own) => own == value,
            // It would be taken for the mesh's own.
            None => name != "reason",
        };
        match text.and_then(|text| parse(text).ok()) {
            Some(Value::Object(fields)) if fields.iter().all(is_free) => {
                fields.into_iter().fold(self, |error, (name, value)| error.with(&name, value))
            }
            Some(other) => self.with(RPC_DATA_KEY, other),
            None => self,
        }
    }
}

impl From<Status> for Error {
    fn from(refusal: Status) -> Self {
        let reason = reason_of(&refusal).unwrap_or(Reason::Internal);
        let error = match reason {
            Reason::Internal | Reason::ServiceUnavailable => {
                // Such a message may name an address inside the mesh.
                tracing::warn!(cause = refusal.message(), "a request failed");
                Self::new(
                    INTERNAL_ERROR,
                    if reason == Reason::Internal { "internal error" } else { "the mesh cannot be reached" },
                )
            }
            Reason::CapabilityUnavailable
            | Reason::Overloaded
            | Reason::CheckFailed
            | Reason::Timeout
            | Reason::CapabilityCrashed
            | Reason::Cancelled => Self::new(INTERNAL_ERROR, refusal.message()),
            _ => Self::new(INVALID_PARAMS, refusal.message()),
        };
        error.with("reason", reason_name(reason))
    }
}

#[cfg(test)]
mod properties;
