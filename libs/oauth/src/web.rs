//! HTTP to addresses that other parties name. Each request passes the address guard, and has a bounded answer.

use std::time::Duration;

use capmesh_platform::netguard::{GuardError, NetGuard, http_client, is_confidential};
use http::{
    Request, Response, StatusCode,
    header::{ACCEPT, LOCATION},
};
use serde_json::Value;
use tokio::time::timeout;
use url::Url;

use crate::{Error, Result, excerpt};

/// For one request, from the look-up of its host to the end of its answer.
const WAIT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_URL_BYTES: usize = 2048;
const MAX_REDIRECTS: usize = 3;

#[derive(Clone)]
pub struct Web {
    pub guard: NetGuard,
    /// The origins that the operator has written down. Only these may be private, or plain HTTP beyond loopback.
    pub trusted: Vec<String>,
}

impl Web {
    /// For a URL that a request or a browser will be sent to.
    pub fn parse(&self, text: &str) -> Result<Url> {
        let url = Url::parse(text).ok().filter(|url| text.len() <= MAX_URL_BYTES && url.username().is_empty());
        let url = url.filter(|url| is_confidential(url) || self.trusts(url));
        // A server's URL may have a key in its query.
        let shown = excerpt(text.split('?').next().unwrap_or_default());
        url.ok_or_else(|| Error::Refused(format!("`{shown}` is no https URL")))
    }

    fn trusts(&self, url: &Url) -> bool {
        url.origin().is_tuple() && self.trusted.contains(&url.origin().ascii_serialization())
    }

    /// The address guard alone, for a URL that only a browser opens.
    pub(crate) async fn check(&self, text: &str) -> Result<()> {
        match self.client(&self.parse(text)?).await {
            // The browser may know a name that the host does not.
            Err(refused @ Error::Refused(_)) => Err(refused),
            _ => Ok(()),
        }
    }

    async fn client(&self, url: &Url) -> Result<reqwest::ClientBuilder> {
        if self.trusts(url) {
            return Ok(http_client());
        }
        self.guard.http_client(url).await.map_err(|error| match error {
            GuardError::Lookup { .. } => Error::Outage(error.to_string()),
            GuardError::Refused { .. } => Error::Refused(error.to_string()),
        })
    }

    /// Follows no redirect. An answer that reports the server's own trouble is an outage.
    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        self.exchange(request, true).await
    }

    /// Leaves the body unread, since it may be a stream without an end.
    pub(crate) async fn exchange(&self, request: Request<Vec<u8>>, with_body: bool) -> Result<Response<Vec<u8>>> {
        let url = self.parse(&request.uri().to_string())?;
        let host = url.host_str().unwrap_or_default();
        let broken = |error: reqwest::Error| {
            Error::Outage(format!("{host} cannot be reached ({:#})", anyhow::Error::from(error.without_url())))
        };
        let exchange = async {
            let client = self.client(&url).await?.user_agent(concat!("capmesh/", env!("CARGO_PKG_VERSION")));
            let sent = client.build().map_err(broken)?.execute(request.try_into().map_err(broken)?);
            let mut answer = sent.await.map_err(broken)?;
            let mut response = Response::new(Vec::new());
            (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
            let status = answer.status();
            if with_body && (status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) {
                return Err(Error::Outage(format!("{host} answered HTTP {status}")));
            }
            while with_body && let Some(chunk) = answer.chunk().await.map_err(broken)? {
                if response.body().len() + chunk.len() > MAX_BODY_BYTES {
                    return Err(Error::Refused(format!("{host} sent more than the limit of {MAX_BODY_BYTES} bytes")));
                }
                response.body_mut().extend_from_slice(&chunk);
            }
            Ok(response)
        };
        timeout(WAIT, exchange).await.map_err(|_| Error::Outage(format!("{host} gave no answer within {WAIT:?}")))?
    }

    /// `None` if there is no JSON object at this address.
    pub(crate) async fn document(&self, mut url: Url) -> Result<Option<Value>> {
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::get(url.as_str()).header(ACCEPT, "application/json").body(Vec::new());
            let response = self.send(request.map_err(unsendable)?).await?;
            let next = response.headers().get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
            match next {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_success() => {
                    return Ok(serde_json::from_slice(response.body()).ok().filter(Value::is_object));
                }
                _ => break,
            }
        }
        Ok(None)
    }
}

pub(crate) fn unsendable(error: http::Error) -> Error {
    Error::Refused(format!("a request cannot be made ({error})"))
}
