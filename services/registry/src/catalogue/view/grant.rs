//! A capability, or one of its tools or items, in a role's grants or a subject's denials.

use std::fmt;

use capmesh_platform::ids::CapabilityRef;
use serde::{Deserialize, Serialize};

use super::{
    View,
    entry::{Audience, Entry, Tool},
};
use crate::{Result, input::did_you_mean};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub capability: CapabilityRef,
    /// The server's name for the tool.
    pub tool: Option<String>,
    /// A grant of an item brings the capability's tools with it. A denial of one leaves them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
}

impl Grant {
    /// Reads a capability id, `<capability id>/<tool or item>`, or a tool's name alone. The error says what to write.
    pub fn resolve(view: &View, text: &str) -> Result<Self, String> {
        let grant = |entry: &Entry, tool: Option<&str>| Self {
            capability: entry.reference.clone(),
            tool: tool.map(str::to_owned),
            item: None,
        };
        if let Some(entry) = view.entry(text) {
            return Ok(grant(entry, None));
        }
        let (within, name) = match text.split_once('/') {
            Some((id, name)) => (Some(view.entry(id).ok_or_else(|| view.why_absent(id))?), name),
            None => (None, text),
        };
        match (view.tools_named(Audience::Visitor, name, within).as_slice(), within) {
            ([(entry, tool)], _) => Ok(grant(entry, Some(&tool.server_name))),
            ([], Some(entry)) if entry.items.contains_key(name) => {
                Ok(Self { item: Some(name.into()), ..grant(entry, None) })
            }
            ([], Some(entry)) if entry.manifest().host_ops().iter().any(|op| op == "items.put") => {
                let near = did_you_mean(name, entry.items.keys().map(String::as_str));
                Err(format!(
                    "`{}` has no tool `{name}`, and this tenant has no item of that name in it{near}",
                    entry.id()
                ))
            }
            // Its server has yet to say what it offers.
            ([], Some(entry)) if entry.listed.is_none() || entry.awaits_secrets() => Ok(grant(entry, Some(name))),
            ([], Some(entry)) => {
                let names = entry.tools(Audience::Visitor).iter().map(|tool| tool.declared_name.as_str());
                Err(format!("`{}` has no tool `{name}`{}", entry.id(), did_you_mean(name, names)))
            }
            ([], None) => Err(view.why_absent(text)),
            ([(entry, _), ..], _) => Err(format!("several tools are called `{name}`; write `{}/{name}`", entry.id())),
        }
    }

    /// Without a tool: whether it names the capability as a whole.
    pub fn covers(&self, entry: &Entry, tool: Option<&Tool>) -> bool {
        self.capability == entry.reference
            && self.tool.as_ref().is_none_or(|name| tool.is_some_and(|tool| tool.server_name == *name))
            && (self.item.is_none() || tool.is_some())
    }

    pub fn covers_item(&self, entry: &Entry, item: &str) -> bool {
        self.capability == entry.reference && self.tool.is_none() && self.item.as_ref().is_none_or(|name| name == item)
    }

    /// A denial that was written before the server had listed its tools may hold any of the tool's names.
    pub fn denies(&self, entry: &Entry, tool: Option<&Tool>) -> bool {
        let names = |(name, tool): (&String, &Tool)| [&tool.exposed_name, &tool.declared_name].contains(&name);
        self.item.is_none() && self.covers(entry, tool)
            || self.capability == entry.reference && self.tool.as_ref().zip(tool).is_some_and(names)
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.capability.id())?;
        self.tool.iter().chain(&self.item).try_for_each(|part| write!(out, "/{part}"))
    }
}
