//! Requests to the URLs that tenants give.

use capmesh_platform::netguard::{GuardError, NetGuard};
use reqwest::{Certificate, Client, Response};
use url::Url;

use crate::fault::Fault;

const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// A client for `url`'s host alone, at the addresses that the guard allows now.
pub async fn client(guard: &NetGuard, url: &Url, ca_certificate: Option<&str>) -> Result<Client, Fault> {
    let builder = guard.http_client(url).await?.user_agent("capmesh");
    let builder = match ca_certificate {
        Some(pem) => builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(Fault::outage)?),
        // Plain HTTP has no use for the system's roots, which are slow to load and may be absent.
        None if url.scheme() == "http" => builder.tls_certs_only([]),
        None => builder,
    };
    builder.build().map_err(Fault::outage)
}

pub async fn text(mut response: Response) -> Result<String, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Fault::outage)? {
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            return Err(Fault::Unavailable(format!("the answer is over the limit of {MAX_RESPONSE_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

impl From<GuardError> for Fault {
    fn from(error: GuardError) -> Self {
        match error {
            GuardError::Lookup { .. } => Self::Unavailable(error.to_string()),
            GuardError::Refused { .. } => Self::NotConfigured(error.to_string()),
        }
    }
}
