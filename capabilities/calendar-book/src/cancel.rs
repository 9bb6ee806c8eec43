//! `calendar_cancel`, and the owner's `calendar.cancel_booking`.

use capmesh_sdk::{Call, Error, Record, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bookings::{self, Booking, rows};
use crate::{calendar, mail};

#[derive(Deserialize, JsonSchema)]
pub struct Own {
    /// The booking's event. Leave it out if the visitor has only one.
    event_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Any {
    /// As the list of bookings gives it.
    booking_id: String,
}

pub async fn own(call: Call, request: Own) -> Result<Value> {
    let mut record = bookings::chosen(&call, request.event_id.as_deref()).await?;
    if mail::notifies_owner(&call) == Ok(true) {
        calendar::follow(&call, std::slice::from_mut(&mut record)).await;
    }
    let answer = cancel(&call, &record).await?;
    mail::notify_owner(&call, "Cancelled", &record.doc).await;
    Ok(answer)
}

pub async fn any(call: Call, request: Any) -> Result<Value> {
    let mut found = None;
    // The store has no read by id.
    bookings::scan(&call, json!({}), |page| {
        found = found.take().or(page.into_iter().find(|record| record.id == request.booking_id));
    })
    .await?;
    cancel(&call, &found.ok_or_else(|| Error::not_found("There is no such booking."))?).await
}

/// The row goes last: while the calendar is down, the booking stays whole and can be cancelled again.
async fn cancel(call: &Call, record: &Record<Booking>) -> Result<Value> {
    bookings::changing(call, record, async |booking| {
        calendar::remove(call, &booking).await?;
        rows(call).delete_by_id(&record.id).await?;
        Ok(json!({"ok": true, "cancelled": true, "event_id": booking.event_id}))
    })
    .await
}
