//! The rows that say whose an event is.

use capmesh_sdk::{Call, Collection, Error, Record, Result, Session};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::calendar;
use crate::lock::Lock;
use crate::policy::{Span, rfc3339};

const PAGE: u32 = 500;

#[derive(Clone, Deserialize, Serialize)]
pub struct Booking {
    /// The subject with its kind, or `conversation:<id>` for an anonymous visitor.
    pub holder: String,
    pub conversation_id: String,
    pub event_id: String,
    pub topic: String,
    #[serde(flatten)]
    pub span: Span,
    pub visitor_name: String,
    pub visitor_email: String,
    pub confirmation_sent: bool,
}

impl Booking {
    /// It has no event yet.
    pub fn new(session: &Session, topic: String, span: Span) -> Self {
        Self {
            holder: holder(session),
            conversation_id: session.conversation_id.clone(),
            event_id: String::new(),
            topic,
            span,
            visitor_name: one_line(&session.visitor_name),
            visitor_email: session.visitor_email.clone(),
            confirmation_sent: false,
        }
    }

    /// For a booking of the session's subject. Several people may share a code or a key, and are told apart by their
    /// address. Under a code, one who gave none is known by the conversation, or by naming the event.
    fn belongs_to(&self, session: &Session, named_event: Option<&str>) -> bool {
        if session.subject_kind == "user" || self.conversation_id == session.conversation_id {
            true
        } else if self.visitor_email.is_empty() {
            session.subject_kind != "code" || named_event == Some(self.event_id.as_str())
        } else {
            self.visitor_email.eq_ignore_ascii_case(&session.visitor_email)
        }
    }

    pub fn visitor(&self) -> String {
        match (self.visitor_name.as_str(), self.visitor_email.as_str()) {
            ("", "") => "a visitor".to_owned(),
            (only, "") | ("", only) => only.to_owned(),
            (name, email) => format!("{name} ({email})"),
        }
    }
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

fn holder(session: &Session) -> String {
    session.subject().unwrap_or_else(|| format!("conversation:{}", session.conversation_id))
}

pub fn rows(call: &Call) -> Collection<'_> {
    call.host().collection("bookings")
}

/// Hands over the matching rows a page at a time, oldest first.
pub async fn scan(call: &Call, filter: Value, mut take: impl FnMut(Vec<Record<Booking>>)) -> Result<()> {
    let mut after = None;
    loop {
        let page = call.unless_cancelled(rows(call).page(filter.clone(), PAGE, after.as_deref())).await?;
        take(page.records);
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}

/// The visitor's bookings, or the one of them that has this event. Never empty. Somebody else's booking looks like
/// one that does not exist.
pub async fn own(call: &Call, event_id: Option<&str>) -> Result<Vec<Record<Booking>>> {
    // Models often send an empty string for an argument that they mean to leave out.
    let event_id = event_id.filter(|id| !id.is_empty());
    let mut found = Vec::new();
    scan(call, json!({"holder": holder(call.session())}), |page| {
        found.extend(page.into_iter().filter(|record| record.doc.belongs_to(call.session(), event_id)));
    })
    .await?;
    if found.is_empty() {
        return Err(Error::not_found(
            "The visitor has no booking. One from an earlier conversation is found by the same mail address, or, if \
             none was given then, by its `event_id`.",
        ));
    }
    let Some(event_id) = event_id else { return Ok(found) };
    match found.iter().position(|record| record.doc.event_id == event_id) {
        Some(index) => Ok(vec![found.swap_remove(index)]),
        None => Err(Error::not_found(format!("The visitor has no such booking. {}", choices(call, found).await))),
    }
}

/// As [`own`], where the call must mean exactly one.
pub async fn chosen(call: &Call, event_id: Option<&str>) -> Result<Record<Booking>> {
    match <[_; 1]>::try_from(own(call, event_id).await?) {
        Ok([only]) => Ok(only),
        Err(several) => Err(Error::invalid_args(format!("Give an `event_id`. {}", choices(call, several).await))),
    }
}

/// A later conversation has no other way to learn the ids.
async fn choices(call: &Call, mut records: Vec<Record<Booking>>) -> String {
    records.reverse();
    records.truncate(20);
    calendar::follow(call, &mut records).await;
    let choice = |Record { doc, .. }: &Record<Booking>| {
        format!("{} ({:?} at {})", doc.event_id, doc.topic, rfc3339(doc.span.start, Tz::UTC))
    };
    format!("Their latest bookings: {}.", records.iter().map(choice).collect::<Vec<_>>().join(", "))
}

/// The row as it is now, unless it is gone or has another event.
pub async fn reread(call: &Call, record: &Record<Booking>) -> Result<Option<Booking>> {
    let found = rows(call).query_records(json!({"event_id": record.doc.event_id})).await?;
    Ok(found.into_iter().find(|other| other.id == record.id).map(|other| other.doc))
}

/// Runs `change` on the current row, while no other call can change it.
pub async fn changing<T, F: Future<Output = Result<T>>>(
    call: &Call,
    record: &Record<Booking>,
    change: impl FnOnce(Booking) -> F,
) -> Result<T> {
    let changed = || Error::conflict("just_changed", "Another request has just moved or cancelled this booking.");
    let lock = Lock::on_booking(call, &record.id).await?;
    let lock = lock.ok_or_else(|| Error::conflict("just_changed", "Another request is changing this booking."))?;
    let result = async { change(reread(call, record).await?.ok_or_else(changed)?).await }.await;
    lock.release(call).await;
    result
}
