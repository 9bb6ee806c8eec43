//! `calendar_book` and `calendar_reschedule`. Both add an event, then store the row, and remove the event if the row
//! fails. A move removes its old event last, so that a failure at any step leaves the meeting in the calendar.

use capmesh_sdk::{Call, Code, Error, Record, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bookings::{self, Booking, one_line, rows};
use crate::lock::{self, Lock};
use crate::policy::{Obstacle, Policy, Span, instant, rfc3339};
use crate::{calendar, mail};

#[derive(Deserialize, JsonSchema)]
pub struct Request {
    /// What the meeting is about, in a few words.
    #[schemars(length(min = 1, max = 200))]
    topic: String,
    #[serde(flatten)]
    wishes: Wishes,
}

#[derive(Deserialize, JsonSchema)]
pub struct Move {
    /// The booking's event. Leave it out if the visitor has only one.
    event_id: Option<String>,
    #[serde(flatten)]
    wishes: Wishes,
}

#[derive(Deserialize, JsonSchema)]
struct Wishes {
    /// The meeting's length in minutes.
    #[schemars(range(min = 15, max = 180))]
    duration_min: u16,
    /// Start times, best first, each with its UTC offset, as in 2030-01-31T10:00:00+01:00.
    #[schemars(length(min = 1, max = 20), inner(length(max = 64)))]
    preferred_times: Vec<String>,
}

impl Wishes {
    fn slots(&self) -> Result<Vec<Span>> {
        let slot = |start: &String| Ok(Span::lasting(instant("preferred_times", start)?, self.duration_min));
        self.preferred_times.iter().map(slot).collect()
    }
}

pub async fn book(call: Call, request: Request) -> Result<Value> {
    let (topic, slots) = (one_line(&request.topic), request.wishes.slots()?);
    if topic.is_empty() {
        return Err(Error::invalid_args("`topic` is blank"));
    }
    let policy = Policy::load(call.host()).await?;
    let (slot, lock) = reserve(&call, &policy, &slots, None).await?;
    let stored = create(&call, &policy, Booking::new(call.session(), topic, slot)).await;
    lock.release(&call).await;
    let booking = stored?;
    mail::notify_owner(&call, "Booked", &booking).await;
    Ok(receipt(&booking, &policy))
}

async fn create(call: &Call, policy: &Policy, mut booking: Booking) -> Result<Booking> {
    calendar::add(call, &mut booking, policy.zone).await?;
    let Err(error) = rows(call).insert(&booking).await else { return Ok(booking) };
    calendar::discard(call, &booking).await;
    if error.code == Code::Unavailable {
        // Only the answer may have been lost. A row that stays all the same can still be cancelled.
        let _ = rows(call).delete(json!({"event_id": booking.event_id})).await;
    }
    Err(error.into())
}

pub async fn reschedule(call: Call, request: Move) -> Result<Value> {
    let slots = request.wishes.slots()?;
    let record = bookings::chosen(&call, request.event_id.as_deref()).await?;
    let policy = Policy::load(call.host()).await?;
    let booking = bookings::changing(&call, &record, async |old| {
        let (slot, lock) = reserve(&call, &policy, &slots, Some(&old.event_id)).await?;
        let stored = replace(&call, &policy, &record.id, &old, slot).await;
        lock.release(&call).await;
        stored
    })
    .await?;
    mail::notify_owner(&call, "Moved", &booking).await;
    Ok(receipt(&booking, &policy))
}

/// Updates the row in place, since a spent allowance admits no new one.
async fn replace(call: &Call, policy: &Policy, id: &str, old: &Booking, span: Span) -> Result<Booking> {
    let mut new = Record { id: id.to_owned(), doc: Booking { span, confirmation_sent: false, ..old.clone() } };
    calendar::add(call, &mut new.doc, policy.zone).await?;
    let failure = match rows(call).update(id, &new.doc).await {
        Ok(true) => None,
        Ok(false) => Some(Error::not_found("The booking is gone.")),
        Err(error) => match bookings::reread(call, &new).await {
            // Only the answer was lost.
            Ok(Some(_)) => None,
            Ok(None) => Some(error.into()),
            Err(_) => {
                eprintln!(
                    "the events {} and {} both stay: the booking has one of them",
                    old.event_id, new.doc.event_id
                );
                return Err(error.into());
            }
        },
    };
    calendar::discard(call, if failure.is_some() { &new.doc } else { old }).await;
    failure.map_or(Ok(new.doc), Err)
}

/// Finds the first slot that fits, and locks it. `moving` is an event that does not count as busy.
async fn reserve(call: &Call, policy: &Policy, slots: &[Span], moving: Option<&str>) -> Result<(Span, Lock)> {
    let deadline = lock::deadline();
    let mut refused = Vec::new();
    for &slot in slots {
        if let Err(obstacle) = policy.check(slot) {
            refused.push((slot, obstacle));
            continue;
        }
        let Some(lock) = Lock::on_slot(call, slot, policy.buffer, deadline).await? else {
            refused.push((slot, Obstacle::JustTaken));
            continue;
        };
        // Only a look under the lock is sure to see what the previous holder booked.
        let needed = slot.widened(policy.buffer);
        let blocks = |event: &calendar::Busy| {
            event.span.overlaps(needed) && (moving.is_none() || event.event_id.as_deref() != moving)
        };
        let taken = calendar::busy(call, needed).await.map(|busy| busy.iter().any(blocks));
        if taken == Ok(false) {
            return Ok((slot, lock));
        }
        refused.push((slot, if lock.contended { Obstacle::JustTaken } else { Obstacle::Busy }));
        lock.release(call).await;
        taken?;
    }
    let Some(furthest) = refused.iter().map(|(_, obstacle)| *obstacle).max() else {
        return Err(Error::invalid_args("`preferred_times` is empty"));
    };
    let reasons: Vec<_> = refused.into_iter().map(|(slot, obstacle)| policy.explain(slot, obstacle)).collect();
    Err(Error::conflict(furthest.code(), reasons.join(" ")))
}

fn receipt(booking: &Booking, policy: &Policy) -> Value {
    json!({
        "ok": true,
        "event_id": booking.event_id,
        "start": rfc3339(booking.span.start, policy.zone),
        "end": rfc3339(booking.span.end, policy.zone),
        "invited_email": booking.visitor_email,
        "topic": booking.topic,
    })
}
