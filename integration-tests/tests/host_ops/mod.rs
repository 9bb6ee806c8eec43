//! What a child may ask of the host.

pub mod connectors;
mod corpus;
mod events;
mod provider_api;
mod routing;
mod storage;
pub mod tables;
