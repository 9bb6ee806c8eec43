//! Sandboxed and remote servers.

mod egress;
mod leaks;
mod quotes;
mod remote;
mod sandbox;
mod servers;
