//! Sends events to webhooks, in the Standard Webhooks format.

use std::{error::Error, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{cipher::Cipher, database::Sql, identity::Scope, json::with_field};
use chrono::Utc;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{Delivery, Event, Events};
use crate::outcome::reason;

const WAIT: Duration = Duration::from_secs(15);
const MAX_URL_BYTES: usize = 2048;

/// Stored as JSON, and sealed: a URL may hold a secret too.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub key: Vec<u8>,
}

impl Endpoint {
    /// The error says what to write, as does that of [`Self::read_secret`].
    pub fn read_url(url: &str) -> Result<String, String> {
        if url.len() > MAX_URL_BYTES || !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(format!("write an http or https URL of at most {MAX_URL_BYTES} bytes"));
        }
        Ok(url.into())
    }

    pub fn read_secret(secret: &str) -> Result<Vec<u8>, String> {
        let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
        let advice = "write whsec_ and then 24 to 64 bytes in base64, as from `echo whsec_$(openssl rand -base64 32)`";
        key.filter(|key| (24..=64).contains(&key.len())).ok_or(advice.into())
    }

    pub fn host_of(url: &str) -> Option<String> {
        Url::parse(url).ok()?.host_str().map(Into::into)
    }

    pub fn seal(&self, cipher: &Cipher, name: &str) -> Vec<u8> {
        cipher.seal(&["webhook", name], json!(self).to_string().as_bytes())
    }

    pub fn open(cipher: &Cipher, name: &str, sealed: &[u8]) -> Option<Self> {
        serde_json::from_slice(&cipher.open(&["webhook", name], sealed).ok()?).ok()
    }

    fn signature(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.key), format!("{id}.{timestamp}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }
}

impl Delivery {
    /// The receiver's name, if it is a webhook. One of "*" starts with `*/`.
    pub fn webhook(&self) -> Option<&str> {
        self.capability.strip_prefix("webhook:")
    }
}

impl Events {
    /// The error is the delivery's problem. A tenant reads that, so it has neither the URL nor the answer's body.
    pub async fn send(&self, delivery: &Delivery, webhook: &str) -> Result<(), String> {
        let (tenant, name) =
            webhook.strip_prefix("*/").map_or((delivery.tenant.clone(), webhook), |name| (Scope::shared(), name));
        let failed = |status: tonic::Status| format!("{}: {}", reason(&status), status.message());
        let read = sqlx::query_scalar("SELECT sealed FROM webhooks WHERE (tenant, name) = ($1, $2)");
        let sealed: Option<Vec<u8>> = read.optional(&self.pool, (&tenant, name)).await.map_err(failed)?;
        // A webhook that has been removed wants nothing more.
        let Some((sealed, event)) = sealed.zip(delivery.event.as_deref()) else { return Ok(()) };
        let endpoint = Endpoint::open(&self.vault.for_opening(&tenant).await.map_err(failed)?, name, &sealed);
        let endpoint = endpoint.ok_or("DEPENDENCY_UNMET: the webhook's encryption key is gone; apply it again")?;
        self.post(&endpoint, event).await.map_err(|problem| format!("FAILED: {problem}"))
    }

    async fn post(&self, endpoint: &Endpoint, event: &Event) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (id, timestamp, url) = (event.id.to_string(), Utc::now().timestamp(), Url::parse(&endpoint.url)?);
        let about = json!({"type": event.full_type(), "timestamp": event.time, "id": id, "tenant": event.tenant, "call_id": event.call_id});
        let body = with_field(&about, "data", &event.payload);
        let client = self.guard.http_client(&url).await?.timeout(WAIT).build()?;
        let request = client
            .post(url)
            .header("content-type", "application/json")
            .header("webhook-signature", endpoint.signature(&id, timestamp, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        let status = request
            .body(body)
            .send()
            .await
            .map_err(|error| anyhow::Error::from(error.without_url()).root_cause().to_string())?
            .status();
        if status.is_success() { Ok(()) } else { Err(format!("the webhook answered HTTP {status}").into()) }
    }
}
