//! The owner's calendar, through its connector.

use std::time::Duration;

use capmesh_sdk::{Call, Code, Connector, Error, Record, Result};
use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::bookings::Booking;
use crate::policy::Span;

/// How much of the grace after a cancellation goes to a write that is under way. The rest is for undoing it.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How far from its booking's time an event is looked for.
const REACH: TimeDelta = TimeDelta::days(90);
/// Bookings that start within this of each other share one look.
const SHARED_LOOK: TimeDelta = TimeDelta::days(200);

#[derive(Deserialize)]
pub struct Busy {
    #[serde(flatten)]
    pub span: Span,
    pub event_id: Option<String>,
}

fn connector(call: &Call) -> Connector<'_> {
    call.host().connector("calendar")
}

pub async fn writable(call: &Call) -> Result<bool> {
    Ok(connector(call).can_perform("events.insert").await?)
}

pub async fn busy(call: &Call, during: Span) -> Result<Vec<Busy>> {
    let period = json!({"time_min": during.start, "time_max": during.end});
    call.unless_cancelled(connector(call).invoke("free_busy", period)).await
}

/// The time that the booking's event has now, since the owner may have moved it. `None` if it is gone.
pub async fn time_of(call: &Call, booking: &Booking) -> Result<Option<Span>> {
    for during in [booking.span, booking.span.widened(REACH)] {
        if let Some(span) = find(&busy(call, during).await?, booking) {
            return Ok(Some(span));
        }
    }
    Ok(None)
}

/// Gives bookings that are to be shown their events' times. While the calendar is down, they keep their own.
pub async fn follow(call: &Call, records: &mut [Record<Booking>]) {
    let mut left: Vec<&mut Booking> = records.iter_mut().map(|record| &mut record.doc).collect();
    left.sort_by_key(|booking| booking.span.start);
    while !left.is_empty() {
        let start: DateTime<Utc> = left[0].span.start;
        let count = left.partition_point(|booking| booking.span.start <= start + SHARED_LOOK);
        let during = Span { start, end: left[count - 1].span.end }.widened(REACH);
        let Ok(events) = busy(call, during).await else { return };
        for booking in left.drain(..count) {
            booking.span = find(&events, booking).unwrap_or(booking.span);
        }
    }
}

fn find(events: &[Busy], booking: &Booking) -> Option<Span> {
    events.iter().find(|event| event.event_id.as_ref() == Some(&booking.event_id)).map(|event| event.span)
}

/// Adds the booking's event, and takes the id that the calendar gave it. On failure no event stays.
pub async fn add(call: &Call, booking: &mut Booking, zone: Tz) -> Result<()> {
    #[derive(Deserialize)]
    struct Added {
        event_id: String,
    }
    // Chosen here, so that the event can be found even if the answer is lost.
    booking.event_id = uuid::Uuid::new_v4().to_string();
    let event = json!({
        "event_id": booking.event_id,
        "summary": booking.topic,
        "description": format!("Booked by {}.", booking.visitor()),
        "start": booking.span.start,
        "end": booking.span.end,
        "time_zone": zone.name(),
        "visitor_email": booking.visitor_email,
    });
    let given_up = async {
        call.cancelled().await;
        tokio::time::sleep(LAST_CHANCE).await;
    };
    let calendar = connector(call);
    let error = tokio::select! {
        added = calendar.invoke::<Added>("insert_event", event) => match added {
            Ok(added) => {
                booking.event_id = added.event_id;
                if !call.is_cancelled() {
                    return Ok(());
                }
                cancelled()
            }
            Err(error) if error.code == Code::Unavailable => error.into(),
            Err(refusal) => return Err(refusal.into()),
        },
        () = given_up => cancelled(),
    };
    remove_later(call, booking).await;
    Err(error)
}

fn cancelled() -> Error {
    Error::failed("cancelled", "the call timed out or was cancelled, so nothing was booked")
}

pub async fn remove(call: &Call, booking: &Booking) -> Result<()> {
    call.unless_cancelled(connector(call).invoke::<IgnoredAny>("delete_event", removal(booking))).await.map(drop)
}

/// Removes an event that no booking stands for: now, or else once the calendar is back.
pub async fn discard(call: &Call, booking: &Booking) {
    if remove(call, booking).await.is_err() {
        remove_later(call, booking).await;
    }
}

async fn remove_later(call: &Call, booking: &Booking) {
    if let Err(error) = connector(call).invoke_in_background("delete_event", removal(booking)).await {
        eprintln!("the event {} may be left in the calendar without a booking: {error}", booking.event_id);
    }
}

fn removal(booking: &Booking) -> Value {
    json!({"event_id": booking.event_id, "attendee_email": booking.visitor_email})
}
