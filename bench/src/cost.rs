//! What one call costs in processor time and on disk, which the capacity plan is made from.

use std::fs;

use sqlx::PgPool;

use crate::{
    clients::Caller,
    harness::*,
    hosts,
    load::{self, SECOND},
    memory::is_postgres,
};

const CALLERS: usize = 32;
/// `/proc` counts in hundredths of a second.
const MICROSECONDS_PER_TICK: f64 = 10_000.0;

pub async fn per_call() {
    let mesh = hosts::up().echo("echo", json!({})).governed().start().await;
    mesh.grant(&["echo", "governed"]).await;
    let session = mesh.open(&mesh.member_with_secret("acme").await, Default::default()).await.unwrap();
    let database = mesh.database().await;
    println!(
        "| call | calls/s | capmesh µs | PostgreSQL µs | bytes of WAL | bytes in tables |\n|---|---|---|---|---|---|"
    );
    for (name, caller) in
        [("plain", Caller::of(&session, "echo")), ("governed", Caller::of(&session, "governed_echo").keyed())]
    {
        load::run(CALLERS, SECOND, async || caller.echo().await).await;
        let before = used(&mesh, &database).await;
        let sample = load::run(CALLERS, 10 * SECOND, async || caller.echo().await).await;
        let after = used(&mesh, &database).await;
        let each = after
            .iter()
            .zip(before)
            .map(|(after, before)| format!("{:.0} |", (after - before) / sample.milliseconds.len() as f64));
        println!("| {name} | {:.0} | {}", sample.per_second, Vec::from_iter(each).join(" "));
    }
}

/// So far, in the order of the table's columns.
async fn used(mesh: &Mesh, database: &PgPool) -> [f64; 4] {
    let sizes =
        sqlx::query_as("SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_database_size(current_database())::float8");
    let ((wal, tables), host) = (sizes.fetch_one(database).await.unwrap(), mesh.pid(Service::Registry));
    let postgres = descendants(host).into_iter().filter(is_postgres).map(|pid| microseconds(pid, 4)).sum();
    [microseconds(host, 2), postgres, wal, tables]
}

/// The first two `fields` are a process's own time, and the next two that of its children which have ended.
fn microseconds(pid: u32, fields: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(fields);
    times.map(|ticks| ticks.parse::<f64>().unwrap() * MICROSECONDS_PER_TICK).sum()
}
