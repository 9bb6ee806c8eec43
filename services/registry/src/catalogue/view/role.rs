//! A role, as it is stored.

use capmesh_platform::ids::CapabilityRef;
use capmesh_proto::common::v1::CorpusScope;
use serde::{Deserialize, Serialize};

use super::grant::Grant;

/// As stored. What a tenant's role leaves unset comes from the shared role of that name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub grants: Option<Vec<Grant>>,
    pub permissions: Option<Vec<String>>,
    pub corpus_scope: Option<Reach>,
    /// The capabilities that may issue subjects with this role.
    pub issued_by: Option<Vec<CapabilityRef>>,
}

impl Role {
    pub fn over(self, shared: Self) -> Self {
        Self {
            grants: self.grants.or(shared.grants),
            permissions: self.permissions.or(shared.permissions),
            corpus_scope: self.corpus_scope.or(shared.corpus_scope),
            issued_by: self.issued_by.or(shared.issued_by),
        }
    }
}

/// The stored form of a [`CorpusScope`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    granted: Vec<String>,
    denied: Vec<String>,
    published_only: bool,
}

impl Reach {
    /// Grants add up, and so do restrictions: a second role never uncovers what the first one denies.
    pub fn and(self, other: &Self) -> Self {
        Self {
            granted: [self.granted, other.granted.clone()].concat(),
            denied: [self.denied, other.denied.clone()].concat(),
            published_only: self.published_only || other.published_only,
        }
    }
}

impl From<CorpusScope> for Reach {
    fn from(CorpusScope { granted, denied, published_only }: CorpusScope) -> Self {
        Self { granted, denied, published_only }
    }
}

impl From<Reach> for CorpusScope {
    fn from(Reach { granted, denied, published_only }: Reach) -> Self {
        Self { granted, denied, published_only }
    }
}
