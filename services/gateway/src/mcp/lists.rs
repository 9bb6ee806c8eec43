//! What a client is offered. Every list is one page, since the registry's page tokens fit only one session.

use std::collections::HashSet;

use capmesh_platform::{
    error::{Reason, fail},
    heavy,
    page::MAX_SIZE,
};
use capmesh_proto::registry::v1::{GetSessionResponse, ListPromptsRequest, ListResourcesRequest, Offer, Tool};
use serde_json::{json, value::RawValue};

use super::{Exchange, connect, message::TASKS_EXTENSION};
use crate::{
    Result,
    access::{Client, patient},
    raw::Object,
};

impl Exchange {
    /// What `initialize` and `server/discover` have in common.
    pub async fn description(&self) -> Result<Object> {
        let list = json!({"listChanged": true});
        let mut capabilities = json!({"tools": list, "resources": list, "prompts": list, "completions": {}});
        match self.stateless {
            true => capabilities["extensions"] = json!({TASKS_EXTENSION: {}}),
            false => capabilities["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}}),
        }
        let description = Object::default().with("capabilities", capabilities);
        let instructions = self.listing().await?.prompt;
        Ok(if instructions.is_empty() { description } else { description.with("instructions", instructions) })
    }

    /// A client that shows no cards would hand a card's tools to its model.
    pub async fn tools(&self) -> Result<Object> {
        let GetSessionResponse { mut tools, capabilities, .. } = self.listing().await?;
        tools.retain(|tool| !tool.app_only || self.peer.abilities.has("ui"));
        let connect = connect::tool(&capabilities).filter(|own| tools.iter().all(|tool| tool.name != own.name));
        let tools = tools.into_iter().chain(connect);
        Ok(Object::default().with("tools", tools.map(|tool| self.definition(tool)).collect::<Vec<_>>()))
    }

    /// `field` is the list's name in MCP. Of those with the same `key`, only the first can be asked for.
    pub async fn offers(&self, field: &str, key: &str) -> Result<Object> {
        let offers = self.peer.access.run(|client, session_id| all_pages(client, session_id, field)).await?;
        heavy::begin_if_large(offers.iter().map(|offer| offer.definition_json.len()).sum()).await;
        let id = &self.peer.capability_id;
        let own = offers.iter().filter(|offer| id.is_empty() || offer.capability_id == *id);
        let mut seen = HashSet::new();
        let definitions = own.filter_map(|offer| Object::parse(&offer.definition_json).ok());
        let definitions: Vec<_> = definitions.filter(|definition| seen.insert(definition.get::<String>(key))).collect();
        Ok(Object::default().with(field, definitions))
    }

    pub async fn listing(&self) -> Result<GetSessionResponse> {
        let (mut listing, id) = (self.peer.access.listing().await?, &self.peer.capability_id);
        if !id.is_empty() {
            let own = listing.capabilities.iter().find(|capability| capability.id == *id);
            let own = own.ok_or_else(|| fail(Reason::UnknownTool, format!("there is no capability `{id}`")))?;
            listing.prompt = own.instructions.clone();
            listing.tools.retain(|tool| tool.capability_id == *id || tool.capability_id.is_empty());
            listing.capabilities.retain(|capability| capability.id == *id);
        }
        Ok(listing)
    }

    fn definition(&self, tool: Tool) -> Object {
        let name = if self.peer.capability_id.is_empty() { tool.name } else { tool.declared_name };
        let mut definition = Object::default().with("name", name).with("description", tool.description);
        if !tool.title.is_empty() {
            definition = definition.with("title", tool.title);
        }
        // Also where its server requires a task, since the supervisor waits for that.
        if tool.long_running && !self.stateless {
            definition = definition.with("execution", json!({"taskSupport": "optional"}));
        }
        // Before 2026-07-28 only an object's schema is allowed, and a strict client rejects the whole list for another.
        let has_output_schema = self.stateless || describes_object(&tool.output_schema_json);
        let parts = [
            ("inputSchema", tool.input_schema_json),
            ("outputSchema", if has_output_schema { tool.output_schema_json } else { String::new() }),
            ("annotations", tool.annotations_json),
            ("icons", tool.icons_json),
            ("_meta", tool.meta_json),
        ];
        let given = parts.into_iter().filter_map(|(field, text)| Some((field, RawValue::from_string(text).ok()?)));
        given.fold(definition, |definition, (field, value)| definition.with(field, value))
    }
}

fn describes_object(schema_json: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Shape {
        r#type: String,
        #[serde(default, rename = "properties")]
        _properties: std::collections::HashMap<String, Object>,
        #[serde(default, rename = "required")]
        _required: Vec<String>,
    }
    serde_json::from_str(schema_json).is_ok_and(|shape: Shape| shape.r#type == "object")
}

async fn all_pages(mut client: Client, session_id: String, field: &str) -> Result<Vec<Offer>> {
    let (mut offers, mut page_token) = (Vec::new(), String::new());
    loop {
        let (session_id, page_size) = (session_id.clone(), MAX_SIZE);
        page_token = if field == "prompts" {
            let page = client
                .list_prompts(patient(ListPromptsRequest { session_id, page_size, page_token }))
                .await?
                .into_inner();
            offers.extend(page.prompts);
            page.next_page_token
        } else {
            let request = ListResourcesRequest { session_id, templates: field != "resources", page_size, page_token };
            let page = client.list_resources(patient(request)).await?.into_inner();
            offers.extend(page.resources);
            page.next_page_token
        };
        if page_token.is_empty() {
            return Ok(offers);
        }
    }
}
