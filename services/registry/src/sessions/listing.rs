//! What a session is shown.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, reason_name, reason_of},
    identity::Bearer,
};
use capmesh_proto::registry::{
    v1 as wire,
    v1::{CheckListingRequest, CheckListingResponse, HiddenTool, ListHashes, ListToolsResponse},
};
use futures::future::join_all;
use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

use super::{Gate, Session, Sessions, dialect};
use crate::{
    Result,
    catalogue::{Entry, LiveTool, Tool, View},
    outcome::reason,
};

/// How much of a listing is wanted.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Whole,
    Hash,
}

impl Sessions {
    /// The tenant's view, once every server that was waiting for this session's secrets has been asked for its tools.
    ///
    /// Whoever needs this goes through all the tools, which among many is heavy work.
    pub async fn view_for(&self, session: &Session) -> Result<Arc<View>> {
        self.view_asking(session, |_| true).await
    }

    async fn view_asking(&self, session: &Session, needed: impl Fn(&Entry) -> bool) -> Result<Arc<View>> {
        let view = self.catalogue.view(&session.tenant).await?;
        view.begin_heavy_if_large().await;
        let waiting = view.entries.iter().filter(|entry| entry.resolved && entry.awaits_secrets() && needed(entry));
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
        self.list(session, Detail::Whole).await
    }

    pub async fn check_listing(&self, session: &Session, asked: &CheckListingRequest) -> Result<CheckListingResponse> {
        let mut session = Cow::Borrowed(session);
        if !asked.capability_id.is_empty() {
            session.to_mut().options.narrow(&asked.capability_id);
        }
        let ListToolsResponse { listing_hash, capabilities, .. } = self.list(&session, Detail::Hash).await?;
        let mut lists = None;
        if asked.with_lists {
            let unconnected = capabilities.iter().filter(|state| state.reason == reason_name(Reason::AuthRequired));
            let tools = sha256_hex(format!("{listing_hash} {:?}", Vec::from_iter(unconnected.map(|state| &state.id))));
            let view = self.catalogue.view(&session.tenant).await?;
            let [resources, prompts] = self.offer_hashes(&session, &view).await;
            lists = Some(ListHashes { tools, resources, prompts, revision: view.revision() });
        }
        Ok(CheckListingResponse { changed: listing_hash != asked.listing_hash, listing_hash, lists })
    }

    async fn list(&self, session: &Session, detail: Detail) -> Result<ListToolsResponse> {
        let view = self.view_asking(session, |entry| !entry.describes_tools(session.audience())).await?;
        let options = &session.options;
        let entries = view.entries.iter().filter(|entry| options.includes(entry));
        let parts = join_all(entries.map(|entry| part(self.gate(session, entry), detail))).await;
        let mut listing = ListToolsResponse::default();
        let (mut instructions, mut hashes) = (Vec::new(), String::new());
        for part in parts {
            listing.tools.extend(part.tools);
            listing.hidden_tools.extend(part.hidden_tools);
            listing.capabilities.extend(part.capabilities);
            listing.contributions.extend(part.contributions);
            instructions.extend(Some(part.prompt).filter(|text| !text.is_empty()));
            hashes += &part.listing_hash;
        }
        let searched = listing.capabilities.iter().filter(|state| state.exposed).map(|state| state.id.as_str());
        let searched = Vec::from_iter(searched.filter(|_| options.search));
        for own in options.own_tools() {
            let tool = session.translated(own.definition(&searched)).await;
            hashes += &tool.description;
            listing.tools.push(tool);
        }
        // The other audience may have a tool of the same name.
        let mut seen: HashSet<_> = listing.tools.iter().map(|tool| tool.name.clone()).collect();
        listing.hidden_tools.retain(|hidden| seen.insert(hidden.name.clone()));
        listing.prompt = instructions.join("\n\n");
        listing.prompt_hash = sha256_hex(&listing.prompt);
        listing.listing_hash = sha256_hex(format!("{hashes} {} {:?}", listing.prompt_hash, options.dialect()));
        Ok(listing)
    }
}

impl Gate<'_> {
    /// As [`Self::decide`], but a spent tool passes if the session keeps those. Gives whether it is spent.
    pub async fn exposes(&self, tool: &Tool) -> Result<bool> {
        self.rules(Some(tool)).begin_heavy_if_costly(0).await;
        match self.decide(Some(tool)).await {
            Err(refusal)
                if self.session.options.keep_spent_tools && reason_of(&refusal) == Some(Reason::QuotaExhausted) =>
            {
                Ok(true)
            }
            decided => decided.map(|()| false),
        }
    }

    /// With the server's own schema, less the arguments that rules set.
    pub fn describe(&self, tool: &Tool, live: &LiveTool, spent: bool) -> wire::Tool {
        let mut shown = wire::Tool {
            name: tool.exposed_name.clone(),
            capability_id: self.entry.id().into(),
            declared_name: tool.declared_name.clone(),
            approval_required: tool.rules.approval_required,
            spent,
            ..live.shown.clone()
        };
        if !tool.description.is_empty() {
            shown.description.clone_from(&tool.description);
        }
        // Neither the host's answer about an approval nor the start of a result fits it.
        if tool.rules.approval_required || self.session.options.max_result_bytes > 0 {
            shown.output_schema_json.clear();
        }
        self.rules(Some(tool)).describe(&mut shown);
        shown
    }

    /// Changes whenever what [`Self::describe`] gives does, and copies nothing unless a rule covers the tool.
    fn hash(&self, tool: &Tool, live: &LiveTool, spent: bool, hash: &mut Context) {
        let flags = [spent, tool.rules.approval_required, live.shown.long_running].map(u8::from);
        for text in [&tool.exposed_name, &tool.declared_name, &tool.description, &live.digest] {
            hash.update(text.as_bytes());
            hash.update(&flags);
        }
        if !self.rules(Some(tool)).all.is_empty() {
            hash.update(&prost::Message::encode_to_vec(&self.describe(tool, live, spent)));
        }
    }
}

impl Session {
    /// Puts a tool's input schema into the session's dialect.
    pub async fn translated(&self, mut tool: wire::Tool) -> wire::Tool {
        if let Some(dialect) = self.options.dialect() {
            Box::pin(dialect::translate(&mut tool, dialect)).await;
        }
        tool
    }
}

/// One capability's share of a listing.
async fn part(gate: Gate<'_>, detail: Detail) -> ListToolsResponse {
    let (mut part, mut hash, options) = (ListToolsResponse::default(), None, &gate.session.options);
    let wants_hidden = detail == Detail::Whole && !options.omit_hidden_tools;
    for tool in gate.tools() {
        let is_listed = options.lists(gate.entry, tool) && options.own_tool(&tool.exposed_name).is_none();
        if !is_listed && !wants_hidden {
            continue;
        }
        match (gate.exposes(tool).await, &tool.live) {
            (Ok(spent), Some(live)) if is_listed => {
                gate.hash(tool, live, spent, hash.get_or_insert_with(|| Context::new(&SHA256)));
                if detail == Detail::Whole {
                    part.tools.push(gate.session.translated(gate.describe(tool, live, spent)).await);
                }
            }
            (Err(refusal), _) if wants_hidden => part.hidden_tools.push(HiddenTool {
                name: tool.exposed_name.clone(),
                capability_id: gate.entry.id().into(),
                reason: reason(&refusal).into(),
                detail: refusal.message().into(),
            }),
            _ => {}
        }
    }
    if !gate.entry.manifest().contributions.is_empty() {
        part.contributions = Box::pin(gate.contributions()).await;
        let hash = hash.get_or_insert_with(|| Context::new(&SHA256));
        part.contributions.iter().for_each(|each| hash.update(&prost::Message::encode_length_delimited_to_vec(each)));
    }
    part.listing_hash = hash.map(|hash| hex::encode(hash.finish())).unwrap_or_default();
    let mut state = gate.state(None).await;
    let is_kept = options.keep_spent_tools && state.reason == reason_name(Reason::QuotaExhausted);
    if let Some(listed) = gate.entry.listed.as_ref().filter(|_| state.exposed || is_kept) {
        let items = gate.entry.items.iter().filter(|(name, _)| gate.has_item(name));
        let items: String = items.map(|(name, description)| ["\n- ", name, ": ", description].concat()).collect();
        part.prompt = format!("{}{items}", listed.accepted.listing.instructions.trim()).trim().into();
        state.instructions.clone_from(&part.prompt);
    }
    part.capabilities.push(state);
    part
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
