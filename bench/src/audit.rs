//! How long a search of the audit log takes, at a million entries.

use capmesh_platform::{client, time::timestamp};
use capmesh_proto::registry::v1::{ListAuditEntriesRequest, audit_service_client::AuditServiceClient};
use chrono::{TimeDelta, Utc};

use crate::{
    harness::*,
    hosts,
    load::{self, SECOND},
};

const ENTRIES: i64 = 1_000_000;
const PAGE: u32 = 100;

/// One entry for each of the last `$2` milliseconds. The oldest `$3` have a subject and a session of their own.
const FILL: &str = r#"
    INSERT INTO capmesh_registry.audit_log
    SELECT overlay(md5(n::text) placing lpad(to_hex(floor(extract(epoch FROM now()) * 1000)::bigint - n), 12, '0') from 1)::uuid,
           now() - n * interval '1 ms', $1, 'call', '', CASE WHEN old THEN 'user:old' ELSE 'user:' || n % 100 END, 'ai', '',
           CASE WHEN old THEN 'old' ELSE '' END, '', '', 'echo', 'echo', 'SUCCEEDED', false, '{"ms":1}'
    FROM generate_series($2, 1, -1) n, LATERAL (SELECT n > $2 - $3 AS old) age"#;

pub async fn fill(mesh: &Mesh, tenant: &str, entries: i64) {
    let database = mesh.database().await;
    sqlx::query(FILL).bind(tenant).bind(entries).bind(i64::from(PAGE)).execute(&database).await.unwrap();
    sqlx::raw_sql("ANALYZE capmesh_registry.audit_log; CHECKPOINT").execute(&database).await.unwrap();
}

/// Each filter matches only the oldest entries, which a search from the newest reaches last.
pub async fn searches() {
    let mesh = hosts::up().start().await;
    mesh.apply("tenant: acme").await;
    let until = timestamp(Utc::now() - TimeDelta::milliseconds(ENTRIES * 99 / 100));
    fill(&mesh, "acme", ENTRIES).await;
    let audit = client!(AuditServiceClient, mesh.link(Service::Registry, &mesh.admin_key()));
    let all = ListAuditEntriesRequest { tenant: "acme".into(), page_size: PAGE, ..Default::default() };
    let filters = [
        ("nothing", all.clone()),
        ("time", ListAuditEntriesRequest { until, ..all.clone() }),
        ("subject", ListAuditEntriesRequest { subject: "user:old".into(), ..all.clone() }),
        ("session", ListAuditEntriesRequest { session_id: "old".into(), ..all }),
    ];
    let search = async |kind: usize| {
        let page = audit.clone().list_audit_entries(filters[kind].1.clone()).await.unwrap();
        assert_eq!(page.get_ref().entries.len(), PAGE as usize);
    };
    println!("| filtered by | ms |\n|---|---|");
    for ((name, _), time) in filters.iter().zip(load::medians(filters.len(), SECOND / 4, search).await) {
        println!("| {name} | {time:.1} |");
    }
}
