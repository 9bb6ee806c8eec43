//! Write a capmesh capability in Rust.
