//! An operation's parameters: which of them a model gives, and how each is written.

use capmesh_manifest::OpenApi;
use http::HeaderName;
use serde_json::Value;

use crate::{
    Encoding, Schemes, Way,
    body::encoding,
    fields,
    route::{Route, pair_name},
    text,
};

/// OpenAPI ignores parameters with the first three names. The others would let a model steer the connection, or run an
/// operation that it was not granted.
const OWN_HEADERS: &str = "accept content-type authorization accept-encoding connection content-length cookie expect \
    host proxy-authorization te transfer-encoding upgrade x-http-method x-http-method-override x-method-override";

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The tool's name for it.
    pub argument: String,
    /// The API's name for it.
    pub name: String,
    pub place: Place,
    pub style: Style,
    pub explode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It fills `{name}`, in the path or in the query that is written there.
    Path,
    Query,
    Header,
}

/// OpenAPI's `style`, or `Json` for a parameter that has `content` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    /// Only Swagger has it.
    TabDelimited,
    DeepObject,
    Json,
}

impl Style {
    const NAMES: [(&str, Self); 8] = [
        ("simple", Self::Simple),
        ("label", Self::Label),
        ("matrix", Self::Matrix),
        ("form", Self::Form),
        ("spaceDelimited", Self::SpaceDelimited),
        ("pipeDelimited", Self::PipeDelimited),
        ("tabDelimited", Self::TabDelimited),
        ("deepObject", Self::DeepObject),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(other, _)| *other == name).map(|(_, style)| *style)
    }

    pub(crate) fn name(self) -> Option<&'static str> {
        Self::NAMES.iter().find(|(_, other)| *other == self).map(|(name, _)| *name)
    }
}

impl Place {
    pub(crate) fn usual_style(self) -> Style {
        if self == Self::Query { Style::Form } else { Style::Simple }
    }
}

/// A parameter that the model gives.
pub(crate) struct Given<'a> {
    pub place: Place,
    /// In the request.
    pub name: String,
    pub source: &'a Value,
}

/// The headers, and the query parameters as `?name`, whose values come from the manifest.
pub(crate) struct SetByHost(Vec<String>);

impl SetByHost {
    /// For an operation with these ways to sign in.
    pub fn new(settings: &OpenApi, schemes: &Schemes, ways: &[Way]) -> Self {
        let names = settings.headers.keys().chain(&settings.credentials);
        let place = |name: &String| match schemes.get(name) {
            Some(scheme) => ways.iter().any(|way| way.contains(name)).then(|| scheme.place.clone()),
            None => Some(name.clone()),
        };
        Self(names.filter_map(place).collect())
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|set| set.eq_ignore_ascii_case(name))
    }
}

/// Also takes out of the route's query the pairs that a parameter or the host writes.
pub(crate) fn given<'a>(declared: &[&'a Value], route: &mut Route, set: &SetByHost) -> Result<Vec<Given<'a>>, String> {
    let mut found = Vec::new();
    for source in declared {
        let own = text(&source["name"]);
        let place = text(&source["in"]);
        let in_path = place == "path" && route.path.contains(&format!("{{{own}}}"));
        let pair = (!in_path && matches!(place, "path" | "query")).then(|| route.take_pair_of(own)).flatten();
        let (place, name) = pair.map_or((place, own.to_owned()), |name| ("query", name));
        let place = match place {
            _ if name.is_empty() => return Err("one of its parameters has no name".into()),
            "path" | "query" if in_path || route.query_has_hole(&name) => Place::Path,
            "path" => continue,
            "query" if set.has(&format!("?{name}")) => continue,
            "query" => {
                route.pairs.retain(|pair| pair.strip_suffix('=') != Some(&name));
                if route.pairs.iter().any(|pair| pair_name(pair) == name) {
                    continue;
                }
                Place::Query
            }
            "header" if set.has(&name) || OWN_HEADERS.split(' ').any(|own| own.eq_ignore_ascii_case(&name)) => continue,
            "header" if HeaderName::try_from(&name).is_ok() => Place::Header,
            "header" => return Err(format!("`{name}` is not a name for a header")),
            "cookie" if source["required"] != true || set.has("cookie") => continue,
            "cookie" => return Err(format!("it needs the cookie `{name}`, and the manifest sets no `Cookie`")),
            other => return Err(format!("its parameter `{name}` is in `{other}`, which OpenAPI 3 does not have")),
        };
        found.push(Given { place, name, source });
    }
    route.pairs.retain(|pair| !set.has(&format!("?{}", pair_name(pair))));
    let is_filled = |hole: &&str| found.iter().any(|each| each.place == Place::Path && each.name == *hole);
    match route.holes()?.into_iter().find(|hole| !is_filled(hole)) {
        Some(hole) => Err(format!("it declares no parameter for `{{{hole}}}`")),
        None => Ok(found),
    }
}

impl Given<'_> {
    /// With `explode`, and the parameter's schema.
    pub fn style(&self) -> Result<(Style, bool, &Value), String> {
        let Self { place, source, .. } = *self;
        if let Some((media_type, media)) = fields(&source["content"]).next() {
            return match encoding(media_type) {
                Some(Encoding::Json) => Ok((Style::Json, false, &media["schema"])),
                _ => Err(format!("is {media_type}, and only JSON can be sent there")),
            };
        }
        // A style was chosen for the place that the document names.
        let is_moved = (source["in"] == "query") != (place == Place::Query);
        let written = if is_moved { "" } else { text(&source["style"]) };
        use Style::*;
        let style = match (place, Style::named(written)) {
            _ if written.is_empty() => place.usual_style(),
            (Place::Path | Place::Header, Some(Simple)) => Simple,
            (Place::Path, Some(style @ (Label | Matrix))) => style,
            (Place::Query, Some(style @ (Form | SpaceDelimited | PipeDelimited | DeepObject))) => style,
            _ => return Err(format!("has the style `{written}`, which does not fit its place")),
        };
        Ok((style, source["explode"].as_bool().unwrap_or(style == Form && !is_moved), &source["schema"]))
    }
}
