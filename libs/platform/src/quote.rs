//! Keeps what a server says outside its results from those who may not read its log.
//!
//! The report of a server's failure starts with the host's own words. Whatever it quotes (stderr, a JSON-RPC error,
//! an HTTP body) follows a colon or a semicolon. Reports in the database have that form too, from every release.

use tonic::Status;

use crate::error::{Reason, reason_of, reworded};

/// The name of a limit follows, in the host's words.
pub const ENDED_FOR: &str = "the server was ended: ";

/// The host's own words, and where the rest can be found.
pub fn unquoted(report: &str) -> String {
    let start = if report.starts_with(ENDED_FOR) { ENDED_FOR.len() } else { 0 };
    // A tenant can choose a colon for its secret, which is then `[redacted]`.
    match report[start..].find([':', ';', '[']) {
        Some(end) => format!("{} (the operator can read more)", report[..start + end].trim_end()),
        None => report.to_owned(),
    }
}

/// Whether a status with this reason may report a server's failure.
pub fn may_quote(reason: Reason) -> bool {
    matches!(reason, Reason::CapabilityUnavailable | Reason::CapabilityCrashed | Reason::CredentialsRejected)
}

pub fn unquoted_status(status: Status) -> Status {
    match reason_of(&status).filter(|reason| may_quote(*reason)) {
        Some(reason) => reworded(&status, reason, &unquoted(status.message())),
        None => status,
    }
}
