//! A posting, in the one form that all kinds of source are brought to.

use std::collections::HashSet;

use chrono::{DateTime, Datelike, Utc};
use serde::Serialize;
use url::Url;

/// For an id or an address, which must fit an index.
pub const MAX_KEY_BYTES: usize = 2000;
const MAX_LINE_BYTES: usize = 500;
pub const MAX_DESCRIPTION_BYTES: usize = 100_000;

#[derive(Serialize)]
pub struct Posting {
    /// What its source knows it by. Without one, the address and the title stand in: many jobs may share one page.
    pub external_id: Option<String>,
    pub title: String,
    pub url: Option<String>,
    pub location: Option<String>,
    pub department: Option<String>,
    pub posted_at: Option<DateTime<Utc>>,
    /// The description, as the source sent it. It leaves this capability only as text.
    pub html: String,
}

/// All that a source sent: each posting once, and fit to be stored.
#[derive(Default)]
pub struct Postings {
    pub usable: Vec<Posting>,
    pub skipped: usize,
}

/// `None` stands for an entry that could not be read.
impl FromIterator<Option<Posting>> for Postings {
    fn from_iter<I: IntoIterator<Item = Option<Posting>>>(entries: I) -> Self {
        let (mut all, mut seen) = (Self::default(), HashSet::new());
        for entry in entries {
            match entry.and_then(Posting::tidy) {
                Some(posting) if seen.insert(posting.external_id.clone()) => all.usable.push(posting),
                Some(_) => {}
                None => all.skipped += 1,
            }
        }
        all
    }
}

impl Posting {
    /// PostgreSQL takes no NUL and only some years, and one refused value would lose a whole batch.
    fn tidy(self) -> Option<Self> {
        let (title, url) = (line(self.title)?, self.url.and_then(link));
        let own_id = self.external_id.map(|id| id.replace('\0', "")).filter(|id| !id.trim().is_empty());
        let id = own_id.unwrap_or_else(|| url.as_ref().map_or_else(|| title.clone(), |url| format!("{url} {title}")));
        (id.len() <= MAX_KEY_BYTES).then(|| Self {
            external_id: Some(id),
            title,
            url,
            location: self.location.and_then(line),
            department: self.department.and_then(line),
            posted_at: self.posted_at.filter(|time| (1971..=9999).contains(&time.year())),
            html: cut(&self.html, MAX_DESCRIPTION_BYTES).replace('\0', ""),
        })
    }
}

pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn line(text: String) -> Option<String> {
    let words = text.split(|each: char| each.is_whitespace() || each.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    (!line.is_empty()).then(|| cut(&line, MAX_LINE_BYTES).to_owned())
}

/// A web address without its campaign parameters, so that two sources' links to one job are equal.
fn link(text: String) -> Option<String> {
    let mut url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let is_campaign = |pair: &str| ["utm_", "gh_src=", "lever-source"].iter().any(|start| pair.starts_with(start));
    let kept = url.query().unwrap_or_default().split('&').filter(|pair| !is_campaign(pair));
    let query = kept.collect::<Vec<_>>().join("&");
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    Some(String::from(url)).filter(|url| url.len() <= MAX_KEY_BYTES)
}
