//! A tenant's Markdown notes, and the `corpus_*` ops that read them within a session's scope.

mod grep;
mod map;
mod names;
mod note;
mod ops;
mod search;
pub mod shelf;
mod view;
mod words;

pub use ops::invoke;
