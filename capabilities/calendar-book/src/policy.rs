//! When the owner takes meetings. Hours and weekdays are those on the owner's wall clock.

use capmesh_sdk::{Error, Host, OwnerField, Result};
use chrono::{
    DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, SubsecRound, TimeDelta, Utc, Weekday,
};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

/// From `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Span {
    pub start: DateTime<Utc>,
    pub end: DateTime<Utc>,
}

impl Span {
    pub fn lasting(start: DateTime<Utc>, minutes: u16) -> Self {
        Self { start, end: start + TimeDelta::minutes(minutes.into()) }
    }

    pub fn widened(self, by: TimeDelta) -> Self {
        Self { start: self.start - by, end: self.end + by }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

/// Why a time cannot be booked, in the order in which it is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    LeadTime,
    TooFar,
    Weekday,
    Hours,
    Busy,
    JustTaken,
}

impl Obstacle {
    pub fn code(self) -> &'static str {
        match self {
            Self::LeadTime => "lead_time",
            Self::TooFar => "too_far_ahead",
            Self::Weekday => "weekday_not_allowed",
            Self::Hours => "outside_hours",
            Self::Busy => "all_busy",
            Self::JustTaken => "just_taken",
        }
    }
}

#[derive(Deserialize)]
struct Settings {
    working_hours_start: NaiveTime,
    working_hours_end: NaiveTime,
    allowed_weekdays: Vec<String>,
    min_lead_days: u16,
    max_lead_days: u16,
    buffer_min: u16,
}

pub struct Policy {
    pub zone: Tz,
    pub earliest: DateTime<Utc>,
    latest: DateTime<Utc>,
    pub buffer: TimeDelta,
    opens: NaiveTime,
    closes: NaiveTime,
    weekdays: Vec<Weekday>,
}

impl Policy {
    pub async fn load(host: &Host) -> Result<Self> {
        Self::new(host.settings().await?, owner_zone(host).await?, Utc::now().trunc_subsecs(0))
    }

    fn new(settings: Settings, zone: Tz, now: DateTime<Utc>) -> Result<Self> {
        let weekday = |name: &String| {
            let detail = || format!("the setting `allowed_weekdays` holds {name:?}: write mon, tue and so on");
            name.parse().map_err(|_| Error::failed("not_configured", detail()))
        };
        Ok(Self {
            zone,
            earliest: now + TimeDelta::days(settings.min_lead_days.into()),
            latest: now + TimeDelta::days(settings.max_lead_days.into()),
            buffer: TimeDelta::minutes(settings.buffer_min.into()),
            opens: settings.working_hours_start,
            closes: settings.working_hours_end,
            weekdays: settings.allowed_weekdays.iter().map(weekday).collect::<Result<_>>()?,
        })
    }

    pub fn check(&self, slot: Span) -> Result<(), Obstacle> {
        let (start, end) = (self.wall_clock(slot.start), self.wall_clock(slot.end));
        let day = self.working_day(slot.start);
        let (opens, closes) = self.hours(day);
        if slot.start < self.earliest {
            Err(Obstacle::LeadTime)
        } else if slot.start > self.latest {
            Err(Obstacle::TooFar)
        } else if !self.weekdays.contains(&day.weekday()) {
            Err(Obstacle::Weekday)
        } else if start < opens || start >= closes || end > closes {
            Err(Obstacle::Hours)
        } else {
            Ok(())
        }
    }

    /// The date on which the working hours around `time` begin: the day before, in hours that run past midnight.
    pub fn working_day(&self, time: DateTime<Utc>) -> NaiveDate {
        let local = self.wall_clock(time);
        let after_midnight = self.closes <= self.opens && local.time() < self.closes;
        local.date() - TimeDelta::days(after_midnight.into())
    }

    /// The slots that the policy allows on a working day, counted in steps from its start.
    pub fn slots(&self, day: NaiveDate, minutes: u16, step: TimeDelta) -> impl Iterator<Item = Span> {
        let (opens, closes) = self.hours(day);
        std::iter::successors(Some(opens), move |start| Some(*start + step))
            .take_while(move |start| *start < closes)
            .filter_map(|start| start.and_local_timezone(self.zone).earliest())
            .map(move |start| Span::lasting(start.to_utc(), minutes))
            .filter(|slot| self.check(*slot).is_ok())
    }

    pub fn explain(&self, slot: Span, obstacle: Obstacle) -> String {
        let reason = match obstacle {
            Obstacle::LeadTime => format!("is too soon: the earliest start is {}", rfc3339(self.earliest, self.zone)),
            Obstacle::TooFar => format!("is too far ahead: the latest start is {}", rfc3339(self.latest, self.zone)),
            Obstacle::Weekday if self.weekdays.is_empty() => "is refused: no weekday is open".to_owned(),
            Obstacle::Weekday => {
                let days: Vec<_> = self.weekdays.iter().map(Weekday::to_string).collect();
                format!("is not on one of {} in {}", days.join(", "), self.zone)
            }
            Obstacle::Hours => {
                let (opens, closes) = (self.opens.format("%H:%M"), self.closes.format("%H:%M"));
                format!("does not fit between {opens} and {closes} in {}", self.zone)
            }
            Obstacle::Busy => "is not free".to_owned(),
            Obstacle::JustTaken => "has just been taken".to_owned(),
        };
        format!("{} {reason}.", rfc3339(slot.start, self.zone))
    }

    fn hours(&self, day: NaiveDate) -> (NaiveDateTime, NaiveDateTime) {
        (day.and_time(self.opens), day.and_time(self.closes) + TimeDelta::days((self.closes <= self.opens).into()))
    }

    fn wall_clock(&self, time: DateTime<Utc>) -> NaiveDateTime {
        time.with_timezone(&self.zone).naive_local()
    }
}

pub async fn owner_zone(host: &Host) -> Result<Tz> {
    let Some(name) = host.owner(OwnerField::Timezone).await? else { return Ok(Tz::UTC) };
    name.parse().map_err(|_| Error::failed("not_configured", format!("the owner's time zone {name:?} is unknown")))
}

pub fn rfc3339(time: DateTime<Utc>, zone: Tz) -> String {
    time.with_timezone(&zone).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Reads an argument. Calendars keep whole seconds.
pub fn instant(argument: &str, text: &str) -> Result<DateTime<Utc>> {
    DateTime::parse_from_rfc3339(text).map(|time| time.to_utc().trunc_subsecs(0)).map_err(|_| {
        Error::invalid_args(format!(
            "`{argument}` holds {text:?}: write a time with its offset, as in 2030-01-31T10:00:00+01:00"
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(text: &str) -> DateTime<Utc> {
        instant("time", text).unwrap()
    }

    fn policy(zone: Tz, opens: &str, closes: &str, weekdays: &[&str]) -> Result<Policy> {
        let settings = json!({
            "working_hours_start": opens, "working_hours_end": closes, "allowed_weekdays": weekdays,
            "min_lead_days": 1, "max_lead_days": 365, "buffer_min": 0,
        });
        Policy::new(serde_json::from_value(settings).unwrap(), zone, at("2030-01-06T20:00:00Z"))
    }

    #[test]
    fn a_slot_is_judged_on_the_owners_clock() {
        let policy = policy(Tz::Pacific__Auckland, "08:00", "12:00", &["mon", "tue"]).unwrap();
        for (start, expected) in [
            ("2030-01-07T19:59:59Z", Err(Obstacle::LeadTime)),
            ("2030-01-07T20:00:00Z", Ok(())),
            ("2030-01-13T19:00:00Z", Ok(())),
            ("2030-01-15T19:00:00Z", Err(Obstacle::Weekday)),
            ("2030-01-14T07:59:00+13:00", Err(Obstacle::Hours)),
            ("2030-01-14T11:30:00+13:00", Ok(())),
            ("2030-01-14T11:31:00+13:00", Err(Obstacle::Hours)),
            ("2030-01-14T23:45:00+13:00", Err(Obstacle::Hours)),
        ] {
            assert_eq!(policy.check(Span::lasting(at(start), 30)), expected, "{start}");
        }
    }

    #[test]
    fn hours_past_midnight_belong_to_the_day_on_which_they_begin() {
        let policy = policy(Tz::UTC, "22:00", "02:00", &["fri"]).unwrap();
        assert_eq!(policy.check(Span::lasting(at("2030-01-11T23:45:00Z"), 30)), Ok(()));
        assert_eq!(policy.check(Span::lasting(at("2030-01-12T01:30:00Z"), 30)), Ok(()));
        assert_eq!(policy.check(Span::lasting(at("2030-01-12T01:45:00Z"), 30)), Err(Obstacle::Hours));
        assert_eq!(policy.check(Span::lasting(at("2030-01-11T01:00:00Z"), 30)), Err(Obstacle::Weekday));
    }

    #[test]
    fn no_slot_starts_in_the_hour_that_daylight_saving_skips() {
        let policy = policy(Tz::Europe__Berlin, "01:00", "04:00", &["sun"]).unwrap();
        let slots = policy.slots("2030-03-31".parse().unwrap(), 60, TimeDelta::hours(1));
        let starts: Vec<_> = slots.map(|slot| rfc3339(slot.start, policy.zone)).collect();
        assert_eq!(starts, ["2030-03-31T01:00:00+01:00", "2030-03-31T03:00:00+02:00"]);
    }

    #[test]
    fn a_misspelt_weekday_is_named() {
        let error = policy(Tz::UTC, "08:00", "12:00", &["mon", "thr"]).err().unwrap();
        assert!(error.code() == "not_configured" && error.detail().contains("\"thr\""), "{error}");
    }
}
