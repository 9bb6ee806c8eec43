//! HTTP, through the sandbox's egress proxy, which checks each redirect as well.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use reqwest::{Client, StatusCode, redirect::Policy};
use url::Url;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 5;
/// The proxy refuses a tunnel without a word that the client could pass on.
const HINT: &str = "a feed's host must be in the setting `hosts`, and `capmesh logs jobs` shows the cause";

pub struct Downloader {
    client: Client,
    wait: Duration,
}

impl Downloader {
    pub fn new(wait: Duration) -> Result<Self> {
        // An error means that it is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the one crypto library we build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().http1_only().user_agent(concat!("capmesh-jobs/", env!("CARGO_PKG_VERSION")));
        // A feed's address may hold a token.
        Ok(Self { client: client.referer(false).redirect(Policy::limited(MAX_REDIRECTS)).build()?, wait })
    }

    /// The body, and the address at which it was found.
    pub async fn get(&self, url: &str) -> Result<(Vec<u8>, Url)> {
        let answer = tokio::time::timeout(self.wait, self.read(url)).await;
        answer.map_err(|_| anyhow!("no whole answer within {} s", self.wait.as_secs()))?
    }

    async fn read(&self, url: &str) -> Result<(Vec<u8>, Url)> {
        let mut response = self.client.get(url).send().await.map_err(|error| {
            let cause = anyhow!(error.without_url());
            let by_proxy = cause.chain().any(|each| each.to_string().contains("tunnel"));
            if by_proxy { anyhow!("the proxy did not connect; {HINT}") } else { cause }
        })?;
        match response.status() {
            status if status.is_success() => {}
            StatusCode::FORBIDDEN => bail!("HTTP 403 Forbidden; {HINT}"),
            StatusCode::NOT_FOUND => bail!("HTTP 404 Not Found; check the board's name or the feed's address"),
            status => bail!("HTTP {status}"),
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            ensure!(body.len() + chunk.len() <= MAX_BODY_BYTES, "the answer is over {} MiB", MAX_BODY_BYTES >> 20);
            body.extend_from_slice(&chunk);
        }
        Ok((body, response.url().clone()))
    }
}
