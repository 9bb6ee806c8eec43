//! Wall-clock times: which ones a recurrence rule yields, and which instants they mean.

use std::{rc::Rc, time::Instant};

use calcard::{
    common::{PartialDateTime, timezone::Tz as NamedZone},
    icalendar::{
        ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarEntry, ICalendarProperty as Property,
        ICalendarRecurrenceRule, ICalendarValue,
    },
};
use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};

/// For one rule, from its start to the end of the window.
const MAX_REPETITIONS: usize = 100_000;
/// calcard lists every time of a rule's period, which may be a year, before any limit applies.
const MAX_TIMES_A_DAY: usize = 24 * 60;

/// How far rules are followed, and how long that may take. Anyone can send the owner an invitation.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub horizon: NaiveDateTime,
    pub deadline: Instant,
}

#[derive(Clone)]
pub enum Zone {
    Named(NamedZone),
    /// From the file's own VTIMEZONE, in order: the instant of each change, and the offset from then on.
    Defined(Rc<[(NaiveDateTime, TimeDelta)]>),
}

impl Zone {
    /// The zone that a TZID means. Any name but IANA's is only a guess, so the file's own definition comes before it.
    pub fn find(calendar: &ICalendar, id: &str, bounds: Bounds) -> Result<Self, String> {
        if let Ok(zone) = id.parse() {
            return Ok(Self::Named(NamedZone::Tz(zone)));
        }
        let has_id = |zone: &&ICalendarComponent| value(zone, &Property::Tzid).and_then(|id| id.as_text()) == Some(id);
        let parts = calendar.timezones().filter(has_id).flat_map(|zone| &zone.component_ids);
        let mut changes = Vec::new();
        for observance in parts.filter_map(|part| calendar.component_by_id(*part)) {
            let wrong = || format!("the time zone {id} cannot be read");
            changes.extend(changes_of(observance, bounds).ok_or_else(wrong)?);
        }
        changes.sort();
        if changes.is_empty() {
            let guessed = calendar.build_tz_resolver().resolve(id);
            guessed.map(Self::Named).ok_or_else(|| format!("the time zone {id} is unknown"))
        } else {
            Ok(Self::Defined(changes.into()))
        }
    }

    pub fn wall_clock(&self, instant: DateTime<Utc>) -> NaiveDateTime {
        instant.naive_utc() + self.offset_at(instant.naive_utc())
    }

    /// As RFC 5545 has it: a repeated time is the first of the two, and a skipped one keeps the offset before the gap.
    pub fn instant(&self, wall_clock: NaiveDateTime) -> DateTime<Utc> {
        let [before, after] = [-1, 1].map(|days| self.offset_at(wall_clock + TimeDelta::days(days)));
        let fits = |offset: &TimeDelta| self.offset_at(wall_clock - *offset) == *offset;
        (wall_clock - [before, after].into_iter().find(fits).unwrap_or(before)).and_utc()
    }

    fn offset_at(&self, utc: NaiveDateTime) -> TimeDelta {
        match self {
            Self::Named(zone) => TimeDelta::seconds(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc().into()),
            Self::Defined(changes) => changes[changes.partition_point(|(at, _)| *at <= utc).saturating_sub(1)].1,
        }
    }
}

fn changes_of(observance: &ICalendarComponent, bounds: Bounds) -> Option<Vec<(NaiveDateTime, TimeDelta)>> {
    let field = |name| value(observance, name)?.as_partial_date_time();
    let offset = |name| {
        let offset: &PartialDateTime = field(name)?;
        let minutes = i64::from(offset.tz_hour?) * 60 + i64::from(offset.tz_minute.unwrap_or(0));
        Some(TimeDelta::minutes(if offset.tz_minus { -minutes } else { minutes }))
    };
    let (from, to) = (offset(&Property::Tzoffsetfrom)?, offset(&Property::Tzoffsetto)?);
    let first = field(&Property::Dtstart)?.to_date_time()?.date_time;
    let mut onsets = vec![first];
    for entry in observance.properties(&Property::Rrule) {
        onsets.extend(repetitions(entry, first, &Zone::Defined([(first, from)].into()), bounds).ok()?);
    }
    for date in observance.properties(&Property::Rdate).flat_map(|entry| &entry.values) {
        onsets.push(date.as_partial_date_time()?.to_date_time()?.date_time);
    }
    Some(onsets.into_iter().map(|onset| (onset - from, to)).collect())
}

fn value<'a>(component: &'a ICalendarComponent, name: &Property) -> Option<&'a ICalendarValue> {
    component.property(name)?.values.first()
}

/// The wall-clock starts that an RRULE yields up to the horizon.
///
/// calcard gets the rule alone and without a zone. Given a whole event, it compares a UTC `UNTIL` with local times, and
/// misses an override whose `SEQUENCE` differs from that of its series.
pub fn repetitions(
    entry: &ICalendarEntry,
    first: NaiveDateTime,
    zone: &Zone,
    bounds: Bounds,
) -> Result<Vec<NaiveDateTime>, String> {
    let unreadable = || "its RRULE cannot be read".to_owned();
    let Some(ICalendarValue::RecurrenceRule(rule)) = entry.values.first() else { return Err(unreadable()) };
    if rule.interval == Some(0) || rule.rscale.as_ref().is_some_and(|scale| *scale != Default::default()) {
        return Err(unreadable());
    }
    let times_a_day = [&rule.byhour, &rule.byminute, &rule.bysecond].map(|list| list.len().max(1));
    if times_a_day.into_iter().fold(1, usize::saturating_mul) > MAX_TIMES_A_DAY {
        return Err(format!("it repeats more than {MAX_TIMES_A_DAY} times a day"));
    }
    if Instant::now() >= bounds.deadline {
        return Err("the calendar's rules take too long to follow".into());
    }
    let mut last = bounds.horizon;
    if let Some(until) = &rule.until {
        let parsed = until.to_date_time().ok_or_else(unreadable)?;
        last = last.min(match parsed.offset {
            Some(offset) => zone.wall_clock((parsed.date_time - offset).and_utc()),
            None if until.has_time() => parsed.date_time,
            None => parsed.date_time + TimeDelta::days(1) - TimeDelta::seconds(1),
        });
    }
    if last < first {
        return Ok(Vec::new());
    }
    let floating = |time: NaiveDateTime| PartialDateTime::from_naive_timestamp(time.and_utc().timestamp());
    let mut event = ICalendarComponent::new(ICalendarComponentType::VEvent);
    event.add_property(Property::Dtstart, floating(first));
    event.add_property(Property::Rrule, ICalendarRecurrenceRule { until: Some(floating(last)), ..(**rule).clone() });
    let expanded = ICalendar { components: vec![event] }.expand_dates(NamedZone::Floating, MAX_REPETITIONS + 1);
    if !expanded.errors.is_empty() {
        return Err(unreadable());
    }
    if expanded.events.len() > MAX_REPETITIONS {
        return Err(format!("it repeats more than {MAX_REPETITIONS} times"));
    }
    Ok(expanded.events.iter().map(|each| each.start.naive_local()).collect())
}
