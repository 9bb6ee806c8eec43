//! Warm calls: against the peers and the floor, and beside another tenant's flood.

use std::{sync::Arc, time::Duration};

use crate::{
    chart,
    clients::{Caller, Mcp},
    harness::*,
    hosts::{self, Host},
    load::{self, ROUNDS, SECOND, at_least, at_most, median, percentile},
};

const CALLERS: usize = 32;
const FLOODERS: usize = 512;
const QUIET_PAUSE: Duration = Duration::from_millis(5);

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

pub async fn beside_a_flood() {
    let mesh = with_echo(hosts::up()).await;
    let quiet = Caller::of(&mesh.member_session("quiet").await, "echo");
    let loud = Arc::new((mesh.address(Service::Registry), mesh.member("loud").await));
    let p99 = async || {
        let mut times = Vec::new();
        for _ in 0..400 {
            tokio::time::sleep(QUIET_PAUSE).await;
            times.push(load::timed(quiet.echo()).await);
        }
        percentile(&times, 0.99)
    };
    quiet.echo().await;
    let (mut alone, mut beside, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        alone.push(p99().await);
        // On a thread of its own, or the quiet tenant would wait in the driver.
        let loud = loud.clone();
        let flooding = std::thread::spawn(move || flood(&loud.0, &loud.1));
        tokio::time::sleep(SECOND).await;
        beside.push(p99().await);
        assert!(!flooding.is_finished(), "the flood ended before the quiet tenant's calls");
        rates.push(flooding.join().unwrap());
    }
    let (alone, beside) = (median(&alone), median(&beside));
    println!(
        "p99 alone {alone:.2} ms; {beside:.2} ms beside {FLOODERS} callers who make {:.0} calls/s\n",
        median(&rates)
    );
    at_most("a quiet tenant's p99 beside a flood, over its p99 alone", beside / alone, 5.0);
}

#[tokio::main(flavor = "current_thread")]
async fn flood(address: &str, key: &str) -> f64 {
    use capmesh_proto::registry::v1::{OpenSessionRequest, session_service_client::SessionServiceClient};
    let mut client = SessionServiceClient::new(capmesh_platform::Link::remote(address, key).unwrap());
    let session_id = client.open_session(OpenSessionRequest::default()).await.unwrap().into_inner().session_id;
    let caller = Caller::Grpc { client, session_id, tool: "echo".into() };
    load::run(FLOODERS, 7 * SECOND, async || caller.echo().await).await.per_second
}
