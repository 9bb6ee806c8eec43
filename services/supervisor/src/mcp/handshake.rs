//! Opening a connection with rmcp, by `server/discover` or by `initialize`.

use std::{convert::Infallible, sync::Arc};

use rmcp::{
    RoleClient,
    model::{ClientConfig, ClientJsonRpcMessage, Implementation, ProtocolVersion, ServerJsonRpcMessage},
    service::ClientInitializeError,
    service::{ClientLifecycleMode, serve_client_with_lifecycle},
    transport::Transport,
};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::Connection;

const NAME: &str = "capmesh";
const VERSION: &str = env!("CARGO_PKG_VERSION");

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

impl Agreed {
    /// Without a session, each request says who is asking. Questions for the user go back to the caller as an
    /// `input_required` result, so only here can the client claim elicitation.
    pub(super) fn request_meta(&self, claimed: Option<Value>) -> Map<String, Value> {
        if self.era == Era::Initialize {
            return Map::new();
        }
        let fields = [
            ("protocolVersion", json!(self.version)),
            ("clientInfo", json!({"name": NAME, "version": VERSION})),
            ("clientCapabilities", claimed.unwrap_or_else(|| json!({"elicitation": {"form": {}, "url": {}}}))),
        ];
        fields.into_iter().map(|(name, value)| (format!("io.modelcontextprotocol/{name}"), value)).collect()
    }
}

impl Connection {
    /// With no `era`, probes for the newer and falls back to the older.
    pub async fn open(self: &Arc<Self>, era: Option<Era>) -> Result<Agreed, String> {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = match era {
            Some(Era::Initialize) => ClientLifecycleMode::Initialize,
            Some(Era::Discover) => ClientLifecycleMode::Discover { preferred_versions },
            None => {
                ClientLifecycleMode::Auto { preferred_versions, legacy_version: Some(ProtocolVersion::V_2025_11_25) }
            }
        };
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new(NAME, VERSION);
        client.protocol_version = ProtocolVersion::V_2025_11_25;
        let incoming = self.for_rmcp.lock().take().ok_or("the connection is open already")?;
        let service = serve_client_with_lifecycle(client, Tap { connection: self.clone(), incoming }, lifecycle).await;
        let service = service.map_err(|error| match (self.fault(), error) {
            (Some(fault), _) => fault.message,
            (None, ClientInitializeError::LegacyFallbackFailed { fallback, .. }) => {
                format!("the MCP handshake failed: {fallback}")
            }
            (None, error) => format!("the MCP handshake failed: {:#}", anyhow::Error::from(error)),
        })?;
        let server = service.peer_info().ok_or("the MCP handshake gave no result")?;
        let agreed = Agreed {
            era: if server.protocol_version.has_initialize() { Era::Initialize } else { Era::Discover },
            version: server.protocol_version.to_string(),
            instructions: server.instructions.clone().unwrap_or_default(),
            capabilities: serde_json::to_value(&server.capabilities).unwrap_or_default(),
        };
        tokio::spawn(service.waiting());
        Ok(self.agreed.get_or_init(|| agreed).clone())
    }
}

/// rmcp's share of a connection.
struct Tap {
    connection: Arc<Connection>,
    incoming: mpsc::Receiver<ServerJsonRpcMessage>,
}

impl Transport<RoleClient> for Tap {
    type Error = Infallible;

    /// Never waits: a server that asks without reading loses the answers, and nothing piles up.
    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        self.connection.send(&message);
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.connection.closed.run_until_cancelled(self.incoming.recv()).await.flatten()
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
