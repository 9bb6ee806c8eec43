//! Finds the calendar behind a collection, account or server URL (RFC 4791, 5397, 6764), and what the account may do.

use std::collections::{HashSet, VecDeque};

use reqwest::{StatusCode, header::LOCATION};
use roxmltree::Node;
use url::Url;

use super::{
    DELETE, Dav, INSERT,
    caldav::{CALDAV, DAV, below, href, multistatus, refusal},
};
use crate::{connectors::Findings, fault::Fault, http};

const MAX_REQUESTS: usize = 12;

struct Found {
    url: Url,
    name: String,
    operations: Vec<&'static str>,
}

enum Step {
    Calendars(Vec<Found>),
    /// Where to look next, best first.
    Leads(Vec<Url>),
}

pub async fn discover(dav: &Dav<'_>) -> Result<Findings, Fault> {
    let account = dav.account;
    let mut leads = VecDeque::from([account.url.clone()]);
    leads.extend(account.url.join("/.well-known/caldav"));
    let mut visited = HashSet::new();
    let mut first_fault = None;
    while let Some(url) = leads.pop_front().filter(|_| visited.len() < MAX_REQUESTS) {
        // The password goes along, so it never leaves TLS once it was promised TLS.
        if ![account.url.scheme(), "https"].contains(&url.scheme()) || !visited.insert(url.clone()) {
            continue;
        }
        match look(dav, &url).await {
            Ok(Step::Calendars(found)) => return choose(found, account.calendar.as_deref()),
            Ok(Step::Leads(more)) => more.into_iter().rev().for_each(|lead| leads.push_front(lead)),
            // A mistyped collection must not fall back to whichever calendar the account has.
            Err(fault) if url == account.url && url.path() != "/" => return Err(fault),
            Err(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    Err(first_fault.unwrap_or_else(|| Fault::NotConfigured(format!("found no calendar from {}", account.url))))
}

async fn look(dav: &Dav<'_>, url: &Url) -> Result<Step, Fault> {
    // Listing a calendar's members would fetch a line for each of its events.
    let own = describe(dav, url, 0).await?;
    if matches!(own, Step::Calendars(_)) {
        return Ok(own);
    }
    Ok(match describe(dav, url, 1).await {
        Ok(members @ Step::Calendars(_)) => members,
        _ => own,
    })
}

async fn describe(dav: &Dav<'_>, url: &Url, depth: u32) -> Result<Step, Fault> {
    let query = format!(
        r#"<propfind xmlns="{DAV}" xmlns:c="{CALDAV}"><prop><resourcetype/><displayname/><current-user-principal/>
           <current-user-privilege-set/><c:calendar-home-set/><c:supported-calendar-component-set/></prop></propfind>"#
    );
    let response = dav.ask("PROPFIND", url, depth, query).await?;
    if response.status().is_redirection() {
        let target = response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
        return Ok(Step::Leads(target.into_iter().collect()));
    }
    if response.status() != StatusCode::MULTI_STATUS {
        return Err(refusal(&response));
    }
    let xml = http::text(response).await?;
    let document = multistatus(&xml)?;
    let found: Vec<_> = below(document.root(), (DAV, "response")).filter_map(|each| calendar(each, url)).collect();
    if !found.is_empty() {
        return Ok(Step::Calendars(found));
    }
    let pointers = [(CALDAV, "calendar-home-set"), (DAV, "current-user-principal")];
    let targets = pointers.into_iter().flat_map(|name| below(document.root(), name)).filter_map(href);
    Ok(Step::Leads(targets.filter_map(|target| url.join(target).ok()).collect()))
}

/// `None` for anything but a calendar that takes events.
fn calendar(response: Node, base: &Url) -> Option<Found> {
    below(response, (DAV, "resourcetype")).flat_map(|types| below(types, (CALDAV, "calendar"))).next()?;
    let components: Vec<_> = below(response, (CALDAV, "comp")).filter_map(|comp| comp.attribute("name")).collect();
    if !components.is_empty() && !components.contains(&"VEVENT") {
        return None;
    }
    let privileges: Vec<_> = below(response, (DAV, "privilege"))
        .flat_map(|each| each.children())
        .map(|each| each.tag_name().name())
        .collect();
    // A server that reports no privileges is taken to allow writing.
    let may = |one: &str| privileges.is_empty() || privileges.iter().any(|held| ["all", "write", one].contains(held));
    let operations = [(INSERT, "bind"), (DELETE, "unbind")].into_iter().filter(|(_, needed)| may(needed));
    let path = href(response)?.trim_end_matches('/');
    let name = below(response, (DAV, "displayname")).find_map(|name| name.text()).or(path.rsplit('/').next())?;
    Some(Found {
        url: base.join(&format!("{path}/")).ok().filter(|url| [base.scheme(), "https"].contains(&url.scheme()))?,
        name: name.trim().to_owned(),
        operations: operations.map(|(operation, _)| operation).collect(),
    })
}

fn choose(mut found: Vec<Found>, wanted: Option<&str>) -> Result<Findings, Fault> {
    found.sort_by(|a, b| a.name.cmp(&b.name));
    let names = found.iter().map(|each| format!("{:?}", each.name)).collect::<Vec<_>>().join(", ");
    found.retain(|each| wanted.is_none_or(|wanted| each.name.to_lowercase() == wanted.to_lowercase()));
    match found.as_slice() {
        [only] => Ok(Findings { location: only.url.to_string(), ..Findings::of(&only.operations) }),
        _ => Err(Fault::NotConfigured(format!("set `calendar` to one of {names}, or give the calendar's own URL"))),
    }
}
