//! Opening a connection by `server/discover` or by `initialize`.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use capmesh_manifest::QuestionKind;
use capmesh_platform::json::parse;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Connection, Fault, Params, Reply, connection::MAX_CONTROL_BYTES};

const NAME: &str = "capmesh";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const DISCOVER_VERSION: &str = "2026-07-28";
/// The newest first.
const INITIALIZE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// Some older servers never answer a method that they do not know.
const PROBE_WAIT: Duration = Duration::from_secs(10);
/// Only a server of the newer era refuses with these: a header, a capability or the version does not fit.
const DISCOVER_REFUSALS: [i64; 3] = [-32020, -32021, -32022];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// Up to 2025-11-25.
    Initialize,
    /// From 2026-07-28.
    Discover,
}

#[derive(Clone, Debug)]
pub struct Agreed {
    pub era: Era,
    pub version: String,
    pub instructions: String,
    /// The server's, as MCP spells them.
    pub capabilities: Value,
}

/// MCP Apps. Some servers list a tool's card only to a client that has it.
fn cards() -> Value {
    json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}})
}

/// For a request of 2026-07-28 whose caller has named none.
pub(super) fn usual_capabilities(method: &str) -> Value {
    let mut capabilities = json!({"elicitation": {"form": {}, "url": {}}});
    if method != "tools/call" {
        capabilities["extensions"] = cards();
    }
    capabilities
}

/// They hold for all of a child's callers, whichever of them can answer.
fn session_capabilities(questions: &[QuestionKind]) -> Value {
    let (mut capabilities, has) = (json!({"extensions": cards()}), |kind| questions.contains(&kind));
    for kind in questions {
        match kind {
            QuestionKind::Elicitation if has(QuestionKind::UrlElicitation) => {
                capabilities["elicitation"]["form"] = json!({});
            }
            // Every revision reads this as forms.
            QuestionKind::Elicitation => capabilities["elicitation"] = json!({}),
            QuestionKind::UrlElicitation => capabilities["elicitation"]["url"] = json!({}),
            QuestionKind::Sampling => capabilities["sampling"] = json!({}),
            QuestionKind::Roots => capabilities["roots"] = json!({"listChanged": true}),
        }
    }
    capabilities
}

/// Without a session, each request says who is asking.
pub(super) fn meta(capabilities: Value) -> Map<String, Value> {
    let fields = [
        ("protocolVersion", json!(DISCOVER_VERSION)),
        ("clientInfo", json!({"name": NAME, "version": VERSION})),
        ("clientCapabilities", capabilities),
    ];
    fields.into_iter().map(|(name, value)| (format!("io.modelcontextprotocol/{name}"), value)).collect()
}

impl Connection {
    pub(super) fn is_sessionless(&self) -> bool {
        self.agreed.get().is_some_and(|agreed| agreed.era == Era::Discover)
    }

    /// With no `era`, probes for the newer and falls back to the older.
    pub async fn open(self: &Arc<Self>, era: Option<Era>, questions: &[QuestionKind]) -> Result<Agreed, Fault> {
        self.opening.store(true, Ordering::Relaxed);
        if era != Some(Era::Initialize) {
            let params = Params { meta: meta(json!({"extensions": cards()})), ..Params::default() };
            let mut probe = self.request("server/discover", params, None);
            match timeout(era.map_or(PROBE_WAIT, |_| Duration::MAX), probe.reply()).await {
                Ok(Reply::Error(error)) if era.is_none() && !DISCOVER_REFUSALS.contains(&error.code) => {}
                Ok(reply) => return self.agree(reply, "supportedVersions"),
                Err(_) => {}
            }
        }
        let params = Params::default()
            .with("protocolVersion", INITIALIZE_VERSIONS[0])
            .with("capabilities", session_capabilities(questions));
        let params = params.with("clientInfo", json!({"name": NAME, "version": VERSION}));
        let agreed = self.agree(self.request("initialize", params, None).reply().await, "protocolVersion")?;
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        Ok(agreed)
    }

    /// `versions` is the result's field with the server's version, or with a list of them.
    fn agree(&self, reply: Reply, versions: &str) -> Result<Agreed, Fault> {
        let failed = |why: String| Fault::unavailable(format!("the MCP handshake failed: {why}"));
        let mut result = match reply {
            Reply::Result(result) if result.get().len() <= MAX_CONTROL_BYTES => parse(result.get()).unwrap_or_default(),
            Reply::Result(_) => {
                return Err(failed(format!("its result is over the limit of {MAX_CONTROL_BYTES} bytes")));
            }
            Reply::Error(error) => return Err(failed(format!("error {}: {}", error.code, error.message))),
            Reply::Lost(fault) => return Err(fault.before_dispatch()),
        };
        let (era, version) = match &result[versions] {
            Value::Array(all) if all.contains(&json!(DISCOVER_VERSION)) => (Era::Discover, DISCOVER_VERSION.into()),
            Value::String(one) if one == DISCOVER_VERSION => (Era::Discover, one.clone()),
            Value::String(one) if INITIALIZE_VERSIONS.contains(&one.as_str()) => (Era::Initialize, one.clone()),
            other => return Err(failed(format!("capmesh speaks no version in `{versions}`, which is {other}"))),
        };
        self.opening.store(false, Ordering::Relaxed);
        let instructions = result["instructions"].as_str().unwrap_or_default().into();
        Ok(self
            .agreed
            .get_or_init(|| Agreed { era, version, instructions, capabilities: result["capabilities"].take() })
            .clone())
    }
}
