//! What a résumé holds, and how it is printed. Every field is plain text, and the page adds no words of its own.

use capmesh_sdk::{Error, Result};
use html_escape::{encode_double_quoted_attribute, encode_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const MAX_BYTES: usize = 64 << 10;
const STYLE: &str = include_str!("print.css");

/// A résumé in plain text, without markup.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Content {
    /// The applicant's name.
    name: String,
    /// One line below the name, such as "Backend engineer".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    headline: String,
    /// Mail address, phone number, town, links.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    contact: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    summary: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sections: Vec<Section>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Section {
    /// Such as "Experience", "Education" or "Skills".
    title: String,
    entries: Vec<Entry>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    /// A position, degree or project.
    #[serde(skip_serializing_if = "String::is_empty")]
    title: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    organization: String,
    /// Such as "2021 to 2024".
    #[serde(skip_serializing_if = "String::is_empty")]
    period: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    text: String,
    /// Bullet points.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    highlights: Vec<String>,
}

impl Content {
    pub(crate) fn check(&self) -> Result<()> {
        if self.name.trim().is_empty() {
            return Err(Error::invalid_args("`resume_content.name` is empty."));
        }
        if json!(self).to_string().len() > MAX_BYTES {
            return Err(Error::invalid_args(format!("`resume_content` is over the limit of {} KiB.", MAX_BYTES >> 10)));
        }
        Ok(())
    }

    /// A whole page that loads nothing. `invitation` ends it: a code, or a web address that holds one.
    pub fn to_html(&self, invitation: Option<&str>) -> String {
        let header = [
            element("h1", "", &self.name),
            element("p", "headline", &self.headline),
            element("p", "contact", &self.contact.join(" · ")),
        ];
        let sections: String = self.sections.iter().map(Section::to_html).collect();
        let footer = match invitation {
            Some(link) if link.starts_with("https://") || link.starts_with("http://") => {
                format!(
                    "<footer><a href=\"{}\">{}</a></footer>\n",
                    encode_double_quoted_attribute(link),
                    encode_text(link)
                )
            }
            code => element("footer", "", code.unwrap_or_default()),
        };
        format!(
            "<!doctype html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n<title>{}</title>\n<style>\n{STYLE}</style>\n\
             </head>\n<body>\n<header>\n{}</header>\n{}{sections}{footer}</body>\n</html>\n",
            encode_text(&self.name),
            header.concat(),
            element("p", "", &self.summary),
        )
    }
}

impl Section {
    fn to_html(&self) -> String {
        let entries: String = self.entries.iter().map(Entry::to_html).collect();
        format!("<section>\n{}{entries}</section>\n", element("h2", "", &self.title))
    }
}

impl Entry {
    fn to_html(&self) -> String {
        let points: String = self.highlights.iter().map(|point| element("li", "", point)).collect();
        let parts = [
            element("p", "period", &self.period),
            element("h3", "", &self.title),
            element("p", "organization", &self.organization),
            element("p", "", &self.text),
            if points.is_empty() { points } else { format!("<ul>\n{points}</ul>\n") },
        ];
        format!("<article>\n{}</article>\n", parts.concat())
    }
}

/// Nothing for no text.
fn element(tag: &str, class: &str, text: &str) -> String {
    if text.trim().is_empty() {
        return String::new();
    }
    let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
    format!("<{tag}{class} dir=\"auto\">{}</{tag}>\n", encode_text(text))
}
