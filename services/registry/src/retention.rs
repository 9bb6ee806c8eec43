//! Removes audit entries, receipts, sessions, conversations and idempotency keys once their time is up.

use std::time::Duration;

use crate::Registry;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(600);
/// Keeps a cutoff within PostgreSQL's times.
pub const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

#[derive(Clone, Debug, clap::Args)]
pub struct Retention {
    /// How long audit entries are kept, other than receipts
    #[arg(long, env = "CAPMESH_AUDIT_RETENTION", value_name = "DURATION", default_value = "90days", value_parser = age)]
    pub audit_retention: Duration,
    /// How long receipts are kept: the audit entries of successful calls that back a claim gate
    #[arg(long, env = "CAPMESH_RECEIPT_RETENTION", value_name = "DURATION", default_value = "1year", value_parser = age)]
    pub receipt_retention: Duration,
    /// How long a session is kept after it has expired
    #[arg(long, env = "CAPMESH_SESSION_RETENTION", value_name = "DURATION", default_value = "1day", value_parser = age)]
    pub session_retention: Duration,
    /// How long an unused conversation stays bound to its subject. Keep it above --provider-retention
    #[arg(long, env = "CAPMESH_CONVERSATION_RETENTION", value_name = "DURATION", default_value = "1year")]
    #[arg(value_parser = age)]
    conversation_retention: Duration,
}

/// Elsewhere 0 often means "for ever", and here it would erase everything.
fn age(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be above 0; to keep everything, write 1000years".into()),
        parsed => parsed.map(|age| age.min(LONGEST)).map_err(|error| error.to_string()),
    }
}

/// Each removes a bounded batch, and skips what another replica is removing. `$1` is the age, in seconds.
macro_rules! older {
    ($table:literal, $time:literal, $condition:literal) => {
        concat!(
            "DELETE FROM ",
            $table,
            " WHERE ctid = ANY(ARRAY(SELECT ctid FROM ",
            $table,
            " aged WHERE ",
            $time,
            " < now() - $1 * interval '1 second' AND ",
            $condition,
            " LIMIT 5000 FOR UPDATE SKIP LOCKED))"
        )
    };
}

pub async fn run(registry: Registry) {
    let kept = &registry.settings.retention;
    let sweeps = [
        (older!("audit_log", "time", "NOT receipt"), kept.audit_retention),
        (older!("audit_log", "time", "receipt"), kept.receipt_retention),
        (older!("sessions", "expires_at", "true"), kept.session_retention),
        (older!("idempotency_keys", "expires_at", "running_until < now()"), Duration::ZERO),
        // Whoever used its id next would be shown its receipts.
        (
            older!(
                "capmesh_registry.conversations",
                "used_until",
                "NOT EXISTS (SELECT FROM audit_log WHERE receipt AND (tenant, conversation_id) = (aged.tenant, aged.id))"
            ),
            kept.conversation_retention,
        ),
    ];
    let ages = sweeps.iter().map(|(_, age)| *age).filter(|age| !age.is_zero());
    let period = ages.fold(registry.settings.idempotency_ttl, Duration::min).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    loop {
        for (sweep, age) in sweeps {
            loop {
                match sqlx::query(sweep).bind(age.as_secs_f64()).execute(&registry.pool).await {
                    Ok(done) if done.rows_affected() > 0 => continue,
                    Ok(_) => {}
                    Err(error) => tracing::warn!(%error, "cannot remove what is past its retention"),
                }
                break;
            }
        }
        tokio::time::sleep(period).await;
    }
}
