//! Tests of the real `capmesh` binary, one module for each topic. [`harness`] says how to write one.

#[macro_use]
mod harness;

mod booking;
mod builtins;
mod connectors;
mod corpus;
mod demo;
mod durability;
mod files;
mod install;
mod peers;
mod provider_api;
