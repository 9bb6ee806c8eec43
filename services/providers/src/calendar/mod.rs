//! A tenant's calendar, on a CalDAV server or in our own database.

mod builtin;
mod caldav;
mod discovery;
mod occurrences;
mod zones;

use chrono::{DateTime, Datelike, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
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

pub struct Calendar<'a> {
    providers: &'a Providers,
    tenant: &'a str,
    /// `None` for the built-in calendar.
    remote: Option<caldav::Collection<'a>>,
}

impl<'a> Calendar<'a> {
    pub async fn open(providers: &'a Providers, tenant: &'a str) -> Result<Self, Fault> {
        let remote = match connectors::open(providers, tenant, CALENDAR).await? {
            (Account::CalDav(account), connector) => {
                let url = connector.location.parse().map_err(Fault::outage)?;
                Some(caldav::Collection { guard: &providers.guard, account, url })
            }
            (Account::Builtin, _) => None,
            _ => return Err(Fault::NotConfigured("the calendar connector is of another kind".into())),
        };
        Ok(Self { providers, tenant, remote })
    }

    pub async fn busy(&self, window: Window) -> Result<Vec<Busy>, Fault> {
        check_span(("time_min", window.time_min), ("time_max", window.time_max))?;
        let mut busy = match &self.remote {
            Some(collection) => collection.busy(window, self.owner_zone().await?).await?,
            None => builtin::busy(&self.providers.pool, self.tenant, window).await?,
        };
        at_most("the window", busy.len(), MAX_BUSY, "events")?;
        busy.sort();
        Ok(busy)
    }

    pub async fn insert(&self, event: &Event) -> Result<(), Fault> {
        match &self.remote {
            Some(collection) => collection.insert(event, self.providers.owner(self.tenant).await?.email()).await,
            None => builtin::insert(self.providers, self.tenant, event).await,
        }
    }

    pub async fn delete(&self, id: &EventId) -> Result<(), Fault> {
        match &self.remote {
            Some(collection) => collection.delete(id).await,
            None => builtin::delete(&self.providers.pool, self.tenant, id).await,
        }
    }

    /// Whether an event with this id and these times is there.
    pub async fn holds(&self, event: &Event) -> Result<bool, Fault> {
        let wanted = Busy { start: event.start, end: event.end, event_id: event.event_id.0.clone() };
        Ok(self.busy(Window { time_min: event.start, time_max: event.end }).await?.contains(&wanted))
    }

    async fn owner_zone(&self) -> Result<Tz, Fault> {
        match self.providers.owner(self.tenant).await?.timezone() {
            "" => Ok(Tz::UTC),
            name => name.parse().map_err(|_| Fault::NotConfigured(format!("the owner's time zone {name} is unknown"))),
        }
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
