//! Whether a call's arguments may go to its tool, and will arrive as they were sent.

use capmesh_platform::{error::internal, json::Exact};
use capmesh_proto::common::v1::Origin;

use crate::{
    Result,
    view::{Entry, Tool},
};

pub async fn check(entry: &Entry, tool: &Tool, arguments: &Exact) -> Result<()> {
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
