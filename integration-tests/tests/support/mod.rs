//! Test capabilities and servers that many subjects use.

pub mod accounts;
pub mod errand;
pub mod images;
pub mod mirror;
pub mod peers;
pub mod unruly;
