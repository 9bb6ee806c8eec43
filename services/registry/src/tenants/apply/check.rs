//! Checks a tenant file against the catalogue, and resolves its names. Nothing is written here.

use std::collections::BTreeMap;

use capmesh_platform::{identity::SHARED_TENANT, ids::CapabilityRef, json::pointer, subject};
use capmesh_proto::{
    common::v1::{SettingsScope, settings_scope::Scope},
    config::v1::Change,
    registry::v1::{ApplyRequest, Names, Owner, RoleSpec, SubjectSpec},
};

use super::{super::MAX_ROLES, check_policy::CheckedWebhook, glob};
use crate::{
    Result,
    catalogue::{Grant, Role, View, policy::Spec},
    input::{self, did_you_mean},
};

const MAX_LIST: usize = 1000;

#[derive(Default)]
pub struct Checked {
    pub switches: BTreeMap<CapabilityRef, bool>,
    pub roles: BTreeMap<String, Role>,
    pub subjects: BTreeMap<String, CheckedSubject>,
    /// `Some(None)` removes it.
    pub directory: Option<Option<CapabilityRef>>,
    pub policy: Spec,
    pub webhooks: Option<Vec<CheckedWebhook>>,
    pub settings: Vec<Change>,
    /// JSON pointers into the file, each with what to write.
    pub violations: Vec<(String, String)>,
}

pub struct CheckedSubject {
    pub roles: Option<Vec<String>>,
    pub deny: Option<Vec<Grant>>,
    pub oauth_sub: Option<String>,
}

impl Checked {
    /// `known_roles` are those that will exist once the file is applied.
    pub fn new(view: &View, tenant: &str, request: &ApplyRequest, known_roles: &[String]) -> Self {
        let mut checked = Self::default();
        if tenant == SHARED_TENANT {
            let (has_subjects, has_plan) = (!request.subjects.is_empty(), !request.plan().is_empty());
            for (key, given) in [("/owner", request.owner.is_some()), ("/subjects", has_subjects), ("/plan", has_plan)]
            {
                if given {
                    checked.refuse(key, "\"*\" takes only what tenants inherit: no owner, subjects or plan");
                }
            }
        } else if !request.plans.is_empty() {
            checked.refuse("/plans", "plans are declared under \"*\"; a tenant names one with `plan`");
        }
        if let Some(owner) = &request.owner {
            checked.owner(owner);
        }
        if let Some(id) = &request.directory {
            checked.directory(view, tenant, id);
        }
        for (id, spec) in &request.capabilities {
            let at = pointer("/capabilities", id);
            let Some(entry) = view.entry(id) else {
                checked.refuse(&at, view.why_absent(id));
                continue;
            };
            checked.switches.extend(spec.enabled.map(|enabled| (entry.reference.clone(), enabled)));
            if !spec.config_json.is_empty() {
                checked.setting(view, id, None, &spec.config_json, pointer(&at, "config"));
            }
        }
        for (name, spec) in &request.roles {
            checked.role(view, name, spec);
        }
        for (name, spec) in &request.subjects {
            checked.subject(view, name, spec, known_roles);
        }
        checked.policy(view, request, known_roles);
        checked
    }

    fn directory(&mut self, view: &View, tenant: &str, id: &str) {
        match view.entry(id) {
            _ if id.is_empty() => self.directory = Some(None),
            _ if tenant == SHARED_TENANT => {
                self.refuse("/directory", "is not inherited; name it in each tenant's file")
            }
            Some(entry) if entry.manifest().directory_sql.is_some() => {
                self.directory = Some(Some(entry.reference.clone()))
            }
            Some(_) => self.refuse("/directory", format!("the manifest of `{id}` declares no `directory`")),
            None => self.refuse("/directory", view.why_absent(id)),
        }
    }

    fn owner(&mut self, owner: &Owner) {
        for (key, value) in [("full_name", &owner.full_name), ("email", &owner.email)] {
            if let Err(status) = input::names(&[(key, value.as_deref().unwrap_or_default())]) {
                self.refuse(&pointer("/owner", key), status.message());
            }
        }
        if !owner.email().is_empty() && !input::is_address(owner.email()) {
            self.refuse("/owner/email", "write one bare address, such as name@example.com");
        }
        if let Some(zone) = owner.timezone.as_ref().filter(|zone| zone.parse::<chrono_tz::Tz>().is_err()) {
            let near = did_you_mean(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            self.refuse("/owner/timezone", format!("write an IANA time zone such as Europe/Berlin{near}"));
        }
    }

    fn role(&mut self, view: &View, name: &str, spec: &RoleSpec) {
        let at = pointer("/roles", name);
        if name.is_empty() || input::names(&[("", name)]).is_err() {
            self.refuse(&at, format!("a role's name is 1 to {} printable bytes", input::MAX_NAME_BYTES));
        }
        let permission = |name: &str| match name.rsplit_once(':') {
            Some((id, verb)) if !id.is_empty() && !verb.is_empty() && input::names(&[("", name)]).is_ok() => {
                Ok(name.to_owned())
            }
            _ => Err("write a permission as data:read, data:write or <capability id>:<verb>".to_owned()),
        };
        if let Some(scope) = &spec.corpus_scope {
            for (key, globs) in [("granted", &scope.granted), ("denied", &scope.denied)] {
                self.list(&pointer(&at, "corpus_scope"), key, &Some(Names { names: globs.clone() }), glob::check);
            }
        }
        let issuer = |id: &str| view.entry(id).map(|entry| entry.reference.clone()).ok_or_else(|| view.why_absent(id));
        let role = Role {
            grants: self.list(&at, "capabilities", &spec.capabilities, |text| Grant::resolve(view, text)),
            permissions: self.list(&at, "permissions", &spec.permissions, permission),
            corpus_scope: spec.corpus_scope.clone().map(Into::into),
            issued_by: self.list(&at, "issued_by", &spec.issued_by, issuer),
        };
        self.roles.insert(name.into(), role);
        self.scoped_settings(view, &at, Scope::Role(name.into()), &spec.config_json);
    }

    fn subject(&mut self, view: &View, name: &str, spec: &SubjectSpec, known_roles: &[String]) {
        let at = pointer("/subjects", name);
        if let Err(problem) = subject::parse(name) {
            return self.refuse(&at, problem);
        }
        let roles = self.list(&at, "roles", &spec.roles, |role| known_role(known_roles, role));
        if roles.as_ref().is_some_and(|roles| roles.len() > MAX_ROLES) {
            self.refuse(&pointer(&at, "roles"), format!("a subject has at most {MAX_ROLES} roles"));
        }
        let deny = self.list(&at, "deny", &spec.deny, |text| Grant::resolve(view, text));
        if let Err(status) = input::names(&[("oauth_sub", spec.oauth_sub())]) {
            self.refuse(&pointer(&at, "oauth_sub"), status.message());
        } else if !spec.oauth_sub().is_empty() && subject::user_id(name).is_none() {
            self.refuse(&pointer(&at, "oauth_sub"), "only a user:<id> subject signs in with OAuth");
        }
        self.subjects.insert(name.into(), CheckedSubject { roles, deny, oauth_sub: spec.oauth_sub.clone() });
        self.scoped_settings(view, &at, Scope::Subject(name.into()), &spec.config_json);
    }

    fn list<T>(
        &mut self,
        parent: &str,
        key: &str,
        names: &Option<Names>,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        let (at, names) = (pointer(parent, key), &names.as_ref()?.names);
        if names.len() > MAX_LIST {
            self.refuse(&at, format!("a list holds at most {MAX_LIST} names"));
            return None;
        }
        let read_or_refuse = |(index, name): (usize, &String)| {
            read(name).map_err(|problem| self.refuse(&format!("{at}/{index}"), problem)).ok()
        };
        Some(names.iter().enumerate().filter_map(read_or_refuse).collect())
    }

    fn scoped_settings(&mut self, view: &View, parent: &str, scope: Scope, by_id: &BTreeMap<String, String>) {
        for (id, values) in by_id {
            self.setting(view, id, Some(scope.clone()), values, pointer(&pointer(parent, "config"), id));
        }
    }

    fn setting(&mut self, view: &View, id: &str, scope: Option<Scope>, values_json: &str, at: String) {
        match view.entry(id) {
            Some(entry) => self.settings.push(Change {
                capability: entry.declared.wire(),
                scope: Some(SettingsScope { scope }),
                values_json: values_json.into(),
                replace: false,
                pointer: at,
            }),
            None => self.refuse(&at, view.why_absent(id)),
        }
    }

    pub(super) fn refuse(&mut self, at: &str, problem: impl Into<String>) {
        self.violations.push((at.into(), problem.into()));
    }
}

pub(super) fn known_role(known: &[String], role: &str) -> Result<String, String> {
    let unknown = || format!("there is no role `{role}`{}", did_you_mean(role, known.iter().map(String::as_str)));
    known.iter().find(|known| *known == role).cloned().ok_or_else(unknown)
}
