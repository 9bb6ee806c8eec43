//! `GET /api/tools`: the listing, or with `query` a search.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::{StatusCode, header::ETAG},
    response::{IntoResponse, Response},
};
use capmesh_proto::registry::v1::{CheckListingRequest, Contribution, HiddenTool, SearchToolsRequest, Tool};
use serde_json::{json, value::RawValue};

use super::parameter;
use crate::{
    Gateway,
    access::{Client, patient},
    problem::Problem,
    raw::Object,
    sign_in::{SignedIn, Surface, header},
};

pub async fn list(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Problem> {
    let uri = request.uri().clone();
    let SignedIn { access, headers, .. } = gateway.sign_in(request, Surface::Rest).await?;
    if let Some(query) = parameter::<String>(&uri, "query")? {
        let limit = parameter(&uri, "limit")?.unwrap_or_default();
        let search = |mut client: Client, session_id| {
            let request = patient(SearchToolsRequest { session_id, query: query.clone(), limit });
            async move { client.search_tools(request).await }
        };
        let found = access.run(search).await?.into_inner();
        return Ok(Json(with_tools(found.tools).with("used_embeddings", found.used_embeddings)).into_response());
    }
    let known = header(&headers, "if-none-match")?;
    if !known.is_empty() {
        let check = |mut client: Client, session_id| async move {
            client.check_listing(patient(CheckListingRequest { session_id, ..Default::default() })).await
        };
        let tag = format!("\"{}\"", access.run(check).await?.get_ref().listing_hash);
        if known.contains(&tag) {
            return Ok((StatusCode::NOT_MODIFIED, [(ETAG, tag)]).into_response());
        }
    }
    let listing = access.listing().await?;
    // Why a server is unavailable is not for a subject to read.
    let hidden = |HiddenTool { name, capability_id, reason, .. }| json!({"name": name, "capability_id": capability_id, "reason": reason});
    let hidden = Vec::from_iter(listing.hidden_tools.into_iter().map(hidden));
    let contribution = |Contribution { capability_id, slot, title, tool, ui_resource }| {
        let (key, target) = if tool.is_empty() { ("ui_resource", ui_resource) } else { ("tool", tool) };
        json!({"capability_id": capability_id, "slot": slot, "title": title, key: target})
    };
    let contributions = Vec::from_iter(listing.contributions.into_iter().map(contribution));
    let body = with_tools(listing.tools).with("hidden_tools", hidden).with("prompt", listing.prompt);
    let body = body.with("contributions", contributions);
    Ok(([(ETAG, format!("\"{}\"", listing.listing_hash))], Json(body)).into_response())
}

fn with_tools(tools: Vec<Tool>) -> Object {
    let shown = |tool: Tool| {
        let raw = |text: String| RawValue::from_string(text).ok();
        Object::default()
            .with("name", tool.name)
            .with("declared_name", tool.declared_name)
            .with("capability_id", tool.capability_id)
            .with("title", tool.title)
            .with("description", tool.description)
            .with("input_schema", raw(tool.input_schema_json))
            .with("output_schema", raw(tool.output_schema_json))
            .with("annotations", raw(tool.annotations_json))
            .with("icons", raw(tool.icons_json))
            .with("approval_required", tool.approval_required)
            .with("long_running", tool.long_running)
            .with("spent", tool.spent)
            .with("strict", tool.strict)
    };
    Object::default().with("tools", Vec::from_iter(tools.into_iter().filter(|tool| !tool.app_only).map(shown)))
}
