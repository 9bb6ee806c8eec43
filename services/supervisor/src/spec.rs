//! Which child a request needs: two requests share one only if their keys are equal.

use std::collections::BTreeMap;

use capmesh_manifest::EgressRule;
use capmesh_platform::{capability::Declared, error::invalid};
use capmesh_proto::{common::v1::CallContext, supervisor::v1::Target};
use ring::digest::{Context, SHA256};
use tokio::sync::watch;
use tonic::Status;

use crate::{
    folders::{FolderName, Folders},
    redact::Redactor,
};

pub type Key = [u8; 32];

pub struct Spec {
    pub key: Key,
    pub capability: Declared,
    pub tenant: String,
    pub secrets: BTreeMap<String, String>,
    pub redactor: Redactor,
    /// The manifest's hosts, and those that the tenant's settings add.
    pub egress: Vec<EgressRule>,
    /// The child serves no call, and has no lasting folder.
    pub describing: bool,
    /// Another call waits for this one in `capability.invoke`, and lends it its place within the tenant's limits.
    pub nested: bool,
    /// The call may run for hours.
    pub background: bool,
    /// Its secrets are a subject's own.
    pub personal: bool,
    pub state: Option<FolderName>,
    /// The subject's own folder, where `state` is one that other subjects have too.
    pub home: Option<FolderName>,
    pub workspace: Option<FolderName>,
    /// Only in the request that keeps a resident running: the context of the ops that it makes outside any call.
    pub keeper: Option<watch::Receiver<CallContext>>,
}

impl Spec {
    /// With nothing of a tenant's.
    fn bare(key: Key, capability: Declared, egress: Vec<EgressRule>) -> Self {
        Self {
            key,
            capability,
            tenant: String::new(),
            secrets: BTreeMap::new(),
            redactor: Redactor::new(std::iter::empty::<&String>()),
            egress,
            describing: false,
            nested: false,
            background: false,
            personal: false,
            state: None,
            home: None,
            workspace: None,
            keeper: None,
        }
    }

    pub fn describing(target: Option<Target>, tenant: String) -> Result<Self, Status> {
        let target = target.ok_or_else(|| invalid("the request has no target"))?;
        let capability = Declared::from_wire(target.capability)?;
        let secrets: BTreeMap<_, _> = target.secrets.into_iter().collect();
        let listed = capability.manifest.process().into_iter().flat_map(|process| process.sandbox.egress.clone());
        let egress = listed.chain(target.egress.iter().filter_map(|host| EgressRule::parse(host))).collect();
        let (owner, added) = (&capability.key, target.egress.join(" "));
        let names = [owner.origin.as_str_name(), &owner.tenant, &owner.id, capability.version(), &tenant, &added];
        let key = digest(names.into_iter().chain(secrets.iter().flat_map(|(name, value)| [&**name, &**value])));
        let redactor = Redactor::new(target.redact.iter().chain(secrets.values()));
        let bare = Self::bare(key, capability, egress);
        Ok(Self { tenant, secrets, redactor, describing: true, personal: target.personal, ..bare })
    }

    /// Whether `other` is the same server of the same tenant, with other secrets of that tenant's.
    pub fn has_replaced_secrets_of(&self, other: &Self) -> bool {
        let is_same = (&self.capability.key, &self.tenant) == (&other.capability.key, &other.tenant);
        is_same && !self.personal && !other.personal && self.secrets != other.secrets
    }

    pub fn serving(target: Option<Target>, context: &CallContext, folders: &Folders) -> Result<Self, Status> {
        if context.tenant.is_empty() {
            return Err(invalid("the call's context names no tenant"));
        }
        let mut spec = Self::describing(target, context.tenant.clone())?;
        let sandbox = spec.capability.manifest.process().map(|process| &process.sandbox);
        let (state, workspace, per_subject) =
            sandbox.map_or((false, false, false), |sandbox| (sandbox.state, sandbox.workspace, sandbox.per_subject));

        // Anonymous callers are told apart by their conversation.
        let anonymous = !context.owner && context.subject.is_empty();
        let person = match (context.owner, anonymous) {
            (true, _) => "owner".to_owned(),
            (_, true) => format!("conversation:{}", context.conversation_id),
            _ => context.subject.clone(),
        };
        let is_single = state || spec.capability.manifest.resident;
        let audience = if per_subject || spec.personal || context.owner && !is_single { person.as_str() } else { "" };
        let has_files = spec.capability.manifest.transport.has_files();
        let conversation = if workspace || has_files { context.conversation_id.as_str() } else { "" };

        let owner = &spec.capability.key;
        if state {
            let folder = |whose: &str, swept| FolderName::new(owner, &context.tenant, &["state", whose], swept);
            // Servers cache their credentials in files, so a subject's secrets need a folder of that subject's.
            let own = (per_subject || spec.personal).then(|| folder(&person, anonymous));
            (spec.state, spec.home) = match own {
                None => (Some(folder("", false)), None),
                // Nobody knows whose those files are, so they stay where the server finds them.
                Some(own) if !per_subject && folders.is_inherited(&folder("", false)) => {
                    (Some(folder("", false)), Some(own))
                }
                own => (own, None),
            };
        }
        // The registry ties a conversation to one subject.
        spec.workspace = workspace.then(|| FolderName::new(owner, &context.tenant, &["workspace", conversation], true));
        let depth = context.lineage.as_ref().map_or(0, |lineage| lineage.callers.len());
        (spec.describing, spec.nested) = (false, depth > 0);
        // Each depth has a pool of its own, or two capabilities that call each other could wait for each other's.
        let pool = if spec.one_call_at_a_time() && !state && !workspace { depth } else { 0 };
        spec.key = digest([&hex::encode(spec.key), audience, conversation, &pool.to_string()]);
        Ok(spec)
    }

    pub fn in_background(mut self, background: bool) -> Self {
        self.background = background;
        // A resident or a lasting folder has one child, which then serves both kinds of call.
        if background && self.folders().next().is_none() && !self.is_resident() {
            self.key = digest([&hex::encode(self.key), "background"]);
        }
        self
    }

    /// A child that belongs to no tenant yet, and could become this one. There is none where a start takes anything of
    /// the tenant's: secrets, a folder, hosts or the package.
    pub fn spare(&self) -> Option<Self> {
        let (capability, owner) = (&self.capability, &self.capability.key);
        let common = self.secrets.is_empty() && self.folders().next().is_none() && owner.tenant.is_empty();
        let manifest = &capability.manifest;
        let common = common && manifest.egress_settings().next().is_none() && !manifest.transport.has_files();
        let key = || digest(["spare", owner.origin.as_str_name(), &owner.id, capability.version()]);
        let possible = common && !self.describing && !manifest.resident && capability.manifest.process().is_some();
        possible.then(|| Self::bare(key(), capability.clone(), self.egress.clone()))
    }

    pub fn is_resident(&self) -> bool {
        self.capability.manifest.resident && !self.describing
    }

    /// Calls that hold a place, or wait in the queue, may be waiting for this request. So it passes the limits on both.
    pub fn is_awaited(&self) -> bool {
        self.nested || self.keeper.is_some()
    }

    pub fn is_spare(&self) -> bool {
        self.tenant.is_empty() && !self.describing
    }

    /// A host op says nothing of its call, so the child must have only one.
    pub fn one_call_at_a_time(&self) -> bool {
        let manifest = &self.capability.manifest;
        self.describing || !manifest.host_ops().is_empty() && !manifest.transport.multiplex
    }

    /// How many calls a child takes at once. Servers that keep files seldom lock them, and then lose writes.
    pub fn places(&self) -> usize {
        let transport = &self.capability.manifest.transport;
        let keeps_files = self.folders().next().is_some() && !transport.multiplex || transport.has_files();
        if keeps_files || self.one_call_at_a_time() { 1 } else { usize::MAX }
    }

    pub fn folders(&self) -> impl Iterator<Item = &FolderName> {
        self.state.iter().chain(&self.home).chain(&self.workspace)
    }
}

/// SHA-256 of a list of texts. Each comes with its length, so no two lists read the same.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Key {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part.as_bytes());
    }
    let mut key = Key::default();
    key.copy_from_slice(context.finish().as_ref());
    key
}

#[cfg(test)]
mod tests {
    use capmesh_proto::common::v1::Capability;
    use serde_json::{Value, json};

    use super::*;

    fn target(sandbox: Value) -> Target {
        let manifest_json = json!({"transport": {"server": {"process": {"sandbox": sandbox}}}}).to_string();
        let capability = Capability { version: sandbox.to_string(), manifest_json, ..Default::default() };
        Target { capability: Some(capability), ..Default::default() }
    }

    fn key(target: &Target, tenant: &str, subject: &str, conversation: &str) -> Key {
        let (owner, subject) = if subject == "owner" { (true, "") } else { (false, subject) };
        let (tenant, subject, conversation_id) = (tenant.into(), subject.into(), conversation.into());
        let context = CallContext { tenant, subject, owner, conversation_id, ..Default::default() };
        let dir = tempfile::tempdir().unwrap();
        Spec::serving(Some(target.clone()), &context, &Folders::open(dir.path()).unwrap()).unwrap().key
    }

    #[test]
    fn callers_share_a_child_only_as_the_manifest_allows() {
        let others = [("b", "user:x", "1"), ("a", "user:y", "1"), ("a", "owner", "1"), ("a", "user:x", "2")];
        let cases = [
            (target(json!({})), [false, true, false, true]),
            (target(json!({"state": true})), [false, true, true, true]),
            (target(json!({"workspace": true})), [false, true, false, false]),
            (target(json!({"files": true})), [false, true, false, false]),
            (target(json!({"per_subject": true})), [false, false, false, true]),
            (Target { personal: true, ..target(json!({"state": true})) }, [false, false, false, true]),
        ];
        for (target, shared) in cases {
            let first = key(&target, "a", "user:x", "1");
            assert_eq!(others.map(|(tenant, subject, talk)| key(&target, tenant, subject, talk) == first), shared);
        }
    }

    #[test]
    fn isolated_anonymous_callers_and_other_secrets_get_other_children() {
        let isolated = target(json!({"per_subject": true}));
        assert_ne!(key(&isolated, "a", "", "1"), key(&isolated, "a", "", "2"));
        let with = |value: &str| Target { secrets: [("T".into(), value.into())].into(), ..target(json!({})) };
        assert_ne!(key(&with("one"), "a", "", "1"), key(&with("two"), "a", "", "1"));
    }
}
