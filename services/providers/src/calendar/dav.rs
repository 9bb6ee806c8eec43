//! Requests to a CalDAV server, with the account's password or its access token.

use capmesh_platform::identity::Scope;
use capmesh_proto::config::v1::Refusal;
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::CONTENT_TYPE};
use url::Url;

use crate::{
    Providers,
    connectors::{CALENDAR, account::CalDav, oauth},
    fault::Fault,
    http,
};

pub struct Dav<'a> {
    pub providers: &'a Providers,
    pub tenant: &'a Scope,
    pub account: &'a CalDav,
}

impl Dav<'_> {
    /// The outer error says that the server has not carried the request out. One whose token is refused is sent again
    /// with a new token.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<reqwest::Result<Response>, Fault> {
        let Self { providers, tenant, account } = self;
        let client = http::client(&providers.guard, url, account.ca_certificate.as_deref()).await?;
        let request = || fill(client.request(method.clone(), url.clone()));
        if account.auth.is_none() {
            let signed = |username| request().basic_auth(username, account.password.as_ref());
            return Ok(account.username.as_ref().map_or_else(request, signed).send().await);
        }
        let mut refusal = None;
        for repeated in [false, true] {
            let (token, token_id) = oauth::token(providers, tenant, CALENDAR, url, refusal).await?;
            match request().bearer_auth(token).send().await {
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {}
                sent => return Ok(sent),
            }
            refusal = Some(Refusal { token_id, scope: String::new(), repeated });
        }
        // Told of that, config asks the issuer for no more tokens for a while.
        oauth::token(providers, tenant, CALENDAR, url, refusal).await?;
        Err(Fault::NotConfigured(format!("{url} refuses the account's token")))
    }

    /// A WebDAV request with an XML body.
    pub async fn ask(&self, method: &str, url: &Url, depth: u32, xml: String) -> Result<Response, Fault> {
        let fill = |request: RequestBuilder| {
            request.header("Depth", depth).header(CONTENT_TYPE, "application/xml; charset=utf-8").body(xml.clone())
        };
        self.send(method.parse().map_err(Fault::outage)?, url, fill).await?.map_err(Fault::outage)
    }
}
