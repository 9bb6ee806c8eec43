//! Checks a call's arguments against the input schema that a server wrote.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use capmesh_platform::{
    account::Account,
    cache::Cache,
    cipher::sha256_hex,
    error::{exceeded, internal, invalid_fields},
    heavy,
};
use jsonschema::{Draft, PatternOptions, ValidationError, ValidationOptions, Validator, error::ValidationErrorKind};
use serde_json::Value;

use super::{
    effort::{Effort, MAX_STEPS},
    loosen::loosened,
};
use crate::Result;

/// A check of up to this many steps is shorter than the call itself, and stays on the async workers.
const LIGHT_STEPS: usize = 10_000;
/// The validator keeps an error for each step that fails, so a longer check gives no paths.
const MAX_EXPLAINED_STEPS: usize = 100_000;
/// For one match of a pattern that needs backtracking.
const MAX_BACKTRACKS: usize = 20_000;
/// In its place for a long text. It is enough for one that matches from its start, as most do that match at all.
const FEW_BACKTRACKS: usize = 16;
/// A schema, parsed and compiled, takes about this many times the bytes of its text, beside its patterns.
const COMPILED_COPIES: usize = 32;
const MAX_COMPILED_BYTES: usize = 64 << 20;

/// By the schema's digest. A schema is compiled when it is first used, and again if it has been evicted.
static COMPILED: LazyLock<Cache<Arc<Compiled>>> = LazyLock::new(|| Cache::new(8 * MAX_COMPILED_BYTES));

/// A schema that is known to compile.
pub struct InputSchema {
    json: String,
    digest: String,
    /// Why it is only a part of the schema that the server wrote.
    pub unread: Option<String>,
}

pub struct Compiled {
    pub schema: Value,
    effort: Effort,
    validator: Validator,
}

impl InputSchema {
    /// The error says why the schema cannot be used.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let json = schema.to_string();
        if COMPILED_COPIES * json.len() + Effort::of(schema).pattern_bytes() > MAX_COMPILED_BYTES {
            let limit = MAX_COMPILED_BYTES >> 20;
            return Err(format!("its input schema, once compiled, is over the limit of {limit} MiB"));
        }
        let Err(why) = compile(schema, MAX_BACKTRACKS) else {
            return Ok(Self { digest: sha256_hex(&json), json, unread: None });
        };
        let tried = RefCell::new(HashMap::new());
        let compiles = |schema: &Value| {
            *tried
                .borrow_mut()
                .entry(schema.to_string())
                .or_insert_with(|| options(MAX_BACKTRACKS).build(schema).is_ok())
        };
        let loose = loosened(schema, &compiles);
        compile(&loose, MAX_BACKTRACKS).map_err(|error| format!("its input schema cannot be used: {error}"))?;
        let json = loose.to_string();
        Ok(Self { digest: sha256_hex(&json), json, unread: Some(why) })
    }

    /// The error gives each field's path, and never its value.
    pub async fn check(&self, arguments: &Value) -> Result<()> {
        let compiled = self.compiled().await?;
        let steps = |most, backtracks| compiled.effort.steps(&compiled.schema, arguments, most, backtracks);
        if steps(LIGHT_STEPS, MAX_BACKTRACKS).is_some() {
            return validate(&compiled.validator, arguments, true);
        }
        heavy::begin().await;
        if let Some(steps) = steps(MAX_STEPS, MAX_BACKTRACKS) {
            return validate(&compiled.validator, arguments, steps <= MAX_EXPLAINED_STEPS);
        }
        let passes = || compile(&compiled.schema, FEW_BACKTRACKS).is_ok_and(|hasty| hasty.is_valid(arguments));
        if steps(MAX_STEPS, FEW_BACKTRACKS).is_some() && passes() {
            return Ok(());
        }
        let message = format!("checking the arguments against the input schema is over the limit of {MAX_STEPS} steps");
        Err(exceeded(message))
    }

    pub async fn compiled(&self) -> Result<Arc<Compiled>> {
        match COMPILED.get(&self.digest) {
            Some(compiled) => Ok(compiled),
            None => Box::pin(self.compile()).await,
        }
    }

    async fn compile(&self) -> Result<Arc<Compiled>> {
        heavy::begin().await;
        // Calls that missed together have waited for each other's turns.
        if let Some(compiled) = COMPILED.get(&self.digest) {
            return Ok(compiled);
        }
        let schema = serde_json::from_str(&self.json).map_err(internal)?;
        let (effort, validator) = (Effort::of(&schema), compile(&schema, MAX_BACKTRACKS).map_err(internal)?);
        let bytes = COMPILED_COPIES * self.json.len() + effort.pattern_bytes();
        let compiled = Arc::new(Compiled { schema, effort, validator });
        COMPILED.insert(&self.digest, compiled.clone(), &Account::current().party, bytes);
        Ok(compiled)
    }
}

/// Formats are left to the server, since validators differ in what they take: one refuses a URL with an umlaut.
fn options(backtracks: usize) -> ValidationOptions<'static> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(backtracks);
    jsonschema::options().with_pattern_options(patterns).should_validate_formats(false)
}

fn compile(schema: &Value, backtracks: usize) -> Result<Validator, String> {
    let options = options(backtracks);
    // Generators for OpenAPI 3.0 write draft 4, with its boolean `exclusiveMinimum`, and do not say so.
    let as_draft_4 = || options.clone().with_draft(Draft::Draft4).build(schema).ok();
    let fallback = || schema.get("$schema").is_none().then(as_draft_4).flatten();
    options.build(schema).or_else(|error| fallback().ok_or_else(|| error.to_string()))
}

fn validate(validator: &Validator, arguments: &Value, explain: bool) -> Result<()> {
    if validator.is_valid(arguments) {
        return Ok(());
    }
    if !explain {
        return Err(invalid_fields([("/".into(), "does not fit the input schema".into())]));
    }
    Err(invalid_fields(validator.iter_errors(arguments).flat_map(|error| violations(&error))))
}

/// Where only one alternative is of the value's type, as for an optional object, that one says what is wrong inside it.
fn violations(error: &ValidationError) -> Vec<(String, String)> {
    let mut path = error.instance_path().to_string();
    match error.kind() {
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let is_other_type = |inner: &ValidationError| {
                matches!(inner.kind(), ValidationErrorKind::Type { .. }) && inner.instance_path().as_str() == path
            };
            if let [only] = Vec::from_iter(context.iter().filter(|errors| !errors.iter().any(is_other_type)))[..] {
                return only.iter().flat_map(violations).collect();
            }
        }
        ValidationErrorKind::Required { property: Value::String(name) } => {
            path = capmesh_platform::json::pointer(&path, name);
        }
        _ => {}
    }
    vec![(if path.is_empty() { "/".into() } else { path }, error.masked().to_string())]
}

#[cfg(test)]
mod tests {
    use capmesh_platform::error::{Reason, reason_of};
    use serde_json::json;

    use super::*;

    async fn check(pattern: &str, text: String) -> Option<Reason> {
        let schema = InputSchema::new(&json!({"pattern": pattern})).unwrap();
        schema.check(&text.into()).await.err().as_ref().and_then(reason_of)
    }

    #[tokio::test]
    async fn a_long_text_passes_a_lookahead_if_it_matches_and_is_refused_quickly_if_not() {
        for pattern in [r"(?=.*[A-Z])(?=.*\d).{8,}", r"^(?=.*[A-Z])(?=.*\d).{8,}$", r"^(?![a-z]*$).+"] {
            assert_eq!(check(pattern, "Abcdefgh1".into()).await, None, "{pattern}");
            assert_eq!(check(pattern, "abcdefgh".into()).await, Some(Reason::InvalidInput), "{pattern}");
            assert_eq!(check(pattern, "a".repeat(1_000_000) + "A1").await, None, "{pattern}");
            assert_eq!(check(pattern, "a".repeat(1_000_000)).await, Some(Reason::LimitExceeded), "{pattern}");
        }
    }

    #[tokio::test]
    async fn a_pattern_that_scans_at_each_position_takes_only_short_texts() {
        assert_eq!(check("^(?:(?=.*z).)*$", "a".repeat(500) + "z").await, None);
        assert_eq!(check("^(?:(?=.*z).)*$", "a".repeat(500_000) + "z").await, Some(Reason::LimitExceeded));
        assert_eq!(check("^[A-Za-z0-9+/]*={0,2}$", "a".repeat(4_000_000)).await, None);
        assert_eq!(check("^[A-Za-z0-9+/=]{1,32768}$", "a".repeat(32_768)).await, None);
    }

    #[tokio::test]
    async fn a_schema_of_draft_4_need_not_say_so() {
        let schema = InputSchema::new(&json!({"minimum": 0, "exclusiveMinimum": true})).unwrap();
        assert!(schema.check(&json!(1)).await.is_ok() && schema.check(&json!(0)).await.is_err());
    }

    #[tokio::test]
    async fn what_cannot_be_read_is_left_out_and_refuses_nothing() {
        let foreign = json!({"type": "string", "pattern": "^[^]*$"});
        for (property, taken, refused) in [
            (foreign.clone(), json!("a"), json!(1)),
            (json!({"type": "array", "items": {"not": foreign}}), json!([1]), json!(1)),
            (json!({"oneOf": [foreign, {"type": "string"}]}), json!("a"), json!(1)),
            (json!({"type": "string", "required": true, "maxLength": "9"}), json!("a"), json!(1)),
            (
                json!({"type": "object", "patternProperties": {"[^]": {}}, "additionalProperties": false}),
                json!({"a": 1}),
                json!(1),
            ),
            (json!({"type": "number", "allOf": [{"$ref": "#/nowhere"}]}), json!(1), json!("a")),
            (json!({"type": "number", "allOf": [{"$ref": "#/elsewhere"}]}), json!(1), json!("a")),
            (json!({"$ref": "#/$defs/word", "type": "object"}), json!("a"), json!(1)),
        ] {
            let whole =
                json!({"properties": {"v": property, "w": foreign}, "$defs": {"word": foreign}, "elsewhere": {}});
            let schema = InputSchema::new(&whole).unwrap();
            assert!(schema.unread.is_some() && schema.check(&json!({"v": taken})).await.is_ok(), "{property}");
            assert!(schema.check(&json!({"v": refused})).await.is_err(), "{property}");
        }
    }

    #[test]
    fn patterns_that_would_fill_the_memory_are_not_compiled() {
        let patterns = Vec::from_iter((0..1000).map(|number| json!({"pattern": format!(r"\p{{L}}{{200}}{number}")})));
        assert!(InputSchema::new(&json!({"anyOf": patterns})).err().unwrap().contains("limit of 64 MiB"));
    }
}
