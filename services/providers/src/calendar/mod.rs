//! A tenant's calendar, on a CalDAV server or in our own database.

pub mod attempts;
mod builtin;
mod caldav;
mod dav;
mod discovery;
mod occurrences;
mod zones;

use std::collections::HashSet;

use capmesh_platform::identity::Scope;
use chrono::{DateTime, Datelike, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
pub use dav::Dav;
pub use discovery::discover;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use uuid::Uuid;

use crate::{
    Providers,
    connectors::{self, CALENDAR, account::Account},
    fault::{Fault, at_most},
    mail,
};

pub const INSERT: &str = "events.insert";
pub const DELETE: &str = "events.delete";

const MAX_SPAN_DAYS: i64 = 400;
const MAX_BUSY: usize = 20_000;
const MAX_SUMMARY_BYTES: usize = 4 << 10;
const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

/// The id of an event made through capmesh. It is safe in a URL and in iCalendar as it is.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct EventId(String);

impl EventId {
    fn mint() -> Self {
        Self(Uuid::new_v4().to_string())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for EventId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if (1..=128).contains(&id.len()) && id.bytes().all(plain) {
            return Ok(Self(id));
        }
        Err("must be the id of an event made through capmesh: 1 to 128 of A-Z a-z 0-9 _ -")
    }
}

#[derive(Deserialize, Serialize)]
pub struct Event {
    #[serde(default = "EventId::mint")]
    pub event_id: EventId,
    #[serde(default)]
    summary: String,
    #[serde(default)]
    description: String,
    #[serde(deserialize_with = "instant")]
    start: DateTime<Utc>,
    #[serde(deserialize_with = "instant")]
    end: DateTime<Utc>,
    #[serde(default)]
    visitor_email: String,
}

impl Event {
    pub fn checked(mut self) -> Result<Self, Fault> {
        // iCalendar has no fractions of a second, and no way to write control characters.
        (self.start, self.end) = (self.start.trunc_subsecs(0), self.end.trunc_subsecs(0));
        self.summary = self.summary.replace(char::is_control, " ");
        self.description = self.description.replace(|c: char| c.is_control() && !"\n\t".contains(c), "");
        check_span(("start", self.start), ("end", self.end))?;
        at_most("summary", self.summary.len(), MAX_SUMMARY_BYTES, "bytes")?;
        at_most("description", self.description.len(), MAX_DESCRIPTION_BYTES, "bytes")?;
        if !self.visitor_email.is_empty() {
            self.visitor_email = mail::address("visitor_email", &self.visitor_email)?.to_string();
        }
        Ok(self)
    }

    fn taken(&self) -> Fault {
        Fault::Conflict(format!("the calendar already has an event with the id {}", self.event_id.0))
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct Window {
    #[serde(deserialize_with = "instant")]
    time_min: DateTime<Utc>,
    #[serde(deserialize_with = "instant")]
    time_max: DateTime<Utc>,
}

/// One occurrence of an event, whole even where it reaches past the window.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, sqlx::FromRow)]
pub struct Busy {
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    event_id: String,
}

enum Insertion {
    Known(Result<(), Fault>),
    /// The event may be stored, now or later.
    Unknown(Fault),
}

pub struct Calendar<'a> {
    providers: &'a Providers,
    tenant: &'a Scope,
    /// `None` for the built-in calendar.
    remote: Option<caldav::Collection<'a>>,
}

impl<'a> Calendar<'a> {
    pub async fn open(providers: &'a Providers, tenant: &'a Scope) -> Result<Self, Fault> {
        let remote = match connectors::open(providers, tenant, CALENDAR).await? {
            (Account::CalDav(account), connector) => {
                let url = connector.location.parse().map_err(Fault::outage)?;
                Some(caldav::Collection { providers, tenant, account, url })
            }
            (Account::Builtin, _) => None,
            _ => return Err(Fault::NotConfigured("the calendar connector is of another kind".into())),
        };
        Ok(Self { providers, tenant, remote })
    }

    pub async fn busy(&self, window: Window) -> Result<Vec<Busy>, Fault> {
        check_span(("time_min", window.time_min), ("time_max", window.time_max))?;
        let mut busy = builtin::busy(&self.providers.pool, self.tenant, window, self.location()).await?;
        if let Some(collection) = &self.remote {
            let found = collection.busy(window, self.owner().await?).await?;
            // The same calendar may have been connected again under another URL.
            let ids: HashSet<_> = found.iter().map(|event| &event.event_id).collect();
            busy.retain(|event| !ids.contains(&event.event_id));
            busy.extend(found);
        }
        at_most("the window", busy.len(), MAX_BUSY, "events")?;
        busy.sort();
        Ok(busy)
    }

    pub async fn insert(&self, event: &Event) -> Result<(), Fault> {
        let pool = &self.providers.pool;
        let attempt = attempts::begin(pool, self.tenant, &event.event_id).await?;
        let insertion = match &self.remote {
            Some(collection) => match self.providers.owner(self.tenant).await {
                Ok(owner) => collection.insert(event, owner.email()).await,
                Err(status) => Insertion::Known(Err(status.into())),
            },
            None => Insertion::Known(builtin::insert(self.providers, self.tenant, event).await),
        };
        match insertion {
            Insertion::Unknown(fault) => Err(fault),
            Insertion::Known(outcome) => {
                if outcome.is_ok() {
                    self.remember(event).await?;
                }
                attempts::end(pool, attempt, outcome.is_ok()).await?;
                outcome
            }
        }
    }

    /// Fails, so that it is tried again, for as long as an insert may still bring the event back.
    pub async fn delete(&self, id: &EventId) -> Result<(), Fault> {
        let pool = &self.providers.pool;
        // Read first: an insert that ends after this may have come after the deletion.
        let mut open = attempts::open(pool, self.tenant, id).await?;
        let remote = match &self.remote {
            Some(collection) => Some(collection.delete(id).await?),
            None => None,
        };
        let local = builtin::delete(pool, self.tenant, id).await?;
        if remote.unwrap_or(local)
            && let Some(arrived) = open.pop()
        {
            attempts::end(pool, arrived, false).await?;
        }
        if open.is_empty() {
            return Ok(());
        }
        Err(Fault::Unavailable("the event is not there, but an unanswered insert may still store it".into()))
    }

    /// Whether an event with this id and these times is there. If so, it counts as inserted.
    pub async fn adopt(&self, event: &Event) -> Result<bool, Fault> {
        let wanted = Busy { start: event.start, end: event.end, event_id: event.event_id.0.clone() };
        let is_there = self.busy(Window { time_min: event.start, time_max: event.end }).await?.contains(&wanted);
        if is_there {
            self.remember(event).await?;
        }
        Ok(is_there)
    }

    async fn remember(&self, event: &Event) -> sqlx::Result<()> {
        let Some(location) = self.location() else { return Ok(()) };
        builtin::remember(&self.providers.pool, self.tenant, event, location).await
    }

    fn location(&self) -> Option<&str> {
        self.remote.as_ref().map(|collection| collection.url.as_str())
    }

    async fn owner(&self) -> Result<occurrences::Owner, Fault> {
        let owner = self.providers.owner(self.tenant).await?;
        let zone = match owner.timezone() {
            "" => Tz::UTC,
            name => {
                name.parse().map_err(|_| Fault::NotConfigured(format!("the owner's time zone {name} is unknown")))?
            }
        };
        Ok(occurrences::Owner { zone, addresses: vec![owner.email().into()] })
    }
}

fn check_span((first, start): (&str, DateTime<Utc>), (last, end): (&str, DateTime<Utc>)) -> Result<(), Fault> {
    if start < end && end - start <= TimeDelta::days(MAX_SPAN_DAYS) {
        return Ok(());
    }
    Err(Fault::Invalid(format!("{last} must be after {first}, by at most {MAX_SPAN_DAYS} days")))
}

fn instant<'de, D: Deserializer<'de>>(input: D) -> Result<DateTime<Utc>, D::Error> {
    let time = DateTime::parse_from_rfc3339(&String::deserialize(input)?).ok();
    let time = time.filter(|time| (1900..9000).contains(&time.year())).map(|time| time.to_utc());
    time.ok_or_else(|| Error::custom("must be a time with its offset, such as 2030-05-06T10:00:00+02:00"))
}
