//! Keyed, limited writes through two replicas of every service, while services, children and PostgreSQL are killed.
//!
//! The seed fixes the faults, their order and the writes. Where each fault lands among the writes is up to the machine.
//! `./dev chaos` sets CHAOS_SEED and CHAOS_FAULTS; without them, each kind of victim dies once.

mod checker;
mod cluster;
mod load;

use std::{
    cell::Cell,
    collections::BTreeMap,
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use fastrand::Rng;
use tokio::{net::UnixDatagram, time::sleep};

use self::{
    checker::Report,
    cluster::{Cluster, SERVICES, Victim},
    load::{Load, TENANTS},
};
use crate::harness::*;

/// Of each subject: rows for the tool `keep`, and calls for `spend`.
const LIMIT: usize = 2;
/// Writes that must be acknowledged after each fault, before the next.
const PROGRESS: usize = 4;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_survive_faults() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (seed, faults) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", 10) as usize);
    let mut rng = Rng::with_seed(seed);

    let outside = scratch_dir();
    let socket = outside.path().join("witness");
    let witness = tokio::spawn(take_reports(UnixDatagram::bind(&socket).unwrap()));
    fs::set_permissions(outside.path(), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o777)).unwrap();
    let builder = Mesh::builder(Shape::Split).providers().gateway().env("CAPMESH_CHILD_IDLE", "3s");
    let mut mesh = builder.fixture("ledger").capability("ledger", &manifest(&socket), &[]).prepare().await;
    let mut cluster = Cluster::start(&mut mesh, &socket).await;
    for tenant in TENANTS {
        mesh.apply(&format!("tenant: {tenant}")).await;
    }

    let (load, done) = (Load::new(&mesh, &cluster), Cell::new(false));
    let writing = load.run(rng.fork(), &done);
    let killing = async {
        let killed = inflict(faults, &mut rng, &mut cluster, &load).await;
        done.set(true);
        killed
    };
    let ((), killed) = tokio::join!(writing, killing);
    let mut history = load.replay().await;
    history.strays = cluster.strays().await;
    (history.rows, history.counts) = cluster.end_and_read().await;
    UnixDatagram::unbound().unwrap().send_to(b"", &socket).await.unwrap();
    history.reports = witness.await.unwrap();

    println!("seed {seed}, {faults} kills: {killed:?}\n{}", history.summary());
    let violations = history.violations();
    assert!(violations.is_empty(), "{} violations with seed {seed}:\n{}", violations.len(), violations.join("\n"));
    assert!(!history.exhausted.is_empty(), "no write met its limit");
    assert!(!mesh.logs().contains("panicked at"), "a service panicked");
}

/// Every process of a child has the witness's path in its command line, and is known by that.
fn manifest(witness: &Path) -> String {
    let manifest = json!({
        "id": "ledger",
        "title": "Ledger",
        "acl": "always",
        "config": [{"key": "limit", "label": "Limit", "type": "int", "default": LIMIT}],
        "quotas": [
            {"name": "rows", "config_key": "limit", "collection": "keep", "tools": ["keep"]},
            {"name": "calls", "config_key": "limit", "per": "call", "tools": ["spend"]},
        ],
        "transport": {
            "kind": "sandbox_stdio",
            "command": "python3",
            "args": ["-IS", "/plugin/server.py", witness],
            "sandbox": {"host_ops": ["capstore.insert", "conversation.read"], "mounts": [witness.parent()]},
        },
    });
    format!("{manifest:#}")
}

/// Until an empty one comes.
async fn take_reports(socket: UnixDatagram) -> Vec<Report> {
    let (mut reports, mut buffer) = (Vec::new(), [0; 1024]);
    while let length @ 1.. = socket.recv(&mut buffer).await.unwrap() {
        reports.push(serde_json::from_slice(&buffer[..length]).unwrap());
    }
    reports
}

/// Deals the victims from shuffled decks, at times two at once. Gives how often each kind died.
async fn inflict(faults: usize, rng: &mut Rng, cluster: &mut Cluster, load: &Load) -> BTreeMap<String, usize> {
    let mut victims = Vec::new();
    while victims.len() < faults {
        let mut deck = SERVICES.map(|service| Victim::Replica(service, rng.usize(..2))).to_vec();
        deck.extend([Victim::Children, Victim::Postgres]);
        rng.shuffle(&mut deck);
        victims.extend(deck);
    }
    victims.truncate(faults);

    let (mut killed, mut rest) = (BTreeMap::new(), &victims[..]);
    loop {
        let goal = load.acknowledged() + PROGRESS;
        eventually("writes are acknowledged again", async || load.acknowledged() >= goal).await;
        let Some(first) = rest.first() else { return killed };
        // After another fault there may be no child to kill.
        let can_follow = rest.get(1).is_some_and(|second| second != first && *second != Victim::Children);
        let now;
        (now, rest) = rest.split_at(if rng.u8(..4) == 0 && can_follow { 2 } else { 1 });
        sleep(Duration::from_millis(rng.u64(..200))).await;
        for victim in now {
            cluster.kill(*victim).await;
            *killed.entry(victim.kind()).or_default() += 1;
        }
        sleep(Duration::from_millis(rng.u64(..600))).await;
        cluster.heal().await;
    }
}
