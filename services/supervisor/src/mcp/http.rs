//! Messages to a remote server: Streamable HTTP, or the older HTTP+SSE where the server refuses that.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use capmesh_oauth::Challenge;
use capmesh_platform::error::Reason;
use futures::TryStreamExt;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use url::Url;

use super::{
    Connection, Fault, Outgoing, Reply,
    address::Address,
    body::{self, Body, EVENT_STREAM, Events, broken, events, is_event_stream},
    connection::Ticket,
    headers,
};
use crate::logs::Pace;

const SESSION: &str = "mcp-session-id";
/// For a message that has no reply.
const NOTIFY_WAIT: Duration = Duration::from_secs(10);
const GOODBYE_WAIT: Duration = Duration::from_secs(1);
/// How long the first request waits for the stream on which the server speaks unasked. Some send no headers until they do.
const LISTEN_WAIT: Duration = Duration::from_millis(300);
/// Before that stream is opened again. The pause doubles while the streams are shorter than the longest pause.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const QUOTED_BYTES: usize = 300;
/// What a server answers when the address or the message is of a kind that it does not know.
const NOT_UNDERSTOOD: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];

pub struct Http {
    address: Address,
    connection: Arc<Connection>,
    session: OnceLock<HeaderValue>,
    /// Where an HTTP+SSE server takes messages.
    endpoint: OnceLock<Url>,
}

impl Http {
    pub fn new(address: Address, connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self { address, connection, session: OnceLock::new(), endpoint: OnceLock::new() })
    }

    /// Each request has an exchange of its own. Dropping this ends them all.
    pub async fn run(self: Arc<Self>, mut queue: mpsc::Receiver<Outgoing>) {
        let mut exchanges = JoinSet::new();
        while let Some(outgoing) = queue.recv().await {
            while exchanges.try_join_next().is_some() {}
            let message = headers::source(&outgoing.text);
            let is_open = message["method"] == "notifications/initialized";
            match (message["method"].as_str(), message["id"].as_u64()) {
                (Some(_), Some(id)) => drop(exchanges.spawn(self.clone().ask(id, message, outgoing))),
                // Closing the request's stream has said it.
                (Some("notifications/cancelled"), _) if self.connection.is_sessionless() => {}
                // These keep their order: no request may overtake `notifications/initialized`.
                _ => drop(self.address.send(self.post(&message, outgoing.text).timeout(NOTIFY_WAIT)).await),
            }
            if is_open && self.session.get().is_some() {
                let (opened, opening) = oneshot::channel();
                exchanges.spawn(self.clone().listen(opened));
                let _ = timeout(LISTEN_WAIT, opening).await;
            }
        }
    }

    /// A server with sessions sends on this stream what belongs to no request, and many also send their questions there.
    async fn listen(self: Arc<Self>, opened: oneshot::Sender<()>) {
        let (mut opened, mut pause) = (Some(opened), FIRST_PAUSE);
        loop {
            let (began, response) = (Instant::now(), self.get_events().await);
            drop(opened.take());
            match response {
                Ok(response) if response.status().is_success() && is_event_stream(&response) => {
                    let mut events = events(response);
                    while let Ok(true) = self.follow(None, &mut events).await {}
                }
                // The server may not have noticed yet that the last stream has broken.
                Ok(response) if response.status() == StatusCode::CONFLICT => {}
                Ok(_) => return,
                Err(_) => {}
            }
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            sleep(pause).await;
        }
    }

    /// Frees the server's session, if it has one.
    pub async fn goodbye(&self) {
        if self.session.get().is_some() {
            let _ = self.address.send(self.request(Method::DELETE, &self.address.url).timeout(GOODBYE_WAIT)).await;
        }
    }

    async fn ask(self: Arc<Self>, id: u64, message: Value, Outgoing { text, ticket }: Outgoing) {
        let exchange = ticket.abandoned.run_until_cancelled(self.exchange(&message, text, &ticket));
        if let Some(Err(fault)) = exchange.await {
            match self.connection.agreed.get() {
                Some(_) => drop(self.connection.settle(id, Reply::Lost(self.without_secrets(fault)))),
                None => self.connection.close(fault),
            }
        }
    }

    async fn exchange(self: &Arc<Self>, message: &Value, text: String, ticket: &Ticket) -> Result<(), Fault> {
        if !ticket.depart() {
            return Ok(());
        }
        let initializing = message["method"] == "initialize";
        let response = self.address.send(self.post(message, text)).await.map_err(|error| {
            if error.is_connect() {
                ticket.turn_back();
                self.connection.outdated.cancel();
            }
            broken(error)
        })?;
        let status = response.status();
        if status.is_success() {
            if let Some(session) = response.headers().get(SESSION).filter(|_| initializing) {
                let _ = self.session.set(session.clone());
            }
            return if self.endpoint.get().is_some() {
                Ok(())
            } else {
                self.read_reply(message["id"].as_u64(), response).await
            };
        }

        let rejection = rejection(&response);
        // Its query may hold a secret.
        let target = response.headers().get("location").and_then(|url| url.to_str().ok()?.split('?').next());
        let body = if let Some(target) = target { format!("see {target}") } else { body::whole(response).await? };
        let quoted = self.connection.journal.redactor().text(body.trim());
        let refusal =
            format!("the server answered HTTP {status}: {}", &quoted[..quoted.floor_char_boundary(QUOTED_BYTES)]);
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        let session_lost = self.session.get().is_some() && status == StatusCode::NOT_FOUND;
        if reply["id"] == message["id"]
            && reply["error"].is_object()
            && !session_lost
            && NOT_UNDERSTOOD.contains(&status)
        {
            // The tool may have said this itself, so only the next call gets a new session.
            if self.session.get().is_some() && is_about_session(&reply["error"]) {
                self.connection.outdated.cancel();
            }
            self.connection.receive(&body).await;
            return Ok(());
        }
        if message["method"] == "server/discover" && NOT_UNDERSTOOD.contains(&status) {
            let error = json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": refusal}});
            self.connection.receive(&error.to_string()).await;
            return Ok(());
        }
        if initializing && NOT_UNDERSTOOD.contains(&status) && self.open_event_stream().await? {
            let response = self.address.send(self.post(message, message.to_string())).await.map_err(broken)?;
            return response.error_for_status().map(drop).map_err(broken);
        }
        if !status.is_server_error() {
            ticket.turn_back();
        }
        // A server that has restarted no longer knows the session. It should say 404; many say 400.
        if NOT_UNDERSTOOD.contains(&status) {
            self.connection.outdated.cancel();
        }
        Err(match rejection {
            Some(scope) => Fault { scope, ..Fault::new(Reason::CredentialsRejected, refusal) },
            None => Fault::crashed(refusal),
        })
    }

    async fn read_reply(&self, id: Option<u64>, response: Response) -> Result<(), Fault> {
        let answered = match Body::of(response).await? {
            Body::Events(mut events) => self.follow(id, &mut events).await?,
            Body::Whole(text) => self.connection.receive(&text).await,
        };
        if answered { Ok(()) } else { Err(Fault::crashed("the server's response ended without an MCP reply")) }
    }

    /// Hands on messages up to the next reply. False if the stream ends first.
    async fn follow(&self, origin: Option<u64>, events: &mut Events) -> Result<bool, Fault> {
        let mut pace = Pace::default();
        while let Some((event, bytes)) = events.try_next().await? {
            let data = event.data.unwrap_or_default();
            if !data.is_empty()
                && event.event.is_none_or(|name| name == "message")
                && self.connection.receive_for(origin, &data).await
            {
                return Ok(true);
            }
            pace.after(bytes).await;
        }
        Ok(false)
    }

    /// The start of HTTP+SSE: one long response carries all replies. False if the server is not of that kind.
    async fn open_event_stream(self: &Arc<Self>) -> Result<bool, Fault> {
        let response = self.get_events().await.map_err(broken)?;
        if let Some(scope) = rejection(&response) {
            let refusal = format!("the server answered HTTP {}", response.status());
            return Err(Fault { scope, ..Fault::new(Reason::CredentialsRejected, refusal) });
        }
        if !response.status().is_success() || !is_event_stream(&response) {
            return Ok(false);
        }
        let mut events = events(response);
        let first = timeout(NOTIFY_WAIT, events.try_next()).await.unwrap_or(Ok(None))?.map(|(event, _)| event);
        let named = first.filter(|event| event.event.as_deref() == Some("endpoint")).and_then(|event| event.data);
        let Some(endpoint) = named.and_then(|path| self.address.url.join(path.trim()).ok()) else { return Ok(false) };
        let elsewhere = || Fault::crashed("the server asks for its messages to be sent to another origin");
        let endpoint = self.address.moved_to(endpoint).ok_or_else(elsewhere)?;
        let _ = self.endpoint.set(endpoint);
        let http = self.clone();
        tokio::spawn(self.connection.closed.clone().run_until_cancelled_owned(async move {
            let fault = loop {
                match http.follow(None, &mut events).await {
                    Ok(true) => {}
                    Ok(false) => break Fault::crashed("the server closed its event stream"),
                    Err(fault) => break fault,
                }
            };
            http.connection.close(fault);
        }));
        Ok(true)
    }

    async fn get_events(&self) -> reqwest::Result<Response> {
        self.address.send(self.request(Method::GET, &self.address.url).header(ACCEPT, EVENT_STREAM)).await
    }

    fn post(&self, message: &Value, text: String) -> RequestBuilder {
        let mut headers = headers::routing(message, &self.connection.mirrored.lock());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        self.request(Method::POST, self.endpoint.get().unwrap_or(&self.address.url)).headers(headers).body(text)
    }

    fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        let mut headers = self.address.headers.clone();
        if let Some(version) = self.connection.agreed.get().and_then(|agreed| agreed.version.parse().ok()) {
            headers.insert("mcp-protocol-version", version);
        }
        if let Some(session) = self.session.get() {
            headers.insert(SESSION, session.clone());
        }
        self.address.client.request(method, url.clone()).headers(headers)
    }

    fn without_secrets(&self, fault: Fault) -> Fault {
        fault.reworded(|message| self.connection.journal.redactor().text(message))
    }
}

/// `Some` if the server refuses the credentials, with the scopes that it wants if the token is only too weak.
fn rejection(response: &Response) -> Option<String> {
    let Challenge { error, scope, .. } = Challenge::of(response.headers());
    match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if error == "insufficient_scope" && !scope.is_empty() => {
            Some(scope)
        }
        StatusCode::UNAUTHORIZED => Some(String::new()),
        _ => None,
    }
}

/// Whether a JSON-RPC error is one with which the SDKs' transports refuse a session that they do not know.
fn is_about_session(error: &Value) -> bool {
    matches!(error["code"].as_i64(), Some(-32000 | -32001 | -32600))
        && error["message"].as_str().is_some_and(|message| message.to_lowercase().contains("session"))
}
