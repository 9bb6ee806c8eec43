//! From a tool's arguments to an HTTP request.

use capmesh_openapi::{Operation, Place, Style, pair_name};
use capmesh_sdk::{Error, Result};
use percent_encoding::percent_decode_str;
use reqwest::{
    Method, RequestBuilder,
    header::{ACCEPT, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;

use crate::{
    Upstream, body,
    credentials::encoded,
    style::{escape, write},
};

/// `from_host` has headers, and query parameters as `?name`.
pub async fn build(
    upstream: &Upstream,
    operation: &Operation,
    arguments: &Value,
    from_host: &[(String, String)],
) -> Result<RequestBuilder> {
    let (mut path, mut query, mut headers) = (operation.path.clone(), operation.query.clone(), HeaderMap::new());
    let mut given = Vec::new();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
    for parameter in &operation.parameters {
        let (name, value) = (&parameter.name, &arguments[&parameter.argument]);
        let is_named = parameter.place == Place::Query || parameter.style == Style::Matrix;
        let written =
            |escape| write(if is_named { name } else { "" }, value, parameter.style, parameter.explode, escape);
        let refused = |why: &str| Error::invalid_args(format!("`{}` {why}", parameter.argument));
        match parameter.place {
            Place::Path if value.is_null() || written(escape).is_empty() => return Err(refused("cannot be empty")),
            Place::Path => {
                for part in query.iter_mut().chain([&mut path]) {
                    *part = part.replace(&format!("{{{name}}}"), &written(escape));
                }
            }
            _ if value.is_null() => {}
            Place::Query if parameter.style == Style::Json => {
                given.push(format!("{}={}", escape(name), written(escape)))
            }
            Place::Query => given.push(written(escape)),
            Place::Header => {
                set(&mut headers, name, &written(str::to_owned)).ok_or_else(|| refused("must be one line"))?
            }
        }
    }
    check_path(&path, operation, &upstream.paths)?;
    given.retain(|pairs| !pairs.is_empty());

    let mut signing = Vec::new();
    for (name, value) in from_host {
        if let Some(name) = name.strip_prefix('?') {
            signing.push(format!("{}={}", escape(name), escape(value)));
        } else {
            let unfit = || Error::failed("not_configured", format!("the value for `{name}` must be one line"));
            set(&mut headers, name, &encoded(value)).ok_or_else(unfit)?;
        }
    }
    // An object's keys become names in the query too.
    let fixed = Vec::from_iter(query.iter().chain(&signing).map(|pair| pair_name(pair)));
    if let Some(name) = given.iter().flat_map(|pairs| pairs.split('&')).map(pair_name).find(|it| fixed.contains(it)) {
        return Err(Error::invalid_args(format!("the query parameter `{name}` is set by the host")));
    }
    query.extend(given.into_iter().chain(signing));

    let mark = if query.is_empty() { "" } else { "?" };
    let url = format!("{}{path}{mark}{}", upstream.url, query.join("&"));
    let method = Method::from_bytes(operation.method.as_bytes());
    let method = method.map_err(|error| Error::failed("internal", error.to_string()))?;
    Ok(body::attach(upstream.client.request(method, url), operation, arguments).await?.headers(headers))
}

fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Option<()> {
    headers.insert(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
    Some(())
}

/// A value is one escaped segment. That is not enough for `.` and `..`, which mean a step in every spelling, nor for a
/// server that unescapes `/` before it routes, as Starlette does, and may then follow the dots, as nginx does: there the
/// path must not be another operation's.
fn check_path(path: &str, operation: &Operation, templates: &[String]) -> Result<()> {
    if path.split('/').any(|segment| matches!(segment, "." | "..")) {
        return Err(Error::invalid_args("a path parameter cannot be `.` or `..`"));
    }
    let unescaped = percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = unescaped.split('/').collect();
    let own_length = path.split('/').count();
    if segments.len() == own_length {
        return Ok(());
    }
    let mut followed = vec![""];
    for segment in &segments {
        match *segment {
            "" | "." => {}
            ".." if followed.len() == 1 => {
                return Err(Error::invalid_args("a path parameter cannot lead out of the API"));
            }
            ".." => drop(followed.pop()),
            _ => followed.push(segment),
        }
    }
    let fits = |(pattern, segment): (&str, &&str)| match pattern.split_once('{').zip(pattern.rsplit_once('}')) {
        Some(((before, _), (_, after))) => segment.starts_with(before) && segment.ends_with(after),
        None => pattern == *segment,
    };
    let is_reached = |template: &&String| {
        let length = template.split('/').count();
        // A document does not say whether the last parameter takes the rest of the path.
        let takes_rest = length > own_length && template.ends_with('}');
        [&segments, &followed].into_iter().any(|read| {
            (length == read.len() || takes_rest && length < read.len()) && template.split('/').zip(read).all(fits)
        })
    };
    match templates.iter().find(is_reached) {
        Some(other) => Err(Error::invalid_args(format!(
            "with the `/` in a path parameter, the API may read {} as {other}",
            operation.path
        ))),
        None => Ok(()),
    }
}
