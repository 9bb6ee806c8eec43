//! What rules are made of. An [`Expression`] is evaluated over [`Facts`], and a [`Redactor`] applies [`Mask`]s.
//!
//! Tenants write both, so each has a bound on its cost. Errors are phrases for whoever wrote the rule.

mod expression;
mod facts;
mod kind;
mod mask;
mod pattern;
mod redactor;
mod schema;

pub use self::{
    expression::Expression,
    facts::{Facts, same_key},
    kind::Kind,
    mask::Mask,
    redactor::{Redactor, TooSlow},
    schema::{declared, remove_arguments, spelling},
};
