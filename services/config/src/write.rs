//! Checks changes against their declarations, and writes those that differ from what is stored.

use std::collections::{BTreeMap, BTreeSet};

use capmesh_manifest::{Manifest, Scope, nearest};
use capmesh_platform::{
    capability::{CapabilityKey, Declared},
    client,
    error::{internal, invalid_fields},
    identity::SHARED_TENANT,
    json,
};
use capmesh_proto::store::v1::{
    SettingAddress, SettingEdits, SettingRow, WriteSettingRowsRequest,
    setting_row_service_client::SettingRowServiceClient,
};
use serde_json::{Map, Value};
use tonic::Status;

use crate::{
    Config,
    holder::{Holder, SCOPES, is_operator_only, is_secret, scope_name},
    rows::Stored,
    secrets::Place,
};

pub const MAX_OBJECT_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 64 << 10;
/// How much of a value a line of the report shows.
const SHOWN_CHARS: usize = 80;

/// Changes to one tenant's settings, to be written together.
pub struct Batch {
    tenant: String,
    as_owner: bool,
    plans: BTreeMap<CapabilityKey, Plan>,
    violations: Vec<(String, String)>,
}

struct Plan {
    declared: Declared,
    /// A null removes the value.
    named: BTreeMap<(Holder, String), Value>,
    /// These holders lose the values that are not named; under `prune` all do.
    replaced: BTreeSet<Holder>,
    prune: bool,
}

impl Batch {
    pub fn new(tenant: String, as_owner: bool) -> Self {
        Self { tenant, as_owner, plans: BTreeMap::new(), violations: Vec::new() }
    }

    /// Violations are noted under `pointer`, and refuse the batch when it is written.
    pub fn set(&mut self, declared: &Declared, holder: &Holder, values: Map<String, Value>, pointer: &str) {
        for (key, value) in values {
            let problem = match check(&declared.manifest, holder.scope(), &key, &value) {
                Err(why) => why,
                Ok(()) if self.as_owner && is_operator_only(&declared.manifest, &key) => {
                    format!("only the operator can set `{key}`")
                }
                Ok(()) if self.tenant == SHARED_TENANT && holder.scope() == Scope::Subject => {
                    "a subject belongs to one tenant, so \"*\" cannot hold its settings".to_owned()
                }
                Ok(()) => {
                    self.plan(declared).named.insert((holder.clone(), key), value);
                    continue;
                }
            };
            self.violations.push((json::pointer(pointer, &key), problem));
        }
    }

    pub fn replace(&mut self, declared: &Declared, holder: Holder) {
        self.plan(declared).replaced.insert(holder);
    }

    pub fn prune(&mut self, declared: &Declared) {
        self.plan(declared).prune = true;
    }

    fn plan(&mut self, declared: &Declared) -> &mut Plan {
        self.plans.entry(declared.key.clone()).or_insert_with(|| Plan {
            declared: declared.clone(),
            named: BTreeMap::new(),
            replaced: BTreeSet::new(),
            prune: false,
        })
    }
}

impl Config {
    /// Gives one line for each difference.
    pub async fn commit(&self, batch: Batch, dry_run: bool) -> Result<Vec<String>, Status> {
        if !batch.violations.is_empty() {
            return Err(invalid_fields(batch.violations));
        }
        let (mut lines, mut edits) = (Vec::new(), Vec::new());
        for plan in batch.plans.values() {
            let mut rows = Vec::new();
            for ((holder, key), stored) in self.differences(&batch, plan).await? {
                lines.push(describe(&plan.declared.key.id, &holder, &key, stored.as_ref()));
                let value_json = stored.as_ref().map(serde_json::to_string).transpose().map_err(internal)?;
                let address = SettingAddress { tenant: batch.tenant.clone(), scope: holder.0, key };
                rows.push(SettingRow { address: Some(address), value_json: value_json.unwrap_or_default() });
            }
            if !rows.is_empty() {
                edits.push(SettingEdits { capability: plan.declared.wire(), rows });
            }
        }
        if !dry_run && !edits.is_empty() {
            let request = WriteSettingRowsRequest { tenant: batch.tenant, edits };
            client!(SettingRowServiceClient, self.mesh.store).write_setting_rows(request).await?;
        }
        Ok(lines)
    }

    /// `None` removes a value.
    async fn differences(
        &self,
        batch: &Batch,
        plan: &Plan,
    ) -> Result<BTreeMap<(Holder, String), Option<Stored>>, Status> {
        let (declared, tenant) = (&plan.declared, batch.tenant.as_str());
        let touched: BTreeSet<_> = plan.named.keys().map(|(holder, _)| holder).chain(&plan.replaced).collect();
        let holders: Vec<_> = touched.into_iter().filter(|_| !plan.prune).cloned().collect();
        let mut old = BTreeMap::new();
        for ((_, holder), values) in self.read(declared, &[tenant], &holders).await? {
            old.extend(values.into_iter().map(|(key, stored)| ((holder.clone(), key), stored)));
        }
        let mut differences = BTreeMap::new();
        for (address @ (holder, key), value) in &plan.named {
            let old = old.remove(address);
            let new = match value {
                Value::Null => None,
                Value::String(secret) if is_secret(&declared.manifest, key) => {
                    let place = Place { declared, tenant, holder, key };
                    let same = |old: &&Stored| place.open(&self.cipher, old).as_ref() == Ok(secret);
                    Some(old.as_ref().filter(same).cloned().unwrap_or_else(|| place.seal(&self.cipher, secret)))
                }
                value => Some(Stored::Plain(value.clone())),
            };
            if new != old {
                differences.insert(address.clone(), new);
            }
        }
        let dropped = old.into_keys().filter(|(holder, key)| {
            let protected = batch.as_owner && is_operator_only(&declared.manifest, key);
            (plan.prune || plan.replaced.contains(holder)) && !protected
        });
        differences.extend(dropped.map(|address| (address, None)));
        Ok(differences)
    }
}

/// The error says what to write, and never repeats the value.
pub fn check(manifest: &Manifest, scope: Scope, key: &str, value: &Value) -> Result<(), String> {
    manifest.setting(scope, key).ok_or_else(|| undeclared(manifest, scope, key))?.check(value)?;
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if items.iter().filter_map(Value::as_str).any(|text| text.contains('\0')) {
        return Err(format!("`{key}` cannot hold the character \\u0000"));
    }
    if value.to_string().len() > MAX_VALUE_BYTES {
        return Err(format!("`{key}` is over the limit of {MAX_VALUE_BYTES} bytes"));
    }
    if is_secret(manifest, key) && !value.is_null() && value.as_str().is_none_or(str::is_empty) {
        return Err(format!("the secret `{key}` must be text that is not empty; null removes it"));
    }
    Ok(())
}

fn undeclared(manifest: &Manifest, scope: Scope, key: &str) -> String {
    let declaring = SCOPES.into_iter().filter(|scope| manifest.setting(*scope, key).is_some());
    let elsewhere: Vec<_> = declaring.map(scope_name).collect();
    let here: Vec<_> = manifest.settings(scope).iter().map(|setting| setting.key.as_str()).collect();
    let scope = scope_name(scope);
    let advice = match nearest(key, here.iter().copied()) {
        _ if !elsewhere.is_empty() => format!("set it for a {}", elsewhere.join(" or a ")),
        Some(near) => format!("did you mean `{near}`?"),
        None if here.is_empty() => "it has none".to_owned(),
        None => format!("it has {}", here.join(", ")),
    };
    format!("`{key}` is not a {scope} setting of `{}`; {advice}", manifest.id)
}

fn describe(capability: &str, holder: &Holder, key: &str, stored: Option<&Stored>) -> String {
    let whose = match holder.role_name() {
        Some(role) => format!(" for role {role}"),
        None if *holder == Holder::TENANT => String::new(),
        None => format!(" for {}", holder.0),
    };
    let change = match stored {
        None => "removed".to_owned(),
        Some(Stored::Secret(_)) => "set (secret)".to_owned(),
        Some(Stored::Plain(value)) => {
            let text = value.to_string();
            let shown: String = text.chars().take(SHOWN_CHARS).collect();
            format!("set to {shown}{}", if shown.len() < text.len() { "..." } else { "" })
        }
    };
    format!("setting {key} of {capability}{whose}: {change}")
}
