//! Times and durations, to and from the wire, and the windows of quotas and budgets.

use std::time::{Duration, SystemTime};

use capmesh_manifest::Window;
use chrono::{DateTime, Datelike, Days, Months, NaiveTime, TimeDelta, Timelike, Utc};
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

/// When the window began that `now` is in, and when it ends.
pub fn bounds(window: Window, now: DateTime<Utc>) -> (DateTime<Utc>, DateTime<Utc>) {
    let midnight = now.date_naive().and_time(NaiveTime::MIN).and_utc();
    let hour = midnight + TimeDelta::hours(now.hour().into());
    let minute = hour + TimeDelta::minutes(now.minute().into());
    let first = midnight - Days::new(now.day0().into());
    match window {
        Window::Minute => (minute, minute + TimeDelta::minutes(1)),
        Window::Hour => (hour, hour + TimeDelta::hours(1)),
        Window::Day => (midnight, midnight + Days::new(1)),
        Window::Month => (first, first + Months::new(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    #[test]
    fn windows_follow_the_utc_clock() {
        let now = at("2028-02-29T23:59:59.9Z");
        let end = at("2028-03-01T00:00:00Z");
        assert_eq!(bounds(Window::Minute, now), (at("2028-02-29T23:59:00Z"), end));
        assert_eq!(bounds(Window::Hour, now), (at("2028-02-29T23:00:00Z"), end));
        assert_eq!(bounds(Window::Day, now), (at("2028-02-29T00:00:00Z"), end));
        assert_eq!(bounds(Window::Month, now), (at("2028-02-01T00:00:00Z"), end));
        assert_eq!(bounds(Window::Month, at("2027-12-31T12:00:00Z")).1, at("2028-01-01T00:00:00Z"));
    }
}
