//! `transport.kind: openapi`. It loads as a process: capmesh's own server, which reads the document in the sandbox.

use std::path::{Component, Path};

use url::{Host, Url};

use super::{Trust, sandbox, transport};
use crate::{EgressRule, Field, OpenApi, Process};

/// The server has no use for these, and reaches only the API.
const FOREIGN_SANDBOX_KEYS: [&str; 6] = ["root", "host_ops", "allow_net", "egress", "workspace", "state"];

pub(super) fn read(field: &Field, trust: Trust) -> Process {
    let spec =
        field.get("spec").required_text("the OpenAPI document, such as `spec: openapi.yaml`").unwrap_or_default();
    if !Path::new(spec).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        field.get("spec").error("must be a file inside the package; write a relative path without `..`");
    }
    let url = field.get("url").text().map(api_url).transpose().unwrap_or_else(|problem| {
        field.get("url").error(problem);
        None
    });
    for key in FOREIGN_SANDBOX_KEYS {
        field.get("sandbox").get(key).forbid("does not apply to `kind: openapi`; remove it");
    }
    let operations = field.get("operations");
    if operations.is_list() && operations.items().is_empty() {
        operations.error("names no operation; remove it to get them all");
    }
    let secrets = field.get("secrets").entries();
    let mut process = Process {
        command: OpenApi::COMMAND.into(),
        args: vec!["openapi-server".into()],
        env: transport::pairs(&field.get("env"), transport::variable),
        cwd: None,
        send_context: false,
        sandbox: sandbox::read(&field.get("sandbox"), trust),
        openapi: Some(OpenApi {
            spec: spec.into(),
            url: String::new(),
            headers: transport::pairs(&field.get("headers"), header_or_query),
            credentials: secrets.into_iter().map(|(name, _)| name.into()).collect(),
            operations: operations.names(),
        }),
    };
    url.iter().for_each(|url| process.set_api_url(url));
    process
}

pub(super) fn header_or_query(name: &str, value: &str) -> Result<(), String> {
    match name.strip_prefix('?') {
        Some(name) if name.is_empty() || name.contains(|each: char| each == '=' || each.is_whitespace()) => {
            Err("is not a name for a query parameter".into())
        }
        Some(_) => Ok(()),
        None => transport::header(name, value),
    }
}

/// The address that an API's paths follow. The error leaves it out, since it may hold a token.
pub fn api_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be a URL that starts with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("must not hold credentials, a query or a fragment; send credentials with `transport.secrets`");
    }
    if url.domain().is_some_and(|name| name.contains('*')) {
        return Err("must name one host");
    }
    Ok(url)
}

impl Process {
    /// Points an OpenAPI server at its API, which becomes the one host that it may reach.
    pub fn set_api_url(&mut self, url: &Url) {
        let Some(api) = &mut self.openapi else { return };
        api.url = url.to_string();
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => url.host_str().unwrap_or_default().trim_end_matches('.').into(),
        };
        self.sandbox.egress =
            vec![EgressRule { host, subdomains: false, port: url.port_or_known_default(), tcp: false }];
    }
}
