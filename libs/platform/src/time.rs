//! Times and durations, to and from the wire.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use prost_types::Timestamp;
use tonic::Status;

use crate::error::invalid;

pub fn timestamp(time: DateTime<Utc>) -> Option<Timestamp> {
    Some(SystemTime::from(time).into())
}

pub fn datetime(timestamp: Timestamp) -> Result<DateTime<Utc>, Status> {
    u32::try_from(timestamp.nanos)
        .ok()
        .and_then(|nanos| DateTime::from_timestamp(timestamp.seconds, nanos))
        .ok_or_else(|| invalid("a timestamp is out of range"))
}

pub fn wire_duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

/// Reads the field `what`, which must be present and not negative.
pub fn duration(what: &str, wire: Option<prost_types::Duration>) -> Result<Duration, Status> {
    wire.and_then(|wire| wire.try_into().ok()).ok_or_else(|| invalid(format!("{what} must be a duration of 0 or more")))
}
