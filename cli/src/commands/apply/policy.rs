//! The shape of a tenant file's rules, costs, budgets, recording and webhooks.

use capmesh_manifest::{Field, Severity};
use capmesh_platform::time::wire_duration;
use capmesh_proto::registry::v1::{Budget, Budgets, Costs, Recording, Rule, Rules, Webhook, Webhooks};
use serde_json::Value;

/// The field, if the file sets it. A key without a value would leave things as they are, which is seldom meant.
pub fn given<'a>(parent: &Field<'a>, key: &str, none: &str) -> Option<Field<'a>> {
    let field = parent.get(key);
    if field.is_blank() {
        field.error(format!("has no value; write {none} for none, or remove the key to leave it as it is"));
    }
    field.is_set().then_some(field)
}

pub fn rules(parent: &Field) -> Option<Rules> {
    Some(Rules { rules: given(parent, "rules", "[]")?.items().iter().map(rule).collect() })
}

pub fn costs(parent: &Field) -> Option<Costs> {
    let cost = |(name, field): (&str, Field)| {
        let credits = field.integer().and_then(|credits| credits.try_into().ok());
        if credits.is_none() && (field.is_blank() || field.json().is_i64()) {
            field.error(format!("must be 0 to {} credits", u32::MAX));
        }
        (name.to_owned(), credits.unwrap_or_default())
    };
    Some(Costs { credits: given(parent, "costs", "{}")?.entries().into_iter().map(cost).collect() })
}

pub fn budgets(parent: &Field) -> Option<Budgets> {
    let budget = |field: &Field| {
        let [name, window, scope] = texts(field, ["name", "window", "scope"], &["credits"]);
        let credits = field
            .get("credits")
            .required_text("a number, such as `credits: 1000`")
            .and_then(|_| field.get("credits").integer());
        Budget { name, credits: credits.unwrap_or_default(), window, scope }
    };
    Some(Budgets { budgets: given(parent, "budgets", "[]")?.items().iter().map(budget).collect() })
}

pub fn record(parent: &Field) -> Option<Recording> {
    let field = given(parent, "record", "{}")?;
    let [ttl] = texts(&field, ["ttl"], &["arguments", "results"]);
    let parsed = humantime::parse_duration(&ttl).ok().and_then(wire_duration);
    if parsed.is_none() && !ttl.is_empty() {
        field.get("ttl").error("must be a duration, such as 7d or 12h");
    }
    let [arguments, results] = ["arguments", "results"].map(|key| field.get(key).flag().unwrap_or_default());
    Some(Recording { arguments, results, ttl: parsed })
}

pub fn webhooks(parent: &Field) -> Option<Webhooks> {
    let webhook = |field: &Field| {
        let [name, url, secret] = texts(field, ["name", "url", "secret"], &["events"]);
        Webhook { name, url, secret, events: field.get("events").names(), ..Default::default() }
    };
    Some(Webhooks { webhooks: given(parent, "webhooks", "[]")?.items().iter().map(webhook).collect() })
}

fn rule(field: &Field) -> Rule {
    let [name, tool, when, then, message] =
        texts(field, ["name", "tool", "when", "then", "message"], &["roles", "set", "redact"]);
    let roles = field.get("roles");
    if roles.is_blank() || roles.is_list() && roles.items().is_empty() {
        roles.error("names no role; remove the key for a rule that holds for everyone");
    }
    // JSON is CEL too.
    let source = |(name, value): (&str, Field)| match value.json() {
        Value::String(source) => (name.to_owned(), source),
        constant => (name.to_owned(), constant.to_string()),
    };
    let set = field.get("set").entries().into_iter().map(source).collect();
    let mut rule = Rule { name, tool, when, then, message, roles: roles.names(), set, ..Rule::default() };
    for mask in field.get("redact").items() {
        if mask.is_mapping() {
            rule.redact_patterns.extend(texts(&mask, ["pattern"], &[]));
        } else {
            rule.redact.extend(mask.required_text("a kind such as email, or {pattern: ...}").map(Into::into));
        }
    }
    rule
}

/// Empty for a key that is left out. The mapping has no keys but these and the `others`.
fn texts<const N: usize>(field: &Field, keys: [&str; N], others: &[&str]) -> [String; N] {
    field.known_keys(&[&keys, others].concat(), Severity::Error);
    keys.map(|key| {
        // YAML reads `when: !has(args.x)` as a tag without a value, and the rule would then always hold.
        if field.get(key).is_blank() {
            field.get(key).error("has no value; give it one in quotes, or remove the key");
        }
        field.get(key).text().unwrap_or_default().into()
    })
}
