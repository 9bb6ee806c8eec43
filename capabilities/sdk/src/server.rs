//! The MCP server around a capability's tools.

use std::io;
use std::path::PathBuf;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::cancel::AnswerCancelled;
use crate::{Call, Card, Error, Tool};

pub struct Server {
    identity: Implementation,
    instructions: Option<String>,
    tools: Vec<Tool>,
    cards: Vec<Card>,
    socket: Option<PathBuf>,
}

impl Server {
    pub fn new(name: &str, version: &str) -> Self {
        let socket = std::env::var_os("CAPMESH_HOST_SOCKET").map(PathBuf::from);
        Self { identity: Implementation::new(name, version), instructions: None, tools: vec![], cards: vec![], socket }
    }

    /// Text for the model's system prompt, in sessions that can use the capability.
    pub fn instructions(mut self, instructions: &str) -> Self {
        self.instructions = Some(instructions.trim().to_owned());
        self
    }

    /// Tools are listed in the order in which they are added. One replaces an earlier one of the same name.
    pub fn tool(mut self, mut tool: Tool) -> Self {
        if let Some(card) = tool.card.take() {
            self.cards.retain(|other| other.uri != card.uri);
            self.cards.push(card);
        }
        self.tools.retain(|other| other.definition.name != tool.definition.name);
        self.tools.push(tool);
        self
    }

    /// Sends host ops to this socket, rather than the one in `CAPMESH_HOST_SOCKET`. For tests.
    pub fn host_socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.socket = Some(path.into());
        self
    }

    /// Serves standard input and output until the input closes. Calls run concurrently on this one thread, since
    /// threads count against the sandbox's process limit.
    pub fn run(self) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(self.serve(tokio::io::stdin(), tokio::io::stdout()));
        // A read of standard input cannot be interrupted, so waiting for it could hang.
        runtime.shutdown_background();
        served
    }

    /// As [`Self::run`], on the caller's runtime and streams.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<()> {
        let transport = AnswerCancelled::new(AsyncRwTransport::new_server(input, output));
        let running = Handler(self).serve(transport).await.map_err(io::Error::other)?;
        running.waiting().await.map(drop).map_err(io::Error::other)
    }
}

/// Keeps rmcp out of the public API.
struct Handler(Server);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools = Some(Default::default());
        capabilities.resources = (!self.0.cards.is_empty()).then(Default::default);
        let mut info = ServerConfig::new(capabilities).with_server_info(self.0.identity.clone());
        info.instructions.clone_from(&self.0.instructions);
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.0.tools.iter().map(|tool| tool.definition.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self.0.tools.iter().find(|tool| tool.definition.name == request.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params(format!("unknown tool `{}`", request.name), None))?;
        let outcome = match Call::new(context, self.0.socket.clone()) {
            // In a task of its own, so that a panic still gets an answer.
            Ok(call) => tokio::spawn((tool.handler)(call, request.arguments.unwrap_or_default().into()))
                .await
                .unwrap_or_else(|_| Err(Error::failed("internal", "the tool panicked"))),
            Err(error) => Err(error),
        };
        let result = match outcome {
            Ok(value) => CallToolResult::structured(value),
            Err(error) if error.is_conflict() => CallToolResult::structured(error.to_json()),
            Err(error) => CallToolResult::structured_error(error.to_json()),
        };
        Ok(result.into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(self.0.cards.iter().map(Card::listing).collect()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let card = self.0.cards.iter().find(|card| card.uri == request.uri);
        let card = card.ok_or_else(|| ErrorData::resource_not_found(format!("no card at {}", request.uri), None))?;
        Ok(ReadResourceResult::new(vec![card.contents()]).into())
    }
}
