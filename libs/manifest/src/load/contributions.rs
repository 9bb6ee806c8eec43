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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Trust, load,
        load::tests::{MINIMAL, clean, rendered},
    };

    const TOOLS: &str = "shape: both\nvisitor_tools: [look]\nowner_tools: [{name: a.purge, tool: purge}]\n";

    /// How many are kept, and the findings.
    fn read(list: &str) -> (usize, String) {
        let report = load(format!("{MINIMAL}{TOOLS}contributions: {list}").as_bytes(), Trust::Owner);
        (report.manifest.as_ref().expect(list).contributions.len(), rendered(&report))
    }

    #[test]
    fn a_target_is_a_tool_by_either_of_its_names_or_a_card() {
        let items = ["tool: look", "tool: purge", "tool: a.purge", "ui_resource: 'ui://a/b'"];
        let items = items.map(|target| format!("{{slot: chat.top, title: 2024, {target}}}")).join(", ");
        let all = clean(&format!("{MINIMAL}{TOOLS}contributions: [{items}]")).contributions;
        assert_eq!((&*all[0].slot, &*all[0].title), ("chat.top", "2024"));
        let [look, purge] = ["look", "purge"].map(|name| ContributionTarget::Tool(name.into()));
        assert_eq!(
            Vec::from_iter(all.into_iter().map(|each| each.target)),
            [look, purge.clone(), purge, ContributionTarget::UiResource("ui://a/b".into())]
        );
    }

    #[test]
    fn a_faulty_one_is_left_out_and_its_neighbour_stays() {
        let long = format!("{{slot: a, title: {}, tool: look}}", "é".repeat(MAX_TITLE_CHARS + 1));
        let faulty = [
            "look",
            "{title: A, tool: look}",
            "{slot: a, tool: look}",
            "{slot: a, title: A}",
            "{slot: a b, title: A, tool: look}",
            "{slot: a, title: [A], tool: look}",
            "{slot: a, title: A, tool: {name: look}}",
            "{slot: a, title: A, ui_resource: 'https://example.com'}",
            "{slot: a, title: A, tool: look, ui_resource: 'ui://a/b'}",
            &long,
        ];
        for item in faulty {
            let (kept, findings) = read(&format!("[{item}, {{slot: a, title: A, tool: look}}]"));
            assert!(kept == 1 && findings.contains("contributions[0]: is left out"), "{item}: {findings}");
        }
        assert!(read("{slot: a}").1.contains("write a list"));
        assert!(read("[{slot: a, title: A, tool: lok}]").1.contains("did you mean `look`?"));
    }

    #[test]
    fn those_over_the_limit_are_left_out() {
        let (kept, findings) = read(&format!("[{}]", ["{slot: a, title: A, tool: look}"; MAX_ITEMS + 2].join(", ")));
        assert!(kept == MAX_ITEMS && findings.contains("at most 64"), "{findings}");
    }
}
