//! The owner's `bookings.list`.

use capmesh_sdk::{Call, Record, Result};
use chrono::Utc;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bookings::{self, Booking};
use crate::calendar;
use crate::policy::{owner_zone, rfc3339};

#[derive(Deserialize, JsonSchema)]
pub struct Request {
    #[serde(default = "fifty")]
    #[schemars(range(min = 1, max = 1000))]
    limit: usize,
}

fn fifty() -> usize {
    50
}

pub async fn list(call: Call, request: Request) -> Result<Value> {
    let (zone, now) = (owner_zone(call.host()).await?, Utc::now());
    let (mut nearest, mut total) = (Vec::new(), 0);
    let nearness = |Record { doc, .. }: &Record<Booking>| (doc.span.end < now, (doc.span.start - now).abs());
    bookings::scan(&call, json!({}), |page| {
        total += page.len();
        nearest.extend(page);
        nearest.sort_by_key(nearness);
        nearest.truncate(request.limit);
    })
    .await?;
    calendar::follow(&call, &mut nearest).await;
    nearest.sort_by_key(nearness);
    let row = |Record { id, doc }: Record<Booking>| {
        json!({
            "booking_id": id,
            "event_id": doc.event_id,
            "topic": doc.topic,
            "start": rfc3339(doc.span.start, zone),
            "end": rfc3339(doc.span.end, zone),
            "booked_by": doc.holder,
            "visitor_name": doc.visitor_name,
            "visitor_email": doc.visitor_email,
        })
    };
    Ok(json!({"ok": true, "bookings": nearest.into_iter().map(row).collect::<Value>(), "total": total}))
}
