//! Ranks tools for a query, by BM25 over weighted fields, blended with embeddings where there are some.
//!
//! Each capability has an [`Index`], which tenants share, and may have [`Vectors`]. [`rank`] searches any number of
//! them as one collection.

mod bm25;
mod document;
mod index;
mod rank;
mod terms;
mod vectors;

pub use document::Document;
pub use index::Index;
pub use rank::{Hit, Part, rank};
pub use vectors::Vectors;
