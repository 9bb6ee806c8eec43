//! `visitor_tools` and `owner_tools`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::guards::{Level, check_keys, check_schema};
use super::{is_id, requirements};
use crate::finding::excerpt;
use crate::{Field, Manifest, OwnerTool, Shape, ToolRules, VisitorTool};

const RULE_KEYS: [&str; 6] = ["name", "requires", "idempotency", "approval", "permission", "rbac_permission"];
const OWNER_KEYS: [&str; 4] = ["tool", "description", "input_schema", "shared"];
/// Model APIs refuse longer tool names.
const MAX_EXPOSED: usize = 64;

pub(super) fn read(root: &Field, manifest: &mut Manifest) {
    let (visitors, owners) = (root.get("visitor_tools"), root.get("owner_tools"));
    let mut names = Names::default();
    for item in visitors.items() {
        let Some(tool) = visitor_tool(&item, manifest) else { continue };
        names.add(&item, &tool.name, if manifest.raw_tool_names { "" } else { &manifest.id });
        manifest.visitor_tools.push(tool);
    }
    let for_visitors = std::mem::take(&mut names).declared;
    for item in owners.items() {
        let Some(tool) = owner_tool(&item, manifest) else { continue };
        names.add(&item, &tool.name, "");
        let is_meant = item.is_mapping() && item.get("shared").flag() == Some(true);
        if for_visitors.contains(&tool.tool) && !is_meant {
            let name = excerpt(&tool.tool);
            item.warn(format!(
                "`{name}` is in visitor_tools too, so visitors can call it; `shared: true` says that they should"
            ));
        }
        manifest.owner_tools.push(tool);
    }
    match manifest.shape {
        Shape::OwnerOnly if !manifest.visitor_tools.is_empty() => {
            visitors.warn("no visitor sees these under `shape: owner_only`; write `shape: both`");
        }
        Shape::VisitorOnly if !manifest.owner_tools.is_empty() => {
            owners.warn("the owner does not see these under `shape: visitor_only`; write `shape: both`");
        }
        _ => {}
    }
}

/// The names of one audience.
#[derive(Default)]
struct Names {
    declared: HashSet<String>,
    exposed: HashMap<String, String>,
}

impl Names {
    fn add(&mut self, item: &Field, name: &str, prefix: &str) {
        let shown = excerpt(name);
        if !self.declared.insert(name.into()) {
            return item.error(format!("`{shown}` is listed twice; keep one"));
        }
        let full = if prefix.is_empty() { name.into() } else { format!("{prefix}_{name}") };
        let exposed: String =
            full.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        if exposed.len() > MAX_EXPOSED {
            item.warn(format!("`{shown}` is cut to {MAX_EXPOSED} characters when exposed; shorten it or the id"));
        } else if let Some(other) = self.exposed.insert(exposed.clone(), shown.clone()) {
            item.warn(format!("`{shown}` and `{other}` both come out as `{exposed}`; rename one"));
        }
    }
}

fn visitor_tool(item: &Field, manifest: &Manifest) -> Option<VisitorTool> {
    if !item.is_mapping() {
        return Some(VisitorTool { name: item.required_text("a tool's name")?.into(), rules: ToolRules::default() });
    }
    check_keys(item, &RULE_KEYS, Level::VisitorTool);
    let rules = rules(item, manifest);
    Some(VisitorTool { name: item.get("name").required_text("the server's name for the tool")?.into(), rules })
}

fn owner_tool(item: &Field, manifest: &Manifest) -> Option<OwnerTool> {
    if !item.is_mapping() {
        let name = item.required_text("a tool's name")?;
        return Some(OwnerTool { name: name.into(), tool: name.into(), ..OwnerTool::default() });
    }
    check_keys(item, &[&RULE_KEYS[..], &OWNER_KEYS].concat(), Level::OwnerTool);
    let (rules, input_schema) = (rules(item, manifest), input_schema(&item.get("input_schema")));
    let name = item.get("name").required_text("the tool's public name")?;
    Some(OwnerTool {
        name: name.into(),
        tool: item.get("tool").text().filter(|tool| !tool.is_empty()).unwrap_or(name).into(),
        description: item.get("description").text().unwrap_or_default().into(),
        input_schema,
        rules,
    })
}

fn rules(item: &Field, manifest: &Manifest) -> ToolRules {
    let permission = item.get("permission").text();
    if let Some(name) = permission.filter(|name| !manifest.permissions.iter().any(|declared| declared == name)) {
        item.get("permission").error(format!("`{}` must be listed in the manifest's `permissions`", excerpt(name)));
    }
    let rbac_permission = item.get("rbac_permission").text();
    let is_own = |name: &str| name.split_once(':').is_some_and(|(id, verb)| id == manifest.id && is_id(verb));
    if !manifest.id.is_empty() && rbac_permission.is_some_and(|name| !is_own(name)) {
        item.get("rbac_permission").error(format!("must have the form {}:<verb>", manifest.id));
    }
    ToolRules {
        requires: requirements(&item.get("requires")),
        idempotency_required: item.get("idempotency").choice(&[("required", true), ("optional", false)]) == Some(true),
        approval_required: approval(&item.get("approval")),
        permission: permission.map(Into::into),
        rbac_permission: rbac_permission.map(Into::into),
    }
}

fn approval(field: &Field) -> bool {
    if field.is_blank() {
        field.error("has no value; write `approval: required`, or remove it");
    }
    field.choice(&[("required", ())]).is_some()
}

fn input_schema(field: &Field) -> Option<Value> {
    check_schema(field);
    let schema = match field.json() {
        Value::Null => return None,
        Value::String(text) if text.trim().is_empty() => return None,
        Value::String(text) => {
            serde_json::from_str(&text).map_err(|error| field.error(format!("is not JSON: {error}"))).ok()?
        }
        plain => plain,
    };
    if !schema.is_object() || schema.get("type").is_some_and(|kind| kind != "object") {
        field.error(r#"must be a JSON Schema for an object, such as '{"type": "object"}'"#);
    } else if let Err(error) = jsonschema::validator_for(&schema) {
        field.error(format!("is not a valid JSON Schema: {}", excerpt(&error.to_string())));
    }
    Some(schema)
}

#[cfg(test)]
mod tests {
    use crate::{
        Trust, load,
        load::tests::{MINIMAL, clean, rendered},
    };

    #[test]
    fn a_tool_in_both_lists_is_a_warning_unless_it_is_marked() {
        let both = |item| format!("{MINIMAL}shape: both\nvisitor_tools: [look]\nowner_tools: [{item}]");
        clean(&both("{name: look, shared: true}"));
        for item in ["look", "{name: look}", "{name: a.look, tool: look, shared: false}"] {
            assert!(rendered(&load(both(item).as_bytes(), Trust::Operator)).contains("visitors can call it"), "{item}");
        }
    }
}
