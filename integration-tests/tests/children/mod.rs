//! Sandboxed and remote servers.

mod cwd;
mod egress;
mod leaks;
mod programs;
mod quotes;
pub mod remote;
mod residents;
mod root;
mod sandbox;
mod servers;
mod tcp;
