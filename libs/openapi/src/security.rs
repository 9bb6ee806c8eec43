//! The credentials that a document asks for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{Api, METHODS, fields, items, schema::resolve, text};

impl Api {
    /// Each header, or `?name` for a query parameter, with the text that goes before its secret. Of several ways to
    /// sign in, this is the first that a fixed secret can serve: the document's own, or else an operation's.
    pub fn credentials(&self) -> BTreeMap<String, String> {
        let mut served = self.ways().filter_map(|way| {
            let schemes = fields(way).map(|(name, _)| &self.root["components"]["securitySchemes"][name]);
            schemes.map(|scheme| credential(resolve(&self.root, scheme).ok()?)).collect::<Option<BTreeMap<_, _>>>()
        });
        served.find(|way| !way.is_empty()).unwrap_or_default()
    }

    /// The schemes of operations that cannot sign in with `sent`, which are named as by [`Self::credentials`].
    pub fn unserved_schemes(&self, sent: &BTreeMap<String, String>) -> BTreeSet<&str> {
        let is_served = |name: &String| {
            let scheme = resolve(&self.root, &self.root["components"]["securitySchemes"][name]).ok();
            scheme.and_then(credential).is_some_and(|(own, _)| sent.keys().any(|name| name.eq_ignore_ascii_case(&own)))
        };
        let has_no_way = |ways: &&[Value]| !ways.iter().any(|way| fields(way).all(|(name, _)| is_served(name)));
        let schemes = self.requirements().filter(has_no_way).flatten().flat_map(fields);
        schemes.filter(|(name, _)| !is_served(name)).map(|(name, _)| name.as_str()).collect()
    }

    /// A manifest's `auth` for the first OAuth flow that the host can run, with every scope that operations name.
    pub fn oauth(&self) -> Option<Value> {
        self.ways().flat_map(fields).find_map(|(name, _)| {
            let flows = &resolve(&self.root, &self.root["components"]["securitySchemes"][name]).ok()?["flows"];
            let scopes: BTreeSet<_> = self.ways().flat_map(|way| items(&way[name])).map(text).collect();
            let mut auth = match (flows.get("authorizationCode"), flows.get("clientCredentials")) {
                (Some(flow), _) => {
                    json!({"kind": "oauth", "authorization_url": flow["authorizationUrl"], "token_url": flow["tokenUrl"]})
                }
                (_, flow) => json!({"kind": "oauth", "grant": "client_credentials", "token_url": flow?["tokenUrl"]}),
            };
            auth["scopes"] = json!(scopes);
            Some(auth)
        })
    }

    /// The document's own ways to sign in, and then each operation's.
    fn ways(&self) -> impl Iterator<Item = &Value> {
        self.requirements().flatten()
    }

    /// Each is a list of ways, of which one is enough.
    fn requirements(&self) -> impl Iterator<Item = &[Value]> {
        let paths = fields(&self.root["paths"]).filter_map(|(_, item)| resolve(&self.root, item).ok());
        let operations = paths.flat_map(|item| METHODS.map(|method| &item[method]));
        [&self.root].into_iter().chain(operations).map(|holder| items(&holder["security"]))
    }
}

fn credential(scheme: &Value) -> Option<(String, String)> {
    let (name, word) = (text(&scheme["name"]), text(&scheme["scheme"]).to_lowercase());
    let authorization = |before: &str| ("Authorization".to_owned(), before.to_owned());
    Some(match (text(&scheme["type"]), text(&scheme["in"]), word.as_str()) {
        ("apiKey", "header", _) => (name.into(), String::new()),
        ("apiKey", "query", _) => (format!("?{name}"), String::new()),
        ("apiKey", "cookie", _) => ("Cookie".into(), format!("{name}=")),
        ("http", _, "basic") => authorization("Basic "),
        ("http", _, "bearer") | ("oauth2" | "openIdConnect", _, _) => authorization("Bearer "),
        _ => return None,
    })
}
