//! The credentials that a document asks for. A security scheme goes by the name of its secret: `#`, then its own name.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Api, fields, items, schema::resolve, text};

/// So that a secret's name is one word.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const MAX_WAYS: usize = 32;
const MAX_SCHEMES_OF_A_WAY: usize = 8;
const MAX_NAME_BYTES: usize = 200;

/// Schemes that are needed together. An empty one lets anyone in.
pub type Way = Vec<String>;

/// A scheme that a secret can serve.
#[derive(Clone, Debug, PartialEq)]
pub struct Scheme {
    /// A header, or `?name` for a query parameter.
    pub place: String,
    /// The text that goes before the secret.
    pub before: String,
    pub is_oauth: bool,
}

pub struct Schemes(BTreeMap<String, Scheme>);

impl Scheme {
    pub const MARK: char = '#';

    pub fn is_cookie(&self) -> bool {
        self.place == "Cookie" && !self.before.is_empty()
    }

    fn read(title: &str, scheme: &Value) -> Option<Self> {
        let (name, word) = (text(&scheme["name"]), text(&scheme["scheme"]).to_lowercase());
        let is_oauth = matches!(text(&scheme["type"]), "oauth2" | "openIdConnect");
        let authorization = |before: &str| ("Authorization".to_owned(), before.to_owned());
        // Swagger has no other way to declare a bearer token, and documents that were converted keep it.
        let says_bearer = [title, text(&scheme["description"])].iter().any(|it| it.to_lowercase().contains("bearer"));
        let (place, before) = match (text(&scheme["type"]), text(&scheme["in"]), word.as_str()) {
            ("apiKey", ..) if !(1..=MAX_NAME_BYTES).contains(&name.len()) => return None,
            ("apiKey", "header", _) if says_bearer && name.eq_ignore_ascii_case("authorization") => {
                authorization("Bearer ")
            }
            ("apiKey", "header", _) => (name.into(), String::new()),
            ("apiKey", "query", _) => (format!("?{name}"), String::new()),
            ("apiKey", "cookie", _) => ("Cookie".into(), format!("{name}=")),
            ("http", _, "basic") => authorization("Basic "),
            ("http", _, "bearer") => authorization("Bearer "),
            _ if is_oauth => authorization("Bearer "),
            _ => return None,
        };
        Some(Self { place, before, is_oauth })
    }

    /// A request has room for only one of the two.
    fn shares_place_with(&self, other: &Self) -> bool {
        self.place.eq_ignore_ascii_case(&other.place) && (!self.is_cookie() || self.before == other.before)
    }
}

impl Schemes {
    pub fn get(&self, name: &str) -> Option<&Scheme> {
        self.0.get(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The schemes whose secrets a request gets: those of the first way that `held` serves, where OAuth comes first.
    /// `held` names secrets, and what is sent with every request. `None` if the operation cannot sign in.
    pub fn choose<'a>(&self, ways: &'a [Way], held: &[String]) -> Option<Vec<&'a String>> {
        let is_oauth = |way: &Way| way.iter().any(|name| self.get(name).is_some_and(|scheme| scheme.is_oauth));
        let served = ways.iter().filter_map(|way| Some((way, self.serve(way, held)?)));
        let best = served.min_by_key(|(way, sent)| (sent.is_empty(), !is_oauth(way)));
        best.map(|(_, sent)| sent).or(ways.is_empty().then(Vec::new))
    }

    /// Adds to `held` the schemes that let every operation sign in, and no mere alternatives to those.
    pub fn cover(&self, requirements: &[Vec<Way>], held: &mut Vec<String>) {
        for ways in requirements {
            let mut usable = ways.iter().filter(|way| !way.is_empty() && self.serve(way, way).is_some());
            if !usable.clone().any(|way| self.serve(way, held).is_some()) {
                let needed = usable.next().and_then(|way| self.serve(way, way)).unwrap_or_default();
                held.extend(Vec::from_iter(needed.into_iter().filter(|name| !held.contains(name)).cloned()));
            }
        }
    }

    /// Of schemes that share a place, one is enough: documents list each OAuth flow of one token as a scheme.
    fn serve<'a>(&self, way: &'a Way, held: &[String]) -> Option<Vec<&'a String>> {
        let mut sent = Vec::new();
        for name in way {
            let scheme = self.get(name)?;
            let serves = |other: &&String| self.get(other).is_some_and(|other| other.shares_place_with(scheme));
            match way.iter().filter(serves).find(|other| held.contains(other)) {
                Some(secret) if sent.contains(&secret) => {}
                Some(secret) => sent.push(secret),
                None if held.iter().any(|name| name.eq_ignore_ascii_case(&scheme.place)) => {}
                None => return None,
            }
        }
        Some(sent)
    }
}

impl Api {
    pub fn schemes(&self) -> Schemes {
        let read = |(name, scheme): (&String, _)| {
            Some((secret_name(name), Scheme::read(name, resolve(&self.root, scheme).ok()?)?))
        };
        Schemes(fields(&self.root["components"]["securitySchemes"]).filter_map(read).collect())
    }

    /// The schemes that the document defines, and that no operation's `security` names.
    pub fn unasked_schemes(&self) -> Vec<String> {
        let asked = BTreeSet::from_iter(self.requirements(&[]).into_iter().flatten().flatten());
        self.schemes().0.into_keys().filter(|name| !asked.contains(name)).collect()
    }

    /// The different lists of ways that these operations have, or all if none is named. The document's own is first.
    pub fn requirements(&self, operations: &[String]) -> Vec<Vec<Way>> {
        let sources =
            self.sources().flatten().filter(|source| operations.is_empty() || operations.contains(&source.id()));
        let mut lists: Vec<_> = sources.map(|source| source.security()).collect();
        lists.sort_by_key(|list| !std::ptr::eq(*list, &self.root["security"]));
        let (mut places, mut seen) = (BTreeSet::new(), BTreeSet::new());
        lists.retain(|list| places.insert(std::ptr::from_ref(*list)));
        lists.into_iter().map(ways).filter(|ways| seen.insert(ways.clone())).collect()
    }

    /// The first scheme with an OAuth flow that the host can run, and a manifest's `auth` for it with every scope that
    /// operations name.
    pub fn oauth(&self) -> Option<(String, Value)> {
        let lists = || [&self.root["security"]].into_iter().chain(self.sources().flatten().map(|it| it.own_security()));
        lists().flat_map(items).flat_map(fields).find_map(|(name, _)| {
            let flows = &resolve(&self.root, &self.root["components"]["securitySchemes"][name]).ok()?["flows"];
            let mut auth = match (flows.get("authorizationCode"), flows.get("clientCredentials")) {
                (Some(flow), _) => {
                    json!({"kind": "oauth", "authorization_url": flow["authorizationUrl"], "token_url": flow["tokenUrl"]})
                }
                (_, flow) => json!({"kind": "oauth", "grant": "client_credentials", "token_url": flow?["tokenUrl"]}),
            };
            let scopes: BTreeSet<_> = lists().flat_map(items).flat_map(|way| items(&way[name])).map(text).collect();
            auth["scopes"] = json!(scopes);
            Some((secret_name(name), auth))
        })
    }
}

/// Reads a `security` list. One of its ways is enough.
pub(crate) fn ways(list: &Value) -> Vec<Way> {
    // One that is too long keeps a name that no secret has, so it is never taken as served.
    let way = |way: &Value| match way.as_object().filter(|way| way.len() <= MAX_SCHEMES_OF_A_WAY) {
        Some(way) => way.keys().map(|name| secret_name(name)).collect(),
        None => vec![format!("(a list that is not at most {MAX_SCHEMES_OF_A_WAY} schemes)")],
    };
    items(list).iter().take(MAX_WAYS).map(way).collect()
}

fn secret_name(scheme: &str) -> String {
    format!("{}{}", Scheme::MARK, utf8_percent_encode(&scheme[..scheme.floor_char_boundary(MAX_NAME_BYTES)], ESCAPED))
}
