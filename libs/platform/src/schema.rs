//! The name of a capability's schema in PostgreSQL.

use std::{fmt, sync::Arc};

use serde_json::json;
use sqlx::AssertSqlSafe;
use tonic::Status;

use crate::{
    capability::{CapabilityKey, origin_name},
    cipher::sha256_hex,
    error::internal,
};

const PREFIX: &str = "mcp_";
const MAX_NAME_BYTES: usize = 63;
const DIGEST_DIGITS: usize = 32;

/// A name that is safe to put into SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Schema(Arc<str>);

impl Schema {
    /// `mcp_<id>_<digest>`. The id is there for people, and the digest keeps capabilities apart.
    pub fn of(key: &CapabilityKey) -> Result<Self, Status> {
        Self::named(key, json!([origin_name(key.origin), key.tenant, key.id]))
    }

    /// Declared tables have a second schema, so that the capability's role has no way into the first.
    pub fn of_tables(key: &CapabilityKey) -> Result<Self, Status> {
        Self::named(key, json!([origin_name(key.origin), key.tenant, key.id, "tables"]))
    }

    fn named(key: &CapabilityKey, identity: serde_json::Value) -> Result<Self, Status> {
        let readable: String = key
            .id
            .chars()
            .map(|each| if each.is_ascii_alphanumeric() { each.to_ascii_lowercase() } else { '_' })
            .take(MAX_NAME_BYTES - PREFIX.len() - 1 - DIGEST_DIGITS)
            .collect();
        let digest = sha256_hex(identity.to_string());
        Self::checked(&format!("{PREFIX}{readable}_{}", &digest[..DIGEST_DIGITS]))
    }

    /// The only constructor. No schema of PostgreSQL or of a service has the prefix.
    pub fn checked(name: &str) -> Result<Self, Status> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if plain && name.starts_with(PREFIX) && name.len() <= MAX_NAME_BYTES {
            return Ok(Self(name.into()));
        }
        Err(internal(format!("{name:?} is not the name of a capability's schema")))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Puts this schema's name where the statement has `@.`.
    pub fn sql(&self, statement: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(statement.replace("@.", &format!("{}.", self.0)))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use capmesh_proto::common::v1::Origin;

    use super::*;

    fn schema(origin: Origin, tenant: &str, id: &str) -> Schema {
        Schema::of(&CapabilityKey { origin, tenant: tenant.into(), id: id.into() }).unwrap()
    }

    #[test]
    fn distinct_capabilities_never_share_a_schema() {
        let long = "x".repeat(100);
        let ids = ["a.b", "a_b", "A.b", "a\"; --é", &format!("{long}1"), &format!("{long}2")];
        let homes = [(Origin::Builtin, ""), (Origin::Managed, ""), (Origin::Owner, "one"), (Origin::Owner, "two")];
        let names: BTreeSet<_> =
            homes.iter().flat_map(|(origin, tenant)| ids.map(|id| schema(*origin, tenant, id))).collect();
        assert_eq!(names.len(), ids.len() * homes.len());
    }

    #[test]
    fn the_name_stays_the_same_across_releases() {
        assert_eq!(&*schema(Origin::Managed, "", "a.b").0, "mcp_a_b_e77bca307efb779bc6eabd2acb5c8432");
    }

    #[test]
    fn other_names_are_refused() {
        for name in ["public", "capmesh_store", "pg_catalog", "mcp_a;b", "mcp_A", &format!("mcp_{}", "a".repeat(60))] {
            assert!(Schema::checked(name).is_err(), "{name}");
        }
    }
}
