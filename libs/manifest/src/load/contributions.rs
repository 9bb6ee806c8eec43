//! `contributions`. A faulty one is left out with a warning: it guards nothing, and the tools work without it.

use super::{gates, is_id};
use crate::{Contribution, ContributionTarget, Field, Manifest, Severity};

const MAX_ITEMS: usize = 64;
const MAX_TITLE_CHARS: usize = 200;
const MAX_NAME_BYTES: usize = 4096;
const SHAPE: &str = "{slot: <name>, title: <text>, tool: <name>}, or with `ui_resource: ui://…` in place of `tool`";

pub(super) fn read(field: &Field, manifest: &Manifest) -> Vec<Contribution> {
    if field.is_set() && !field.is_list() {
        field.warn(format!("is left out; write a list of {SHAPE}"));
        return Vec::new();
    }
    let items = field.items();
    if let Some(surplus) = items.get(MAX_ITEMS) {
        surplus.warn(format!("and all after it are left out; a capability has at most {MAX_ITEMS} contributions"));
    }
    let read = |item: &Field| contribution(item, manifest).map_err(|why| item.warn(format!("is left out; {why}"))).ok();
    items.iter().take(MAX_ITEMS).filter_map(read).collect()
}

fn contribution(item: &Field, manifest: &Manifest) -> Result<Contribution, String> {
    let misshapen = || format!("write {SHAPE}");
    if !item.is_mapping() {
        return Err(misshapen());
    }
    item.known_keys(&["slot", "title", "tool", "ui_resource"], Severity::Warning);
    let text = |key: &str| {
        let field = Some(item.get(key)).filter(|field| !field.is_mapping() && !field.is_list())?;
        field.text().filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len()))
    };
    let (slot, title) = text("slot").zip(text("title")).ok_or_else(misshapen)?;
    if !is_id(slot) || title.chars().count() > MAX_TITLE_CHARS {
        return Err(format!("a slot is written like an id, and a title has at most {MAX_TITLE_CHARS} characters"));
    }
    let target = match (text("tool"), text("ui_resource")) {
        (Some(name), None) => {
            let public = manifest.owner_tools.iter().find(|tool| tool.name == name).map(|tool| tool.tool.clone());
            ContributionTarget::Tool(public.or_else(|| gates::tool(&item.get("tool"), manifest)).ok_or_else(misshapen)?)
        }
        (None, Some(uri)) if uri.starts_with("ui://") => ContributionTarget::UiResource(uri.into()),
        _ => return Err(misshapen()),
    };
    Ok(Contribution { slot: slot.into(), title: title.into(), target })
}
