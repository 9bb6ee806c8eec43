//! `calls`, `events` and `hooks`.

use super::{identifier, is_id, list_of};
use crate::finding::excerpt;
use crate::{Field, Manifest, Severity, Subscription, TIMER_HOOK};

const HOOKS: [&str; 3] = ["on_enable", "on_disable", TIMER_HOOK];
/// For each of `calls`, `events.publishes` and `events.subscribes`.
const MAX_ITEMS: usize = 256;

pub(super) fn read(root: &Field, manifest: &mut Manifest) {
    let (calls, events, hooks) = (root.get("calls"), root.get("events"), root.get("hooks"));
    // A key that is misspelt here would lose events without a trace.
    events.known_keys(&["publishes", "subscribes"], Severity::Error);
    hooks.known_keys(&HOOKS, Severity::Error);
    let (publishes, subscribes) = (events.get("publishes"), events.get("subscribes"));
    if let Some(long) = [&calls, &publishes, &subscribes].into_iter().find(|list| list.items().len() > MAX_ITEMS) {
        return long.error(format!("holds at most {MAX_ITEMS} items"));
    }
    manifest.calls = list_of(&calls, "a tool's name, <capability id>/<tool> or a capability's id", |text| {
        text.split_once('/').is_none_or(|(id, tool)| is_id(id) && !tool.is_empty())
    });
    manifest.events.publishes = list_of(&publishes, "an event type such as item.created", is_id);
    for (list, op) in [(&calls, "capability.invoke"), (&publishes, "events.publish")] {
        if !list.items().is_empty() && !manifest.host_ops().iter().any(|declared| declared == op) {
            list.warn(format!("has no effect unless `transport.sandbox.host_ops` names {op}"));
        }
    }
    for item in subscribes.items() {
        let read = subscription(&item, manifest);
        manifest.events.subscribes.extend(read);
    }
    for hook in HOOKS.into_iter().filter(|hook| hooks.get(hook).is_set()) {
        let tool = internal_tool(&hooks.get(hook), manifest);
        manifest.hooks.extend(tool.map(|tool| (hook.to_owned(), tool)));
    }
}

fn subscription(item: &Field, manifest: &Manifest) -> Option<Subscription> {
    item.known_keys(&["source", "type", "tool"], Severity::Error);
    if !item.is_mapping() {
        item.error("write {source: <capability id>, type: <event type>, tool: <the tool that receives it>}");
        return None;
    }
    let (source, tool) = (item.get("source"), internal_tool(&item.get("tool"), manifest));
    let event_type = identifier(&item.get("type"), "an event type such as item.created")?;
    let source = if source.is_set() { identifier(&source, "the publisher's id")? } else { manifest.id.clone() };
    if source == manifest.id && !manifest.events.publishes.contains(&event_type) {
        item.error(format!("`{event_type}` is not in `events.publishes`; name its publisher in `source`"));
    }
    if manifest.events.receiver(&source, &event_type).is_some() {
        item.error(format!("`{event_type}` of `{source}` has a tool already; keep one"));
    }
    Some(Subscription { source, event_type, tool: tool? })
}

fn internal_tool(field: &Field, manifest: &Manifest) -> Option<String> {
    let name = field.required_text("the server's name for the tool")?;
    if manifest.visitor_tools.iter().any(|tool| tool.name == name)
        || manifest.owner_tools.iter().any(|tool| tool.tool == name)
    {
        field.error(format!(
            "only the host calls this tool; take `{}` out of visitor_tools and owner_tools",
            excerpt(name)
        ));
    }
    Some(name.into())
}
