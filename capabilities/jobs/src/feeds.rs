//! RSS and Atom.

use anyhow::{Context, Result, bail};
use atom_syndication::{Entry, Feed, Text, TextType};
use chrono::DateTime;
use html_escape::{decode_html_entities, encode_text};
use rss::{Channel, Item};
use url::Url;

use crate::posting::{Posting, Postings};

/// Relative links start from `base`, the feed's own address.
pub fn read(body: &[u8], base: &Url) -> Result<Postings> {
    match Channel::read_from(body) {
        Ok(channel) => Ok(channel.items.into_iter().map(|each| item(each, base)).collect()),
        Err(rss::Error::InvalidStartTag) => match Feed::read_from(body) {
            Err(atom_syndication::Error::InvalidStartTag) => bail!("the answer is neither RSS nor Atom"),
            feed => {
                let entries = feed.context("the Atom feed is broken")?.entries;
                Ok(entries.into_iter().map(|each| Some(entry(each, base))).collect())
            }
        },
        Err(error) => bail!("the answer is not a whole RSS feed: {error}"),
    }
}

fn item(item: Item, base: &Url) -> Option<Posting> {
    let permalink = item.guid.as_ref().filter(|guid| guid.permalink).and_then(|guid| Url::parse(&guid.value).ok());
    let dated = item.dublin_core_ext.as_ref().and_then(|more| more.dates.first()?.parse().ok());
    let published = item.pub_date.and_then(|date| DateTime::parse_from_rfc2822(&date).ok());
    Some(Posting {
        external_id: item.guid.map(|guid| guid.value),
        title: decode_html_entities(&item.title?).into_owned(),
        url: item.link.and_then(|link| base.join(&link).ok()).or(permalink).map(String::from),
        location: None,
        department: None,
        posted_at: published.map(|time| time.to_utc()).or(dated),
        html: item.content.or(item.description).unwrap_or_default(),
    })
}

fn entry(entry: Entry, base: &Url) -> Posting {
    let page = entry.links.iter().find(|link| link.rel == "alternate").and_then(|link| base.join(&link.href).ok());
    let content = entry.content.and_then(|content| {
        let is_markup = content.content_type.is_some_and(|kind| kind.contains("html"));
        Some(as_html(content.value?, is_markup))
    });
    let summary = entry.summary.map(|Text { value, r#type, .. }| as_html(value, r#type != TextType::Text));
    let title = match entry.title.r#type {
        TextType::Text => entry.title.value,
        _ => decode_html_entities(&entry.title.value).into_owned(),
    };
    Posting {
        external_id: Some(entry.id),
        title,
        url: page.map(String::from),
        location: None,
        department: None,
        posted_at: Some(entry.published.unwrap_or(entry.updated).to_utc()),
        html: content.or(summary).unwrap_or_default(),
    }
}

fn as_html(value: String, is_markup: bool) -> String {
    if is_markup { value } else { encode_text(&value).replace('\n', "<br>") }
}
