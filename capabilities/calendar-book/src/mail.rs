//! Mail about a booking: the visitor's `send_confirmation`, and the owner's notices. All of it is plain text.

use capmesh_sdk::{Call, Error, OwnerField, Result};
use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::bookings::{self, Booking, rows};
use crate::calendar;
use crate::policy::owner_zone;

#[derive(Deserialize, JsonSchema)]
pub struct Request {
    /// The visitor's time zone, such as America/New_York. The default is the owner's.
    #[schemars(length(max = 64))]
    tz: Option<String>,
    /// The booking's event. The default is the latest booking that has had no confirmation.
    event_id: Option<String>,
}

pub async fn confirm(call: Call, request: Request) -> Result<Value> {
    let zone = match request.tz.filter(|name| !name.is_empty()) {
        Some(name) => name.parse().map_err(|_| {
            Error::invalid_args(format!("`tz` holds {name:?}: write a time zone's name, such as America/New_York"))
        })?,
        None => owner_zone(call.host()).await?,
    };
    let to = &call.session().visitor_email;
    if to.is_empty() {
        return Err(Error::conflict("no_visitor_email", "The visitor has given no mail address."));
    }
    let mut own = bookings::own(&call, request.event_id.as_deref()).await?;
    // A confirmation goes only to the address that the booking was made under.
    own.retain(|record| record.doc.visitor_email.is_empty() || record.doc.visitor_email.eq_ignore_ascii_case(to));
    let record = own.iter().max_by_key(|record| !record.doc.confirmation_sent);
    let record = record.ok_or_else(|| Error::not_found("No booking was made under this visitor's address."))?;
    let host = call.host().owner(OwnerField::FullName).await?.map(|name| format!(" with {name}")).unwrap_or_default();

    bookings::changing(&call, record, async |booking| {
        let gone = || Error::conflict("not_in_calendar", "The meeting is no longer in the owner's calendar.");
        let span = calendar::time_of(&call, &booking).await?.ok_or_else(gone)?;
        let booking = Booking { confirmation_sent: booking.confirmation_sent && span == booking.span, span, ..booking };
        if booking.confirmation_sent {
            return Err(Error::conflict("already_sent", "The confirmation has been sent already."));
        }
        let body = format!("Your meeting{host} is confirmed.\n\n{}", details(&booking, zone));
        let message = json!({"to": to, "subject": format!("Confirmed: {}", booking.topic), "body": body});
        // Marked first, so that a failure in between cannot lead to a second mail.
        rows(&call).update(&record.id, Booking { confirmation_sent: true, ..booking.clone() }).await?;
        let sent = call.unless_cancelled(call.host().connector("mail").invoke::<IgnoredAny>("send", message)).await;
        // The mail of a cancelled call is probably on its way.
        if sent.is_err() && !call.is_cancelled() {
            rows(&call).update(&record.id, &booking).await?;
        }
        sent.map(|_| json!({"ok": true}))
    })
    .await
}

pub fn notifies_owner(call: &Call) -> Result<bool> {
    #[derive(Deserialize)]
    struct RoleSettings {
        notify_owner: bool,
    }
    Ok(call.session().role_settings::<RoleSettings>()?.notify_owner)
}

/// Mails the owner, if the session's role asks for it. The change stands whether or not this works.
pub async fn notify_owner(call: &Call, change: &str, booking: &Booking) {
    let queued = async {
        if !notifies_owner(call)? {
            return Ok(());
        }
        let to = call.host().owner(OwnerField::Email).await?;
        let to = to.ok_or_else(|| Error::failed("not_configured", "the owner has no mail address"))?;
        let body = format!("{}Who: {}\n", details(booking, owner_zone(call.host()).await?), booking.visitor());
        let message = json!({"to": to, "subject": format!("{change}: {}", booking.topic), "body": body});
        Ok::<_, Error>(call.host().connector("mail").invoke_in_background("send", message).await?)
    };
    if let Err(error) = queued.await {
        eprintln!("the owner was not notified about the event {}: {error}", booking.event_id);
    }
}

fn details(booking: &Booking, zone: Tz) -> String {
    let start = booking.span.start.with_timezone(&zone).format("%A, %-d %B %Y, %H:%M");
    let end = booking.span.end.with_timezone(&zone).format("%H:%M");
    format!("What: {}\nWhen: {start} to {end} ({zone})\n", booking.topic)
}
