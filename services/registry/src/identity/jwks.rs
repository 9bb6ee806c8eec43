//! An issuer's public keys: fetching them, and keeping them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use capmesh_oauth::metadata_urls;
use capmesh_platform::{
    error::{Reason, fail},
    netguard::{http_client, is_confidential},
};
use jsonwebtoken::jwk::Jwk;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Mutex, RwLock};
use url::Url;

use crate::Result;

/// After this, a key that the issuer has withdrawn stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// How long the keys last while the issuer cannot be reached.
const MAX_STALE: Duration = Duration::from_secs(3600);
/// However many tokens name unknown keys, the issuer is asked no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_WAIT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub struct KeySet {
    issuer: String,
    /// Without one, the issuer's metadata says where the keys are.
    url: Option<Url>,
    http: reqwest::Client,
    kept: RwLock<Option<(Instant, Arc<[Jwk]>)>>,
    /// When the last fetch began. Locked while one runs.
    tried: Mutex<Option<Instant>>,
}

impl KeySet {
    pub fn new(issuer: &str, url: Option<Url>) -> anyhow::Result<Self> {
        let http = http_client().timeout(FETCH_WAIT).build()?;
        Ok(Self { issuer: issuer.into(), url, http, kept: RwLock::default(), tried: Mutex::default() })
    }

    /// The keys with this id, or all of them for a token that names none.
    pub async fn named(&self, id: Option<&str>) -> Result<Vec<Jwk>> {
        if let Some(keys) = self.younger_than(MAX_AGE, id).await.filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        let mut tried = self.tried.lock().await;
        if tried.is_none_or(|tried| tried.elapsed() >= MIN_INTERVAL) {
            // Also before the fetch, since the request may be dropped during it.
            *tried = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.kept.write().await = Some((Instant::now(), keys)),
                Err(cause) => tracing::error!(issuer = self.issuer, "cannot fetch the issuer's keys: {cause:#}"),
            }
            *tried = Some(Instant::now());
        }
        let keys = self.younger_than(MAX_STALE, id).await;
        keys.ok_or_else(|| fail(Reason::CheckFailed, "the token issuer's keys could not be fetched"))
    }

    async fn younger_than(&self, age: Duration, id: Option<&str>) -> Option<Vec<Jwk>> {
        let (_, keys) = self.kept.read().await.clone().filter(|(fetched, _)| fetched.elapsed() < age)?;
        Some(keys.iter().filter(|key| id.is_none_or(|id| key.common.key_id.as_deref() == Some(id))).cloned().collect())
    }

    async fn fetch(&self) -> anyhow::Result<Arc<[Jwk]>> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => self.published_url().await?,
        };
        let set = self.document(url).await?;
        // A key of an unknown kind must not take the others with it.
        let read = |key| Jwk::deserialize(key).inspect_err(|error| tracing::warn!(%error, "skipped an issuer's key"));
        Ok(set["keys"].as_array().context("the key set has no `keys`")?.iter().flat_map(read).collect())
    }

    /// OpenID Connect's address comes first, and then those of RFC 8414.
    async fn published_url(&self) -> anyhow::Result<Url> {
        let mut problems = Vec::new();
        for url in metadata_urls(&self.issuer.parse()?).into_iter().rev() {
            let found = self.document(url.clone()).await.and_then(|metadata| {
                ensure!(metadata["issuer"] == self.issuer, "it is for the issuer {}", metadata["issuer"]);
                trusted_url(metadata["jwks_uri"].as_str().context("it has no jwks_uri")?)
            });
            match found {
                Ok(url) => return Ok(url),
                Err(cause) => problems.push(format!("{url}: {cause:#}")),
            }
        }
        bail!(problems.join("; "))
    }

    async fn document(&self, url: Url) -> anyhow::Result<Value> {
        let (mut response, mut body) = (self.http.get(url).send().await?.error_for_status()?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_DOCUMENT_BYTES, "the answer is over the limit of {MAX_DOCUMENT_BYTES} bytes");
        }
        Ok(serde_json::from_slice(&body)?)
    }
}

/// Whoever can change the keys on their way can sign in as anyone.
pub fn trusted_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    ensure!(is_confidential(&url), "{url} must be https, unless it is on loopback");
    Ok(url)
}
