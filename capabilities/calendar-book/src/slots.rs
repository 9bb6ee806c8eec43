//! `calendar_list_slots`

use capmesh_sdk::{Call, Error, Result};
use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::calendar;
use crate::policy::{Policy, Span, instant, rfc3339};

const MAX_SLOTS: usize = 50;
const MAX_DAYS: i64 = 366;
/// One look at the calendar covers this many days, so that a long period costs no more than it needs.
const DAYS_PER_LOOK: usize = 31;

#[derive(Deserialize, JsonSchema)]
pub struct Period {
    /// The earliest start, with its UTC offset, as in 2030-01-31T09:00:00+01:00.
    #[schemars(length(max = 64))]
    from_rfc3339: String,
    /// The latest end, at most 366 days after the earliest start.
    #[schemars(length(max = 64))]
    until_rfc3339: String,
    /// The meeting's length in minutes.
    #[schemars(range(min = 15, max = 180))]
    duration_min: u16,
    /// Minutes from one start to the next.
    #[serde(default = "half_an_hour")]
    #[schemars(range(min = 5, max = 1440))]
    step_min: u16,
}

fn half_an_hour() -> u16 {
    30
}

pub async fn to_book(call: Call, period: Period) -> Result<Value> {
    list(&call, period, calendar::writable(&call).await?).await
}

/// For the owner, who has no tool that books.
pub async fn to_see(call: Call, period: Period) -> Result<Value> {
    list(&call, period, false).await
}

async fn list(call: &Call, period: Period, can_book: bool) -> Result<Value> {
    let (from, until) =
        (instant("from_rfc3339", &period.from_rfc3339)?, instant("until_rfc3339", &period.until_rfc3339)?);
    if until <= from || until - from > TimeDelta::days(MAX_DAYS) {
        return Err(Error::invalid_args(format!(
            "`until_rfc3339` must be after `from_rfc3339`, by {MAX_DAYS} days at most"
        )));
    }
    let policy = Policy::load(call.host()).await?;
    let step = TimeDelta::minutes(period.step_min.max(1).into());
    let days: Vec<_> =
        policy.working_day(from).iter_days().take_while(|day| *day <= policy.working_day(until)).collect();

    let mut free = Vec::new();
    for days in days.chunks(DAYS_PER_LOOK) {
        let mut slots: Vec<_> = days.iter().flat_map(|day| policy.slots(*day, period.duration_min, step)).collect();
        slots.retain(|slot| from <= slot.start && slot.end <= until);
        let (Some(first), Some(last)) = (slots.first(), slots.last()) else { continue };
        let busy = calendar::busy(call, Span { start: first.start, end: last.end }.widened(policy.buffer)).await?;
        let is_free = |slot: &Span| !busy.iter().any(|event| event.span.overlaps(slot.widened(policy.buffer)));
        free.extend(slots.into_iter().filter(is_free).take(MAX_SLOTS - free.len()));
        if free.len() == MAX_SLOTS {
            break;
        }
    }

    let local = |time| rfc3339(time, policy.zone);
    Ok(json!({
        "ok": true,
        "slots": free.iter().map(|slot| json!({"start": local(slot.start), "end": local(slot.end)})).collect::<Value>(),
        "can_book": can_book,
        "timezone": policy.zone.name(),
        "earliest_start": local(policy.earliest),
    }))
}
