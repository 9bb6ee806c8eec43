//! Warm calls, plain and governed, against the peers and the floor.

use std::collections::HashMap;

use crate::{
    chart,
    clients::{Caller, Mcp},
    harness::*,
    hosts::{self, Host},
    load::{self, ROUNDS, SECOND, at_least, at_most, median},
};

const CALLERS: usize = 32;
const TENANTS: usize = 100;
const PEERS: [&str; 2] = ["contextforge", "mcp-proxy"];
/// Each row's name, and what the chart calls it.
const ROWS: [(&str, &str); 14] = [
    ("plain", "capmesh up, plain"),
    ("unkeyed", "capmesh up, a quota and a secret"),
    ("governed", "capmesh up, governed"),
    ("ruled", "capmesh up, governed, 3 rules, a budget"),
    ("tenants", "capmesh up, governed, 100 tenants"),
    ("mcp-plain", "capmesh up, /mcp, plain"),
    ("mcp-governed", "capmesh up, /mcp, governed"),
    ("split-plain", "capmesh serve, plain"),
    ("split-governed", "capmesh serve, governed"),
    ("insert", "capmesh up, quota-checked insert"),
    (PEERS[0], "ContextForge translate"),
    (PEERS[1], "mcp-proxy (npm)"),
    ("relay", "bare relay, one process"),
    ("split-relay", "bare relay, two processes"),
];

/// Each call evaluates two conditions, has its result searched, and is charged.
const RULED: &str = r#"
tenant: ruled
rules:
  - {tool: governed/echo, roles: [member], when: "size(args.message) > 100", then: deny}
  - {tool: governed/echo, when: "args.message.startsWith('!') && subject.kind == 'user'", then: approve}
  - {tool: governed, redact: [email, card]}
costs: {governed/echo: 5}
budgets: [{name: monthly, credits: 1000000000, window: month}]
"#;

/// Medians over the rounds. Times are a round's median, in milliseconds.
struct Figures {
    per_second: f64,
    loaded: f64,
    alone: f64,
}

async fn start(builder: Builder) -> Mesh {
    let mesh = builder.echo("echo", json!({})).governed().inserting("rows").start().await;
    mesh.grant(&["echo", "governed", "rows"]).await;
    mesh
}

/// `only` names rows, with commas between them.
pub async fn against_peers(only: Option<&str>) {
    let named = |name| *ROWS.iter().find(|row| row.0 == name).unwrap_or_else(|| panic!("no row `{name}`"));
    let rows: Vec<_> = only.map_or_else(|| ROWS.into(), |names| names.split(',').map(named).collect());
    let data = scratch_dir();
    let postgres = Postgres::start(&Binaries::default(), &data.path().join("postgres"), &[]).await.unwrap();
    let up = start(hosts::up()).await;
    let split = start(hosts::as_deployed(Shape::Split).env("CAPMESH_DATABASE_URL", postgres.url())).await;
    let (peers, second_hop) = (Host::peers().await, Host::relay("the second hop", "child").await);
    let one = Host::relay("the relay", "local").await;
    let two = Host::relay("the first hop", &second_hop.address()).await;

    let unkeyed = async |mesh: &Mesh, tenant: &str| {
        let session = mesh.open(&mesh.member_with_secret(tenant).await, Default::default()).await.unwrap();
        Caller::of(&session, "governed_echo")
    };
    let governed = async |mesh: &Mesh, tenant: &str| unkeyed(mesh, tenant).await.keyed();
    let mcp = async || Mcp::new(&up.url(), &up.member_with_secret("acme").await).opened().await;
    let mut callers = Vec::new();
    for (name, _) in &rows {
        callers.push(match *name {
            "plain" => Caller::of(&up.member_session("acme").await, "echo"),
            "unkeyed" => unkeyed(&up, "acme").await,
            "governed" => governed(&up, "acme").await,
            "ruled" => {
                up.apply(RULED).await;
                governed(&up, "ruled").await
            }
            "tenants" => {
                let mut each = Vec::new();
                for number in 0..TENANTS {
                    each.push(governed(&up, &format!("t{number}")).await);
                }
                Caller::spread(each)
            }
            "mcp-plain" => Caller::mcp(mcp().await, "echo"),
            "mcp-governed" => Caller::mcp(mcp().await, "governed_echo").keyed(),
            "split-plain" => Caller::of(&split.member_session("acme").await, "echo"),
            "split-governed" => governed(&split, "acme").await,
            "insert" => Caller::of(&up.member_session("acme").await, "rows_echo"),
            "contextforge" => Caller::mcp(peers[0].mcp().opened().await, "echo"),
            "mcp-proxy" => Caller::mcp(peers[1].mcp().opened().await, "echo"),
            "relay" => one.grpc(),
            _ => two.grpc(),
        });
    }
    let figures: HashMap<_, _> = rows.iter().map(|(name, _)| *name).zip(measure(&callers).await).collect();
    println!("| row | calls/s, 32 callers | p50 ms, 32 callers | p50 ms, one caller |\n|---|---|---|---|");
    for (name, _) in &rows {
        let Figures { per_second, loaded, alone } = figures[name];
        println!("| `{name}` | {per_second:.0} | {loaded:.2} | {alone:.2} |");
    }
    if only.is_none() {
        judge(&figures);
        let bars: Vec<_> = rows.iter().map(|(name, label)| (*label, figures[name].per_second)).collect();
        std::fs::write(hosts::installed("calls.svg"), chart::bars("Calls per second, 32 callers", &bars)).unwrap();
    }
    drop(split);
    postgres.stop().await.unwrap();
}

async fn measure(callers: &[Caller]) -> Vec<Figures> {
    let mut rounds = vec![Vec::new(); callers.len()];
    for _ in 0..=ROUNDS {
        for (caller, rounds) in callers.iter().zip(&mut rounds) {
            let many = load::run(CALLERS, 2 * SECOND, async || caller.echo().await).await;
            let alone = load::run(1, SECOND / 2, async || caller.echo().await).await;
            rounds.push([many.per_second, median(&many.milliseconds), median(&alone.milliseconds)]);
        }
    }
    let figures = |rounds: &Vec<[f64; 3]>| {
        // The first round only warms up.
        let [per_second, loaded, alone] =
            [0, 1, 2].map(|at| median(&Vec::from_iter(rounds[1..].iter().map(|row| row[at]))));
        Figures { per_second, loaded, alone }
    };
    rounds.iter().map(figures).collect()
}

fn judge(figures: &HashMap<&str, Figures>) {
    let (rate, alone) = (|row| figures[row].per_second, |row| figures[row].alone);
    let fastest = rate(PEERS[0]).max(rate(PEERS[1]));
    println!();
    let over_the_peer = [
        ("plain", 5.0),
        ("governed", 2.0),
        ("tenants", 2.0),
        ("mcp-plain", 2.0),
        ("mcp-governed", 1.6),
        ("split-plain", 2.0),
        ("split-governed", 1.0),
    ];
    for (row, target) in over_the_peer {
        at_least(&format!("`{row}` over the fastest peer"), rate(row) / fastest, target);
    }
    for (row, other, target) in
        [("plain", "relay", 0.6), ("governed", "plain", 0.5), ("tenants", "plain", 0.5), ("ruled", "governed", 0.8)]
    {
        at_least(&format!("`{row}` over `{other}`"), rate(row) / rate(other), target);
    }
    at_most("ms by which one caller's `governed` is slower than `plain`", alone("governed") - alone("plain"), 1.5);
    let quickest = alone(PEERS[0]).min(alone(PEERS[1]));
    at_most("one caller's `mcp-plain` over the best peer's", alone("mcp-plain") / quickest, 1.0);
}
