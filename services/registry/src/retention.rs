//! How long the registry keeps what it stores. Each part gives the sweeps of its own tables.

use std::time::Duration;

use capmesh_platform::sweep;

use crate::Result;

#[derive(Clone, Debug, clap::Args)]
pub struct Retention {
    /// How long audit entries are kept, other than receipts
    #[arg(long, env = "CAPMESH_AUDIT_RETENTION", value_name = "DURATION", default_value = "90days", value_parser = age)]
    pub audit_retention: Duration,
    /// How long receipts are kept: the audit entries of successful calls that back a claim gate
    #[arg(long, env = "CAPMESH_RECEIPT_RETENTION", value_name = "DURATION", default_value = "1year", value_parser = age)]
    pub receipt_retention: Duration,
    /// How long usage is kept
    #[arg(long, env = "CAPMESH_USAGE_RETENTION", value_name = "DURATION", default_value = "10years", value_parser = age)]
    pub usage_retention: Duration,
    /// How long a session is kept after it has expired
    #[arg(long, env = "CAPMESH_SESSION_RETENTION", value_name = "DURATION", default_value = "1day", value_parser = age)]
    pub session_retention: Duration,
    /// How long an unused conversation stays bound to its subject. Keep it above --provider-retention
    #[arg(long, env = "CAPMESH_CONVERSATION_RETENTION", value_name = "DURATION", default_value = "1year")]
    #[arg(value_parser = age)]
    pub conversation_retention: Duration,
}

/// Elsewhere 0 often means "for ever", and here it would erase everything.
pub fn age(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be above 0; to keep everything, write 1000years".into()),
        parsed => parsed.map(|age| age.min(sweep::LONGEST_AGE)).map_err(|error| error.to_string()),
    }
}
