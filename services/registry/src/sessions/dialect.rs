//! Input schemas in a vendor's dialect, and the arguments that a model writes for them.

use std::sync::{Arc, LazyLock};

use capmesh_dialect::{Converted, Dialect, Violation, convert};
use capmesh_platform::{
    account::Account,
    cache::Cache,
    cipher::sha256_hex,
    error::invalid_fields,
    heavy,
    json::{self, Exact},
};
use capmesh_proto::registry::v1 as wire;

use crate::Result;

/// By dialect, and the digest of the schema as the session is shown it.
static CONVERTED: LazyLock<Cache<Arc<Converted>>> = LazyLock::new(|| Cache::new(256 << 20));

pub async fn translate(tool: &mut wire::Tool, dialect: Dialect) {
    let converted = converted(&tool.input_schema_json, dialect).await;
    (tool.input_schema_json, tool.strict) = (converted.schema.clone(), converted.strict);
}

/// Gives the arguments for `schema_json` itself.
pub async fn restore(arguments: Exact, schema_json: &str, dialect: Dialect, max_bytes: usize) -> Result<Exact> {
    // Choosing among the branches of unions is slower than parsing.
    let text = arguments.text();
    heavy::begin_if_large(16 * text.len()).await;
    let restored = converted(schema_json, dialect).await.restore(&text);
    let restored = restored.map_err(|Violation { path, message }| {
        invalid_fields([(if path.is_empty() { "/".into() } else { path }, message)])
    })?;
    Exact::object("arguments_json", &restored, max_bytes)
}

async fn converted(schema_json: &str, dialect: Dialect) -> Arc<Converted> {
    heavy::begin_if_large(schema_json.len()).await;
    let key = format!("{dialect:?} {}", sha256_hex(schema_json));
    if let Some(known) = CONVERTED.get(&key) {
        return known;
    }
    // References can make much of a small schema.
    heavy::begin().await;
    let converted = Arc::new(convert(&json::parse(schema_json).unwrap_or_default(), dialect));
    CONVERTED.insert(&key, converted.clone(), &Account::current().party, converted.bytes());
    converted
}
