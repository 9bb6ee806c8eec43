//! Reading a server.json from the MCP registry, or from another that has its API.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use capmesh_platform::netguard::{GuardError, NetGuard, http_client};
use reqwest::StatusCode;
use serde_json::Value;
use url::Url;

use super::package::is_name;

pub const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
const WAIT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// For `namespace/name[@version]`. The answer has the server.json in `server`.
pub async fn fetch(registry: &Url, wanted: &str) -> anyhow::Result<Value> {
    let (name, version) = wanted.split_once('@').unwrap_or((wanted, "latest"));
    ensure!(
        name.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name))
            && !version.is_empty(),
        "write the server's whole name, such as registry:io.github.team/notes or registry:com.example/notes@1.2.0"
    );
    let mut url = registry.clone();
    let segments = url.path_segments_mut().ok().map(|mut path| {
        path.pop_if_empty().extend(["v0.1", "servers", name, "versions", version]);
    });
    segments.context("--mcp-registry must be an http or https URL")?;

    let origin = registry.origin().ascii_serialization();
    let unreachable =
        |error: reqwest::Error| anyhow::Error::new(error.without_url()).context(format!("cannot ask {origin}"));
    let mut response = http_client().timeout(WAIT).build()?.get(url).send().await.map_err(unreachable)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => bail!("{origin} has no server {wanted}"),
        status => bail!("{origin} answered {status}"),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "the answer of {origin} is over the limit of {MAX_ANSWER_BYTES} bytes");
    }
    let answer: Value = serde_json::from_slice(&body).with_context(|| format!("{origin} did not answer with JSON"))?;
    ensure!(answer["server"]["name"] == name, "{origin} did not answer with the server.json of {name}");
    Ok(answer)
}

/// Anyone can publish a URL, and an operator's remote server may be private. So only a private registry may name one.
pub async fn check_remote(registry: &Url, remote: &Url) -> anyhow::Result<()> {
    let resolve = async |url: &Url| NetGuard::default().resolve(url.host_str().unwrap_or_default(), 443).await;
    if let Err(GuardError::Refused { .. }) = resolve(registry).await {
        return Ok(());
    }
    // A name without an address now could get a private one later.
    let why = match resolve(remote).await {
        Ok(_) => return Ok(()),
        Err(GuardError::Refused { .. }) => "its URL is a private address".into(),
        Err(unresolved) => unresolved.to_string(),
    };
    bail!("{why}; if you mean that server, give the URL itself to `capmesh add`")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Addresses are only classified: nothing is looked up or sent.
    #[tokio::test]
    async fn only_a_private_registry_may_name_a_private_server() {
        let [public, private] = ["https://11.0.0.1", "http://127.0.0.1"].map(|url| Url::parse(url).unwrap());
        assert!(check_remote(&public, &private).await.is_err());
        assert!(check_remote(&public, &Url::parse("file:///no-host").unwrap()).await.is_err());
        assert!(check_remote(&private, &private).await.is_ok() && check_remote(&public, &public).await.is_ok());
    }
}
