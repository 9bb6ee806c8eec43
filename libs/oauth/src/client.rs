//! Who the host is to an issuer: a client that was supplied, one named by a document, or one registered on the spot.

use capmesh_manifest::ClientAuth;
use chrono::Utc;
use http::{
    Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::{Error, Issuer, Result, Web, excerpt, web::unsendable};

/// A text is empty where the client has none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    pub id: String,
    pub secret: String,
    /// In PEM.
    pub private_key: String,
    /// `None` leaves the choice to what the client has and the issuer takes.
    pub method: Option<ClientAuth>,
    /// In seconds since 1970.
    pub expires_at: Option<i64>,
}

/// What an issuer learns of a client, and shows to the person.
pub struct Profile {
    pub name: String,
    pub redirect_url: Url,
}

impl Profile {
    /// The client ID metadata document at `url`. It is public, so the client has no secret.
    pub fn document(&self, url: &Url) -> Value {
        let mut document = self.metadata(ClientAuth::None);
        document["client_id"] = url.as_str().into();
        document
    }

    fn metadata(&self, method: ClientAuth) -> Value {
        json!({
            "client_name": self.name,
            "redirect_uris": [self.redirect_url.as_str()],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
            // OpenID Connect allows a redirect to loopback only for a native application.
            "application_type": if self.redirect_url.scheme() == "https" { "web" } else { "native" },
        })
    }
}

impl Client {
    /// RFC 7591.
    pub async fn register(web: &Web, issuer: &Issuer, profile: &Profile) -> Result<Self> {
        let wanted = issuer.secret_method().unwrap_or(ClientAuth::None);
        let request = Request::post(web.parse(&issuer.registration_url)?.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .body(profile.metadata(wanted).to_string().into());
        let response = web.send(request.map_err(unsendable)?).await?;
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let text = |field: &str| answer[field].as_str().unwrap_or_default().to_owned();
        if !response.status().is_success() || text("client_id").is_empty() {
            let said = excerpt(&format!("HTTP {} {} {}", response.status(), text("error"), text("error_description")));
            return Err(Error::Refused(format!(
                "{} registers no client ({}); set `oauth_client_id` to one of your own",
                issuer.label(),
                said.trim()
            )));
        }
        Ok(Self {
            id: text("client_id"),
            secret: text("client_secret"),
            private_key: String::new(),
            method: ClientAuth::deserialize(&answer["token_endpoint_auth_method"]).ok(),
            expires_at: answer["client_secret_expires_at"].as_i64().filter(|end| *end > 0),
        })
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Utc::now().timestamp())
    }

    pub(crate) fn method_at(&self, issuer: &Issuer) -> ClientAuth {
        match self.method {
            Some(method) => method,
            None if !self.private_key.is_empty() => ClientAuth::PrivateKeyJwt,
            None if self.secret.is_empty() => ClientAuth::None,
            None => issuer.secret_method().unwrap_or(ClientAuth::ClientSecretPost),
        }
    }
}

impl Issuer {
    fn secret_method(&self) -> Option<ClientAuth> {
        let basic = self.takes_basic.then_some(ClientAuth::ClientSecretBasic);
        basic.or(self.takes_post.then_some(ClientAuth::ClientSecretPost))
    }
}
