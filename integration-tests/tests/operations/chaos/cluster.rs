//! Two replicas of every service, on a PostgreSQL of their own with `fsync` on.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use capmesh_platform::Link;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use sqlx::{AssertSqlSafe, Connection, PgConnection, types::Json};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};

use super::{
    checker::History,
    wire::{State, Wire},
};
use crate::harness::{Service::*, *};

pub const SERVICES: [Service; 8] = [Registry, Config, Quota, Store, Hostdesk, Supervisor, Providers, Gateway];
/// Far longer than an idle child lives.
const IDLE_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// `kill -9`
    Kill(Victim),
    /// SIGSTOP, until the cluster is healed.
    Freeze(Victim),
    /// Between PostgreSQL and one side's registry, store and providers.
    Cut(usize, State),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Victim {
    Replica(Service, usize),
    Children,
    Postgres,
}

impl Fault {
    pub fn kind(self) -> String {
        match self {
            Self::Kill(Victim::Replica(service, _)) => format!("killed {service:?}").to_lowercase(),
            Self::Kill(Victim::Children) => "killed children".into(),
            Self::Kill(Victim::Postgres) => "killed postgres".into(),
            Self::Freeze(Victim::Replica(..)) => "frozen replica".into(),
            Self::Freeze(Victim::Children) => "frozen children".into(),
            Self::Freeze(Victim::Postgres) => "frozen postgres".into(),
            Self::Cut(..) => "cut network".into(),
        }
    }
}

struct Replica {
    service: Service,
    side: usize,
    address: String,
    command: Command,
    process: Option<Child>,
}

pub struct Cluster {
    replicas: Vec<Replica>,
    postgres: Option<Postgres>,
    data: PathBuf,
    wires: [Wire; 2],
    frozen: Vec<u32>,
    /// In the command line of every process of a child.
    mark: String,
    pub http: [Port; 2],
    _second_ports: [Port; SERVICES.len()],
}

impl Cluster {
    /// All start at once, on an empty database. The first of each pair is where `mesh` expects the service.
    pub async fn start(mesh: &mut Mesh, mark: &Path) -> Self {
        let (data, ports, http) =
            (mesh.home().join("postgres"), SERVICES.map(|_| Port::reserve()), [Port::reserve(), Port::reserve()]);
        let pairs = Vec::from_iter(SERVICES.into_iter().zip(&ports).map(|(service, second)| {
            let pair = [mesh.address(service), second.address().to_string()];
            mesh.set_env(&format!("CAPMESH_{service:?}_ADDRESS").to_uppercase(), pair.join(","));
            (service, pair)
        }));
        let near = [0, 1].map(|side| mesh.home().join(format!("wire-{side}")));
        let wires = near.each_ref().map(|near| Wire::lay(near, &data));
        let mut replicas = Vec::new();
        for (service, pair) in pairs {
            for (side, address) in pair.into_iter().enumerate() {
                let mut command = mesh.replica_command(service, &address);
                // Each supervisor finds its own hostdesk there.
                command.env("CAPMESH_STATE_DIR", mesh.home().join(format!("side-{side}")));
                command.env("CAPMESH_DATABASE_URL", database_url(&near[side], "postgres"));
                command.env("CAPMESH_HTTP", http[side].address().to_string());
                replicas.push(Replica { service, side, address, command, process: None });
            }
        }
        let mark = mark.display().to_string();
        let mut cluster =
            Self { replicas, postgres: None, data, wires, frozen: Vec::new(), mark, http, _second_ports: ports };
        cluster.heal().await;
        cluster
    }

    pub fn address(&self, service: Service, side: usize) -> &str {
        &self.replicas.iter().find(|replica| (replica.service, replica.side) == (service, side)).unwrap().address
    }

    /// Ends every fault, and waits until all are ready. Nothing may have ended by itself.
    pub async fn heal(&mut self) {
        signal_each(std::mem::take(&mut self.frozen), Signal::SIGCONT);
        self.wires.iter().for_each(|wire| _ = wire.state.send_replace(State::Whole));
        for replica in &mut self.replicas {
            replica.process.get_or_insert_with(|| replica.command.spawn().unwrap());
        }
        self.start_postgres().await;
        for Replica { service, address, process, .. } in &mut self.replicas {
            let link = Link::remote(address, "").unwrap();
            eventually(&format!("{service:?} is ready"), async || {
                assert_eq!(process.as_mut().unwrap().try_wait().unwrap(), None, "{service:?} has ended");
                is_serving(link.clone(), "").await
            })
            .await;
        }
    }

    async fn start_postgres(&mut self) {
        if self.postgres.is_none() {
            self.postgres = Some(Postgres::start(&Binaries::default(), &self.data, &[]).await.unwrap());
        }
    }

    pub async fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Kill(victim) => self.kill(victim).await,
            Fault::Freeze(victim) => {
                let processes = self.processes(victim).await;
                self.frozen.extend(&processes);
                signal_each(processes, Signal::SIGSTOP);
            }
            Fault::Cut(side, state) => _ = self.wires[side].state.send_replace(state),
        }
    }

    async fn kill(&mut self, victim: Victim) {
        let processes = self.processes(victim).await;
        self.frozen.retain(|pid| !processes.contains(pid));
        signal_each(processes, Signal::SIGKILL);
        match victim {
            Victim::Replica(service, side) => _ = self.process(service, side).take().unwrap().wait().await.unwrap(),
            Victim::Children => {}
            Victim::Postgres => _ = self.postgres.take().unwrap().ended().await,
        }
    }

    /// None for a victim that has been killed.
    async fn processes(&mut self, victim: Victim) -> Vec<u32> {
        match victim {
            Victim::Replica(service, side) => self.process(service, side).iter().filter_map(Child::id).collect(),
            Victim::Children => {
                // The servers alone, so that clearing up after them is left to the mesh.
                let is_server = |pid: &u32| command_line(*pid).starts_with("python3");
                let servers = || Vec::from_iter(self.children().into_iter().filter(is_server));
                wait_for("a child runs", async || Some(servers()).filter(|all| !all.is_empty())).await
            }
            Victim::Postgres if self.postgres.is_none() => Vec::new(),
            Victim::Postgres => {
                let pid_file = fs::read_to_string(self.data.join("postmaster.pid")).unwrap();
                let server = pid_file.lines().next().unwrap().parse().unwrap();
                [vec![server], descendants(server)].concat()
            }
        }
    }

    fn process(&mut self, service: Service, side: usize) -> &mut Option<Child> {
        &mut self.replicas.iter_mut().find(|each| (each.service, each.side) == (service, side)).unwrap().process
    }

    /// Whoever their parent is now.
    fn children(&self) -> Vec<u32> {
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        all.filter(|pid| command_line(*pid).contains(&self.mark)).collect()
    }

    /// What is left once the idle children have had time to go: orphans, and whatever is still below a supervisor.
    pub async fn strays(&self) -> Vec<String> {
        let deadline = Instant::now() + IDLE_WAIT;
        loop {
            let supervisors = self.replicas.iter().filter(|replica| replica.service == Supervisor);
            let mut left = self.children();
            left.extend(supervisors.flat_map(|replica| descendants(replica.process.as_ref().unwrap().id().unwrap())));
            if left.is_empty() || Instant::now() > deadline {
                let strays = left.iter().map(|pid| format!("{pid} {}", command_line(*pid))).collect();
                signal_each(left, Signal::SIGKILL);
                return strays;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Kills everything, and reads what PostgreSQL recovers.
    pub async fn end_and_read(mut self, history: &mut History) {
        for replica in &mut self.replicas {
            replica.process.take().unwrap().kill().await.unwrap();
        }
        self.kill(Victim::Postgres).await;
        self.start_postgres().await;
        let mut database = PgConnection::connect(&database_url(&self.data, "postgres")).await.unwrap();
        let schemas = sqlx::query_scalar("SELECT array_agg(name) FROM capmesh_store.schemas");
        let [one, other]: [String; 2] = schemas.fetch_one(&mut database).await.unwrap();
        let all_of = |table| {
            let both = format!("TABLE {one}.{table} UNION ALL TABLE {other}.{table}");
            AssertSqlSafe(format!("SELECT coalesce(json_agg(t), '[]') FROM ({both}) t"))
        };
        let Json(rows) = sqlx::query_scalar(all_of("records")).fetch_one(&mut database).await.unwrap();
        let Json(counts) = sqlx::query_scalar(all_of("counts")).fetch_one(&mut database).await.unwrap();
        let Json(tallies) = sqlx::query_scalar(all_of("tallies")).fetch_one(&mut database).await.unwrap();
        let usage = sqlx::query_as(
            "SELECT ARRAY[tenant, subject, tool], sum(calls)::bigint FROM (
                 SELECT tenant, subject, tool, calls FROM capmesh_registry.usage WHERE by_subject
                 UNION ALL SELECT tenant, subject, tool, calls FROM capmesh_registry.new_usage
             ) counted GROUP BY 1",
        );
        history.usage = usage.fetch_all(&mut database).await.unwrap();
        let spent = sqlx::query_scalar("SELECT sum(used)::bigint FROM capmesh_registry.budget_tallies");
        history.spent = spent.fetch_one(&mut database).await.unwrap();
        (history.rows, history.counts, history.tallies) = (rows, counts, tallies);
        self.postgres.take().unwrap().stop().await.unwrap();
    }
}

fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ")
}

/// Some may have ended since they were listed.
fn signal_each(pids: Vec<u32>, signal: Signal) {
    for pid in pids {
        let _ = kill(Pid::from_raw(pid as i32), signal);
    }
}
