//! Starts the real binary, on real PostgreSQL and bubblewrap.
//!
//! ```ignore
//! use crate::harness::*;
//!
//! in_both_shapes!(a_granted_tool_answers); // runs as `a_granted_tool_answers::{up, split}`
//!
//! async fn a_granted_tool_answers(shape: Shape) {
//!     let mesh = Mesh::builder(shape).fixture("echo").start().await;
//!     mesh.apply("{tenant: acme, roles: {guest: {capabilities: [echo]}}, subjects: {'code:a': {role: guest}}}").await;
//!     let session = mesh.session("acme", "code:a").await;
//!     assert_eq!(session.ok("echo", json!({"text": "hi"})).await["text"], "hi");
//!     assert_eq!(session.refused("nope", json!({})).await, Reason::UnknownTool);
//! }
//! ```
//!
//! - [`Builder`] chooses the capabilities, `CAPMESH_*` variables, user and database. Built-ins and spare children are
//!   off unless asked for.
//! - [`Mesh`] has the processes (`mesh.rs`: signals, restarts, logs) and the ways to use them (`client.rs`: typed
//!   clients, keys, sessions, the CLI). Dropping it ends them, and prints their logs if the test has failed.
//! - Helpers panic on whatever a test does not ask to see. Wait with [`eventually`], never with a sleep.
//!
//! Every mesh has its own ports, directory and database. All of it goes when the test process ends, however it ends.
#![allow(dead_code, unused_imports, reason = "each topic uses a part of the harness")]

mod builder;
mod client;
mod http;
mod mesh;
mod metrics;
mod pooler;
#[path = "../../cli/src/postgres.rs"]
mod postgres;
mod run;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use builder::Builder;
pub use capmesh_platform::error::Reason;
pub use capmesh_proto::registry::v1::{KeyKind, Outcome};
pub use client::{Output, Session, blocked, reason, structured};
pub use http::{Answer, Http, Replica};
pub use mesh::{Mesh, Service, Shape, is_serving};
pub use metrics::Metrics;
pub use pooler::Pooler;
pub use postgres::{Binaries, Postgres};
pub use run::{BINARY, Port, scratch_dir, url as database_url};
pub use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

/// The bound on every wait. It is generous, because it is only reached when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Makes a test of each `async fn name(shape: Shape)` that would prove nothing more in separate processes.
macro_rules! in_one_process {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn up() {
                super::$test($crate::harness::Shape::Up).await;
            }
        }
    )+};
}

/// Makes two tests of each `async fn name(shape: Shape)`. Use it where a boundary between processes matters.
macro_rules! in_both_shapes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn up() {
                super::$test($crate::harness::Shape::Up).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn split() {
                super::$test($crate::harness::Shape::Split).await;
            }
        }
    )+};
}

/// Polls until `check` holds.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    wait_for(what, async || check().await.then_some(())).await;
}

/// Polls until `look` finds something.
pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match look().await {
                Some(found) => break found,
                None => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting for this: {what}"))
}

/// A path from the top of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A path in `integration-tests/fixtures`.
pub fn fixture(path: &str) -> PathBuf {
    repository("integration-tests/fixtures").join(path)
}

/// Whether the process exists and is no zombie.
pub fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

/// A process's children, theirs, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let parent_of = |child: u32| {
        let status = std::fs::read_to_string(format!("/proc/{child}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:\t")?.parse::<u32>().ok())
    };
    let all = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|each| std::iter::successors(parent_of(*each), |up| parent_of(*up)).any(|up| up == pid)).collect()
}
