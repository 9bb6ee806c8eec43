//! One capability as one tenant has it: its manifest, its server's tools, and whom each reaches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use capmesh_manifest::{Manifest, OwnerTool, Shape, ToolRules};
use capmesh_platform::{capability::Declared, ids::CapabilityRef};
use capmesh_proto::{common::v1::Origin, registry::v1::ToolChange};
use serde_json::Value;

use super::{
    index::Tools,
    names::{Taken, is_prefixed},
    offer::{LiveTool, Offer},
};
use crate::{Result, catalogue::policy::Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Visitor,
    Owner,
}

pub struct Entry {
    pub declared: Declared,
    /// What the tenant's grants, switches and keys call it.
    pub reference: CapabilityRef,
    pub enabled: bool,
    /// Its host ops are checked and its storage exists.
    pub resolved: bool,
    pub problem: String,
    pub warnings: Vec<String>,
    pub listed: Option<Listed>,
    /// The tenant's items, each with its description.
    pub items: BTreeMap<String, String>,
    /// The tenant's, which all of its entries share.
    pub policy: Arc<Policy>,
    /// By audience; filled by [`Self::name_tools`].
    pub(super) tools: [Tools; 2],
}

pub struct Listed {
    pub offered: Arc<Offer>,
    /// The same as `offered`, unless the capability is pinned.
    pub accepted: Arc<Offer>,
    pub with_secrets: bool,
}

#[derive(Clone)]
pub struct Tool {
    pub exposed_name: String,
    pub declared_name: String,
    pub server_name: String,
    /// The manifest's words for an owner tool; otherwise empty.
    pub description: String,
    pub rules: ToolRules,
    /// False for a tool that only the other audience has.
    pub reaches: bool,
    /// `None` for a tool that only the manifest names. Until the server has been listed, an owner tool's `input_schema`
    /// stands in for its word.
    pub live: Option<Arc<LiveTool>>,
    pub withheld: bool,
    /// A name in the manifest that can only mean this tool, though the rules under it do not reach it.
    pub misnamed: Option<String>,
}

/// Whether the server's word about its tools counts only once an owner has accepted it.
pub fn is_pinned(declared: &Declared) -> bool {
    declared.key.origin == Origin::Owner || declared.manifest.process().is_none()
}

impl Entry {
    pub fn id(&self) -> &str {
        &self.declared.key.id
    }

    pub fn manifest(&self) -> &Manifest {
        &self.declared.manifest
    }

    pub fn tools(&self, audience: Audience) -> &[Tool] {
        &self.tools[audience as usize].all
    }

    /// The server may need secrets to start, and has not yet been listed with any of this tenant's.
    pub fn awaits_secrets(&self) -> bool {
        !self.manifest().transport.secrets.is_empty() && !self.listed.as_ref().is_some_and(|each| each.with_secrets)
    }

    /// Without a token its server may have shown only some of its tools.
    pub fn awaits_connection(&self) -> bool {
        self.manifest().transport.auth.is_some() && self.awaits_secrets()
    }

    /// Whether the manifest alone says enough to list the audience's tools.
    pub fn describes_tools(&self, audience: Audience) -> bool {
        let tools = &self.manifest().owner_tools;
        audience == Audience::Owner && !tools.is_empty() && tools.iter().all(|tool| tool.input_schema.is_some())
    }

    pub fn has_audience(&self, audience: Audience) -> bool {
        !matches!(
            (self.manifest().shape, audience),
            (Shape::OwnerOnly, Audience::Visitor) | (Shape::VisitorOnly, Audience::Owner)
        )
    }

    /// Whether the tool's success is a receipt.
    pub fn backs_claims(&self, tool: &Tool) -> bool {
        self.manifest().claim_gate.as_ref().is_some_and(|claims| claims.tools.contains(&tool.server_name))
    }

    /// A tool that receives events or hooks, which is in no audience's list.
    pub fn internal_tool(&self, server_name: &str) -> Tool {
        self.tool(&Named::in_manifest(self.manifest()), server_name, None)
    }

    /// About what its tools keep in memory. The listing counts only where it is the tenant's own.
    pub(super) fn bytes(&self, with_listing: bool) -> usize {
        let tools = self.tools.iter().flat_map(|tools| &tools.all);
        let names = tools.map(|tool| size_of::<Tool>() + 3 * tool.server_name.len() + tool.description.len() + 128);
        let listings = self.listed.iter().filter(|_| with_listing).map(|Listed { offered, accepted, .. }| {
            offered.bytes + if Arc::ptr_eq(offered, accepted) { 0 } else { accepted.bytes }
        });
        names.chain(listings).sum()
    }

    /// Gives each tool its exposed name. After an error nothing is taken.
    pub(super) fn name_tools(&mut self, taken: [&mut Taken; 2]) -> Result<(), String> {
        let in_manifest = Named::in_manifest(self.manifest());
        let mut tools = [self.visitor_tools(&in_manifest), self.owner_tools(&in_manifest)];
        for (tools, taken) in tools.iter_mut().zip(taken.iter()) {
            let wanted: Vec<_> = tools.iter().map(|tool| tool.exposed_name.clone()).collect();
            let insists = self.has_raw_names() && self.declared.key.origin != Origin::Builtin;
            let names = taken.propose(self.id(), insists, &wanted)?;
            tools.iter_mut().zip(names).for_each(|(tool, name)| tool.exposed_name = name);
        }
        let strays = named(self.manifest()).into_iter().rev().filter(|name| self.live(name).is_none());
        let strays: HashMap<_, _> = strays.map(|name| (loosely(name), name)).collect();
        for tool in tools.iter_mut().flatten().filter(|tool| tool.live.is_some() && !strays.is_empty()) {
            let spellings = [loosely(&tool.server_name), loosely(&format!("{}{}", self.id(), tool.server_name))];
            tool.misnamed =
                spellings.iter().filter_map(|spelling| strays.get(spelling)).min().map(|name| name.to_string());
        }
        for (tools, taken) in tools.iter().zip(taken) {
            taken.take(self.id(), tools.iter().map(|tool| &tool.exposed_name));
        }
        for (own, other) in [(0, 1), (1, 0)] {
            let has: HashSet<_> = tools[own].iter().map(|tool| &tool.server_name).collect();
            let beyond = tools[other].iter().filter(|tool| !has.contains(&tool.server_name));
            let beyond = beyond.map(|tool| Tool { reaches: false, ..tool.clone() });
            self.tools[own] = Tools::new(self.id(), tools[own].iter().cloned().chain(beyond).collect());
        }
        Ok(())
    }

    fn has_raw_names(&self) -> bool {
        self.manifest().raw_tool_names && self.declared.key.origin != Origin::Owner
    }

    fn visitor_tools(&self, named: &Named) -> Vec<Tool> {
        let for_visitors = |name: &&str| named.for_visitors.contains_key(name) || !named.for_owner.contains_key(name);
        let names = self.server_names().into_iter().filter(for_visitors);
        names.filter(|_| self.has_audience(Audience::Visitor)).map(|name| self.tool(named, name, None)).collect()
    }

    /// A manifest that names no tools, as for a server that was merely added, gives the owner all of them.
    fn owner_tools(&self, named: &Named) -> Vec<Tool> {
        let manifest = self.manifest();
        if !self.has_audience(Audience::Owner) {
            Vec::new()
        } else if manifest.owner_tools.is_empty()
            && (manifest.visitor_tools.is_empty() || manifest.shape == Shape::OwnerOnly)
        {
            self.server_names().into_iter().map(|name| self.tool(named, name, None)).collect()
        } else {
            manifest.owner_tools.iter().map(|tool| self.tool(named, &tool.tool, Some(tool))).collect()
        }
    }

    /// The live tools that are not internal, then those that only `visitor_tools` names.
    fn server_names(&self) -> Vec<&str> {
        let live = self.listed.iter().flat_map(|listed| &listed.offered.tools).map(|tool| tool.name.as_str());
        let internal: HashSet<_> = self.manifest().internal_tools().map(String::as_str).collect();
        let live = live.filter(|name| !internal.contains(name));
        let named = self.manifest().visitor_tools.iter().map(|tool| tool.name.as_str());
        live.chain(named.filter(|name| self.live(name).is_none())).collect()
    }

    fn live(&self, name: &str) -> Option<&Arc<LiveTool>> {
        self.listed.as_ref()?.offered.tool(name)
    }

    fn tool(&self, named: &Named, server_name: &str, for_owner: Option<&OwnerTool>) -> Tool {
        let declared_name = for_owner.map_or(server_name, |tool| &tool.name);
        let bare = match (self.declared.key.origin, for_owner) {
            (Origin::Owner, _) => for_owner.is_some() && is_prefixed(declared_name, self.id()),
            (_, Some(_)) => true,
            (_, None) => self.has_raw_names(),
        };
        let live = match &self.listed {
            Some(_) => self.live(server_name).cloned(),
            None => for_owner.and_then(LiveTool::declared).map(Arc::new),
        };
        Tool {
            exposed_name: if bare { declared_name.into() } else { format!("{}_{declared_name}", self.id()) },
            declared_name: declared_name.into(),
            server_name: server_name.into(),
            description: for_owner.map(|tool| tool.description.clone()).unwrap_or_default(),
            rules: named.rules(server_name, for_owner),
            reaches: true,
            misnamed: None,
            withheld: live.as_ref().zip(self.listed.as_ref()).is_some_and(|(live, listed)| listed.withholds(live)),
            live,
        }
    }
}

/// The tools that a manifest names, by the server's name for each.
#[derive(Default)]
struct Named<'a> {
    for_visitors: HashMap<&'a str, &'a ToolRules>,
    for_owner: HashMap<&'a str, Vec<&'a ToolRules>>,
}

impl<'a> Named<'a> {
    fn in_manifest(manifest: &'a Manifest) -> Self {
        let mut named = Self::default();
        for tool in &manifest.visitor_tools {
            named.for_visitors.entry(&tool.name).or_insert(&tool.rules);
        }
        for tool in &manifest.owner_tools {
            named.for_owner.entry(&tool.tool).or_default().push(&tool.rules);
        }
        named
    }

    /// A tool that both lists name keeps the rules of both.
    fn rules(&self, server_name: &str, for_owner: Option<&OwnerTool>) -> ToolRules {
        let owners = self.for_owner.get(server_name).map_or(&[][..], Vec::as_slice);
        let for_owner = for_owner.map(|tool| &tool.rules).or(owners.first().copied());
        let all = self.for_visitors.get(server_name).copied().into_iter().chain(for_owner);
        // No second name for a tool is a way around its approval.
        let approval_required = owners.iter().any(|rules| rules.approval_required);
        all.cloned().fold(ToolRules { approval_required, ..ToolRules::default() }, |first, second| ToolRules {
            requires: [first.requires, second.requires].concat(),
            idempotency_required: first.idempotency_required || second.idempotency_required,
            approval_required: first.approval_required || second.approval_required,
            permission: first.permission.or(second.permission),
            rbac_permission: first.rbac_permission.or(second.rbac_permission),
        })
    }
}

impl Listed {
    pub fn withholds(&self, tool: &LiveTool) -> bool {
        !Arc::ptr_eq(&self.offered, &self.accepted)
            && self.accepted.tool(&tool.name).is_none_or(|accepted| accepted.digest != tool.digest)
    }

    pub fn changes(&self) -> Vec<ToolChange> {
        let tools = self.offered.tools.iter().filter(|tool| self.withholds(tool)).map(|tool| ToolChange {
            tool: tool.name.clone(),
            accepted_json: self.accepted.tool(&tool.name).map(|old| old.json.clone()).unwrap_or_default(),
            offered_json: tool.json.clone(),
        });
        let [accepted_json, offered_json] =
            [&self.accepted, &self.offered].map(|offer| Value::from(offer.listing.instructions.as_str()).to_string());
        let instructions = ToolChange { tool: String::new(), accepted_json, offered_json };
        tools.chain(Some(instructions).filter(|change| change.accepted_json != change.offered_json)).collect()
    }
}

fn loosely(name: &str) -> String {
    name.to_lowercase().replace(|each: char| !each.is_alphanumeric(), "")
}

fn listed(manifest: &Manifest) -> BTreeSet<&String> {
    let visitor = manifest.visitor_tools.iter().map(|tool| &tool.name);
    visitor.chain(manifest.owner_tools.iter().map(|tool| &tool.tool)).collect()
}

/// Every tool that the manifest has a rule for.
fn named(manifest: &Manifest) -> BTreeSet<&String> {
    let mut named = listed(manifest);
    named.extend(manifest.internal_tools());
    named.extend(manifest.quotas.iter().flat_map(|quota| &quota.tools));
    named.extend(manifest.claim_gate.iter().flat_map(|gate| &gate.tools));
    named
}

/// Where a server's tools differ from its manifest.
pub fn drift(manifest: &Manifest, offer: &Offer) -> Vec<String> {
    let (listed, internal) = (listed(manifest), BTreeSet::from_iter(manifest.internal_tools()));
    let mut lines: Vec<_> = named(manifest)
        .iter()
        .filter(|name| offer.tool(name).is_none())
        .map(|name| format!("the manifest names `{name}`, which the server does not offer"))
        .collect();
    for tool in &offer.tools {
        if !listed.is_empty() && !listed.contains(&tool.name) && !internal.contains(&tool.name) {
            lines.push(format!("the server offers `{}`, which the manifest does not list", tool.name));
        }
        let unread = tool.schema.iter().filter_map(|schema| schema.unread.as_ref());
        lines.extend(
            unread.map(|why| format!("part of the input schema of `{}` is left to the server: {why:.200}", tool.name)),
        );
        lines.extend(tool.fault().map(|fault| format!("`{}` is unavailable: {fault}", tool.name)));
    }
    let fields = |schema: &Value| -> BTreeSet<String> {
        schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
    };
    for tool in &manifest.owner_tools {
        if let Some((schema, live)) = tool.input_schema.as_ref().zip(offer.tool(&tool.tool))
            && fields(schema) != fields(&serde_json::from_str(&live.shown.input_schema_json).unwrap_or_default())
        {
            lines.push(format!("`{}` has other arguments on the server than in the manifest", tool.name));
        }
    }
    lines
}
