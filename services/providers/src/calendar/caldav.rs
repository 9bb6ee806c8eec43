//! Reads and writes one CalDAV collection (RFC 4791).

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use calcard::{
    common::PartialDateTime,
    icalendar::{ICalendar, ICalendarComponent, ICalendarComponentType, ICalendarProperty, Uri},
};
use capmesh_platform::{cipher::sha256_hex, identity::Scope};
use chrono::{DateTime, TimeDelta, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, IF_NONE_MATCH},
};
use roxmltree::{Document, Node};
use url::Url;

use super::{
    Busy, Dav, Event, EventId, Insertion, MAX_BUSY, Window,
    occurrences::{Owner, occurrences},
};
use crate::{
    Providers,
    connectors::account::CalDav,
    fault::{Fault, computed},
    http, mail,
};

pub const DAV: &str = "DAV:";
pub const CALDAV: &str = "urn:ietf:params:xml:ns:caldav";

/// Starts the name of every resource that we make, so that no id can address one of the owner's own events.
const OURS: &str = "capmesh-";
/// A server places all-day and floating events by a zone of its own choice, up to 26 hours from the owner's.
const ZONE_MARGIN: TimeDelta = TimeDelta::days(2);
const LONGEST_DURATION: TimeDelta = TimeDelta::days(366);
/// The work goes on when its caller has stopped waiting, so it needs a bound of its own.
const EXPANSION_TIME: Duration = Duration::from_secs(10);
const ESCAPED_IN_MAILTO: &AsciiSet = &NON_ALPHANUMERIC.remove(b'@').remove(b'.').remove(b'-').remove(b'_').remove(b'+');

pub struct Collection<'a> {
    pub providers: &'a Providers,
    pub tenant: &'a Scope,
    pub account: CalDav,
    /// Ends in a slash.
    pub url: Url,
}

impl Collection<'_> {
    pub async fn busy(&self, window: Window, mut owner: Owner) -> Result<Vec<Busy>, Fault> {
        owner.addresses.extend(self.account.username.clone());
        let (start, end) = (window.time_min - ZONE_MARGIN, window.time_max + ZONE_MARGIN);
        // Radicale takes a DURATION of whole days for none, and would leave out a holiday that began earlier.
        let earlier = self.query(start - LONGEST_DURATION, start, r#"<prop-filter name="DURATION"/>"#);
        let (overlapping, earlier) = tokio::try_join!(self.query(start, end, ""), earlier)?;
        // A server need not support that filter.
        let is_unsupported = matches!(earlier.status().as_u16(), 400 | 403 | 409 | 412 | 415 | 422 | 501);
        let mut answers = Vec::new();
        for response in [overlapping].into_iter().chain((!is_unsupported).then_some(earlier)) {
            if response.status() != StatusCode::MULTI_STATUS {
                return Err(refusal(&response));
            }
            answers.push(http::text(response).await?);
        }
        computed(move || busy_in(&answers, window, &owner)).await?
    }

    async fn query(&self, start: DateTime<Utc>, end: DateTime<Utc>, filter: &str) -> Result<Response, Fault> {
        let [start, end] = [start, end].map(|time| time.format("%Y%m%dT%H%M%SZ").to_string());
        let query = format!(
            r#"<calendar-query xmlns="{CALDAV}" xmlns:d="{DAV}"><d:prop><calendar-data/></d:prop><filter>
               <comp-filter name="VCALENDAR"><comp-filter name="VEVENT"><time-range start="{start}" end="{end}"/>
               {filter}</comp-filter></comp-filter></filter></calendar-query>"#
        );
        self.dav().ask("REPORT", &self.url, 1, query).await
    }

    pub async fn insert(&self, event: &Event, owner_email: &str) -> Insertion {
        let response = match self.put(event, owner_email).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) if error.is_connect() => return Insertion::Known(Err(Fault::outage(error))),
            Ok(Err(error)) => return Insertion::Unknown(Fault::outage(error)),
            Err(fault) => return Insertion::Known(Err(fault)),
        };
        let (status, fault) = (response.status(), refusal(&response));
        Insertion::Known(match status {
            _ if status.is_success() => Ok(()),
            // A proxy may have given up on a server that is still at work.
            _ if status.is_server_error() => return Insertion::Unknown(fault),
            StatusCode::PRECONDITION_FAILED => Err(event.taken()),
            _ if http::text(response).await.is_ok_and(|text| text.contains("no-uid-conflict")) => Err(event.taken()),
            _ => Err(fault),
        })
    }

    async fn put(&self, event: &Event, owner_email: &str) -> Result<reqwest::Result<Response>, Fault> {
        let (url, mut uid) = (self.address(&event.event_id)?, event.event_id.as_str().to_owned());
        // Google, which takes only OAuth, does not support If-None-Match, and names a resource after its UID.
        if self.account.auth.is_some() {
            uid.insert_str(0, OURS);
            if self.exists(Method::GET, &url).await? {
                return Err(event.taken());
            }
        }
        let text = icalendar(event, &uid, owner_email);
        let fill = |request: RequestBuilder| {
            request.header(IF_NONE_MATCH, "*").header(CONTENT_TYPE, "text/calendar; charset=utf-8").body(text.clone())
        };
        self.dav().send(Method::PUT, &url, fill).await
    }

    /// Says whether the event was there.
    pub async fn delete(&self, id: &EventId) -> Result<bool, Fault> {
        self.exists(Method::DELETE, &self.address(id)?).await
    }

    /// Whether a request without a body finds the resource.
    async fn exists(&self, method: Method, url: &Url) -> Result<bool, Fault> {
        let response = self.dav().send(method, url, |request| request).await?.map_err(Fault::outage)?;
        let gone = matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::GONE);
        if gone || response.status().is_success() { Ok(!gone) } else { Err(refusal(&response)) }
    }

    fn address(&self, id: &EventId) -> Result<Url, Fault> {
        self.url.join(&format!("{OURS}{}.ics", id.as_str())).map_err(Fault::outage)
    }

    fn dav(&self) -> Dav<'_> {
        Dav { providers: self.providers, tenant: self.tenant, account: &self.account }
    }
}

pub fn refusal(response: &Response) -> Fault {
    let answer = format!("{} answered {}", response.url(), response.status());
    match response.status().as_u16() {
        401 => Fault::NotConfigured(format!("the username or password was refused: {answer}")),
        300..=399 | 403..=405 | 410 => Fault::NotConfigured(answer),
        _ => Fault::Unavailable(answer),
    }
}

/// Anything else, such as a sign-in page, must not pass for an empty calendar.
pub fn multistatus(xml: &str) -> Result<Document<'_>, Fault> {
    let document = Document::parse(xml).ok().filter(|found| found.root_element().has_tag_name((DAV, "multistatus")));
    document.ok_or_else(|| Fault::Unavailable("the server's answer is not WebDAV".into()))
}

pub fn below<'a, 'x>(node: Node<'a, 'x>, name: (&'static str, &'static str)) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants().filter(move |each| each.has_tag_name(name))
}

/// The resource that a `response` describes, or that a property points to.
pub fn href<'a>(node: Node<'a, '_>) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name((DAV, "href")))?.text().map(str::trim)
}

fn busy_in(answers: &[String], window: Window, owner: &Owner) -> Result<Vec<Busy>, Fault> {
    let documents = answers.iter().map(|xml| multistatus(xml)).collect::<Result<Vec<_>, _>>()?;
    let deadline = Instant::now() + EXPANSION_TIME;
    let (mut busy, mut seen) = (Vec::new(), HashSet::new());
    for response in documents.iter().flat_map(|document| below(document.root(), (DAV, "response"))) {
        let href = href(response).unwrap_or_default();
        let data = below(response, (CALDAV, "calendar-data")).find_map(|node| node.text());
        // Some servers list the collection itself. With 507 they say there that they left events out.
        let truncated =
            below(response, (DAV, "status")).any(|status| status.text().is_some_and(|s| s.contains(" 507")));
        if data.is_none() && href.ends_with('/') && !truncated {
            continue;
        }
        let unreadable = |why| Fault::Unavailable(format!("cannot tell when {href} is busy: {why}"));
        let data = data.ok_or_else(|| unreadable("the server withheld its data".to_owned()))?;
        if !seen.insert((href, data)) {
            continue;
        }
        let found = occurrences(data, window, owner, deadline).map_err(unreadable)?;
        let event_id = event_id(href);
        busy.extend(found.into_iter().map(|(start, end)| Busy { start, end, event_id: event_id.clone() }));
        if busy.len() > MAX_BUSY {
            break;
        }
    }
    Ok(busy)
}

/// The owner's own events get an id that tells nothing about them, and that is no [`EventId`].
fn event_id(href: &str) -> String {
    let name = href.rsplit('/').next().unwrap_or_default();
    match name.strip_prefix(OURS).and_then(|name| name.strip_suffix(".ics")) {
        Some(id) => id.to_owned(),
        None => format!("external:{}", &sha256_hex(href)[..16]),
    }
}

fn icalendar(event: &Event, uid: &str, owner_email: &str) -> String {
    let utc = |time: DateTime<Utc>| PartialDateTime::from_utc_timestamp(time.timestamp());
    let mailto = |address: &str| Uri::Location(format!("mailto:{}", utf8_percent_encode(address, ESCAPED_IN_MAILTO)));
    let mut item = ICalendarComponent::new(ICalendarComponentType::VEvent);
    item.add_uid(uid);
    item.add_dtstamp(utc(Utc::now()));
    item.add_property(ICalendarProperty::Dtstart, utc(event.start));
    item.add_property(ICalendarProperty::Dtend, utc(event.end));
    item.add_property(ICalendarProperty::Summary, event.summary.as_str());
    item.add_property(ICalendarProperty::Description, event.description.as_str());
    if !event.visitor_email.is_empty() {
        if let Ok(owner) = mail::address("owner", owner_email) {
            item.add_property(ICalendarProperty::Organizer, mailto(owner.as_ref()));
        }
        item.add_property(ICalendarProperty::Attendee, mailto(&event.visitor_email));
    }
    let mut calendar = ICalendarComponent::new(ICalendarComponentType::VCalendar);
    calendar.add_property(ICalendarProperty::Version, "2.0");
    calendar.add_property(ICalendarProperty::Prodid, "-//capmesh//EN");
    calendar.component_ids.push(1);
    ICalendar { components: vec![calendar, item] }.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_may_lack_events_is_never_a_free_calendar() {
        let window = Window { time_min: DateTime::UNIX_EPOCH, time_max: Utc::now() };
        let listing = |href: &str, status: &str| {
            let response = format!("<response><href>{href}</href><status>HTTP/1.1 {status}</status></response>");
            format!(r#"<multistatus xmlns="DAV:">{response}</multistatus>"#)
        };
        let owner = Owner { zone: chrono_tz::Tz::UTC, addresses: Vec::new() };
        assert!(busy_in(&[listing("/work/", "200 OK")], window, &owner).unwrap().is_empty());
        let cut = listing("/work/", "507 Insufficient Storage");
        for xml in [&cut, &listing("/work/a.ics", "403 Forbidden"), "<html>Sign in</html>", ""] {
            assert!(matches!(busy_in(&[xml.to_owned()], window, &owner), Err(Fault::Unavailable(_))), "{xml}");
        }
    }
}
