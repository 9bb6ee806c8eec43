//! From a server's URL to its issuer (RFC 9728), and from an issuer to its endpoints (RFC 8414, OpenID Connect).

use capmesh_manifest::{Auth, OAuthGrant, Remote};
use http::{
    Request, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::{Challenge, Error, Result, Web, excerpt, web::unsendable};

const OFFLINE: &str = "offline_access";

/// An address is empty where the issuer has no such endpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Issuer {
    /// Empty where only the endpoints are known.
    pub name: String,
    pub authorization_url: String,
    pub token_url: String,
    pub revocation_url: String,
    pub registration_url: String,
    /// It names itself in each callback (RFC 9207).
    pub sends_iss: bool,
    /// A client's id may be the URL of its metadata.
    pub takes_documents: bool,
    pub(crate) takes_basic: bool,
    pub(crate) takes_post: bool,
    pub(crate) has_offline_scope: bool,
}

#[derive(Debug, Default)]
pub struct Discovered {
    pub issuer: Issuer,
    /// Empty for none.
    pub resource: String,
    pub scopes: Vec<String>,
}

impl Issuer {
    /// Its name, or else the origin of its token endpoint.
    pub fn label(&self) -> String {
        match Url::parse(&self.token_url) {
            Ok(url) if self.name.is_empty() => url.origin().ascii_serialization(),
            _ => self.name.clone(),
        }
    }

    /// Refuses a callback that another issuer has sent. Check this before anything else in it.
    pub fn check_callback(&self, iss: Option<&str>) -> Result<()> {
        match iss {
            None if self.sends_iss => {
                Err(Error::Refused("the issuer's answer lacks the `iss` that it promises".into()))
            }
            Some(iss) if !self.name.is_empty() && iss != self.name => {
                Err(Error::Refused(format!("the answer is not from the issuer {}", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// `None` if it publishes no metadata.
    async fn published(web: &Web, name: &str, grant: OAuthGrant) -> Result<Option<Self>> {
        let Some(metadata) = first_document(web, metadata_urls(&web.parse(name)?)).await? else { return Ok(None) };
        let text = |field: &str| metadata[field].as_str().unwrap_or_default().to_owned();
        let lists = |field: &str, item: &str| texts(&metadata[field]).iter().any(|each| each == item);
        // Libraries add a slash to a bare origin.
        if text("issuer").trim_end_matches('/') != name.trim_end_matches('/') {
            let other = excerpt(&text("issuer"));
            return Err(Error::Refused(format!("the metadata of {name} is for another issuer, `{other}`")));
        }
        if grant == OAuthGrant::AuthorizationCode && !lists("code_challenge_methods_supported", "S256") {
            return Err(Error::Refused(format!("the issuer {name} does not say that it supports PKCE with S256")));
        }
        let methods = "token_endpoint_auth_methods_supported";
        Ok(Some(Self {
            name: text("issuer"),
            authorization_url: text("authorization_endpoint"),
            token_url: text("token_endpoint"),
            revocation_url: text("revocation_endpoint"),
            registration_url: text("registration_endpoint"),
            sends_iss: metadata["authorization_response_iss_parameter_supported"] == true,
            takes_documents: metadata["client_id_metadata_document_supported"] == true,
            takes_basic: metadata[methods].is_null() || lists(methods, "client_secret_basic"),
            takes_post: lists(methods, "client_secret_post"),
            has_offline_scope: lists("scopes_supported", OFFLINE),
        }))
    }

    /// Where MCP 2025-03-26 expects the endpoints of a server that publishes nothing.
    fn assumed(origin: &str) -> Self {
        let [authorization_url, token_url, registration_url] =
            ["authorize", "token", "register"].map(|path| format!("{origin}/{path}"));
        Self { authorization_url, token_url, registration_url, takes_basic: true, ..Self::default() }
    }
}

impl Discovered {
    /// Fills in what `auth` leaves open. What it says wins.
    pub async fn find(web: &Web, auth: &Auth, server: Option<&Remote>) -> Result<Self> {
        if let Some(server) = server {
            web.parse(&server.url)?;
        }
        let mut found = match server {
            _ if !auth.token_url.is_empty() => Self { issuer: named_issuer(auth), ..Self::default() },
            Some(server) => Self::ask(web, auth, server).await?,
            None => Self { issuer: required_issuer(web, &auth.issuer, auth.grant).await?, ..Self::default() },
        };
        for (named, value) in
            [(&auth.revocation_url, &mut found.issuer.revocation_url), (&auth.resource, &mut found.resource)]
        {
            if !named.is_empty() {
                value.clone_from(named);
            }
        }
        if !auth.scopes.is_empty() {
            found.scopes.clone_from(&auth.scopes);
        }
        if auth.grant == OAuthGrant::AuthorizationCode {
            web.check(&found.issuer.authorization_url).await?;
            // Alone, it would replace the issuer's default scopes.
            if found.issuer.has_offline_scope && !found.scopes.is_empty() && !found.scopes.contains(&OFFLINE.into()) {
                found.scopes.push(OFFLINE.into());
            }
        }
        // Before anybody signs in for nothing.
        web.check(&found.issuer.token_url).await?;
        Ok(found)
    }

    async fn ask(web: &Web, auth: &Auth, server: &Remote) -> Result<Self> {
        let url = web.parse(&server.url)?;
        let challenge = probe(web, server).await?.unwrap_or_default();
        let metadata = resource_metadata(web, &url, &challenge).await?;
        let listed = metadata.as_ref().map(|metadata| &metadata["authorization_servers"][0]).and_then(Value::as_str);
        let issuer = match Some(auth.issuer.as_str()).filter(|name| !name.is_empty()).or(listed) {
            Some(name) => required_issuer(web, name, auth.grant).await?,
            None => {
                let origin = url.origin().ascii_serialization();
                Issuer::published(web, &origin, auth.grant).await?.unwrap_or_else(|| Issuer::assumed(&origin))
            }
        };
        let metadata = metadata.unwrap_or_default();
        let scopes = match challenge.scope.trim() {
            "" => texts(&metadata["scopes_supported"]),
            scope => scope.split_whitespace().map(Into::into).collect(),
        };
        let resource = metadata["resource"].as_str().unwrap_or(&url[..url::Position::AfterPath]).into();
        Ok(Self { issuer, resource, scopes })
    }
}

/// Whether the server refuses a request without a token, and says where to get one.
pub async fn wants_oauth(web: &Web, server: &Remote) -> Result<bool> {
    let url = web.parse(&server.url)?;
    let Some(challenge) = probe(web, server).await? else { return Ok(false) };
    let origin = web.parse(&url.origin().ascii_serialization())?;
    Ok(resource_metadata(web, &url, &challenge).await?.is_some()
        || first_document(web, metadata_urls(&origin)).await?.is_some_and(|found| found["token_endpoint"].is_string()))
}

/// Where an issuer's metadata may be, in the order in which to look.
pub fn metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let mut paths = vec![
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    paths.dedup();
    paths.iter().map(|path| with_path(issuer, path)).collect()
}

fn named_issuer(auth: &Auth) -> Issuer {
    Issuer {
        name: auth.issuer.clone(),
        authorization_url: auth.authorization_url.clone(),
        token_url: auth.token_url.clone(),
        takes_basic: true,
        ..Issuer::default()
    }
}

async fn required_issuer(web: &Web, name: &str, grant: OAuthGrant) -> Result<Issuer> {
    let lacking = || Error::Refused(format!("the issuer {name} publishes no metadata; name its endpoints in `auth`"));
    Issuer::published(web, name, grant).await?.ok_or_else(lacking)
}

/// Asks for the tools without a token. `None` if the answer is no 401.
async fn probe(web: &Web, server: &Remote) -> Result<Option<Challenge>> {
    let mut request = Request::post(web.parse(&server.url)?.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json, text/event-stream");
    for (name, value) in &server.headers {
        request = request.header(name, value);
    }
    let body = json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list"}).to_string();
    let response = web.exchange(request.body(body.into()).map_err(unsendable)?, false).await?;
    Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| Challenge::of(response.headers())))
}

async fn resource_metadata(web: &Web, server: &Url, challenge: &Challenge) -> Result<Option<Value>> {
    let mut urls = match challenge.resource_metadata.as_str() {
        "" => Vec::from(
            [server.path().trim_end_matches('/'), ""]
                .map(|path| with_path(server, &format!("/.well-known/oauth-protected-resource{path}"))),
        ),
        named => vec![web.parse(named)?],
    };
    urls.dedup();
    let Some(metadata) = first_document(web, urls).await?.filter(|found| !found["resource"].is_null()) else {
        return Ok(None);
    };
    // Or one server could have a token made out for another, and use it there.
    let resource = metadata["resource"].as_str().unwrap_or_default();
    if !Url::parse(resource).is_ok_and(|resource| covers(&resource, server)) {
        return Err(Error::Refused(format!("the server's metadata is for another resource, `{}`", excerpt(resource))));
    }
    Ok(Some(metadata))
}

fn covers(resource: &Url, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    resource.origin() == server.origin() && folder(server).starts_with(&folder(resource))
}

/// An outage at one address counts only if no other has a document.
async fn first_document(web: &Web, urls: Vec<Url>) -> Result<Option<Value>> {
    let mut outcome = Ok(None);
    for url in urls {
        match web.document(url).await {
            Ok(None) => {}
            Err(outage @ Error::Outage(_)) => outcome = Err(outage),
            decided => return decided,
        }
    }
    outcome
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_its_own_origin_and_whole_segments() {
        let server = Url::parse("https://a.example/team/mcp").unwrap();
        let cases = [
            ("https://a.example", true),
            ("https://A.example:443/team/", true),
            ("https://a.example/team/mcp", true),
            ("https://a.example/te", false),
            ("https://a.example/team/mcp/x", false),
            ("https://a.example:8443", false),
            ("https://b.example/team/mcp", false),
        ];
        for (resource, expected) in cases {
            assert_eq!(covers(&Url::parse(resource).unwrap(), &server), expected, "{resource}");
        }
    }
}
