//! `config`, `role_config` and `code_config`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::guards::{Level, check_keys};
use super::{egress, identifier};
use crate::{Field, Manifest, Scope, Setting, SettingType};

const KEYS: [&str; 10] =
    ["key", "label", "type", "description", "default", "min", "max", "choices", "operator_only", "help"];
const TYPES: [(&str, SettingType); 6] = [
    ("string", SettingType::String),
    ("int", SettingType::Int),
    ("bool", SettingType::Bool),
    ("time", SettingType::Time),
    ("string_list", SettingType::StringList),
    ("secret", SettingType::Secret),
];

pub(super) fn read(root: &Field, manifest: &mut Manifest) {
    let mut latest: HashMap<String, (Scope, Setting)> = HashMap::new();
    let guarding = guarding_keys(root);
    for (name, scope, settings) in [
        ("config", Scope::Tenant, &mut manifest.config),
        ("role_config", Scope::Role, &mut manifest.role_config),
        ("code_config", Scope::Subject, &mut manifest.code_config),
    ] {
        for item in root.get(name).items() {
            let is_guarding = item.get("key").text().is_some_and(|key| guarding.contains(key));
            check_keys(&item, &KEYS, if is_guarding { Level::GuardingSetting } else { Level::Setting });
            let Some(setting) = setting(&item, scope) else { continue };
            match latest.insert(setting.key.clone(), (scope, setting.clone())) {
                Some((earlier, _)) if earlier == scope => {
                    item.get("key").error(format!("`{}` is declared twice in {name}; keep one", setting.key));
                }
                Some((_, wider)) if wider.kind != setting.kind => {
                    item.get("type").error(format!("`{}` has another type at a wider scope; use one", setting.key));
                }
                Some((_, wider)) if wider.operator_only && !setting.operator_only => item.warn(format!(
                    "an owner can override the operator's `{}` here; write `operator_only: true` at every scope",
                    setting.key
                )),
                _ => {}
            }
            settings.push(setting);
        }
    }
}

/// The keys of the settings that hold a quota's limit, or hosts for `egress`.
fn guarding_keys<'a>(root: &Field<'a>) -> HashSet<&'a str> {
    let quotas = root.get("quotas").items().into_iter().chain([root.get("quota")]);
    let limits = quotas.filter_map(|quota| quota.get("config_key").text());
    let hosts = root.get("transport").get("sandbox").get("egress").items();
    let hosts = hosts.iter().filter(|item| !item.is_mapping()).filter_map(|item| egress::setting_key(item.text()?));
    limits.chain(hosts).collect()
}

fn setting(item: &Field, scope: Scope) -> Option<Setting> {
    let key = identifier(&item.get("key"), "the setting's name, such as `key: max_items`");
    let kind = item.get("type");
    let mut setting = Setting {
        label: item.get("label").text().unwrap_or_default().into(),
        description: item.get("description").text().unwrap_or_default().into(),
        min: item.get("min").integer(),
        max: item.get("max").integer(),
        choices: item.get("choices").names(),
        operator_only: item.get("operator_only").flag().unwrap_or_default(),
        kind: if kind.is_set() { kind.choice(&TYPES)? } else { SettingType::String },
        key: key?,
        default: Value::Null,
        lists_egress: false,
    };
    if setting.kind != SettingType::Int {
        for bound in ["min", "max"].map(|name| item.get(name)).iter().filter(|bound| bound.is_set()) {
            bound.warn("has no effect: only an `int` has bounds");
        }
    }
    if !setting.choices.is_empty() && !matches!(setting.kind, SettingType::String | SettingType::StringList) {
        item.get("choices").error("only a `string` or a `string_list` has choices");
    }
    if setting.min.zip(setting.max).is_some_and(|(min, max)| min > max) {
        item.get("min").error("is greater than `max`, so no value fits");
    }
    if setting.kind == SettingType::Secret && scope == Scope::Role {
        kind.error("a role cannot hold a secret; declare it in `config` or `code_config`");
    }
    let field = item.get("default");
    setting.default = default(&field, setting.kind);
    if setting.kind == SettingType::Secret && !setting.default.is_null() {
        field.error("a secret has no default, since a manifest is not secret; set it for a tenant or subject");
    } else if let Err(problem) = setting.check(&setting.default) {
        field.error(format!("the default of {problem}"));
    }
    Some(setting)
}

/// JSON text, bare text and plain YAML all mean the same.
fn default(field: &Field, kind: SettingType) -> Value {
    let plain = field.json();
    if field.is_list() || field.is_mapping() {
        return plain;
    }
    let Some(text) = field.text().filter(|text| !text.is_empty()) else { return Value::Null };
    let textual = matches!(kind, SettingType::String | SettingType::Time | SettingType::Secret);
    match serde_json::from_str(text) {
        Ok(value @ (Value::Null | Value::String(_))) => value,
        _ if textual => text.into(),
        Ok(value) => value,
        Err(_) => plain,
    }
}
