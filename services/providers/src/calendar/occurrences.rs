//! When the events of one iCalendar resource make their owner busy. What cannot be read is an error, never free time.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    time::Instant,
};

use calcard::{
    common::{PartialDateTime, timezone::Tz as NamedZone},
    icalendar::{
        ICalendar, ICalendarComponent, ICalendarDuration, ICalendarEntry, ICalendarParameterName, ICalendarPeriod,
        ICalendarProperty as Property, ICalendarStatus, ICalendarTransparency, ICalendarValue,
    },
};
use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;

use super::{
    Window,
    zones::{Bounds, Zone, repetitions},
};

type Span = (DateTime<Utc>, DateTime<Utc>);

/// Keeps every sum of a time and a duration far inside what chrono can hold.
const MAX_DURATION_SECONDS: i64 = 10_000 * 366 * 86_400;

/// Whose calendar it is.
pub struct Owner {
    pub zone: Tz,
    /// Those under which an invitation may name them.
    pub addresses: Vec<String>,
}

pub fn occurrences(text: &str, window: Window, owner: &Owner, deadline: Instant) -> Result<Vec<Span>, String> {
    let calendar = ICalendar::parse(text.trim_start()).map_err(|_| "it is not iCalendar")?;
    // Past the window's end in every zone.
    let bounds = Bounds { horizon: window.time_max.naive_utc() + TimeDelta::days(2), deadline };
    let reader = Reader {
        calendar: &calendar,
        owner,
        owner_zone: Zone::Named(NamedZone::Tz(owner.zone)),
        bounds,
        zones: RefCell::default(),
    };
    let events: Vec<_> = calendar.components.iter().filter(|each| each.component_type.is_event()).collect();
    let (overrides, series): (Vec<_>, Vec<_>) = events.into_iter().partition(|event| event.is_recurrence_override());
    let mut spans = Vec::new();
    for event in overrides.iter().filter(|event| owner.is_busy_in(event)) {
        let (start, length) = reader.timing(event)?;
        spans.push(length.span(start.wall_clock, &start.zone));
    }
    for event in series {
        let own: Vec<_> = overrides.iter().copied().filter(|each| each.uid() == event.uid()).collect();
        if owner.is_busy_in(event) || own.iter().any(|each| owner.is_busy_in(each)) {
            spans.extend(reader.series(event, &own)?);
        }
    }
    spans.retain(|(start, end)| *start < window.time_max && *end > window.time_min && start < end);
    Ok(spans)
}

impl Owner {
    fn is_busy_in(&self, event: &ICalendarComponent) -> bool {
        let is_own_refusal = |attendee: &ICalendarEntry| {
            let answer = attendee.parameter(&ICalendarParameterName::Partstat).and_then(|answer| answer.as_text());
            let is_own = |address: &str| self.addresses.iter().any(|own| own.eq_ignore_ascii_case(address));
            answer == Some("DECLINED") && attendee.calendar_address().is_some_and(is_own)
        };
        event.status() != Some(&ICalendarStatus::Cancelled)
            && event.transparency() != Some(&ICalendarTransparency::Transparent)
            && !event.properties(&Property::Attendee).any(is_own_refusal)
    }
}

struct Reader<'a> {
    calendar: &'a ICalendar,
    owner: &'a Owner,
    /// The zone of all-day and floating events.
    owner_zone: Zone,
    bounds: Bounds,
    /// By TZID, since a definition is dear to follow and every date names it.
    zones: RefCell<HashMap<String, Zone>>,
}

struct Time {
    wall_clock: NaiveDateTime,
    zone: Zone,
    all_day: bool,
}

impl Time {
    fn instant(&self) -> DateTime<Utc> {
        self.zone.instant(self.wall_clock)
    }
}

/// Days follow the wall clock, so an all-day event lasts 25 hours when summer time ends.
#[derive(Clone, Copy, Default)]
struct Length {
    days: TimeDelta,
    exact: TimeDelta,
}

impl Length {
    fn between(start: &Time, end: &Time) -> Result<Self, String> {
        if end.instant() < start.instant() {
            Err("it ends before it starts".into())
        } else if start.all_day && end.all_day {
            // Some clients write a one-day event with the same date twice.
            Ok(Self { days: (end.wall_clock - start.wall_clock).max(TimeDelta::days(1)), ..Self::default() })
        } else {
            Ok(Self { exact: end.instant() - start.instant(), ..Self::default() })
        }
    }

    fn of(duration: &ICalendarDuration) -> Result<Self, String> {
        if !(0..MAX_DURATION_SECONDS).contains(&duration.as_seconds()) {
            return Err("its DURATION is out of range".into());
        }
        let days = TimeDelta::weeks(duration.weeks.into()) + TimeDelta::days(duration.days.into());
        Ok(Self { days, exact: TimeDelta::seconds(duration.as_seconds()) - days })
    }

    fn span(self, start: NaiveDateTime, zone: &Zone) -> Span {
        (zone.instant(start), zone.instant(start + self.days) + self.exact)
    }
}

/// An override with `RANGE=THISANDFUTURE`: later occurrences move and last as it does.
struct Onward {
    shift: TimeDelta,
    length: Length,
    blocks_time: bool,
}

impl Reader<'_> {
    fn series(&self, event: &ICalendarComponent, overrides: &[&ICalendarComponent]) -> Result<Vec<Span>, String> {
        let (first, length) = self.timing(event)?;
        let zone = &first.zone;
        // Occurrences are told apart by their start on the series' own clock, and all-day ones by their date.
        let key = |time: Time| match (first.all_day, time.all_day) {
            (true, true) => time.wall_clock,
            (true, false) if time.wall_clock.time() == first.wall_clock.time() => time.wall_clock,
            (false, true) => time.wall_clock.date().and_time(first.wall_clock.time()),
            _ => zone.wall_clock(time.instant()),
        };
        let (mut removed, mut onward) = (HashSet::new(), BTreeMap::new());
        for entry in event.properties(&Property::Exdate) {
            for value in &entry.values {
                removed.insert(key(self.time(entry, value.as_partial_date_time(), zone)?));
            }
        }
        for each in overrides {
            let Some(entry) = each.property(&Property::RecurrenceId) else { continue };
            let replaced = key(self.first_time(entry, zone)?);
            removed.insert(replaced);
            if entry.has_parameter(&ICalendarParameterName::Range) {
                let (start, length) = self.timing(each)?;
                let shift = zone.wall_clock(start.instant()) - replaced;
                onward.insert(replaced, Onward { shift, length, blocks_time: self.owner.is_busy_in(each) });
            }
        }
        let earliest_shift = onward.values().map(|each| each.shift).min().unwrap_or_default().min(TimeDelta::zero());
        let bounds = Bounds { horizon: self.bounds.horizon - earliest_shift, ..self.bounds };
        let mut starts = BTreeMap::from([(first.wall_clock, length)]);
        for entry in event.properties(&Property::Rrule) {
            let repeated = repetitions(entry, first.wall_clock, zone, bounds)?;
            starts.extend(repeated.into_iter().map(|start| (start, length)));
        }
        for entry in event.properties(&Property::Rdate) {
            for value in &entry.values {
                let (start, own_length) = self.extra_date(entry, value, zone)?;
                starts.insert(key(start), own_length.unwrap_or(length));
            }
        }
        // A start that summer time skips is named by the time that the clock shows instead.
        starts.retain(|start, _| !removed.contains(start) && !removed.contains(&zone.wall_clock(zone.instant(*start))));
        let spans = starts.into_iter().filter_map(|(start, length)| match onward.range(..start).next_back() {
            Some((_, change)) => change.blocks_time.then(|| change.length.span(start + change.shift, zone)),
            None => self.owner.is_busy_in(event).then(|| length.span(start, zone)),
        });
        Ok(spans.collect())
    }

    fn timing(&self, event: &ICalendarComponent) -> Result<(Time, Length), String> {
        let start = event.property(&Property::Dtstart).or(event.property(&Property::RecurrenceId));
        let start = self.first_time(start.ok_or("it has no DTSTART")?, &self.owner_zone)?;
        let length = match (event.property(&Property::Dtend), event.property(&Property::Duration)) {
            (Some(end), _) => Length::between(&start, &self.first_time(end, &start.zone)?)?,
            (None, Some(entry)) => match entry.values.first() {
                Some(ICalendarValue::Duration(duration)) => Length::of(duration)?,
                _ => return Err("its DURATION cannot be read".into()),
            },
            (None, None) => Length::between(&start, &start)?,
        };
        Ok((start, length))
    }

    fn extra_date(
        &self,
        entry: &ICalendarEntry,
        value: &ICalendarValue,
        zone: &Zone,
    ) -> Result<(Time, Option<Length>), String> {
        match value {
            ICalendarValue::Period(ICalendarPeriod::Range { start, end }) => {
                let start = self.time(entry, Some(start), zone)?;
                let length = Length::between(&start, &self.time(entry, Some(end), zone)?)?;
                Ok((start, Some(length)))
            }
            ICalendarValue::Period(ICalendarPeriod::Duration { start, duration }) => {
                Ok((self.time(entry, Some(start), zone)?, Some(Length::of(duration)?)))
            }
            _ => Ok((self.time(entry, value.as_partial_date_time(), zone)?, None)),
        }
    }

    fn zone(&self, id: &str) -> Result<Zone, String> {
        let mut zones = self.zones.borrow_mut();
        if !zones.contains_key(id) {
            zones.insert(id.to_owned(), Zone::find(self.calendar, id, self.bounds)?);
        }
        Ok(zones[id].clone())
    }

    fn first_time(&self, entry: &ICalendarEntry, floating: &Zone) -> Result<Time, String> {
        self.time(entry, entry.values.first().and_then(ICalendarValue::as_partial_date_time), floating)
    }

    /// `floating` is the zone of a value that names none.
    fn time(&self, entry: &ICalendarEntry, value: Option<&PartialDateTime>, floating: &Zone) -> Result<Time, String> {
        let unreadable = || format!("its {} cannot be read", entry.name.as_str());
        let (value, parsed) = value.and_then(|value| Some((value, value.to_date_time()?))).ok_or_else(unreadable)?;
        let zone = match (parsed.tz(), entry.tz_id()) {
            _ if !value.has_time() => floating.clone(),
            (Some(zone), _) => Zone::Named(zone),
            (None, Some(id)) => self.zone(id)?,
            (None, None) => floating.clone(),
        };
        Ok(Time { wall_clock: parsed.date_time, zone, all_day: !value.has_time() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// October 2030 for an owner in Berlin, where summer time ends on the 27th. Lines are separated by spaces.
    fn busy(preamble: &str, events: &[&str]) -> Result<Vec<String>, String> {
        let events: String = events.iter().map(|event| format!("BEGIN:VEVENT UID:a {event} END:VEVENT ")).collect();
        let text = format!("BEGIN:VCALENDAR {preamble} {events}END:VCALENDAR");
        let text: String = text.split_whitespace().map(|line| line.replace('_', " ") + "\r\n").collect();
        let [time_min, time_max] = ["2030-10-01T00:00:00Z", "2030-11-01T00:00:00Z"].map(|time| time.parse().unwrap());
        let deadline = Instant::now() + std::time::Duration::from_secs(600);
        let owner = Owner { zone: Tz::Europe__Berlin, addresses: vec!["me@example.com".into()] };
        let mut spans = occurrences(&text, Window { time_min, time_max }, &owner, deadline)?;
        spans.sort();
        Ok(spans
            .iter()
            .map(|(start, end)| format!("{}-{}", start.format("%d %H:%M"), end.format("%d %H:%M")))
            .collect())
    }

    const WEEKLY: &str = "DTSTART;TZID=Europe/Berlin:20301014T100000 DURATION:PT1H RRULE:FREQ=WEEKLY";

    #[test]
    fn single_events_are_placed_by_their_own_zone_or_the_owners() {
        let cases: [(&str, &[&str]); 12] = [
            ("DTSTART:20301007T100000Z DTEND:20301007T110000Z", &["07 10:00-07 11:00"]),
            ("DTSTART:20301007T100000 DTEND:20301007T110000", &["07 08:00-07 09:00"]),
            ("DTSTART;TZID=Tokyo_Standard_Time:20301007T100000 DURATION:PT30M", &["07 01:00-07 01:30"]),
            ("DTSTART;VALUE=DATE:20301027", &["26 22:00-27 23:00"]),
            ("DTSTART;VALUE=DATE:20301007 DTEND;VALUE=DATE:20301007", &["06 22:00-07 22:00"]),
            ("DTSTART;VALUE=DATE:20300929 DTEND;VALUE=DATE:20301003", &["28 22:00-02 22:00"]),
            ("DTSTART;TZID=Europe/Berlin:20301027T023000 DURATION:PT1H", &["27 00:30-27 01:30"]),
            ("DTSTART:20301007T100000Z DURATION:PT1H STATUS:TENTATIVE", &["07 10:00-07 11:00"]),
            ("DTSTART:20301007T100000Z DURATION:PT1H STATUS:CANCELLED", &[]),
            ("DTSTART:20301007T100000Z DURATION:PT1H TRANSP:TRANSPARENT", &[]),
            ("DTSTART:20301007T100000Z DURATION:PT1H ATTENDEE;PARTSTAT=DECLINED:MAILTO:Me@example.com", &[]),
            (
                "DTSTART:20301007T100000Z DURATION:PT1H ATTENDEE;PARTSTAT=DECLINED:mailto:you@example.com",
                &["07 10:00-07 11:00"],
            ),
        ];
        for (event, expected) in cases {
            assert_eq!(busy("", &[event]).unwrap(), expected, "{event}");
        }
    }

    #[test]
    fn a_series_follows_the_wall_clock_and_its_own_end() {
        let [first, second, third] = ["14 08:00-14 09:00", "21 08:00-21 09:00", "28 09:00-28 10:00"];
        let cases: [(&str, &[&str]); 7] = [
            ("", &[first, second, third]),
            (";COUNT=2", &[first, second]),
            (";UNTIL=20301021T080000Z", &[first, second]),
            (";UNTIL=20301021", &[first, second]),
            (" EXDATE:20301014T080000Z,20301028T090000Z", &[second]),
            (" EXDATE;VALUE=DATE:20301021", &[first, third]),
            (";COUNT=1 RDATE;VALUE=PERIOD:20301016T120000Z/PT2H", &[first, "16 12:00-16 14:00"]),
        ];
        for (more, expected) in cases {
            assert_eq!(busy("", &[&format!("{WEEKLY}{more}")]).unwrap(), expected, "{more}");
        }
        assert_eq!(busy("", &["DTSTART;VALUE=DATE:19701009 RRULE:FREQ=YEARLY"]).unwrap(), ["08 22:00-09 22:00"]);
        assert_eq!(busy("", &["DTSTART:19900101T060000Z DURATION:PT1H RRULE:FREQ=DAILY"]).unwrap().len(), 31);
    }

    #[test]
    fn an_override_replaces_its_occurrence_whatever_its_sequence() {
        let moved = "SEQUENCE:3 RECURRENCE-ID:20301021T080000Z DTSTART:20301022T150000Z DURATION:PT2H";
        let cancelled = "RECURRENCE-ID;TZID=Europe/Berlin:20301028T100000 STATUS:CANCELLED";
        assert_eq!(busy("", &[moved, WEEKLY, cancelled]).unwrap(), ["14 08:00-14 09:00", "22 15:00-22 17:00"]);
        assert_eq!(busy("", &[moved]).unwrap(), ["22 15:00-22 17:00"]);
        let onward = moved.replace("RECURRENCE-ID", "RECURRENCE-ID;RANGE=THISANDFUTURE");
        assert_eq!(busy("", &[WEEKLY, &onward]).unwrap()[1..], ["22 15:00-22 17:00", "29 16:00-29 18:00"]);
    }

    #[test]
    fn a_zone_with_no_known_name_follows_its_definition() {
        let zone = "BEGIN:VTIMEZONE TZID:Customized_Time_Zone
            BEGIN:STANDARD DTSTART:16010101T030000 TZOFFSETFROM:-0300 TZOFFSETTO:-0400
            RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10 END:STANDARD
            BEGIN:DAYLIGHT DTSTART:16010101T020000 TZOFFSETFROM:-0400 TZOFFSETTO:-0300
            RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=3 END:DAYLIGHT END:VTIMEZONE";
        let event = WEEKLY.replace("Europe/Berlin", "Customized_Time_Zone");
        assert_eq!(busy(zone, &[&event]).unwrap()[1..], ["21 13:00-21 14:00", "28 14:00-28 15:00"]);
    }

    #[test]
    fn an_outlook_zone_follows_its_definition_and_not_its_name() {
        let zone = r"BEGIN:VTIMEZONE TZID:(UTC+05:30)_Chennai\,_Kolkata\,_Mumbai\,_New_Delhi
            BEGIN:STANDARD DTSTART:16010101T000000 TZOFFSETFROM:+0530 TZOFFSETTO:+0530 END:STANDARD END:VTIMEZONE";
        let event = r#"DTSTART;TZID="(UTC+05:30)_Chennai,_Kolkata,_Mumbai,_New_Delhi":20301007T100000 DURATION:PT1H"#;
        assert_eq!(busy(zone, &[event]).unwrap(), ["07 04:30-07 05:30"]);
    }

    #[test]
    fn an_iana_name_wins_over_a_definition_that_is_out_of_date() {
        let zone = "BEGIN:VTIMEZONE TZID:Europe/Berlin
            BEGIN:STANDARD DTSTART:16010101T000000 TZOFFSETFROM:+0100 TZOFFSETTO:+0100 END:STANDARD END:VTIMEZONE";
        assert_eq!(busy(zone, &[WEEKLY]).unwrap()[1..], ["21 08:00-21 09:00", "28 09:00-28 10:00"]);
    }

    #[test]
    fn an_event_that_cannot_be_read_is_an_error() {
        let up_to = |end: u8| (0..end).map(|each| each.to_string()).collect::<Vec<_>>().join(",");
        let dense = format!("{WEEKLY};BYMINUTE={};BYSECOND={}", up_to(60), up_to(60));
        let cases = [
            (dense.as_str(), "times a day"),
            ("SUMMARY:When?", "no DTSTART"),
            ("DTSTART:tomorrow", "DTSTART cannot be read"),
            ("DTSTART:20301007T100000Z DTEND:later", "DTEND cannot be read"),
            ("DTSTART:20301007T100000Z DTEND:20301007T090000Z", "ends before"),
            ("DTSTART:20301007T100000Z DURATION:P999999999W", "DURATION"),
            ("DTSTART;TZID=Atlantis:20301007T100000 DURATION:PT1H", "Atlantis is unknown"),
            ("DTSTART:20301007T100000Z DURATION:PT1H RRULE:FREQ=SOMETIMES", "RRULE"),
            ("DTSTART:20300107T100000Z DURATION:PT1H RRULE:FREQ=SECONDLY", "repeats more"),
        ];
        for (event, cause) in cases {
            let outcome = busy("", &[event]);
            assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{event}: {outcome:?}");
        }
    }
}
