//! Tests of the real `capmesh` binary, one module for each topic. [`harness`] says how to write one.

#[macro_use]
mod harness;

mod authorization;
mod booking;
mod builtins;
mod calls;
mod catalogue;
mod cli;
mod connectors;
mod corpus;
mod demo;
mod durability;
mod errand;
mod files;
mod holds;
mod install;
mod mirror;
mod peers;
mod provider_api;
mod quickstart;
mod quota;
mod routing;
mod secrets;
mod sessions;
mod settings;
mod storage;
