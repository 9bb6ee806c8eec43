//! The public JSON of Greenhouse's Job Board API, Lever's Postings API and Ashby's Job Postings API.

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use html_escape::{decode_html_entities, encode_text};
use serde::Deserialize;
use serde_json::Value;

use crate::posting::{Posting, Postings};

#[derive(Deserialize)]
struct Board {
    jobs: Vec<Value>,
}

pub fn greenhouse(body: &[u8]) -> Result<Postings> {
    let Board { jobs } = serde_json::from_slice(body).context("the answer is not a Greenhouse board")?;
    let read = |job: Value| {
        // The markup comes as entities, and in the API's reference those are escaped once more.
        let mut html = decode_html_entities(job["content"].as_str().unwrap_or_default()).into_owned();
        if !html.contains('<') && html.contains("&lt;/") {
            html = decode_html_entities(&html).into_owned();
        }
        Some(Posting {
            external_id: job["id"].as_u64().map(|id| id.to_string()),
            title: text(&job["title"])?,
            url: text(&job["absolute_url"]),
            location: text(&job["location"]["name"]),
            department: text(&job["departments"][0]["name"]),
            posted_at: time(&job["first_published"]).or_else(|| time(&job["updated_at"])),
            html,
        })
    };
    Ok(jobs.into_iter().map(read).collect())
}

pub fn lever(body: &[u8]) -> Result<Postings> {
    let jobs: Vec<Value> = serde_json::from_slice(body).context("the answer is not a list of Lever postings")?;
    let read = |job: Value| {
        // Requirements and benefits stand apart from the description, each as bare `<li>` elements.
        let mut html = text(&job["description"]).unwrap_or_default();
        for list in job["lists"].as_array().into_iter().flatten() {
            let [heading, items] = ["text", "content"].map(|key| list[key].as_str().unwrap_or_default());
            html += &format!("<h3>{}</h3><ul>{items}</ul>", encode_text(heading));
        }
        html.extend(["salaryDescription", "additional"].iter().filter_map(|key| job[*key].as_str()));
        let categories = &job["categories"];
        Some(Posting {
            external_id: text(&job["id"]),
            title: text(&job["text"])?,
            url: text(&job["hostedUrl"]),
            location: text(&categories["location"]),
            department: text(&categories["department"]).or_else(|| text(&categories["team"])),
            posted_at: job["createdAt"].as_i64().and_then(DateTime::from_timestamp_millis),
            html,
        })
    };
    Ok(jobs.into_iter().map(read).collect())
}

pub fn ashby(body: &[u8]) -> Result<Postings> {
    let Board { jobs } = serde_json::from_slice(body).context("the answer is not an Ashby board")?;
    let read = |job: Value| {
        let others = job["secondaryLocations"].as_array().into_iter().flatten();
        let places = [&job].into_iter().chain(others).filter_map(|place| place["location"].as_str());
        Some(Posting {
            // The API's reference gives a posting no id, so its address stands in.
            external_id: None,
            title: text(&job["title"])?,
            url: text(&job["jobUrl"]),
            location: Some(places.collect::<Vec<_>>().join("; ")),
            department: text(&job["department"]),
            posted_at: time(&job["publishedAt"]),
            html: text(&job["descriptionHtml"]).unwrap_or_default(),
        })
    };
    Ok(jobs.into_iter().filter(|job| job["isListed"] != false).map(read).collect())
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn time(value: &Value) -> Option<DateTime<Utc>> {
    value.as_str()?.parse().ok()
}
