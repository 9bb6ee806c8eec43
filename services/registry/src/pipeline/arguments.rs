//! Whether a call's arguments may go to its tool, and will arrive as they were sent.

use capmesh_platform::{
    error::{internal, invalid},
    heavy,
    json::{self, Exact},
};
use capmesh_proto::{common::v1::Origin, registry::v1::CallToolRequest};

use super::{Admitted, Call, record::Record};
use crate::{
    Result,
    catalogue::{Entry, Tool},
    input,
    sessions::restore,
};

pub const MAX_ARGUMENT_BYTES: usize = 4 << 20;
const MAX_CAPABILITIES_BYTES: usize = 4 << 10;

impl Call {
    pub(super) async fn check_request(&self, record: &mut Record) -> Result<()> {
        let CallToolRequest { tool, capability_id, turn_id, idempotency_key: key, .. } = &self.request;
        input::names(&[
            ("tool", tool),
            ("capability_id", capability_id),
            ("turn_id", turn_id),
            ("idempotency_key", key),
        ])?;
        heavy::begin_if_large(self.request.arguments_json.len()).await;
        (record.entry.tool, record.entry.turn_id) = (tool.clone(), turn_id.clone());
        Ok(())
    }
}

impl Admitted<'_> {
    /// As the server's own schema has them, also where the model was shown another.
    pub(super) async fn parse_arguments(&self) -> Result<Exact> {
        let arguments = Exact::object("arguments_json", &self.call.request.arguments_json, MAX_ARGUMENT_BYTES)?;
        let Some((dialect, live)) = self.call.terms.dialect.zip(self.tool.live.as_ref()) else { return Ok(arguments) };
        let shown = self.gate.describe(&self.tool, live, false);
        Box::pin(restore(arguments, &shown.input_schema_json, dialect, MAX_ARGUMENT_BYTES)).await
    }

    pub(super) async fn check_arguments(&self, arguments: &Exact) -> Result<()> {
        let (request, tool) = (&self.call.request, &self.tool);
        check_schema(self.gate.entry, tool, arguments).await?;
        json::object("input_responses_json", &request.input_responses_json, MAX_ARGUMENT_BYTES)?;
        json::object("client_capabilities_json", &request.client_capabilities_json, MAX_CAPABILITIES_BYTES)?;
        input::at_most("request_state", request.request_state().len(), MAX_ARGUMENT_BYTES, "bytes")?;
        if tool.rules.idempotency_required && request.idempotency_key.is_empty() {
            return Err(invalid(format!("`{}` needs an idempotency_key", tool.exposed_name)));
        }
        Ok(())
    }
}

async fn check_schema(entry: &Entry, tool: &Tool, arguments: &Exact) -> Result<()> {
    let live = tool.live.as_ref().ok_or_else(|| internal("an available tool has no definition"))?;
    let schema = live.schema.as_ref().map_err(internal)?;
    schema.check(&arguments.value).await?;
    for neighbour in arguments.neighbours(&live.shown.input_schema_json)? {
        schema.check(&neighbour).await?;
    }
    // capmesh's own servers read their input with rmcp.
    let is_openapi = entry.manifest().process().is_some_and(|process| process.openapi.is_some());
    if is_openapi || entry.declared.key.origin == Origin::Builtin { arguments.check_fits_value() } else { Ok(()) }
}
