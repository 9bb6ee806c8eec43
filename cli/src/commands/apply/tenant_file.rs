//! The shape of a tenant file. What its names and values mean is for the mesh to judge.

use capmesh_manifest::{Document, Field, Severity};
use capmesh_proto::{
    common::v1::CorpusScope,
    registry::v1::{ApplyRequest, CapabilitySpec, Names, Owner, PlanSpec, RoleSpec, SubjectSpec},
};

use super::policy;

/// The keys that a plan has too.
const INHERITED: [&str; 6] = ["capabilities", "roles", "rules", "costs", "budgets", "record"];

/// Errors go to the field's document. An unknown key is one: a misspelt `deny` must not pass.
pub fn read(root: &Field) -> ApplyRequest {
    let own = ["tenant", "owner", "subjects", "connectors", "plan", "plans", "webhooks", "directory"];
    root.known_keys(&[&own[..], &INHERITED].concat(), Severity::Error);
    let PlanSpec { capabilities, roles, rules, costs, budgets, record } = inherited(root);
    let plan = |field: &Field| {
        field.known_keys(&INHERITED, Severity::Error);
        inherited(field)
    };
    ApplyRequest {
        tenant: root.get("tenant").required_text("the tenant's id, such as `tenant: acme`").unwrap_or_default().into(),
        owner: Some(root.get("owner")).filter(Field::is_set).as_ref().map(owner),
        subjects: each(&root.get("subjects"), subject),
        plan: policy::given(root, "plan", "\"\"").and_then(|field| field.text()).map(Into::into),
        directory: policy::given(root, "directory", "\"\"").and_then(|field| field.text()).map(Into::into),
        plans: each(&root.get("plans"), plan),
        webhooks: policy::webhooks(root),
        capabilities,
        roles,
        rules,
        costs,
        budgets,
        record,
        ..ApplyRequest::default()
    }
}

fn inherited(field: &Field) -> PlanSpec {
    PlanSpec {
        capabilities: each(&field.get("capabilities"), capability),
        roles: each(&field.get("roles"), role),
        rules: policy::rules(field),
        costs: policy::costs(field),
        budgets: policy::budgets(field),
        record: policy::record(field),
    }
}

/// The `connectors` key as JSON, if the file has it.
pub fn connectors(root: &Field) -> Option<String> {
    // A password of digits is text, with any leading zero.
    let setting = |(key, value): (&str, Field)| match key {
        "username" | "password" | "api_key" | "model" | "calendar" => (key.to_owned(), value.text().into()),
        _ => (key.to_owned(), value.json()),
    };
    let connector = |field: &Field| serde_json::Value::Object(field.entries().into_iter().map(setting).collect());
    let field = root.get("connectors");
    field.is_set().then(|| serde_json::Value::Object(each(&field, connector)).to_string())
}

/// The place in the file that a field violation points to.
pub fn locate<'a>(document: &'a Document, pointer: &str) -> Field<'a> {
    if let ["", "subjects", subject, "roles", ..] = pointer.split('/').collect::<Vec<_>>()[..] {
        let single = document.at(&format!("/subjects/{subject}/role"));
        if single.is_set() {
            return single;
        }
    }
    document.at(pointer)
}

fn each<T, Map: FromIterator<(String, T)>>(field: &Field, read: impl Fn(&Field) -> T) -> Map {
    field.entries().iter().map(|(name, entry)| (name.to_string(), read(entry))).collect()
}

fn owner(field: &Field) -> Owner {
    field.known_keys(&["full_name", "email", "timezone"], Severity::Error);
    let text = |key| field.get(key).text().map(Into::into);
    Owner { full_name: text("full_name"), email: text("email"), timezone: text("timezone") }
}

fn capability(field: &Field) -> CapabilitySpec {
    field.known_keys(&["enabled", "config"], Severity::Error);
    CapabilitySpec { enabled: field.get("enabled").flag(), config_json: settings(&field.get("config")) }
}

fn role(field: &Field) -> RoleSpec {
    field.known_keys(&["capabilities", "permissions", "config", "corpus_scope", "issued_by"], Severity::Error);
    RoleSpec {
        capabilities: names(&field.get("capabilities")),
        permissions: names(&field.get("permissions")),
        config_json: each(&field.get("config"), settings),
        corpus_scope: Some(field.get("corpus_scope")).filter(Field::is_set).as_ref().map(corpus_scope),
        issued_by: names(&field.get("issued_by")),
        if_revision: None,
    }
}

fn corpus_scope(field: &Field) -> CorpusScope {
    field.known_keys(&["granted", "denied", "published_only"], Severity::Error);
    CorpusScope {
        granted: field.get("granted").names(),
        denied: field.get("denied").names(),
        published_only: field.get("published_only").flag().unwrap_or_default(),
    }
}

fn subject(field: &Field) -> SubjectSpec {
    field.known_keys(&["role", "roles", "deny", "config", "oauth_sub"], Severity::Error);
    let (role, mut roles) = (field.get("role"), names(&field.get("roles")));
    if role.is_set() && roles.is_some() {
        role.error("write `role` or `roles`, not both");
    } else if role.is_list() {
        role.error("takes one role; write `roles` for a list");
    } else if role.is_set() || role.is_blank() {
        roles = role.required_text("a role, or `roles: []` for none").map(|name| Names { names: vec![name.into()] });
    }
    let sub = field.get("oauth_sub");
    if sub.is_blank() {
        sub.error("has no value; write \"\" for none, or remove the key to leave it as it is");
    }
    SubjectSpec {
        roles,
        oauth_sub: sub.text().map(Into::into),
        deny: names(&field.get("deny")),
        if_revision: None,
        config_json: each(&field.get("config"), settings),
    }
}

fn names(field: &Field) -> Option<Names> {
    // Deleting a list's last item leaves its key behind. Read as omitted, that would keep every grant.
    if field.is_blank() {
        field.error("has no value; write [] for none, or remove the key to leave the list as it is");
    }
    field.is_set().then(|| Names { names: field.names() })
}

fn settings(field: &Field) -> String {
    serde_json::Value::Object(each(field, |value| value.json())).to_string()
}
