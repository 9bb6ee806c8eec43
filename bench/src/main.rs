//! The benchmark behind `./dev bench`. docs/performance.md has its method.
//!
//! The same binary is also the echo server and the bare relay that it measures.

mod audit;
mod calls;
mod chart;
mod clients;
mod cost;
mod echo;
mod flood;
#[allow(unused_macros, reason = "only tests run in both shapes")]
#[path = "../../integration-tests/harness/mod.rs"]
mod harness;
mod hosts;
mod load;
mod memory;
mod noise;
mod noisy_server;
mod relay;
mod scale;
mod sessions;
mod usage;

/// As capmesh has it, so that the relay is a fair floor and the driver takes little.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTS: [&str; 12] = [
    "calls",
    "cost",
    "sessions",
    "first-call",
    "rows",
    "tenants",
    "tools",
    "search",
    "usage",
    "audit",
    "memory",
    "flood",
];

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    match args.as_slice() {
        ["echo"] => echo::serve(echo::result),
        ["noisy"] => echo::serve(noisy_server::result),
        ["relay", listen, next] => tokio::runtime::Runtime::new().unwrap().block_on(relay::serve(listen, next)),
        [] => measure(&PARTS),
        parts => measure(parts),
    }
}

/// On one thread, so that the driver never takes more than one core from what it measures.
#[tokio::main(flavor = "current_thread")]
async fn measure(parts: &[&str]) {
    let parts =
        Vec::from_iter(parts.iter().map(|part| part.split_once('/').map_or((*part, None), |(a, b)| (a, Some(b)))));
    let is_known = |(part, _): &(&str, _)| PARTS.contains(part);
    assert!(parts.iter().all(is_known), "the parts are {PARTS:?}, and calls/ROW,ROW and flood/ROW,ROW");
    for (part, rows) in parts {
        println!("\n## {part}\n");
        match part {
            "calls" => calls::against_peers(rows).await,
            "cost" => cost::per_call().await,
            "sessions" => sessions::opening().await,
            "first-call" => sessions::first_call().await,
            "rows" => scale::rows().await,
            "tenants" => scale::tenants().await,
            "tools" => scale::tools().await,
            "search" => scale::search().await,
            "usage" => usage::reports().await,
            "audit" => audit::searches().await,
            "memory" => memory::idle_and_warm().await,
            _ => flood::beside_noisy_neighbours(rows).await,
        }
    }
}
