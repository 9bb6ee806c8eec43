//! Warm calls, against the peers and the floor.

use crate::{
    chart,
    clients::{Caller, Mcp},
    harness::*,
    hosts::{self, Host},
    load::{self, ROUNDS, SECOND, at_least, at_most, median},
};

const CALLERS: usize = 32;

async fn with_echo(builder: Builder) -> Mesh {
    let mesh = builder.echo("echo", json!({})).start().await;
    mesh.grant(&["echo"]).await;
    mesh
}

pub async fn against_peers() {
    let data = scratch_dir();
    let postgres = Postgres::start(&Binaries::default(), &data.path().join("postgres"), &[]).await.unwrap();
    let up = with_echo(hosts::up()).await;
    let split = with_echo(Mesh::builder(Shape::Split).env("CAPMESH_DATABASE_URL", postgres.url())).await;
    let (peers, second_hop) = (Host::peers().await, Host::relay("the second hop", "child").await);
    let one = Host::relay("bare relay, one process", "local").await;
    let two = Host::relay("bare relay, two processes", &second_hop.address()).await;
    let contenders = [
        ("capmesh up, CallTool", Caller::of(&up.member_session("acme").await, "echo")),
        ("capmesh serve, CallTool", Caller::of(&split.member_session("acme").await, "echo")),
        ("capmesh up, /mcp", Caller::Mcp(Mcp::new(&up.url(), &up.member("acme").await).opened().await)),
        (peers[0].name, Caller::Mcp(peers[0].mcp().opened().await)),
        (peers[1].name, Caller::Mcp(peers[1].mcp().opened().await)),
        (one.name, one.grpc()),
        (two.name, two.grpc()),
    ];
    let mut rounds: [Vec<[f64; 3]>; 7] = Default::default();
    for _ in 0..=ROUNDS {
        for ((_, caller), rounds) in contenders.iter().zip(&mut rounds) {
            let many = load::run(CALLERS, 2 * SECOND, async || caller.echo().await).await;
            let alone = load::run(1, SECOND / 2, async || caller.echo().await).await;
            rounds.push([many.per_second, median(&many.milliseconds), median(&alone.milliseconds)]);
        }
    }
    // The first round only warms up.
    let column =
        |at: usize| rounds.each_ref().map(|rounds| median(&Vec::from_iter(rounds[1..].iter().map(|row| row[at]))));
    let (rates, loaded, alone) = (column(0), column(1), column(2));
    println!("| host | calls/s, 32 callers | p50 ms, 32 callers | p50 ms, one caller |\n|---|---|---|---|");
    for (at, (name, _)) in contenders.iter().enumerate() {
        println!("| {name} | {:.0} | {:.2} | {:.2} |", rates[at], loaded[at], alone[at]);
    }
    let fastest = rates[3].max(rates[4]);
    println!();
    at_least("CallTool under `up`, over the fastest peer", rates[0] / fastest, 4.0);
    at_least("CallTool in separate processes, over the fastest peer", rates[1] / fastest, 2.0);
    at_least("/mcp over the fastest peer", rates[2] / fastest, 2.0);
    at_most("/mcp's p50 for one caller, over the best peer's", alone[2] / alone[3].min(alone[4]), 1.0);
    println!(
        "- share of the floor: {:.2} under `up`, {:.2} in separate processes",
        rates[0] / rates[5],
        rates[1] / rates[6]
    );
    let bars: Vec<_> = contenders.iter().map(|(name, _)| *name).zip(rates).collect();
    std::fs::write(hosts::installed("calls.svg"), chart::bars("Calls per second, 32 callers", &bars)).unwrap();
    drop(split);
    postgres.stop().await.unwrap();
}
