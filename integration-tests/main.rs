//! Tests of the real `capmesh` binary, one module for each topic. [`harness`] says how to write one.

#[macro_use]
mod harness;

mod approvals;
mod authorization;
mod booking;
mod builtins;
mod calls;
mod catalogue;
mod chaos;
mod cli;
mod connectors;
mod corpus;
mod demo;
mod durability;
mod egress;
mod errand;
mod events;
mod files;
mod gateway;
mod holds;
mod install;
mod invoke;
mod leaks;
mod mirror;
mod neighbours;
mod peers;
mod provider_api;
mod quickstart;
mod quota;
mod remote;
mod replicas;
mod routing;
mod sandbox;
mod secrets;
mod servers;
mod sessions;
mod settings;
mod sign_in;
mod storage;
mod surfaces;
mod tables;
mod tenant_user;
mod unruly;
