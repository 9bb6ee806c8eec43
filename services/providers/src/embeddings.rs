//! Embeds texts at a tenant's OpenAI-compatible endpoint, for the registry's tool search.

use std::time::Duration;

use capmesh_platform::{cipher::sha256_hex, heavy, identity::Scope, netguard::NetGuard};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Providers,
    connectors::{
        self, EMBEDDINGS, Findings,
        account::{Account, Embeddings},
    },
    fault::Fault,
    http, inference,
};

const ANSWER_WAIT: Duration = Duration::from_secs(25);
const MAX_DIMENSIONS: usize = 4096;

#[derive(Deserialize)]
pub struct Texts {
    texts: Vec<String>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Embedded>,
}

#[derive(Deserialize)]
struct Embedded {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// Vectors can be compared only if their `model` is the same.
pub async fn embed(providers: &Providers, tenant: &Scope, Texts { texts }: Texts) -> Result<Value, Fault> {
    let Account::Embeddings(account) = connectors::open(providers, tenant, EMBEDDINGS).await?.0 else {
        return Err(Fault::NotConfigured("the embeddings connector is of another kind".into()));
    };
    let model = sha256_hex(format!("{} {}", account.url, account.model));
    Ok(json!({"model": model, "vectors": vectors(&providers.guard, &account, &texts).await?}))
}

pub async fn test(guard: &NetGuard, account: &Embeddings) -> Result<Findings, Fault> {
    vectors(guard, account, &["ping".into()]).await.map(|_| Findings::of(&["embed"]))
}

async fn vectors(guard: &NetGuard, account: &Embeddings, texts: &[String]) -> Result<Vec<Vec<f32>>, Fault> {
    let mut url = account.url.clone();
    url.set_path(&format!("{}/embeddings", account.url.path().trim_end_matches('/')));
    let mut request =
        http::client(guard, &url, account.ca_certificate.as_deref()).await?.post(url).timeout(ANSWER_WAIT);
    if let Some(key) = &account.api_key {
        request = request.bearer_auth(key);
    }
    let response =
        request.json(&json!({"model": account.model, "input": texts})).send().await.map_err(Fault::outage)?;
    let (status, text) = (response.status(), http::text(response).await?);
    heavy::begin_if_large(text.len()).await;
    if !status.is_success() {
        let answer = serde_json::from_str(&text).unwrap_or_default();
        return Err(inference::refusal(account.api_key.as_deref(), status, &answer));
    }
    let fits = |each: &Embedded| (1..=MAX_DIMENSIONS).contains(&each.embedding.len());
    let mut all = serde_json::from_str::<Answer>(&text).map(|answer| answer.data).unwrap_or_default();
    if all.len() != texts.len() || !all.iter().all(fits) {
        let problem = format!("the answer does not have one embedding of up to {MAX_DIMENSIONS} numbers for each text");
        return Err(Fault::Unavailable(problem));
    }
    all.sort_by_key(|each| each.index);
    Ok(all.into_iter().map(|each| each.embedding).collect())
}
