//! An issuer's public keys: fetching them, keeping them, and checking a signature with one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use capmesh_platform::{
    error::{Reason, fail},
    netguard::http_client,
};
use ring::signature::{self as ring_algorithm, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;
use tokio::sync::{Mutex, RwLock};
use url::{Host, Url};

use crate::Result;

/// After this, a key that the issuer has withdrawn stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// How long the keys last while the issuer cannot be reached.
const MAX_STALE: Duration = Duration::from_secs(3600);
/// However many tokens name unknown keys, the issuer is asked no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_WAIT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// Only algorithms with a public key: no HMAC, and no `none`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[value(rename_all = "verbatim")]
pub enum Algorithm {
    RS256,
    RS384,
    RS512,
    PS256,
    ES256,
    ES384,
    EdDSA,
}

impl Algorithm {
    pub fn verifies(self, jwk: &Value, message: &[u8], signature: &[u8]) -> bool {
        let part =
            |name: &str| BASE64_URL_SAFE_NO_PAD.decode(jwk[name].as_str().unwrap_or_default()).unwrap_or_default();
        let rsa = |padding| RsaPublicKeyComponents { n: part("n"), e: part("e") }.verify(padding, message, signature);
        let point = || [vec![4], part("x"), part("y")].concat();
        let on = |curve, key: Vec<u8>| UnparsedPublicKey::new(curve, key).verify(message, signature);
        let checked = match (self, jwk["crv"].as_str()) {
            (Self::RS256, None) => rsa(&ring_algorithm::RSA_PKCS1_2048_8192_SHA256),
            (Self::RS384, None) => rsa(&ring_algorithm::RSA_PKCS1_2048_8192_SHA384),
            (Self::RS512, None) => rsa(&ring_algorithm::RSA_PKCS1_2048_8192_SHA512),
            (Self::PS256, None) => rsa(&ring_algorithm::RSA_PSS_2048_8192_SHA256),
            (Self::ES256, Some("P-256")) => on(&ring_algorithm::ECDSA_P256_SHA256_FIXED, point()),
            (Self::ES384, Some("P-384")) => on(&ring_algorithm::ECDSA_P384_SHA384_FIXED, point()),
            (Self::EdDSA, Some("Ed25519")) => on(&ring_algorithm::ED25519, part("x")),
            _ => return false,
        };
        let allows = |field: &str, wanted: &str| jwk[field].is_null() || jwk[field] == wanted;
        checked.is_ok() && allows("use", "sig") && allows("alg", &format!("{self:?}"))
    }
}

pub struct KeySet {
    issuer: String,
    /// Without one, the issuer's metadata says where the keys are.
    url: Option<Url>,
    http: reqwest::Client,
    kept: RwLock<Option<(Instant, Arc<[Value]>)>>,
    /// When the last fetch began. Locked while one runs.
    tried: Mutex<Option<Instant>>,
}

impl KeySet {
    pub fn new(issuer: &str, url: Option<Url>) -> anyhow::Result<Self> {
        let http = http_client().timeout(FETCH_WAIT).build()?;
        Ok(Self { issuer: issuer.into(), url, http, kept: RwLock::default(), tried: Mutex::default() })
    }

    /// The keys with this id, or all of them for a token that names none.
    pub async fn named(&self, id: Option<&str>) -> Result<Vec<Value>> {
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

    async fn younger_than(&self, age: Duration, id: Option<&str>) -> Option<Vec<Value>> {
        let (_, keys) = self.kept.read().await.clone().filter(|(fetched, _)| fetched.elapsed() < age)?;
        Some(keys.iter().filter(|key| id.is_none_or(|id| key["kid"] == id)).cloned().collect())
    }

    async fn fetch(&self) -> anyhow::Result<Arc<[Value]>> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => {
                let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
                let metadata = self.document(url.parse()?).await?;
                ensure!(metadata["issuer"] == self.issuer, "{url} is for the issuer {}", metadata["issuer"]);
                trusted_url(metadata["jwks_uri"].as_str().with_context(|| format!("{url} has no jwks_uri"))?)?
            }
        };
        Ok(self.document(url).await?["keys"].as_array().context("the key set has no `keys`")?.as_slice().into())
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
    let local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    ensure!(
        url.scheme() == "https" || url.scheme() == "http" && local,
        "{url} must be https, unless it is on loopback"
    );
    Ok(url)
}
