//! Nothing piles up in a mesh that is used hard.

use std::fs;

use futures::{StreamExt, stream};

use crate::{harness::*, unruly::*};

/// The database connections that the registry's pool may keep after a burst.
const POOLED: usize = 32;

/// How many sockets a process has open, and how many other descriptors.
fn descriptors(pid: u32) -> (usize, usize) {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    let (sockets, others): (Vec<_>, Vec<_>) = open.partition(|target| target.to_string_lossy().starts_with("socket:"));
    (sockets.len(), others.len())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn abandoned_sessions_and_crashes_leave_no_process_or_descriptor() {
    let sandbox = json!({"host_ops": ["capconfig.get"], "workspace": true, "egress": ["localhost"]});
    let builder = Mesh::builder(Shape::Split).env("CAPMESH_CHILD_IDLE", "2s").env("CAPMESH_WORKSPACE_TTL", "1s");
    let mesh = start(add(builder, "u", json!({"sandbox": sandbox}))).await;
    let (supervisor, registry) = (mesh.pid(Service::Supervisor), mesh.pid(Service::Registry));
    let visit = async |number: usize| {
        let session = mesh.session(["acme", "bolt"][number % 2], &format!("user:{number}")).await;
        if number % 20 < 2 {
            session.ok("u_op", json!({"text": "{\"op\": \"capconfig.get\"}\n"})).await;
            assert_eq!(session.refused("u_crash", json!({})).await, Reason::CapabilityCrashed);
        }
    };
    // The first call opens the connections between the services.
    visit(0).await;
    eventually("no child is left", async || sandboxed(&mesh).is_empty()).await;
    let before = [supervisor, registry].map(descriptors);

    stream::iter(0..5000).for_each_concurrent(8, visit).await;

    eventually("processes and descriptors are back where they were", async || {
        let [now, registry] = [supervisor, registry].map(descriptors);
        sandboxed(&mesh).is_empty()
            && now.0 <= before[0].0
            && now.1 <= before[0].1
            && registry.1 <= before[1].1
            && registry.0 <= before[1].0 + POOLED
    })
    .await;
    eventually("no socket or workspace is left", async || {
        let mut find = std::process::Command::new("find");
        find.arg(mesh.state_dir()).args(["-path", "*/sockets/*", "-o", "-path", "*/workspaces/*/*"]);
        find.output().unwrap().stdout.is_empty()
    })
    .await;
}
