//! Cards: the `ui://` resources of MCP Apps.

use rmcp::model::{Resource, ResourceContents};

const MIME_TYPE: &str = "text/html;profile=mcp-app";

/// A page that a chat shows, in a sandboxed frame, in place of a tool's result.
#[derive(Clone, Debug)]
pub struct Card {
    pub(crate) uri: String,
    html: String,
}

impl Card {
    /// A whole page, which speaks the MCP Apps protocol itself.
    pub fn from_html(uri: &str, html: impl Into<String>) -> Self {
        Self { uri: uri.to_owned(), html: html.into() }
    }

    /// A page with the SDK's styles and its side of the protocol. `script` defines `render(result)`, which gets a
    /// successful result and returns the nodes to show. It is code, so it must hold nobody's input.
    pub fn from_script(uri: &str, script: &'static str) -> Self {
        let (style, bridge) = (include_str!("card.css"), include_str!("card.js"));
        let head = r#"<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Card</title>"#;
        let body = format!("<main aria-live=\"polite\"></main><script type=\"module\">\n{bridge}\n{script}</script>");
        Self::from_html(uri, format!("<!doctype html><html lang=\"en\">{head}<style>\n{style}</style>{body}</html>"))
    }

    pub(crate) fn listing(&self) -> Resource {
        Resource::new(&self.uri, self.uri.trim_start_matches("ui://")).with_mime_type(MIME_TYPE)
    }

    pub(crate) fn contents(&self) -> ResourceContents {
        ResourceContents::text(&self.html, &self.uri).with_mime_type(MIME_TYPE)
    }
}
