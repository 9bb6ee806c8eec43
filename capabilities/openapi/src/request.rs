//! From a tool's arguments to an HTTP request.

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_openapi::{Body, Encoding, Operation, Place, Style};
use capmesh_sdk::{Error, Result};
use percent_encoding::percent_decode_str;
use reqwest::{
    Method, RequestBuilder,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;

use crate::{
    Upstream,
    style::{escape, plain, write},
};

pub fn build(upstream: &Upstream, operation: &Operation, arguments: &Value) -> Result<RequestBuilder> {
    let (mut path, mut query, mut headers) = (operation.path.clone(), Vec::new(), HeaderMap::new());
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
    for parameter in &operation.parameters {
        let (name, value) = (&parameter.name, &arguments[&parameter.argument]);
        let written = |escape| write(name, value, parameter.style, parameter.explode, escape);
        let refused = |why: &str| Error::invalid_args(format!("`{}` {why}", parameter.argument));
        match parameter.place {
            Place::Path if value.is_null() || written(escape).is_empty() => return Err(refused("cannot be empty")),
            Place::Path => path = path.replace(&format!("{{{name}}}"), &written(escape)),
            _ if value.is_null() => {}
            Place::Query if parameter.style == Style::Json => {
                query.push(format!("{}={}", escape(name), written(escape)))
            }
            Place::Query => query.push(written(escape)),
            Place::Header => {
                set(&mut headers, name, &written(str::to_owned)).ok_or_else(|| refused("must be one line"))?
            }
        }
    }
    check_path(&path, operation, &upstream.paths)?;
    query.retain(|pairs| !pairs.is_empty());

    let body = operation.body.as_ref().zip(arguments.get(Body::ARGUMENT));
    let body = body.filter(|(body, value)| body.encoding == Encoding::Json || !value.is_null());
    if let Some((body, _)) = body {
        set(&mut headers, CONTENT_TYPE.as_str(), &body.media_type);
    } else if ["POST", "PUT", "PATCH"].contains(&operation.method.as_str()) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    for (name, value) in &upstream.fixed {
        if let Some(name) = name.strip_prefix('?') {
            // An object's keys become names in the query too.
            let start = format!("{}=", escape(name));
            if query.iter().flat_map(|pairs| pairs.split('&')).any(|pair| pair.starts_with(&start)) {
                return Err(Error::invalid_args(format!("the query parameter `{name}` is set by the host")));
            }
            query.push(start + &escape(value));
        } else {
            let unfit = || Error::failed("not_configured", format!("the value for `{name}` must be one line"));
            set(&mut headers, name, &credential(value)).ok_or_else(unfit)?;
        }
    }

    let mark = if query.is_empty() { "" } else { "?" };
    let url = format!("{}{path}{mark}{}", upstream.url, query.join("&"));
    let method = Method::from_bytes(operation.method.as_bytes());
    let method = method.map_err(|error| Error::failed("internal", error.to_string()))?;
    let request = upstream.client.request(method, url).headers(headers);
    Ok(match body {
        Some((body, value)) => request.body(content(body, value)?),
        None => request,
    })
}

fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Option<()> {
    headers.insert(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
    Some(())
}

/// Base64 has no colon, so `Basic user:password` is yet to be encoded.
pub fn credential(value: &str) -> String {
    match value.trim().strip_prefix("Basic ").filter(|pair| pair.contains(':')) {
        Some(pair) => format!("Basic {}", BASE64_STANDARD.encode(pair)),
        None => value.trim().into(),
    }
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

fn content(body: &Body, value: &Value) -> Result<String> {
    Ok(match body.encoding {
        Encoding::Json => value.to_string(),
        Encoding::Text => plain(value),
        Encoding::Form => {
            let fields = value.as_object().ok_or_else(|| Error::invalid_args("`body` must be an object"))?;
            let field = |(name, value): (&String, &Value)| match value {
                Value::Null => String::new(),
                _ if body.deep_fields.contains(name) => write(name, value, Style::DeepObject, true, escape),
                Value::Object(_) => format!("{}={}", escape(name), escape(&value.to_string())),
                _ => write(name, value, Style::Form, true, escape),
            };
            fields.iter().map(field).filter(|pairs| !pairs.is_empty()).collect::<Vec<_>>().join("&")
        }
    })
}
