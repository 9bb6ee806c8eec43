//! The manifest format. This crate does no I/O.

mod model;
mod setting;

pub use model::*;
