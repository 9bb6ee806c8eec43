//! `quota`, `quotas` and `claim_gate`.

use super::guards::{Level, check_keys};
use super::{RESERVED_COLLECTIONS, Trust, identifier};
use crate::finding::excerpt;
use crate::{ClaimGate, Field, Manifest, Meter, Quota, QuotaScope, Scope, SettingType, Window, nearest};

const MAX_QUOTAS: usize = 16;
const SCOPES: [(&str, QuotaScope); 2] = [("subject", QuotaScope::Subject), ("tenant", QuotaScope::Tenant)];
const WINDOWS: [(&str, Window); 4] =
    [("minute", Window::Minute), ("hour", Window::Hour), ("day", Window::Day), ("month", Window::Month)];

pub(super) fn quotas(root: &Field, manifest: &Manifest) -> Vec<Quota> {
    let mut quotas = Vec::from_iter(base_quota(&root.get("quota"), manifest));
    for item in root.get("quotas").items() {
        if quotas.len() == MAX_QUOTAS {
            item.error(format!("a capability has at most {MAX_QUOTAS} quotas"));
            break;
        }
        let Some(quota) = listed_quota(&item, manifest) else { continue };
        if quotas.iter().any(|other| other.name == quota.name) {
            item.get("name").error(format!("two quotas are named `{}`; give this one its own `name`", quota.name));
        }
        quotas.push(quota);
    }
    quotas
}

fn base_quota(field: &Field, manifest: &Manifest) -> Option<Quota> {
    check_keys(field, &["config_key", "collection", "subject_field", "tools"], Level::Quota);
    if !field.is_mapping() {
        return None;
    }
    let mut needed = vec!["config_key", "collection", "subject_field"];
    needed.retain(|key| field.get(key).text().is_none_or(str::is_empty));
    if !needed.is_empty() {
        field.warn(format!("is incomplete, so it limits nothing; add {}", needed.join(" and ")));
        return None;
    }
    let (tools, meter) = (tools(&field.get("tools"), manifest), rows(field));
    let config_key = limit_key(&field.get("config_key"), QuotaScope::Subject, manifest)?;
    let name = config_key.clone();
    Some(Quota { name, config_key, tools, scope: QuotaScope::Subject, meter: meter?, zero_is_unlimited: true })
}

fn listed_quota(item: &Field, manifest: &Manifest) -> Option<Quota> {
    let keys = ["name", "config_key", "tools", "scope", "collection", "subject_field", "per", "window"];
    check_keys(item, &keys, Level::ListedQuota);
    let scope = item.get("scope").choice(&SCOPES).unwrap_or_default();
    let (tools, meter) = (tools(&item.get("tools"), manifest), meter(item));
    let config_key = limit_key(&item.get("config_key"), scope, manifest)?;
    let name = item.get("name");
    let name = if name.is_set() { identifier(&name, "a name such as `daily`")? } else { config_key.clone() };
    Some(Quota { name, config_key, tools, scope, meter: meter?, zero_is_unlimited: false })
}

fn meter(item: &Field) -> Option<Meter> {
    let (per, window, subject_field) = (item.get("per"), item.get("window"), item.get("subject_field"));
    if per.is_set() == item.get("collection").is_set() {
        item.error("write either `collection: <name>` to count rows or `per: call` to count calls");
        return None;
    }
    if !per.is_set() {
        window.forbid("only a `per: call` quota has a window");
        return rows(item);
    }
    subject_field.forbid("only a quota on a `collection` has a subject field");
    per.choice(&[("call", ())])?;
    Some(Meter::Calls { window: window.choice(&WINDOWS) })
}

fn rows(quota: &Field) -> Option<Meter> {
    let field = quota.get("collection");
    let collection = identifier(&field, "the collection whose rows count")?;
    if RESERVED_COLLECTIONS.contains(&collection.as_str()) {
        field.error(format!("`{collection}` is reserved for settings; name a collection that the server writes"));
    }
    let subject_field = quota.get("subject_field").text().filter(|name| !name.is_empty()).map(Into::into);
    Some(Meter::Rows { collection, subject_field })
}

fn limit_key(field: &Field, scope: QuotaScope, manifest: &Manifest) -> Option<String> {
    let key = field.required_text("the key of the `int` setting that holds the limit")?;
    let declared = || [Scope::Tenant, Scope::Role, Scope::Subject].into_iter().flat_map(|at| manifest.settings(at));
    match declared().find(|setting| setting.key == key) {
        None => field.error(match nearest(key, declared().map(|setting| &setting.key)) {
            Some(near) => format!("no setting is named `{}`; did you mean `{near}`?", excerpt(key)),
            None => format!("no setting has this key; add `- {{key: {}, type: int}}` to `config`", excerpt(key)),
        }),
        Some(setting) if setting.kind != SettingType::Int => field.error(format!("`{key}` must have `type: int`")),
        Some(_) if scope == QuotaScope::Tenant && manifest.setting(Scope::Tenant, key).is_none() => {
            field.error(format!("a tenant-wide limit is set per tenant; declare `{key}` in `config`"));
        }
        Some(_) => {}
    }
    Some(key.into())
}

pub(super) fn claim_gate(field: &Field, manifest: &Manifest, trust: Trust) -> Option<ClaimGate> {
    check_keys(field, &["tool", "tools", "phrases", "patterns", "except"], Level::ClaimGate);
    if !field.is_mapping() {
        return None;
    }
    let mut backing = Vec::from_iter(tool(&field.get("tool"), manifest));
    backing.extend(tools(&field.get("tools"), manifest));
    let (phrases, except) = (texts(&field.get("phrases")), texts(&field.get("except")));
    let patterns = patterns(&field.get("patterns"), trust);
    if backing.is_empty() || phrases.is_empty() && patterns.is_empty() {
        let needed = if backing.is_empty() { "tool" } else { "phrases" };
        field.warn(format!("is incomplete, so it checks nothing; add {needed}"));
        return None;
    }
    Some(ClaimGate { tools: backing, phrases, patterns, except })
}

/// An empty one would match every answer.
fn texts(field: &Field) -> Vec<String> {
    field.items().iter().filter_map(Field::text).filter(|text| !text.trim().is_empty()).map(Into::into).collect()
}

/// A search cannot be interrupted, and a large pattern is slow on a long answer. So no tenant supplies one.
fn patterns(field: &Field, trust: Trust) -> Vec<String> {
    if trust == Trust::Owner {
        field.forbid("is only for the operator's capabilities; use `phrases`");
        return Vec::new();
    }
    let read = |item: &Field| {
        // The line break that ends a YAML block is in no sentence, so the pattern would never match.
        let source = item.required_text("a regular expression")?.trim_end_matches('\n');
        match regex::Regex::new(source) {
            Ok(pattern) if pattern.is_match("") => item.error("would match every answer"),
            Ok(_) => {}
            Err(error) => {
                item.error(format!(
                    "is no regular expression: {}",
                    error.to_string().lines().last().unwrap_or_default()
                ));
            }
        }
        Some(source.to_owned())
    };
    field.items().iter().filter_map(read).collect()
}

fn tools(field: &Field, manifest: &Manifest) -> Vec<String> {
    let named = |item: &Field| item.required_text("a tool's name").and_then(|_| tool(item, manifest));
    field.items().iter().filter_map(named).collect()
}

/// The server may have tools that the manifest does not list, so a stranger is only a warning.
pub(super) fn tool(field: &Field, manifest: &Manifest) -> Option<String> {
    let name = field.text().filter(|name| !name.is_empty())?;
    let visitors = manifest.visitor_tools.iter().map(|tool| &tool.name);
    let listed = visitors.chain(manifest.owner_tools.iter().map(|tool| &tool.tool));
    if listed.clone().any(|known| known == name) {
        return Some(name.into());
    }
    if let Some(public) = manifest.owner_tools.iter().find(|tool| tool.name == name) {
        field.error(format!("takes the server's name for the tool; write `{}`", excerpt(&public.tool)));
    } else if !manifest.visitor_tools.is_empty() {
        let hint = nearest(name, listed.take(256)).map(|near| format!("; did you mean `{}`?", excerpt(near)));
        field.warn(format!("`{}` is not among the listed tools{}", excerpt(name), hint.unwrap_or_default()));
    }
    Some(name.into())
}

#[cfg(test)]
mod tests {
    use crate::{
        Trust, load,
        load::tests::{MINIMAL, assert_refused, clean, rendered},
    };

    fn gate(keys: &str) -> String {
        format!("{MINIMAL}claim_gate:\n  tool: pay\n  {keys}\n")
    }

    #[test]
    fn patterns_alone_make_a_claim_gate() {
        let keys = "except: [last year, ' ']\n  patterns:\n    - '^paid\\b'\n    - |\n      is paid";
        let gate = clean(&gate(keys)).claim_gate.unwrap();
        assert_eq!(gate.patterns, [r"^paid\b", "is paid"]);
        assert_eq!(gate.except, ["last year"]);
    }

    #[test]
    fn a_claim_gate_with_nothing_to_look_for_is_a_warning() {
        let report = load(gate("patterns: []").as_bytes(), Trust::Operator);
        assert!(rendered(&report).contains("checks nothing"));
        assert_eq!(report.manifest.unwrap().claim_gate, None);
    }

    #[test]
    fn a_pattern_that_cannot_work_refuses_the_manifest() {
        let cases = [
            ("[paid, '(paid']", "patterns[1]: is no regular expression"),
            ("['(?<!not )paid']", "look-around"),
            (r"['\w{1000}{1000}']", "size limit"),
            ("['(paid)?']", "would match every answer"),
            ("paid", "a list"),
        ];
        for (patterns, expected) in cases {
            assert_refused(gate(&format!("patterns: {patterns}")), Trust::Operator, expected);
        }
    }

    #[test]
    fn a_tenant_supplies_no_patterns() {
        assert_refused(gate("patterns: [paid]"), Trust::Owner, "only for the operator's capabilities");
    }
}
