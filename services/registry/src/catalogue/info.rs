//! What operators and owners are told about a capability.

use capmesh_manifest::{Manifest, Quota, QuotaScope, Scope as Declared};
use capmesh_platform::identity::Scope;
use capmesh_proto::registry::v1::*;
use futures::future::join_all;

use super::{Catalogue, Entry, View, listings::change_digest, view::drift};
use crate::{Result, reader::Reader};

impl Catalogue {
    /// By origin, then id. Of two with one id, the one that serves comes first.
    pub async fn infos(&self, tenant: &Scope, only: Option<&str>, reader: Reader) -> Result<Vec<CapabilityInfo>> {
        let view = self.view(tenant).await?;
        let wanted = |id: &str| only.is_none_or(|only| only == id);
        let entries = view.entries.iter().filter(|entry| wanted(entry.id()));
        let mut infos = join_all(entries.map(|entry| self.entry_info(&view, entry, reader))).await;
        infos.extend(view.refused.iter().filter(|refused| wanted(&refused.id)).map(|refused| CapabilityInfo {
            id: refused.id.clone(),
            origin: refused.origin.into(),
            status: CapabilityStatus::Refused.into(),
            problem: refused.problem.clone(),
            ..CapabilityInfo::default()
        }));
        infos.sort_by(|one, other| (one.origin, &one.id).cmp(&(other.origin, &other.id)));
        Ok(infos)
    }

    async fn entry_info(&self, view: &View, entry: &Entry, reader: Reader) -> CapabilityInfo {
        let (children, failing) =
            self.peers.children(&entry.declared, if view.tenant.is_shared() { "" } else { &view.tenant }).await;
        let listed = entry.listed.as_ref();
        let (status, problem) = match failing {
            _ if !entry.resolved => (CapabilityStatus::Loading, String::new()),
            _ if listed.is_none() && !entry.problem.is_empty() => {
                (CapabilityStatus::Unavailable, entry.problem.clone())
            }
            Some(cause) if listed.is_some() && entry.problem.is_empty() => (CapabilityStatus::Unavailable, cause),
            _ => (CapabilityStatus::Ready, entry.problem.clone()),
        };
        CapabilityInfo {
            id: entry.id().into(),
            origin: entry.declared.key.origin.into(),
            tenant: entry.declared.key.tenant.clone(),
            title: entry.manifest().title.clone(),
            version: entry.declared.version().into(),
            status: status.into(),
            problem: reader.problem(entry.declared.key.origin, &problem),
            warnings: [entry.warnings.clone(), view.borrowed_prefixes(entry)].concat(),
            tools: listed.iter().flat_map(|listed| &listed.offered.tools).map(|tool| tool.name.clone()).collect(),
            drift: listed.map(|listed| drift(entry.manifest(), &listed.offered)).unwrap_or_default(),
            enabled: entry.enabled,
            withheld: listed.map(|listed| listed.changes()).unwrap_or_default(),
            change_digest: listed.map(change_digest).unwrap_or_default(),
            reach: Some(super::reach::of(entry.manifest())),
            children,
            untried: entry.awaits_secrets(),
            missing_secrets: Vec::new(),
            quotas: entry.manifest().quotas.iter().map(|quota| declared(entry.manifest(), quota)).collect(),
        }
    }
}

fn declared(manifest: &Manifest, quota: &Quota) -> DeclaredQuota {
    let scopes = [(Declared::Tenant, "tenant"), (Declared::Role, "role"), (Declared::Subject, "subject")];
    let scopes = scopes.into_iter().filter(|(scope, _)| manifest.setting(*scope, &quota.config_key).is_some());
    DeclaredQuota {
        name: quota.name.clone(),
        tenant_wide: quota.scope == QuotaScope::Tenant,
        config_key: quota.config_key.clone(),
        config_scopes: scopes.map(|(_, name)| name.into()).collect(),
    }
}
