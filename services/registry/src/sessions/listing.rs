//! What a session is shown.

use std::{collections::HashSet, sync::Arc};

use capmesh_platform::{cipher::sha256_hex, identity::Bearer};
use capmesh_proto::registry::{
    v1 as wire,
    v1::{HiddenTool, ListToolsResponse},
};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{Gate, Session, Sessions};
use crate::{
    Result,
    catalogue::{LiveTool, Tool, View},
    outcome::reason,
};

impl Sessions {
    /// The tenant's view, once every server that was waiting for this session's secrets has been asked for its tools.
    ///
    /// Whoever needs this goes through all the tools, which among many is heavy work.
    pub async fn view_for(&self, session: &Session) -> Result<Arc<View>> {
        let view = self.catalogue.view(&session.tenant).await?;
        view.begin_heavy_if_large().await;
        let waiting = view.entries.iter().filter(|entry| entry.resolved && entry.awaits_secrets());
        let listed = join_all(waiting.map(|entry| async move {
            let gate = self.gate(session, entry);
            // Whatever fails here, the gate says again when it is asked.
            gate.granted() && gate.dependencies(None).await.is_ok() && gate.list_with_secrets().await.is_ok()
        }));
        if listed.await.contains(&true) { self.catalogue.view(&session.tenant).await } else { Ok(view) }
    }

    pub async fn audited_listing(&self, action: &str, bearer: &Bearer, session: &Session) -> Result<ListToolsResponse> {
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let listing = self.listing(session).await?;
        self.audit.queue_any_size(place, session.audit_entry(action, bearer, shown(session, &listing))).await?;
        Ok(listing)
    }

    pub async fn listing(&self, session: &Session) -> Result<ListToolsResponse> {
        let view = self.view_for(session).await?;
        let parts = join_all(view.entries.iter().map(|entry| part(self.gate(session, entry)))).await;
        let mut listing = ListToolsResponse::default();
        let mut instructions = Vec::new();
        for part in parts {
            listing.tools.extend(part.tools);
            listing.hidden_tools.extend(part.hidden_tools);
            listing.capabilities.extend(part.capabilities);
            instructions.extend(Some(part.prompt).filter(|text| !text.is_empty()));
        }
        // The other audience may have a tool of the same name.
        let mut seen: HashSet<_> = listing.tools.iter().map(|tool| tool.name.clone()).collect();
        listing.hidden_tools.retain(|hidden| seen.insert(hidden.name.clone()));
        listing.prompt = instructions.join("\n\n");
        listing.prompt_hash = sha256_hex(&listing.prompt);
        Ok(listing)
    }
}

/// One capability's share of a listing.
async fn part(gate: Gate<'_>) -> ListToolsResponse {
    let mut part = ListToolsResponse::default();
    for tool in gate.tools() {
        gate.rules(Some(tool)).begin_heavy_if_costly(0).await;
        match gate.decide(Some(tool)).await {
            Ok(()) => part.tools.extend(tool.live.as_ref().map(|live| describe(&gate, tool, live))),
            Err(refusal) => part.hidden_tools.push(HiddenTool {
                name: tool.exposed_name.clone(),
                capability_id: gate.entry.id().into(),
                reason: reason(&refusal).into(),
                detail: refusal.message().into(),
            }),
        }
    }
    let mut state = gate.state(None).await;
    if let Some(listed) = gate.entry.listed.as_ref().filter(|_| state.exposed) {
        let items = gate.entry.items.iter().filter(|(name, _)| gate.has_item(name));
        let items: String = items.map(|(name, description)| ["\n- ", name, ": ", description].concat()).collect();
        part.prompt = format!("{}{items}", listed.accepted.listing.instructions.trim()).trim().into();
        state.instructions.clone_from(&part.prompt);
    }
    part.capabilities.push(state);
    part
}

fn describe(gate: &Gate, tool: &Tool, live: &LiveTool) -> wire::Tool {
    let mut shown = wire::Tool {
        name: tool.exposed_name.clone(),
        capability_id: gate.entry.id().into(),
        declared_name: tool.declared_name.clone(),
        approval_required: tool.rules.approval_required,
        ..live.shown.clone()
    };
    if !tool.description.is_empty() {
        shown.description.clone_from(&tool.description);
    }
    if tool.rules.approval_required {
        shown.output_schema_json.clear();
    }
    gate.rules(Some(tool)).describe(&mut shown);
    shown
}

/// For the audit log.
fn shown(session: &Session, listing: &ListToolsResponse) -> Value {
    let hidden = listing.hidden_tools.iter().map(|tool| json!({"name": tool.name, "reason": tool.reason}));
    json!({
        "roles": session.roles,
        "owner": session.owner,
        "tools": listing.tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(),
        "hidden": hidden.collect::<Vec<_>>(),
        "prompt_hash": listing.prompt_hash,
    })
}
