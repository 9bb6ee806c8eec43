//! How long a month's report takes, at ten million calls.

use std::time::Instant;

use capmesh_platform::client;
use capmesh_proto::registry::v1::{GetUsageRequest, usage_service_client::UsageServiceClient};

use crate::{
    harness::*,
    hosts,
    load::{ROUNDS, median},
};

/// 100 tenants with 100 subjects each, of whom each calls 5 tools 8 times on each of 25 days.
const FILL: &str = "
    INSERT INTO capmesh_registry.new_usage
    SELECT 't' || tenant, date '2030-01-01' + day, 'user:' || subject, 'shop', 'tool' || tool, 8, 8
    FROM generate_series(0, 24) day, generate_series(0, 99) tenant, generate_series(0, 99) subject, generate_series(0, 4) tool";

pub async fn reports() {
    let mesh = hosts::up().start().await;
    mesh.apply("tenant: t7").await;
    let database = mesh.database().await;
    sqlx::raw_sql(FILL).execute(&database).await.unwrap();
    let waiting = || sqlx::query("SELECT FROM capmesh_registry.new_usage LIMIT 1").fetch_optional(&database);
    eventually("usage is rolled up", async || waiting().await.unwrap().is_none()).await;
    sqlx::raw_sql("VACUUM ANALYZE").execute(&database).await.unwrap();
    let mut usage = client!(UsageServiceClient, mesh.link(Service::Registry, &mesh.admin_key()));
    println!("| tenant | grouped by | rows in the first page | ms |\n|---|---|---|---|");
    for (tenant, group) in [("t7", "tool"), ("t7", "subject"), ("", "tenant"), ("", "day"), ("", "subject")] {
        let (first_day, last_day, group_by) = ("2030-01-01".into(), "2030-01-31".into(), vec![group.into()]);
        let request = GetUsageRequest { tenant: tenant.into(), first_day, last_day, group_by, ..Default::default() };
        let (mut times, mut rows) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let began = Instant::now();
            rows = usage.get_usage(request.clone()).await.unwrap().into_inner().rows;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        let (name, calls) = if tenant.is_empty() { ("all", 10_000_000) } else { ("one", 100_000) };
        assert_eq!(rows.iter().map(|row| row.calls).sum::<i64>(), calls);
        println!("| {name} | {group} | {} | {:.1} |", rows.len(), median(&times));
    }
}
