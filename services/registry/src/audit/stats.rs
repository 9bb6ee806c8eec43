//! Counts and latencies of a tenant's calls, from the audit log. So every replica gives the same figures.

use std::time::Duration;

use capmesh_platform::{
    database::db_error,
    error::{internal, invalid},
    identity::Scope,
    time::timestamp,
};
use capmesh_proto::registry::v1::{CallStats, GetCallStatsResponse, PeriodStats, ToolStats};
use chrono::{DateTime, Utc};

use super::{Audit, read::first_id_at};
use crate::Result;

const MAX_CALLS: u32 = 100_000;
const MAX_STEPS: u32 = 500;
const MAX_STEP_SECONDS: u64 = 86_400;
const MAX_TOOLS: usize = 20;

/// One row for each period, tool and result, and one for all. Of a call's wait for approval and its run, the later counts.
const QUERY: &str = r#"
    WITH newest AS (
        SELECT * FROM audit_log WHERE tenant = $1 AND action = 'call' AND id >= $2 AND detail NOT LIKE '%"replay_of":%'
        ORDER BY id DESC LIMIT $5
    ), named AS (
        SELECT *, coalesce(nullif(left(split_part(detail, '"approval_of":"', 2), 36), '')::uuid, id) AS call FROM newest
    ), sorted AS (
        SELECT DISTINCT ON (call) time, capability_id, tool, result, detail, CASE
            WHEN result = 'SUCCEEDED' THEN 'succeeded'
            WHEN result IN ('FAILED', 'UNKNOWN', 'TIMEOUT', 'CAPABILITY_CRASHED', 'CANCELLED', 'INTERNAL') THEN 'failed'
            WHEN result IN ('CONFLICT', 'INPUT_REQUIRED', 'PENDING') THEN 'other'
            ELSE 'refused' END AS kind
        FROM named ORDER BY call, id DESC
    ), calls AS (
        SELECT (floor(extract(epoch FROM time))::bigint - $3) / $4 AS period, capability_id, result, kind,
            CASE WHEN capability_id <> '' AND result <> 'UNKNOWN_TOOL' THEN tool END AS tool,
            CASE WHEN kind <> 'refused' AND result <> 'PENDING'
                THEN split_part(rtrim(split_part(detail, '"ms":', 2), '}'), ',', 1)::float8 END AS ms
        FROM sorted
    )
    SELECT period, capability_id, tool, result, count(*) AS calls, (SELECT count(*) FROM newest) AS entries,
        count(*) FILTER (WHERE kind = 'succeeded') AS succeeded,
        count(*) FILTER (WHERE kind = 'failed') AS failed,
        count(*) FILTER (WHERE kind = 'refused') AS refused,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY ms) AS p50_ms,
        percentile_disc(0.95) WITHIN GROUP (ORDER BY ms) AS p95_ms
    FROM calls GROUP BY GROUPING SETS ((), (period), (capability_id, tool), (result))
    ORDER BY calls DESC, capability_id, tool"#;

#[derive(sqlx::FromRow)]
struct Row {
    period: Option<i64>,
    capability_id: Option<String>,
    tool: Option<String>,
    result: Option<String>,
    calls: i64,
    entries: i64,
    succeeded: i64,
    failed: i64,
    refused: i64,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
}

impl Audit {
    pub async fn call_stats(&self, tenant: &Scope, step: Duration, steps: u32) -> Result<GetCallStatsResponse> {
        if !(1..=MAX_STEP_SECONDS).contains(&step.as_secs()) || step.subsec_nanos() > 0 {
            return Err(invalid(format!("step must be 1 to {MAX_STEP_SECONDS} whole seconds")));
        }
        if !(1..=MAX_STEPS).contains(&steps) {
            return Err(invalid(format!("steps must be 1 to {MAX_STEPS}")));
        }
        let (step, steps) = (step.as_secs() as i64, i64::from(steps));
        let start = (Utc::now().timestamp() / step + 1 - steps) * step;
        let first_id = first_id_at(DateTime::from_timestamp(start, 0).unwrap_or_default());
        self.flush().await?;
        let query = sqlx::query_as(QUERY).bind(tenant).bind(first_id).bind(start).bind(step).bind(i64::from(MAX_CALLS));
        let rows: Vec<Row> = query.fetch_all(&self.pool).await.map_err(db_error)?;

        let mut response = GetCallStatsResponse::default();
        for period in 0..steps {
            let begins = DateTime::from_timestamp(start + period * step, 0).ok_or_else(|| internal("a bad clock"))?;
            response.periods.push(PeriodStats { start: timestamp(begins), stats: Some(CallStats::default()) });
        }
        for row in rows {
            let stats = CallStats {
                calls: row.calls as u32,
                succeeded: row.succeeded as u32,
                failed: row.failed as u32,
                refused: row.refused as u32,
                p50_ms: row.p50_ms,
                p95_ms: row.p95_ms,
            };
            match (row.period, row.capability_id, row.tool, row.result) {
                // Another replica's clock may be ahead, and its calls beyond the last period.
                (Some(at), ..) => {
                    if let Some(period) = response.periods.get_mut(at as usize) {
                        period.stats = Some(stats);
                    }
                }
                (_, Some(capability_id), Some(tool), _) => {
                    response.tool_count += 1;
                    if response.tools.len() < MAX_TOOLS {
                        response.tools.push(ToolStats { capability_id, tool, stats: Some(stats) });
                    }
                }
                (.., Some(reason)) if stats.refused > 0 => {
                    response.refusals.insert(reason, stats.refused);
                }
                (None, None, None, None) => {
                    (response.truncated, response.total) = (row.entries == i64::from(MAX_CALLS), Some(stats));
                }
                _ => {}
            }
        }
        Ok(response)
    }
}
