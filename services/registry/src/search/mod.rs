//! Searches the tools that a session may use. `capmesh_search` ranks them, and the gate has the last word on each.

mod embeddings;

use std::sync::Arc;

use capmesh_platform::{cache::Cache, error::invalid, heavy, identity::Bearer, json};
use capmesh_proto::registry::v1::SearchToolsResponse;
use capmesh_search::{Document, Hit, Index, Part, rank};
use serde_json::{Value, json};

use self::embeddings::Embeddings;
use crate::{
    Base, Result,
    audit::Audit,
    catalogue::Tool,
    input,
    sessions::{Gate, Session, Sessions},
};

const MAX_QUERY_BYTES: usize = 4 << 10;
const USUAL_LIMIT: usize = 5;
const MAX_LIMIT: usize = 50;
/// Passing over more hits than this is heavy work.
const FEW_HIDDEN: usize = 100;

pub struct Search {
    sessions: Arc<Sessions>,
    audit: Arc<Audit>,
    /// By [`key`]. Tenants that see the same tools share one.
    indexes: Cache<Arc<Index>>,
    embeddings: Arc<Embeddings>,
}

pub struct Query<'a> {
    pub text: &'a str,
    /// 0 for the usual.
    pub limit: u32,
    /// Empty for all.
    pub capability_id: &'a str,
}

impl Search {
    pub fn new(base: &Base, sessions: Arc<Sessions>) -> Arc<Self> {
        let (audit, embeddings) = (base.audit.clone(), Embeddings::new(base));
        Arc::new(Self { sessions, audit, indexes: Cache::new(512 << 20), embeddings })
    }

    /// The tools have their servers' own schemas, whatever the session's dialect.
    pub async fn find(&self, bearer: &Bearer, session: &Session, query: Query<'_>) -> Result<SearchToolsResponse> {
        input::at_most("query", query.text.len(), MAX_QUERY_BYTES, "bytes")?;
        input::at_most("limit", query.limit as usize, MAX_LIMIT, "tools")?;
        if query.text.trim().is_empty() {
            return Err(invalid("query is empty: say in a few words what the tool should do"));
        }
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let view = self.sessions.view_for(session).await?;
        let entries = view.entries.iter().filter(|entry| ["", entry.id()].contains(&query.capability_id));
        let gates = entries.map(|entry| self.sessions.gate(session, entry));
        let gates: Vec<_> = gates.filter(|gate| gate.may_be_granted() && !gate.tools().is_empty()).collect();
        let embedded = self.embeddings.of(&session.tenant, query.text, &gates).await;
        let mut indexes = Vec::new();
        for gate in &gates {
            indexes.push(self.index(gate).await);
        }
        let vectors = |at: usize| embedded.as_ref().map(|embedded| &*embedded.tools[at]);
        let parts = Vec::from_iter(indexes.iter().enumerate().map(|(at, index)| Part { index, vectors: vectors(at) }));
        let hits = rank(&parts, query.text, embedded.as_ref().map(|embedded| &*embedded.query));

        let (mut tools, limit) = (Vec::new(), if query.limit == 0 { USUAL_LIMIT } else { query.limit as usize });
        for (seen, Hit { part, document }) in hits.enumerate() {
            if seen == limit + FEW_HIDDEN {
                heavy::begin().await;
            }
            let (gate, tool) = (&gates[part], &gates[part].tools()[document]);
            let live = tool.live.as_ref().filter(|live| !live.shown.app_only);
            if let (Some(live), Ok(spent)) = (live, gate.exposes(tool).await) {
                tools.push(gate.describe(tool, live, spent));
            }
            if tools.len() == limit {
                break;
            }
        }
        let found = json!({"tools": Vec::from_iter(tools.iter().map(|tool| &tool.name))});
        place.queue(session.audit_entry("session.search", bearer, found));
        Ok(SearchToolsResponse { tools, used_embeddings: embedded.is_some() })
    }

    pub fn forget(&self, tenant: &str) {
        self.indexes.forget(tenant);
        self.embeddings.forget(tenant);
    }

    async fn index(&self, gate: &Gate<'_>) -> Arc<Index> {
        let key = key(gate);
        if let Some(known) = self.indexes.get(&key) {
            return known;
        }
        heavy::begin().await;
        // Searches that missed together have waited for each other's turns.
        self.indexes.get(&key).unwrap_or_else(|| {
            let index = Arc::new(with_documents(gate, |documents| Index::new(documents)));
            self.indexes.insert(&key, index.clone(), &gate.session.tenant, index.bytes());
            index
        })
    }
}

/// Names what [`Gate::tools`] gives.
fn key(gate: &Gate) -> String {
    let (entry, audience) = (gate.entry, gate.session.audience());
    let offered = entry.listed.as_ref().map_or("", |listed| &listed.offered.digest);
    format!("{} {audience:?} {offered}", entry.declared.version())
}

/// One for each of [`Gate::tools`].
fn with_documents<T>(gate: &Gate, read: impl FnOnce(Vec<Document>) -> T) -> T {
    let (id, title) = (gate.entry.id(), &gate.entry.manifest().title);
    let capability = if id == title { id.into() } else { format!("{id} {title}") };
    let texts = Vec::from_iter(gate.tools().iter().map(|tool| (title_of(tool), arguments_in_words(tool))));
    let documents = gate.tools().iter().zip(&texts).map(|(tool, (title, input_schema))| {
        let own = tool.live.as_ref().map_or("", |live| &live.shown.description);
        let description = if tool.description.is_empty() { own } else { &tool.description };
        Document { capability: &capability, name: &tool.declared_name, title, description, input_schema }
    });
    read(documents.collect())
}

/// Older servers have it among the annotations.
fn title_of(tool: &Tool) -> String {
    let Some(shown) = tool.live.as_ref().map(|live| &live.shown) else { return String::new() };
    let annotated = || Some(json::parse(&shown.annotations_json).ok()?["title"].as_str()?.to_owned());
    Some(shown.title.clone()).filter(|title| !title.is_empty()).or_else(annotated).unwrap_or_default()
}

fn arguments_in_words(tool: &Tool) -> String {
    let schema = tool.live.as_ref().and_then(|live| json::parse(&live.shown.input_schema_json).ok());
    let properties = schema.iter().filter_map(|schema| schema["properties"].as_object()).flatten();
    let words =
        |(name, property): (&String, &Value)| format!("{name} {}\n", property["description"].as_str().unwrap_or(""));
    properties.map(words).collect()
}
