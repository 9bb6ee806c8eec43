//! Tests of the real `capmesh` binary, in one folder for each subject. [`harness`] says how to write one.

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod access;
mod agents;
mod builtins;
mod calls;
mod catalogue;
mod children;
mod clients;
mod connections;
mod host_ops;
mod isolation;
mod operations;
mod policy;
mod protocol;
mod support;

use support::{accounts, errand, mirror, peers, unruly};
