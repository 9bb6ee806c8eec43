//! The MCP server, for both eras and whatever carries the messages.
//!
//! It keeps nothing between requests, and passes results on as text. rmcp's server does neither.

mod call;
mod connect;
pub mod http;
mod lists;
mod message;
mod questions;
pub mod stdio;
mod tasks;
mod watch;

use std::{future::pending, sync::Arc};

use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, about, internal, reason_of},
    heavy,
    trace::{self, Traced},
};
use capmesh_proto::registry::v1::{ForwardRequest, ParamHeaders};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::{Instrument, Span};

use self::message::*;
pub use self::watch::Watches;
use crate::{
    access::{Access, patient},
    raw::Object,
    signals::Signals,
};

/// Messages that wait for a client to read them.
const BACKLOG: usize = 16;
const CACHEABLE: [&str; 6] =
    ["server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"];

/// One client, as one message finds it.
#[derive(Clone)]
struct Peer {
    access: Access,
    signals: Arc<Signals>,
    watches: Arc<Watches>,
    /// Empty on stdio.
    key_id: String,
    /// Tells this client's request ids from every other client's. Without it, no later message can name a request.
    scope: Option<String>,
    abilities: Abilities,
    /// Empty for all of them.
    capability_id: String,
    /// What the transport says. A request's `_meta` wins over both.
    turn_id: String,
    idempotency_key: String,
    /// `None` unless the client must repeat arguments in headers.
    param_headers: Option<ParamHeaders>,
}

/// One request being served.
struct Exchange {
    peer: Peer,
    request: Request,
    stateless: bool,
    out: mpsc::Sender<Outgoing>,
}

impl Peer {
    /// Can be cancelled from now on, and then ends without a response. Dropping the future cancels it too.
    fn serve(
        mut self,
        request: Request,
        announced: Option<&str>,
        out: mpsc::Sender<Outgoing>,
    ) -> impl Future<Output = ()> + use<> {
        let mut cancellation = self.tag("request", &request.id).map(|tag| self.signals.expect(tag));
        let stateless = request.stateless(announced).map(|own| own.map(|own| self.abilities = own).is_some());
        let span = span_of(&request);
        async move {
            let id = request.id.clone();
            let answered =
                async { Exchange { peer: self, request, stateless: stateless?, out: out.clone() }.answer().await };
            let cancelled = async {
                match &mut cancellation {
                    Some(waiter) => waiter.arrived().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                result = Box::pin(answered).instrument(span.clone()) => {
                    if let Err(error) = &result {
                        span.fail(&error.code.to_string());
                    }
                    drop(out.send(Outgoing::response(&id, result)).await);
                }
                _ = cancelled => {}
            }
        }
    }

    /// Takes a message that gets no response.
    async fn notice(&self, message: Incoming) -> crate::Result<()> {
        let (tag, body) = match message {
            Incoming::Cancelled(id) => (self.tag("request", &id), String::new()),
            Incoming::Answer(id, response) => (self.tag("question", &id), response.to_text()),
            Incoming::Request(_) | Incoming::Ignored => return Ok(()),
        };
        match tag {
            Some(tag) => self.signals.send(tag, body).await,
            None => Ok(()),
        }
    }

    fn tag(&self, kind: &str, id: &Value) -> Option<String> {
        Some(sha256_hex(json!([self.scope.as_ref()?, kind, id]).to_string()))
    }
}

impl Exchange {
    async fn answer(self) -> Result<Object, Error> {
        let method = self.request.method.as_str();
        let mut result = match (method, self.stateless) {
            ("initialize", false) => {
                let asked = self.request.params.get::<String>("protocolVersion");
                let version =
                    VERSIONS[1..].iter().find(|version| asked.as_deref() == Some(version)).unwrap_or(&VERSIONS[1]);
                self.description().await?.with("protocolVersion", version).with("serverInfo", server_info())
            }
            ("server/discover", true) => {
                let meta = json!({"io.modelcontextprotocol/serverInfo": server_info()});
                self.description().await?.with("supportedVersions", VERSIONS).with("_meta", meta)
            }
            // Servers' logs are the operator's, so at any level a client gets none.
            ("ping" | "logging/setLevel", false) => Object::default(),
            ("tools/list", _) => self.tools().await?,
            ("resources/list", _) => self.offers("resources", "uri").await?,
            ("resources/templates/list", _) => self.offers("resourceTemplates", "uriTemplate").await?,
            ("prompts/list", _) => self.offers("prompts", "name").await?,
            ("tools/call" | "resources/read" | "prompts/get" | "completion/complete", _) => {
                self.until_complete().await?
            }
            ("subscriptions/listen", true) => Box::pin(self.listen()).await?,
            ("tasks/get" | "tasks/cancel", _) | ("tasks/update", true) | ("tasks/result", false) => {
                Box::pin(self.about_task()).await?
            }
            _ => return Err(Error::new(METHOD_NOT_FOUND, "this method is not supported")),
        };
        if !self.stateless && matches!(method, "tools/call" | "tasks/result") {
            result = call::for_older_client(result);
        }
        if self.stateless && result.text("resultType").is_none() {
            result = result.with("resultType", "complete");
        }
        // Whatever a server says of its own result, here it depends on who asks.
        if (self.stateless || result.text("cacheScope").is_some()) && CACHEABLE.contains(&method) {
            result = result.with("ttlMs", 0).with("cacheScope", "private");
        }
        Ok(result)
    }

    async fn forward(&self, params: &Object) -> Result<Object, Error> {
        let forwarded = self.peer.access.run(|mut client, session_id| {
            let (method, capability_id) = (self.request.method.clone(), self.peer.capability_id.clone());
            let request = patient(ForwardRequest { session_id, method, params_json: params.to_text(), capability_id });
            async move { client.forward(request).await }
        });
        let refusal = match forwarded.await {
            Ok(response) => {
                heavy::begin_if_large(response.get_ref().result_json.len()).await;
                return Ok(Object::parse(&response.get_ref().result_json).map_err(internal)?);
            }
            Err(refusal) => refusal,
        };
        let (is_missing, data) = (reason_of(&refusal) == Some(Reason::NotFound), about(&refusal, "data"));
        let error = match (Error::from(refusal), params.get::<String>("uri")) {
            (error, Some(uri)) if is_missing && !self.stateless => {
                Error { code: RESOURCE_NOT_FOUND, ..error.with("uri", uri) }
            }
            (error, Some(uri)) => error.with("uri", uri),
            (error, None) => error,
        };
        Err(error.with_servers_data(data.as_deref()))
    }
}

/// MCP carries a trace in `_meta`, and that one wins over the transport's.
fn span_of(request: &Request) -> Span {
    let tool = request.params.get::<String>("name").filter(|_| request.method == "tools/call").unwrap_or_default();
    trace::mcp_span("server", trace::received(|name| request.meta.get(name)), &request.method, &tool)
}

fn server_info() -> Value {
    json!({"name": "capmesh", "version": env!("CARGO_PKG_VERSION")})
}
