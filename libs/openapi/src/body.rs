//! A request's body: which of the offered media types is sent, and how a form's fields are written.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    Style, fields,
    schema::{ALL_BRANCHES, Argument, Files, Schemas, is_file, resolve},
    text,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    /// The tool's name for it.
    pub argument: String,
    /// For a file, all that are offered, with commas between them.
    pub media_type: String,
    /// A list is sent as this instead: the operation takes a JSON Patch too.
    pub list_media_type: Option<String>,
    pub encoding: Encoding,
    /// The form's fields of which the document says more than their schema.
    pub fields: BTreeMap<String, Field>,
    /// The document's examples write lists as `name[]`, and objects as `name[key]`.
    pub has_brackets: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    /// With `explode`.
    pub style: Option<(Style, bool)>,
    /// Of its part, with commas between several.
    pub media_types: String,
    pub takes_file: bool,
    /// Beside a file, such as its URL.
    pub takes_text: bool,
}

/// In the order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Json,
    Form,
    Text,
    Multipart,
    File,
}

impl Body {
    pub const ARGUMENT: &str = "body";
    /// The argument for a form with files, where the operation takes another kind of body too.
    pub(crate) const UPLOAD: &str = "multipart";

    /// What a model must know to write a patch. Empty for other bodies.
    pub(crate) fn patch_note(&self) -> String {
        let mut note = String::new();
        if self.media_type.starts_with("application/merge-patch+json") {
            note +=
                "\n\nAn object is a JSON Merge Patch: null removes a field, and a list in it replaces the whole list.";
        }
        if self.list_media_type.is_some() {
            note += "\n\nA list as the body is a JSON Patch (RFC 6902).";
        }
        note
    }
}

/// One of the media types of a `requestBody`.
pub(crate) struct Offer<'a> {
    encoding: Encoding,
    name: &'a str,
    media: &'a Value,
    /// The media type and the schema of a JSON Patch that is offered beside it. The schema is null unless it is a list's.
    json_patch: Option<(&'a str, &'a Value)>,
}

/// The best offer, and then any form that can carry files which the best cannot.
pub(crate) fn offers<'a>(
    root: &Value,
    method: &str,
    body: &'a Value,
    schemas: &mut Schemas,
) -> Result<Vec<Offer<'a>>, String> {
    let Some((first, _)) = fields(&body["content"]).next() else { return Ok(Vec::new()) };
    let schema_is = |media: &Value, test: fn(&Value) -> bool| resolve(root, &media["schema"]).is_ok_and(test);
    let all = fields(&body["content"]).filter_map(|(name, media)| {
        let is_any_file = name.contains('*') && schema_is(media, is_file);
        Some(Offer {
            encoding: if is_any_file { Encoding::File } else { encoding(name)? },
            name,
            media,
            json_patch: None,
        })
    });
    let is_json_patch = |offer: &Offer| offer.name.contains("json-patch+json");
    let mut all: Vec<_> = all.collect();
    schemas.spend_on_keywords(all.len());
    all.sort_by_cached_key(|offer| (offer.encoding, is_json_patch(offer), offer.name.contains('*')));
    let mut all = all.into_iter();
    let mut best = all.next().ok_or_else(|| format!("its body is {first}, which cannot be sent"))?;
    // A JSON Patch is always a list, though Kubernetes gives it an object's schema, and ASP.NET offers it for any body.
    best.json_patch = all.as_slice().iter().find(|offer| is_json_patch(offer)).and_then(|patch| {
        let is_list = schema_is(patch.media, |schema| schema["type"] == "array");
        let schema = if is_list { &patch.media["schema"] } else { &Value::Null };
        (method == "patch" || is_list && *schema != best.media["schema"]).then_some((patch.name, schema))
    });
    let upload = all.find(|offer| offer.encoding == Encoding::Multipart && best.encoding != Encoding::Multipart);
    let upload = upload.filter(|offer| !file_fields(&offer.media["schema"], schemas).is_empty());
    Ok([best].into_iter().chain(upload).collect())
}

impl Offer<'_> {
    /// `body` is the `requestBody` of `operation`.
    pub fn read(
        &self,
        argument: String,
        required: bool,
        [root, operation, body]: [&Value; 3],
        schemas: &mut Schemas,
    ) -> Result<(Body, Argument), String> {
        let Self { encoding, name, media, json_patch } = *self;
        let is_multipart = encoding == Encoding::Multipart;
        let mut own = if is_multipart { file_fields(&media["schema"], schemas) } else { BTreeMap::new() };
        let (any_text, any_file) =
            (json!({"type": "string", "description": format!("Sent as {name}.")}), json!({"type": "file"}));
        let is_text = || resolve(root, &media["schema"]).is_ok_and(|schema| schema["type"] == "string");
        let or_patch = json_patch.filter(|(_, list)| **list != media["schema"] || list.is_null()).map(|(_, list)| {
            let any_patch = json!({"type": "array", "items": {"type": "object", "required": ["op", "path"]}});
            json!({"anyOf": [media["schema"], if list.is_null() { &any_patch } else { list }]})
        });
        let (schema, files) = match encoding {
            Encoding::Json => (or_patch.as_ref().unwrap_or(&media["schema"]), Files::Nowhere),
            Encoding::Text if !is_text() => (&any_text, Files::Nowhere),
            Encoding::File => (&any_file, Files::Here),
            _ if own.is_empty() => (&media["schema"], Files::Nowhere),
            _ => (&media["schema"], Files::InProperties),
        };
        let about = body["description"].as_str();
        let checked = schemas.argument(&argument, schema, files, about, required)?;
        schemas.spend_on(&media["encoding"]);
        for (name, written) in fields(&media["encoding"]) {
            let field = own.entry(name.clone()).or_default();
            let explode = written["explode"].as_bool();
            let style = Style::named(text(&written["style"])).or(explode.map(|_| Style::Form));
            field.style = style.map(|style| (style, explode.unwrap_or(style == Style::Form)));
            field.media_types = text(&written["contentType"]).into();
        }
        let media_type: String = match encoding {
            Encoding::File => Vec::from_iter(fields(&body["content"]).map(|(name, _)| name.as_str())).join(","),
            Encoding::Text if name.contains('*') => "text/plain".into(),
            _ if name.contains('*') => "application/json".into(),
            _ => name.into(),
        };
        schemas.spend_on(&media_type.as_str().into());
        let has_brackets = is_multipart && shows_brackets(&schemas.spend_on(operation));
        let list_media_type = json_patch.map(|(name, _)| name.to_owned());
        schemas.spend_on(&json!([list_media_type, or_patch]));
        Ok((Body { argument, media_type, list_media_type, encoding, fields: own, has_brackets }, checked))
    }
}

/// The properties of a form that take a file, or a list of files.
fn file_fields(form: &Value, schemas: &mut Schemas) -> BTreeMap<String, Field> {
    let mut found = BTreeMap::new();
    for (name, property) in schemas.parts(form, ALL_BRANCHES).into_iter().flat_map(|part| fields(&part["properties"])) {
        let mut kinds = schemas.parts(property, ALL_BRANCHES);
        for list in kinds.clone() {
            kinds.extend(schemas.parts(&list["items"], ALL_BRANCHES));
        }
        if kinds.iter().any(|kind| is_file(kind)) {
            let takes_text = kinds.iter().any(|kind| kind["type"] == "string" && !is_file(kind));
            found.insert(name.clone(), Field { takes_file: true, takes_text, ..Field::default() });
        }
    }
    found
}

/// Whether a curl example has a field such as `-F "image[]=@a.png"`. OpenAI's document says it nowhere else.
fn shows_brackets(operation: &str) -> bool {
    let mut fields = ["-F ", "--form "].into_iter().flat_map(|flag| operation.split(flag).skip(1));
    fields.any(|field| field.split(['=', ' ']).next().is_some_and(|name| name.contains('[')))
}

pub(crate) fn encoding(media_type: &str) -> Option<Encoding> {
    Some(match media_type.split(';').next()?.trim().to_lowercase().as_str() {
        "application/json" | "text/json" | "application/*" | "*/*" => Encoding::Json,
        "application/x-www-form-urlencoded" => Encoding::Form,
        "application/xml" | "application/yaml" | "application/x-ndjson" => Encoding::Text,
        "multipart/form-data" => Encoding::Multipart,
        other if other.starts_with("multipart/") || !other.contains('/') => return None,
        other if other.ends_with("+json") => Encoding::Json,
        other if other.starts_with("text/") || other.ends_with("+xml") => Encoding::Text,
        _ => Encoding::File,
    })
}
