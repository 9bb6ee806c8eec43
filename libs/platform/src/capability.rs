//! A capability's declaration, as it travels with a request.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, LazyLock},
};

use capmesh_manifest::Manifest;
use capmesh_proto::common::v1::{Capability, Origin};
use tonic::Status;

use crate::{
    cache::Cache,
    error::{internal, invalid},
    ids::CapabilityRef,
};

/// Parsed manifests by version, which is a digest that covers the manifest.
static PARSED: LazyLock<Cache<Arc<Manifest>>> = LazyLock::new(|| Cache::new(128 << 20));

/// What storage, grants and secrets hang on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CapabilityKey {
    pub origin: Origin,
    /// Empty unless the origin is `Owner`.
    pub tenant: String,
    pub id: String,
}

impl CapabilityKey {
    pub fn reference(&self) -> CapabilityRef {
        CapabilityRef::new(self.origin, &self.id)
    }
}

impl From<&Capability> for CapabilityKey {
    fn from(wire: &Capability) -> Self {
        Self { origin: wire.origin(), tenant: wire.tenant.clone(), id: wire.id.clone() }
    }
}

impl From<CapabilityKey> for Capability {
    /// Without version and manifest.
    fn from(CapabilityKey { origin, tenant, id }: CapabilityKey) -> Self {
        Self { origin: origin.into(), tenant, id, ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub key: CapabilityKey,
    pub manifest: Arc<Manifest>,
    wire: Arc<Capability>,
}

impl PartialEq for Declared {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.version() == other.version()
    }
}

impl Eq for Declared {}

impl Hash for Declared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.key, self.version()).hash(state);
    }
}

impl Declared {
    pub fn new(origin: Origin, tenant: &str, version: String, manifest: Manifest) -> Result<Self, Status> {
        let manifest_json = serde_json::to_string(&manifest).map_err(internal)?;
        let wire = Capability {
            origin: origin.into(),
            tenant: tenant.into(),
            id: manifest.id.clone(),
            version,
            manifest_json,
            ..Capability::default()
        };
        Ok(Self { key: CapabilityKey::from(&wire), manifest: Arc::new(manifest), wire: wire.into() })
    }

    pub fn from_wire(wire: Option<Capability>) -> Result<Self, Status> {
        let wire = wire.ok_or_else(|| invalid("the request names no capability"))?;
        let parse = || {
            let parsed: Arc<Manifest> = serde_json::from_str(&wire.manifest_json)?;
            PARSED.insert(&wire.version, parsed.clone(), &wire.tenant, 4 * wire.manifest_json.len());
            serde_json::Result::Ok(parsed)
        };
        let manifest = PARSED.get(&wire.version).map_or_else(parse, Ok);
        let manifest =
            manifest.map_err(|error| invalid(format!("the capability's manifest is unreadable: {error}")))?;
        Ok(Self { key: CapabilityKey::from(&wire), manifest, wire: wire.into() })
    }

    /// For a request's `capability` field.
    pub fn wire(&self) -> Option<Capability> {
        Some(Capability::clone(&self.wire))
    }

    /// As [`Self::wire`], for a service that needs no manifest or has this one already.
    pub fn name(&self) -> Option<Capability> {
        Some(Capability { version: self.wire.version.clone(), ..self.key.clone().into() })
    }

    pub fn version(&self) -> &str {
        &self.wire.version
    }

    /// The version that a subject's new secret is bound to.
    pub fn bound_since(&self) -> &str {
        if self.wire.bound_since.is_empty() { self.version() } else { &self.wire.bound_since }
    }

    /// Whether a secret that was bound to this version was given for the same code and destinations.
    pub fn is_bound_to(&self, version: &str) -> bool {
        version == self.version() || version == self.bound_since()
    }
}

pub fn origin_named(name: &str) -> Option<Origin> {
    [Origin::Builtin, Origin::Managed, Origin::Owner].into_iter().find(|origin| origin_name(*origin) == name)
}

pub fn origin_name(origin: Origin) -> &'static str {
    match origin {
        Origin::Unspecified => "unspecified",
        Origin::Builtin => "builtin",
        Origin::Managed => "managed",
        Origin::Owner => "owner",
    }
}
