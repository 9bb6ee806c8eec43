//! What the store accepts from a capability.

use capmesh_platform::{
    error::{exceeded, invalid},
    json,
};
use clap::value_parser;
use tonic::Status;

/// PostgreSQL writes numbers out in full, so `1e-16000` would come back 2000 times its size. Every f64 fits in this.
const MAX_EXPONENT: u32 = 400;
/// The names under which settings live. They stay closed to documents and claims.
const SETTINGS_COLLECTIONS: [&str; 5] =
    ["capconfig", "capconfig_role", "capconfig_code", "capconfig_key", "capconfig_user"];

/// The ranges keep a reply within a host op's 16 MiB, and a key within what PostgreSQL can index.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "store-limits")]
pub struct Limits {
    /// The largest document or filter
    #[arg(long, env = "CAPMESH_STORE_MAX_DOCUMENT_BYTES", default_value_t = 1 << 20, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(i64).range(2..=8 << 20))]
    pub store_max_document_bytes: i64,
    /// The most rows that one query returns
    #[arg(long, env = "CAPMESH_STORE_MAX_PAGE_ROWS", default_value_t = 1000, value_name = "ROWS")]
    #[arg(value_parser = value_parser!(i64).range(1..=10_000))]
    pub store_max_page_rows: i64,
    /// The most bytes of documents that one query returns
    #[arg(long, env = "CAPMESH_STORE_MAX_PAGE_BYTES", default_value_t = 8 << 20, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(i64).range(1..=15 << 20))]
    pub store_max_page_bytes: i64,
    /// The longest collection name or claim key
    #[arg(long, env = "CAPMESH_STORE_MAX_NAME_BYTES", default_value_t = 512, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(i64).range(1..=1024))]
    pub store_max_name_bytes: i64,
    /// The most collections that one capability keeps for one tenant
    #[arg(long, env = "CAPMESH_STORE_MAX_COLLECTIONS", default_value_t = 256, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(i64).range(1..))]
    pub store_max_collections: i64,
    /// The most live claims that one capability keeps for one tenant
    #[arg(long, env = "CAPMESH_STORE_MAX_CLAIMS", default_value_t = 10_000, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(i64).range(1..))]
    pub store_max_claims: i64,
    /// The most bytes of records that one capability keeps for one tenant, and again of rows in its tables and of settings
    #[arg(long, env = "CAPMESH_STORE_MAX_TENANT_BYTES", default_value_t = 256 << 20, value_name = "BYTES")]
    #[arg(value_parser = value_parser!(i64).range(1..))]
    pub store_max_tenant_bytes: i64,
    /// The most accounts that one tenant keeps connected with OAuth, and again of sign-ins under way
    #[arg(long, env = "CAPMESH_STORE_MAX_ACCOUNTS", default_value_t = 100_000, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(i64).range(1..))]
    pub store_max_accounts: i64,
    /// The longest that one statement of `data.query` may run
    #[arg(long, env = "CAPMESH_STORE_MAX_STATEMENT_MS", default_value_t = 5000, value_name = "MS")]
    #[arg(value_parser = value_parser!(i64).range(1..=10_000))]
    pub store_max_statement_ms: i64,
}

impl Limits {
    pub(crate) fn check_name(&self, what: &str, name: &str) -> Result<(), Status> {
        if name.len() as i64 > self.store_max_name_bytes {
            return Err(over(what, self.store_max_name_bytes, "bytes"));
        }
        if name.is_empty() {
            return Err(invalid(format!("{what} cannot be empty")));
        }
        Ok(())
    }

    pub(crate) fn check_collection(&self, name: &str) -> Result<(), Status> {
        if SETTINGS_COLLECTIONS.contains(&name) {
            return Err(invalid(format!("the collection `{name}` is reserved for settings")));
        }
        self.check_name("`collection`", name)
    }

    pub(crate) fn document_too_large(&self) -> Status {
        over("`doc`, as stored,", self.store_max_document_bytes, "bytes")
    }

    pub(crate) fn tenant_too_large(&self) -> Status {
        over("the tenant's store", self.store_max_tenant_bytes, "bytes")
    }

    /// Gives the text itself, never a parsed copy: only PostgreSQL keeps every number exact.
    pub(crate) fn object<'a>(&self, what: &str, text: &'a str) -> Result<&'a str, Status> {
        json::object(what, text, self.store_max_document_bytes as usize)?;
        if has_huge_exponent(text) {
            return Err(over(&format!("an exponent in {what}"), MAX_EXPONENT.into(), "digits"));
        }
        Ok(if text.trim().is_empty() { "{}" } else { text })
    }
}

pub(crate) fn over(what: &str, limit: i64, unit: &str) -> Status {
    exceeded(format!("{what} is over the limit of {limit} {unit}"))
}

/// `json` must be valid.
fn has_huge_exponent(json: &str) -> bool {
    let (mut in_string, mut escaped, mut exponent) = (false, false, None::<u32>);
    for byte in json.bytes() {
        match (byte, exponent) {
            _ if escaped => escaped = false,
            (b'"', _) => in_string = !in_string,
            (b'\\', _) => escaped = true,
            _ if in_string => {}
            (b'e' | b'E', _) => exponent = Some(0),
            (b'+' | b'-', _) => {}
            (b'0'..=b'9', Some(so_far)) => exponent = Some(so_far * 10 + u32::from(byte - b'0')),
            _ => exponent = None,
        }
        if exponent > Some(MAX_EXPONENT) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_can_have_a_huge_exponent() {
        for fine in [r#"{"a":5e-324}"#, r#"{"1e999":"\"1e999"}"#, "[true,999,false,-999]", r#"["\\",1e3,999]"#] {
            assert!(!has_huge_exponent(fine), "{fine}");
        }
        for huge in [r#"{"a":1e-16000}"#, r#"["\\",0E+401]"#, "[1e99999999999999999999]"] {
            assert!(has_huge_exponent(huge), "{huge}");
        }
    }
}
