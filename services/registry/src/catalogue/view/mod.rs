//! What one tenant sees: its capabilities with their tools, its switches, its roles and its policy.

mod effort;
mod entry;
mod grant;
mod headers;
mod index;
mod loosen;
mod names;
mod offer;
mod offers;
mod output;
mod pattern;
pub(super) mod read;
mod role;
mod schema;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capmesh_platform::{capability::Declared, error::not_found, heavy, identity::Scope, ids::CapabilityRef};
use capmesh_proto::common::v1::Origin;
pub use entry::{Audience, Entry, Listed, Tool, drift, is_pinned};
pub use grant::Grant;
pub use headers::mirrored;
pub use offer::{LiveTool, Offer, TaskSupport};
pub use offers::{Offered, Offers};
pub use role::{Reach, Role};

use crate::{Result, cache::Cached, catalogue::policy::Policy, input::did_you_mean};

/// An [`Offer`] takes about this many times the bytes of its text.
const LISTING_COPIES: usize = 4;

pub struct View {
    pub tenant: Scope,
    /// Of the shared tenant and of this one, when the view was read.
    revisions: Vec<i64>,
    /// The tenant's own, completed from its plan's and the shared ones.
    pub roles: BTreeMap<String, Role>,
    pub policy: Arc<Policy>,
    /// The capability whose users are the tenant's `user:` subjects.
    pub directory: Option<CapabilityRef>,
    /// By origin, then id. The ids are distinct.
    pub entries: Vec<Entry>,
    pub refused: Vec<Refused>,
    /// Whether any tool has an argument repeated in an HTTP header.
    pub has_headers: bool,
    /// About what it keeps in memory, without the listings that all tenants share.
    bytes: usize,
}

impl Cached for Arc<View> {
    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn group(&self) -> &str {
        &self.tenant
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct Refused {
    pub origin: Origin,
    pub id: String,
    pub problem: String,
}

impl Refused {
    pub fn may_have(&self, name: &str) -> bool {
        self.id == name || names::is_prefixed(name, &self.id)
    }
}

impl View {
    /// Call this before going through every tool, or writing every tool out.
    pub async fn begin_heavy_if_large(&self) {
        let listings = self.entries.iter().filter_map(|entry| entry.listed.as_ref());
        heavy::begin_if_large(listings.map(|listed| listed.offered.bytes / LISTING_COPIES).sum()).await;
    }

    /// Changes with anything that it is made from.
    pub fn revision(&self) -> String {
        format!("{:?}", self.revisions)
    }

    pub fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id() == id)
    }

    pub fn require(&self, id: &str) -> Result<&Entry> {
        self.entry(id).ok_or_else(|| not_found(self.why_absent(id)))
    }

    pub fn why_absent(&self, id: &str) -> String {
        match self.refused.iter().find(|refused| refused.id == id) {
            Some(refused) => format!("the capability `{id}` is refused: {}", refused.problem),
            None => format!("there is no capability `{id}`{}", did_you_mean(id, self.entries.iter().map(Entry::id))),
        }
    }

    /// The tools that a name may mean: the one exposed under it, or else all that are declared so.
    /// The other audience's tools count only where the audience's own do not match.
    pub fn tools_named(&self, audience: Audience, name: &str, within: Option<&Entry>) -> Vec<(&Entry, &Tool)> {
        let exposed = |_: &Entry, tool: &Tool| tool.exposed_name == name;
        let declared = |entry: &Entry, tool: &Tool| {
            let unprefixed = name.strip_prefix(entry.id()).and_then(|rest| rest.strip_prefix('_'));
            tool.declared_name == name || unprefixed == Some(&tool.declared_name)
        };
        let on_server = |_: &Entry, tool: &Tool| tool.server_name == name;
        type Spelling<'a> = &'a dyn Fn(&Entry, &Tool) -> bool;
        let spellings: [Spelling; 3] = [&exposed, &declared, &on_server];
        for reaches in [true, false] {
            for matches in spellings {
                let entries = self.entries.iter().filter(|entry| within.is_none_or(|only| only.id() == entry.id()));
                let found: Vec<_> = entries
                    .flat_map(|entry| entry.tools[audience as usize].perhaps_named(name).map(move |tool| (entry, tool)))
                    .filter(|(entry, tool)| tool.reaches == reaches && matches(entry, tool))
                    .collect();
                if !found.is_empty() {
                    return found;
                }
            }
        }
        Vec::new()
    }

    /// The capabilities that get an event.
    pub fn subscribers(&self, source: &Declared, event_type: &str) -> Vec<&CapabilityRef> {
        // An owner cannot call an internal tool, so neither can a capability that an owner installs.
        let trusts_source = |origin| origin == Origin::Owner || source.key.origin != Origin::Owner;
        self.entries
            .iter()
            .filter(|entry| entry.enabled && trusts_source(entry.declared.key.origin))
            .filter(|entry| entry.manifest().events.receiver(&source.key.id, event_type).is_some())
            .map(|entry| &entry.reference)
            .collect()
    }

    /// A warning for each of the entry's tools whose name makes it look like another capability's.
    pub fn borrowed_prefixes(&self, entry: &Entry) -> Vec<String> {
        if entry.declared.key.origin == Origin::Builtin {
            return Vec::new();
        }
        let tools = entry.tools.iter().flat_map(|tools| &tools.all).filter(|tool| tool.reaches);
        let raw = tools.map(|tool| &tool.exposed_name).filter(|name| !names::is_prefixed(name, entry.id()));
        let warning = |name: &String| {
            let other = self.entries.iter().find(|other| names::is_prefixed(name, other.id()))?.id();
            Some(format!(
                "the tool `{name}` has the prefix of the capability `{other}`, and may be taken for one of its tools"
            ))
        };
        BTreeSet::from_iter(raw).into_iter().filter_map(warning).collect()
    }

    /// The capability with no tool list yet whose tools' names would start like this one.
    pub fn unlisted_owner_of(&self, name: &str) -> Option<&Entry> {
        let unlisted = self.entries.iter().filter(|entry| entry.listed.is_none() || entry.awaits_connection());
        unlisted.filter(|entry| names::is_prefixed(name, entry.id())).max_by_key(|e| e.id().len())
    }
}
