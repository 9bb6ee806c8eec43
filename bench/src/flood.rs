//! A quiet tenant's latency beside each kind of noisy neighbour.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use capmesh_platform::cipher::random_token;
use capmesh_proto::registry::v1::CallToolRequest;

use crate::{
    audit,
    clients::Caller,
    harness::*,
    hosts,
    load::{self, SECOND, at_most, percentile},
    noise::{self, Loud, Noise},
};

/// Calls with a quota and a key, alone and again beside the noise.
const CALLS: usize = 300;
const PLAIN_CALLS_BETWEEN: usize = 4;
const PAUSE: Duration = Duration::from_millis(3);
const TARGET: f64 = 5.0;
/// Entries for a tenant's statistics, searches and exports to go through.
const AUDIT_ENTRIES: i64 = 300_000;

/// `only` names rows, with commas between them.
pub async fn beside_noisy_neighbours(only: Option<&str>) {
    let named = |name| noise::ALL.iter().find(|noise| noise.name == name).unwrap_or_else(|| panic!("no row `{name}`"));
    let rows: Vec<_> = only.map_or_else(|| noise::ALL.iter().collect(), |names| names.split(',').map(named).collect());
    println!(
        "| row | the neighbour | its requests/s | of them refused | plain call: p99 ms alone, beside | ratio | with a quota and a key | ratio |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut ratios = Vec::new();
    for noise in rows {
        ratios.push((noise.name, row(noise).await));
    }
    println!();
    let (name, worst) = ratios.into_iter().max_by(|one, other| one.1.total_cmp(&other.1)).unwrap();
    at_most(&format!("a quiet tenant's p99 over its p99 alone, in the worst row (`{name}`)"), worst, TARGET);
}

/// Gives the worse of its two ratios.
async fn row(noise: &'static Noise) -> f64 {
    let metered = json!({
        "config": [{"key": "most", "type": "int", "default": 1_000_000_000}],
        "quotas": [{"name": "daily", "config_key": "most", "per": "call", "window": "day"}],
    });
    let builder = hosts::up().echo("echo", json!({})).echo("metered", metered);
    let mesh = builder.noisy(if noise.name == "many-tools" { 10_000 } else { 0 }).start().await;
    mesh.grant(&["echo", "metered", "noisy"]).await;
    let (quiet, key) = (mesh.member_session("quiet").await, mesh.member("loud").await);
    if noise.reads_the_audit_log {
        audit::fill(&mesh, "loud", AUDIT_ENTRIES).await;
    }
    p99s(&quiet, CALLS / 10).await;
    let alone = p99s(&quiet, CALLS).await;

    let (address, url, owner) =
        (mesh.address(Service::Registry), mesh.url(), mesh.key(KeyKind::Owner, "loud", "").await);
    let (loud, stop) = (Loud { address, url, key, owner, admin: mesh.admin_key() }, Arc::new(AtomicBool::new(false)));
    // On a thread of its own, or the quiet tenant would wait in the driver.
    let stopped = stop.clone();
    let making = std::thread::spawn(move || noise.make(&loud, &stopped));
    tokio::time::sleep(SECOND).await;
    let beside = p99s(&quiet, CALLS).await;
    assert!(!making.is_finished(), "the noise ended before the quiet tenant's calls");
    stop.store(true, Relaxed);
    let (rate, refused) = making.join().unwrap();

    let ratios = [0, 1].map(|kind| beside[kind] / alone[kind]);
    let [plain, governed] = [0, 1].map(|kind| format!("{:.1}, {:.1} | {:.1}", alone[kind], beside[kind], ratios[kind]));
    println!("| `{}` | {} | {rate:.1} | {:.0}% | {plain} | {governed} |", noise.name, noise.what, 100.0 * refused);
    ratios[0].max(ratios[1])
}

/// Of a plain call, and of one with a quota and an idempotency key. The two take turns.
async fn p99s(session: &Session, calls: usize) -> [f64; 2] {
    let (plain, mut times) = (Caller::of(session, "echo"), [Vec::new(), Vec::new()]);
    for _ in 0..calls {
        for _ in 0..PLAIN_CALLS_BETWEEN {
            tokio::time::sleep(PAUSE).await;
            times[0].push(load::timed(plain.echo()).await);
        }
        tokio::time::sleep(PAUSE).await;
        let request = session.request("metered_echo", json!({"message": "x".repeat(64)}));
        let governed = async {
            let response = session.send(CallToolRequest { idempotency_key: random_token(), ..request }).await.unwrap();
            assert_eq!(response.outcome(), Outcome::Succeeded);
        };
        times[1].push(load::timed(governed).await);
    }
    times.map(|times| percentile(&times, 0.99))
}
