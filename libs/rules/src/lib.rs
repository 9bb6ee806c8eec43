//! What rules are made of. An [`Expression`] is evaluated over [`Facts`], and a [`Redactor`] applies [`Mask`]s.
//!
//! Tenants write both, so each has a bound on its cost. Errors are phrases for whoever wrote the rule.

mod expression;
mod facts;
mod mask;
mod redactor;
mod schema;

pub use self::{
    expression::Expression,
    facts::{Facts, same_key},
    mask::Mask,
    redactor::{Redactor, TooSlow},
    schema::{declared, remove_arguments, spelling},
};

/// Without backtracking, and small enough that one search of a text is quick.
fn pattern(source: &str) -> Result<regex::Regex, String> {
    let compiled = regex::RegexBuilder::new(source).size_limit(512 << 10).dfa_size_limit(512 << 10).build();
    compiled.map_err(|error| {
        format!("the pattern cannot be used: {}", error.to_string().lines().last().unwrap_or_default())
    })
}
