//! From a tool's argument to a request's body.

use capmesh_openapi::{Body, Encoding, Field, Operation, Style};
use capmesh_sdk::{Error, Result};
use reqwest::{
    RequestBuilder,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue},
    multipart::{Form, Part},
};
use serde_json::{Map, Value};

use crate::{
    file::{File, Given},
    style::{escape, plain, write},
};

/// A conversation's file stays open until it is sent, and the form's stream nests once for each part.
const MAX_PARTS: usize = 512;

/// The headers that this adds give way to those of the manifest, which are set afterwards.
pub async fn attach(request: RequestBuilder, operation: &Operation, arguments: &Value) -> Result<RequestBuilder> {
    let given = operation.bodies.iter().filter_map(|body| Some((body, arguments.get(&body.argument)?)));
    let may_be_null = |body: &Body| body.encoding == Encoding::Json && operation.bodies.len() == 1;
    let given: Vec<_> = given.filter(|(body, value)| may_be_null(body) || !value.is_null()).collect();
    let (body, value) = match given[..] {
        [one] => one,
        [] if !operation.needs_body || operation.bodies.len() == 1 => {
            let has_length = ["POST", "PUT", "PATCH"].contains(&operation.method.as_str());
            return Ok(if has_length { request.header(CONTENT_LENGTH, 0) } else { request });
        }
        _ => {
            let names = Vec::from_iter(operation.bodies.iter().map(|body| format!("`{}`", body.argument)));
            return Err(Error::invalid_args(format!("give either {}", names.join(" or "))));
        }
    };
    let fields =
        || value.as_object().ok_or_else(|| Error::invalid_args(format!("`{}` must be an object", body.argument)));
    let (request, media_type) = match body.encoding {
        Encoding::Json => {
            let for_list = body.list_media_type.as_ref().filter(|_| value.is_array());
            (request.body(value.to_string()), for_list.unwrap_or(&body.media_type).clone())
        }
        Encoding::Text => (request.body(plain(value)), body.media_type.clone()),
        Encoding::Form => (request.body(url_encoded(body, fields()?)), body.media_type.clone()),
        Encoding::Multipart => return Ok(request.multipart(multipart(body, fields()?).await?)),
        Encoding::File => {
            let given = Given::of(value).ok_or_else(|| Error::invalid_args("`body` must be a file"))?;
            let File { media_type, content, length, .. } = given.open(&body.argument, &body.media_type).await?;
            (request.header(CONTENT_LENGTH, length).body(content), media_type)
        }
    };
    let media_type = HeaderValue::try_from(media_type).map_err(|_| not_a_media_type(&body.argument))?;
    Ok(request.headers(HeaderMap::from_iter([(CONTENT_TYPE, media_type)])))
}

fn url_encoded(body: &Body, fields: &Map<String, Value>) -> String {
    let field = |(name, value): (&String, &Value)| match (value, body.fields.get(name).and_then(|field| field.style)) {
        (Value::Null, _) => String::new(),
        (_, Some((style, explode))) => write(name, value, style, explode, escape),
        (Value::Object(_), None) => format!("{}={}", escape(name), escape(&value.to_string())),
        _ => write(name, value, Style::Form, true, escape),
    };
    fields.iter().map(field).filter(|pairs| !pairs.is_empty()).collect::<Vec<_>>().join("&")
}

async fn multipart(body: &Body, fields: &Map<String, Value>) -> Result<Form> {
    let (mut form, mut count, usual) = (Form::new().percent_encode_noop(), 0, Field::default());
    for (name, value) in fields {
        let field = body.fields.get(name).unwrap_or(&usual);
        for (name, value) in spread(name, value, field, body.has_brackets) {
            count += 1;
            if count > MAX_PARTS {
                return Err(Error::invalid_args(format!("the form is over the limit of {MAX_PARTS} parts")));
            }
            form = form.part(quotable(&name), part(&name, &value, field).await?);
        }
    }
    Ok(form)
}

/// The name and the value of each part that a field becomes.
fn spread(name: &str, value: &Value, field: &Field, has_brackets: bool) -> Vec<(String, Value)> {
    let is_json = field.media_types.contains("json") && !field.takes_file;
    match (value, field.style) {
        (Value::Null, _) => Vec::new(),
        (Value::Object(_), _) if file(value, field).is_some() => vec![(name.into(), value.clone())],
        (_, Some((style, explode))) if !field.takes_file => {
            let written = write(name, value, style, explode, escape);
            let pairs = url::form_urlencoded::parse(written.as_bytes());
            pairs.map(|(name, text)| (name.into(), text.into())).collect()
        }
        (Value::Array(items), _) if !is_json => {
            let name = if has_brackets && !name.ends_with("[]") { format!("{name}[]") } else { name.into() };
            let item = |item: &Value| match item {
                Value::Array(_) => vec![(name.clone(), item.clone())],
                _ => spread(&name, item, field, has_brackets),
            };
            items.iter().flat_map(item).collect()
        }
        (Value::Object(keys), _) if has_brackets && !is_json => {
            keys.iter().flat_map(|(key, value)| spread(&format!("{name}[{key}]"), value, field, true)).collect()
        }
        _ => vec![(name.into(), value.clone())],
    }
}

fn file(value: &Value, field: &Field) -> Option<Given> {
    (field.takes_file && !(field.takes_text && value.is_string())).then(|| Given::of(value)).flatten()
}

async fn part(name: &str, value: &Value, field: &Field) -> Result<Part> {
    let (part, media_type) = match file(value, field) {
        Some(given) => {
            let File { name, media_type, content, length } = given.open(name, &field.media_types).await?;
            (Part::stream_with_length(content, length).file_name(quotable(&name)), media_type)
        }
        None => {
            let named = field.media_types.split(',').map(str::trim).find(|it| !it.is_empty() && !it.contains('*'));
            match named.filter(|_| !field.takes_file) {
                Some(named) => (Part::text(plain(value)), named.into()),
                None if value.is_object() || value.is_array() => (Part::text(plain(value)), "application/json".into()),
                None => return Ok(Part::text(plain(value))),
            }
        }
    };
    part.mime_str(&media_type).map_err(|_| not_a_media_type(name))
}

/// As browsers write a part's names, so that none can end its header.
fn quotable(name: &str) -> String {
    name.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A")
}

fn not_a_media_type(name: &str) -> Error {
    Error::invalid_args(format!("the content type of `{name:.200}` is not a media type"))
}
