//! Keyed, limited writes through two replicas of every service, while processes are killed or frozen and networks are cut.
//!
//! The seed fixes the faults, their order and the writes. Where each fault lands among the writes is up to the machine.
//! `./dev chaos` sets CHAOS_SEED and CHAOS_FAULTS; without them, each kind of fault happens once.

mod checker;
mod cluster;
mod load;
mod wire;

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
    checker::{Report, this_minute},
    cluster::{Cluster, Fault, SERVICES, Victim},
    load::{Load, TENANTS},
    wire::State,
};
use crate::harness::*;

/// Of each subject: rows for the tool `keep`, and calls for `spend`.
const LIMIT: usize = 2;
/// Calls of `tick` in one minute. Each tenant has one subject that asks for more, for the whole run.
const TICKS: usize = 60;
/// The faults in one deck.
const DECK: u64 = 16;
/// Past the lease of an idempotency key, and past most waits between services.
const LONG_FAULT: Duration = Duration::from_secs(12);
/// Writes that must be acknowledged after each fault, before the next.
const PROGRESS: usize = 4;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_survive_faults() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (seed, faults) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", DECK) as usize);
    let mut rng = Rng::with_seed(seed);

    let outside = scratch_dir();
    let socket = outside.path().join("witness");
    let witness = tokio::spawn(take_reports(UnixDatagram::bind(&socket).unwrap()));
    fs::set_permissions(outside.path(), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o777)).unwrap();
    let builder = Mesh::builder(Shape::Split).providers().gateway().env("CAPMESH_CHILD_IDLE", "3s");
    let server = fs::read_to_string(fixture("ledger/server.py")).unwrap();
    let ledger = json!({"name": "rows", "config_key": "limit", "collection": "keep", "tools": ["keep"]});
    let meter = json!({"name": "tick", "config_key": "ticks", "per": "call", "window": "minute", "tools": ["tick"]});
    let add = |builder: Builder, (id, quota)| {
        builder.capability(id, &manifest(id, quota, &socket), &[("server.py", &server)])
    };
    let mut mesh = [("ledger", ledger), ("meter", meter)].into_iter().fold(builder, add).prepare().await;
    let mut cluster = Cluster::start(&mut mesh, &socket).await;
    for tenant in TENANTS {
        mesh.apply(&format!("{{tenant: {tenant}, budgets: [{{name: all, credits: 1000000000}}]}}")).await;
    }

    let (load, done) = (Load::new(&mesh, &cluster), Cell::new(false));
    let writing = load.run(rng.fork(), &done);
    let breaking = async {
        let inflicted = inflict(faults, &mut rng, &mut cluster, &load).await;
        done.set(true);
        inflicted
    };
    let ((), inflicted) = tokio::join!(writing, breaking);
    let mut history = load.replay().await;
    history.strays = cluster.strays().await;
    cluster.end_and_read(&mut history).await;
    UnixDatagram::unbound().unwrap().send_to(b"", &socket).await.unwrap();
    history.reports = witness.await.unwrap();

    println!("seed {seed}, {faults} faults: {inflicted:?}\n{}", history.summary());
    let violations = history.violations();
    assert!(violations.is_empty(), "{} violations with seed {seed}:\n{}", violations.len(), violations.join("\n"));
    assert!(!history.exhausted.is_empty(), "no write met its limit");
    assert!(!mesh.logs().contains("panicked at"), "a service panicked");
}

/// Every process of a child has the witness's path in its command line, and is known by that.
fn manifest(id: &str, quota: Value, witness: &Path) -> String {
    let manifest = json!({
        "id": id,
        "title": id,
        "acl": "always",
        "config": [
            {"key": "limit", "label": "Limit", "type": "int", "default": LIMIT},
            {"key": "ticks", "label": "Ticks", "type": "int", "default": TICKS},
        ],
        "quotas": [quota, {"name": "spend", "config_key": "limit", "per": "call", "tools": ["spend"]}],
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
        reports.push(Report { minute: this_minute(), ..serde_json::from_slice(&buffer[..length]).unwrap() });
    }
    reports
}

fn shuffled_deck(rng: &mut Rng) -> [Fault; DECK as usize] {
    let mut deck = SERVICES.map(|service| Fault::Kill(Victim::Replica(service, rng.usize(..2)))).to_vec();
    deck.extend([Victim::Children, Victim::Postgres].into_iter().flat_map(|it| [Fault::Kill(it), Fault::Freeze(it)]));
    // Those that count and record, and any other.
    for among in [&[Service::Registry, Service::Quota, Service::Store][..], &SERVICES] {
        deck.push(Fault::Freeze(Victim::Replica(*rng.choice(among).unwrap(), rng.usize(..2))));
    }
    deck.extend([State::Silent, State::Lossy].map(|state| Fault::Cut(rng.usize(..2), state)));
    rng.shuffle(&mut deck);
    deck.try_into().ok().unwrap()
}

/// Deals the faults from shuffled decks, at times two at once. Gives how often each kind happened.
async fn inflict(count: usize, rng: &mut Rng, cluster: &mut Cluster, load: &Load) -> BTreeMap<String, usize> {
    let faults = Vec::from_iter(std::iter::repeat_with(|| shuffled_deck(rng)).flatten().take(count));
    let (mut inflicted, mut rest) = (BTreeMap::new(), &faults[..]);
    loop {
        let goal = load.acknowledged() + PROGRESS;
        eventually("writes are acknowledged again", async || load.acknowledged() >= goal).await;
        let Some(first) = rest.first() else { return inflicted };
        // After another fault there may be no child.
        let needs_child =
            |fault: &Fault| matches!(fault, Fault::Kill(Victim::Children) | Fault::Freeze(Victim::Children));
        let can_follow = rest.get(1).is_some_and(|second| second != first && !needs_child(second));
        let now;
        (now, rest) = rest.split_at(if rng.u8(..4) == 0 && can_follow { 2 } else { 1 });
        sleep(Duration::from_millis(rng.u64(..200))).await;
        for fault in now {
            cluster.inflict(*fault).await;
            *inflicted.entry(fault.kind()).or_default() += 1;
        }
        if now.iter().any(|fault| !matches!(fault, Fault::Kill(_))) && rng.u8(..12) == 0 {
            *inflicted.entry("long".into()).or_default() += 1;
            sleep(LONG_FAULT).await;
        }
        sleep(Duration::from_millis(rng.u64(..600))).await;
        cluster.heal().await;
    }
}
