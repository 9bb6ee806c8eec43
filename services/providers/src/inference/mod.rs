//! `inference.generate`, through an OpenAI-compatible endpoint and within the tenant's budget.

pub mod budget;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{identity::Scope, netguard::NetGuard};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Providers,
    connectors::{
        self, Findings, INFERENCE,
        account::{Account, OpenAi, OutputLimitField},
    },
    fault::{Fault, at_most},
    http,
};

/// Within the 120 seconds of a long-running tool.
const ANSWER_WAIT: Duration = Duration::from_secs(100);
const MAX_PROMPT_BYTES: usize = 4 << 20;
/// What a chat template may add to the text, in tokens.
const TEMPLATE_TOKENS: usize = 128;
const TEMPLATE_TOKENS_PER_MESSAGE: usize = 8;
/// How endpoints say that a prompt does not fit. They share no code for it.
const TOO_LONG: [&str; 8] = [
    "context length",
    "context size",
    "context window",
    "maximum model length",
    "prompt is too long",
    "too many tokens",
    "input token count",
    "max new tokens",
];

#[derive(Deserialize)]
pub struct Prompt {
    #[serde(default)]
    system: String,
    messages: Vec<Message>,
}

#[derive(Deserialize, Serialize, sqlx::FromRow)]
pub struct Message {
    role: String,
    content: String,
}

struct Output {
    text: String,
    /// The model stopped at its limit, not at the end.
    cut_off: bool,
}

pub async fn account(providers: &Providers, tenant: &Scope) -> Result<OpenAi, Fault> {
    match connectors::open(providers, tenant, INFERENCE).await?.0 {
        Account::OpenAi(account) => Ok(account),
        _ => Err(Fault::NotConfigured("the inference connector is of another kind".into())),
    }
}

pub async fn generate(providers: &Arc<Providers>, tenant: &Scope, prompt: Prompt) -> Result<Value, Fault> {
    let Prompt { system, mut messages } = prompt;
    if !system.is_empty() {
        messages.insert(0, Message { role: "system".into(), content: system });
    }
    if messages.is_empty() || messages.iter().any(|each| !["system", "user", "assistant"].contains(&&*each.role)) {
        return Err(Fault::Invalid("messages needs one or more with the role user, assistant or system".into()));
    }
    // No token is shorter than a byte, so this is the most that the prompt can cost.
    let input: usize = messages.iter().map(|each| each.content.len() + TEMPLATE_TOKENS_PER_MESSAGE).sum();
    at_most("the prompt", input, MAX_PROMPT_BYTES, "bytes")?;
    let account = account(providers, tenant).await?;
    let most = (input + TEMPLATE_TOKENS) as i64 + i64::from(account.max_output_tokens());
    let reservation = budget::reserve(providers, tenant, &account, most).await?;
    let (lifecycle, providers) = (&providers.mesh.lifecycle, providers.clone());
    // The endpoint charges for a call whose caller has gone, so it is settled all the same.
    let output = lifecycle.spawn_work(async move {
        let mut cost = None;
        let output = complete(&providers.guard, &account, &messages, account.max_output_tokens(), &mut cost).await;
        if let Err(error) = budget::settle(&providers, reservation, cost).await {
            tracing::error!(%error, "cannot settle a reservation, so all of it counts as used");
        }
        output
    });
    let Output { text, cut_off } = output.await.map_err(Fault::outage)??;
    match (text.trim().is_empty(), cut_off) {
        (true, true) => Err(Fault::NotConfigured("the model gave no text within max_output_tokens; raise it".into())),
        (true, false) => Err(Fault::Unavailable("the model gave no text".into())),
        (false, true) => Ok(json!({"output": text, "cut_off": true})),
        (false, false) => Ok(json!({"output": text})),
    }
}

/// Only a real completion proves the key, the model's name and the limit's field together.
pub async fn test(guard: &NetGuard, account: &OpenAi) -> Result<Findings, Fault> {
    let ping = [Message { role: "user".into(), content: "ping".into() }];
    complete(guard, account, &ping, 16, &mut None).await.map(|_| Findings::of(&["generate"]))
}

/// Sets `cost` to the tokens that the request took, also if it fails. `None` is an unknown cost.
async fn complete(
    guard: &NetGuard,
    account: &OpenAi,
    messages: &[Message],
    limit: u32,
    cost: &mut Option<i64>,
) -> Result<Output, Fault> {
    *cost = Some(0);
    let mut url = account.url.clone();
    url.set_path(&format!("{}/chat/completions", account.url.path().trim_end_matches('/')));
    let limit_field = match account.output_limit_field {
        OutputLimitField::MaxTokens => "max_tokens",
        OutputLimitField::MaxCompletionTokens => "max_completion_tokens",
    };
    let mut request =
        http::client(guard, &url, account.ca_certificate.as_deref()).await?.post(url).timeout(ANSWER_WAIT);
    if let Some(key) = &account.api_key {
        request = request.bearer_auth(key);
    }
    let sent = request.json(&json!({"model": account.model, "messages": messages, limit_field: limit})).send().await;
    // Once the request has left, the cost is unknown until an answer states it.
    *cost = sent.as_ref().is_err_and(reqwest::Error::is_connect).then_some(0);
    let response = sent.map_err(Fault::outage)?;
    let status = response.status();
    let answer: Value = serde_json::from_str(&http::text(response).await?).unwrap_or_default();
    if !status.is_success() {
        *cost = Some(0);
        return Err(refusal(account.api_key.as_deref(), status, &answer));
    }
    let count = |name| answer["usage"][name].as_u64().map(|count| count.min(u32::MAX.into()) as i64);
    let tokens = count("total_tokens").or_else(|| Some(count("prompt_tokens")? + count("completion_tokens")?));
    // Some servers fill in zeros where they do not count.
    *cost = tokens.filter(|tokens| *tokens > 0);
    let choice = &answer["choices"][0];
    if !choice["message"].is_object() {
        return Err(Fault::Unavailable("the answer is not a chat completion".into()));
    }
    let text = match &choice["message"]["content"] {
        // Parts of other types hold the model's reasoning.
        Value::Array(parts) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        text => text.as_str().unwrap_or_default().to_owned(),
    };
    Ok(Output { text, cut_off: choice["finish_reason"] == "length" })
}

pub fn refusal(api_key: Option<&str>, status: reqwest::StatusCode, answer: &Value) -> Fault {
    let said = answer.to_string().to_lowercase().replace('_', " ");
    let names_length = TOO_LONG.iter().any(|words| said.contains(words));
    if status == 413 || names_length && matches!(status.as_u16(), 400 | 422 | 500) {
        return Fault::TooLong;
    }
    let places = [&answer["error"]["message"], &answer["error"], &answer["message"]];
    let mut detail = places.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned();
    if let Some(key) = api_key.filter(|key| !key.is_empty()) {
        detail = detail.replace(key, "<api_key>");
    }
    let text = format!("the endpoint answered {status} {}", &detail[..detail.floor_char_boundary(300)]);
    match status.as_u16() {
        300..=405 | 422 => Fault::NotConfigured(text),
        _ => Fault::Unavailable(text),
    }
}
