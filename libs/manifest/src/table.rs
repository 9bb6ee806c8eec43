//! The SQL tables that a manifest declares.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The host adds this column to every table, and to the front of every key and index.
pub const TENANT_COLUMN: &str = "tenant_id";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Lists of column names, as are `indexes`.
    pub unique: Vec<Vec<String>>,
    pub indexes: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub required: bool,
    /// `null` for none. A timestamp's can only be "now", and a uuid's "random".
    pub default: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    String,
    Int,
    Float,
    Bool,
    Timestamp,
    Date,
    Uuid,
    Json,
    StringList,
}

/// Whether a table or column may have this name. Such a name needs no escaping between double quotes.
pub fn is_sql_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.starts_with("pg_")
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
