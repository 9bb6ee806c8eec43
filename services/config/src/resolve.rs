//! Which value is in effect: subject, role, tenant, plan, "*", default.

use std::collections::BTreeMap;

use capmesh_manifest::{Manifest, Scope};
use capmesh_platform::{capability::Declared, identity::SHARED_TENANT, ids::TenantId};
use serde_json::{Map, Value};
use tonic::Status;

use crate::{
    Config,
    holder::{Holder, SCOPES, is_secret},
    rows::{Stored, Values},
};

/// One holder's values under one tenant.
pub struct Layer {
    pub tenant: String,
    pub holder: Holder,
    pub values: Values,
}

/// Narrowest first.
pub struct Layers(pub Vec<Layer>);

pub struct Effective<'a> {
    pub value: Value,
    /// `None` for a default.
    pub layer: Option<&'a Layer>,
    /// Why a stored value that would have won was passed over.
    pub unfit: Option<String>,
}

impl Config {
    /// `plan` and `subject` may be empty. Later roles win.
    pub async fn layers(
        &self,
        declared: &Declared,
        (tenant, plan): (&str, &str),
        subject: &str,
        roles: &[String],
    ) -> Result<Layers, Status> {
        let mut holders = Vec::new();
        if !subject.is_empty() {
            holders.push(Holder::subject(subject)?);
        }
        holders.extend(roles.iter().rev().map(|role| Holder::role(role)));
        holders.push(Holder::TENANT);
        holders.retain(|holder| !declared.manifest.settings(holder.scope()).is_empty());
        if holders.is_empty() {
            return Ok(Layers(Vec::new()));
        }
        let plan = (!plan.is_empty()).then(|| TenantId::of_plan(plan)).transpose()?;
        let tenants = Vec::from_iter([Some(tenant), plan.as_deref(), Some(SHARED_TENANT)].into_iter().flatten());
        let mut rows = self.read(declared, &tenants, &holders).await?;
        let addresses =
            holders.iter().flat_map(|holder| tenants.iter().map(|&tenant| (tenant.to_owned(), holder.clone())));
        let found = addresses.filter_map(|address| rows.remove_entry(&address));
        Ok(Layers(found.map(|((tenant, holder), values)| Layer { tenant, holder, values }).collect()))
    }
}

impl Layers {
    /// What the roles set, unchecked: a value that does not fit must still be noticed in each call.
    pub fn role_values(&self, manifest: &Manifest) -> Map<String, Value> {
        let keys = manifest.role_config.iter().map(|setting| &setting.key).filter(|key| !is_secret(manifest, key));
        keys.filter_map(|key| {
            let mut roles = self.0.iter().filter(|layer| layer.holder.scope() == Scope::Role);
            match roles.find_map(|layer| layer.values.get(key))? {
                Stored::Plain(value) => Some((key.clone(), value.clone())),
                Stored::Secret(_) => None,
            }
        })
        .collect()
    }

    /// Puts a session's frozen values where its roles would stand.
    pub fn with_role_values(mut self, tenant: &str, values: Map<String, Value>) -> Self {
        self.0.retain(|layer| layer.holder.scope() != Scope::Role);
        let values = values.into_iter().map(|(key, value)| (key, Stored::Plain(value))).collect();
        let place = self.0.partition_point(|layer| layer.holder.scope() == Scope::Subject);
        self.0.insert(place, Layer { tenant: tenant.to_owned(), holder: Holder::role(""), values });
        self
    }

    /// The stored values of a key at the scopes that declare it, narrowest first.
    pub fn stored<'a>(&'a self, manifest: &Manifest, key: &str) -> impl Iterator<Item = (&'a Layer, &'a Stored)> {
        let declaring = self.0.iter().filter(move |layer| manifest.setting(layer.holder.scope(), key).is_some());
        declaring.filter_map(move |layer| Some((layer, layer.values.get(key)?)))
    }

    /// For a key that is not secret. Defaults of scopes narrower than `narrowest` play no part.
    pub fn effective(&self, manifest: &Manifest, key: &str, narrowest: Scope) -> Effective<'_> {
        let mut unfit = None;
        for (layer, stored) in self.stored(manifest, key) {
            let checked = match (stored, manifest.setting(layer.holder.scope(), key)) {
                (Stored::Plain(value), Some(setting)) => setting.check(value).map(|()| value),
                _ => Err(format!("`{key}` was stored as a secret")),
            };
            match checked {
                Ok(value) => return Effective { value: value.clone(), layer: Some(layer), unfit },
                Err(why) => {
                    unfit.get_or_insert(format!("a stored value no longer fits, and must be set again: {why}"));
                }
            }
        }
        let scopes = SCOPES.into_iter().filter(|scope| *scope <= narrowest);
        let mut defaults = scopes.filter_map(|scope| manifest.setting(scope, key)).map(|setting| &setting.default);
        Effective { value: defaults.find(|value| !value.is_null()).cloned().unwrap_or_default(), layer: None, unfit }
    }

    /// Every key of `scopes` but secrets, and what is wrong with those that fell past a stored value.
    pub fn resolve(&self, manifest: &Manifest, scopes: &[Scope]) -> (Map<String, Value>, BTreeMap<String, String>) {
        let (mut values, mut problems) = (Map::new(), BTreeMap::new());
        for setting in scopes.iter().flat_map(|scope| manifest.settings(*scope)) {
            if !is_secret(manifest, &setting.key) {
                let effective = self.effective(manifest, &setting.key, Scope::Subject);
                values.insert(setting.key.clone(), effective.value);
                problems.extend(effective.unfit.map(|why| (setting.key.clone(), why)));
            }
        }
        (values, problems)
    }
}

#[cfg(test)]
mod tests {
    use capmesh_manifest::{Setting, SettingType};
    use serde_json::json;

    use super::*;

    fn cap(default: Value) -> Vec<Setting> {
        vec![Setting { key: "cap".into(), kind: SettingType::Int, max: Some(100), default, ..Setting::default() }]
    }

    fn layers(values: &[(&str, Value)]) -> Layers {
        let layer = |(holder, value): &(&str, Value)| Layer {
            tenant: "acme".into(),
            holder: Holder(holder.to_string()),
            values: [("cap".to_owned(), Stored::Plain(value.clone()))].into(),
        };
        Layers(values.iter().map(layer).collect())
    }

    #[test]
    fn a_value_counts_only_at_a_scope_that_declares_its_key() {
        let manifest = Manifest { config: cap(json!(1)), ..Manifest::default() };
        let stored = layers(&[("user:a", json!(3)), ("role:r", json!(4)), ("", json!(2))]);
        assert_eq!(stored.resolve(&manifest, &SCOPES).0["cap"], 2);
    }

    #[test]
    fn the_narrowest_default_that_is_not_null_wins() {
        let manifest = Manifest {
            config: cap(json!(1)),
            role_config: cap(json!(2)),
            code_config: cap(Value::Null),
            ..Manifest::default()
        };
        assert_eq!(layers(&[]).resolve(&manifest, &SCOPES).0["cap"], 2);
        assert_eq!(layers(&[]).effective(&manifest, "cap", Scope::Tenant).value, 1);
    }

    #[test]
    fn a_value_that_no_longer_fits_is_passed_over_and_reported() {
        let manifest = Manifest { config: cap(Value::Null), code_config: cap(Value::Null), ..Manifest::default() };
        let (values, unfit) = layers(&[("user:a", json!(500)), ("", json!(7))]).resolve(&manifest, &SCOPES);
        assert_eq!(values["cap"], 7);
        assert!(unfit["cap"].contains("at most 100"));
        assert!(layers(&[("user:a", json!(5)), ("", json!("x"))]).resolve(&manifest, &SCOPES).1.is_empty());
    }
}
