//! Memory, as proportional set size: a page that several processes share counts for each in part.

use std::fs;

use futures::{StreamExt, stream};

use crate::{
    harness::*,
    hosts::{self, Host},
    load::{SECOND, at_most},
};

const CHILDREN: usize = 1000;

fn mebibytes(pids: &[u32]) -> f64 {
    let kilobytes = |pid: &u32| {
        let summary = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        summary.lines().find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
    };
    pids.iter().filter_map(kilobytes).sum::<f64>() / 1024.0
}

pub fn is_postgres(pid: &u32) -> bool {
    // One that has just ended was PostgreSQL's too: children here last.
    fs::read_to_string(format!("/proc/{pid}/comm")).map_or(true, |name| name.starts_with("postgres"))
}

/// The children, with bubblewrap's own processes.
pub fn sandboxed(mesh: &Mesh) -> Vec<u32> {
    descendants(mesh.pid(Service::Registry)).into_iter().filter(|pid| !is_postgres(pid)).collect()
}

pub async fn idle_and_warm() {
    let peers = Host::peers().await;
    let mesh = hosts::up().builtins().env("CAPMESH_MAX_CHILDREN", CHILDREN).env("CAPMESH_SPARES", 0).start().await;
    mesh.grant(&["ask_visitor"]).await;
    tokio::time::sleep(3 * SECOND).await;
    let pid = mesh.pid(Service::Registry);
    let (own, of_peers) = (mebibytes(&[pid]), peers.each_ref().map(|peer| mebibytes(&[peer.pid()])));
    let database = mebibytes(&Vec::from_iter(descendants(pid).into_iter().filter(is_postgres)));
    println!("| idle | MiB |\n|---|---|\n| capmesh up | {own:.0} |\n| its PostgreSQL | {database:.0} |");
    peers.iter().zip(of_peers).for_each(|(peer, size)| println!("| {} | {size:.0} |", peer.name));

    let admin = mesh.link(Service::Registry, &mesh.admin_key());
    let warm = async |number| {
        let session = mesh.populate(&admin, number, 1).await;
        session.ok("ask_visitor", json!({"question": "Tea?", "kind": "yes_no"})).await;
    };
    stream::iter(0..CHILDREN).for_each_concurrent(4, warm).await;
    let processes = sandboxed(&mesh);
    assert!(processes.len() >= 3 * CHILDREN, "only {} processes are warm", processes.len());
    let (each, grown) = (mebibytes(&processes) / CHILDREN as f64, mebibytes(&[pid]));
    println!("\nwith {CHILDREN} warm children, the host has {grown:.0} MiB\n");
    at_most("the idle host over the lightest peer", own / of_peers[0].min(of_peers[1]), 1.0);
    at_most("MiB for each warm built-in child, with its sandbox", each, 6.0);
}
