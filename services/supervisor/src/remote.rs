//! Connecting to a remote server.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use capmesh_manifest::Remote;
use capmesh_platform::netguard::{NetGuard, http_client};
use capmesh_proto::common::v1::Origin;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::sync::mpsc;
use url::Url;

use crate::{
    mcp::{Address, Connection, Fault, Http, Outgoing},
    spec::Spec,
};

/// Below the 5 s after which Node and uvicorn close an idle connection. A request that meets such a closing could
/// not be sent again, since nobody knows whether it arrived.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub async fn connect(
    spec: &Spec,
    remote: &Remote,
    guard: &NetGuard,
    connection: Arc<Connection>,
    queue: mpsc::Receiver<Outgoing>,
) -> anyhow::Result<()> {
    let url = Url::parse(&remote.url).context("`transport.url` is no URL")?;
    let client =
        if spec.capability.key.origin == Origin::Owner { guard.http_client(&url).await? } else { http_client() };
    let client = client.gzip(true).deflate(true);
    let client =
        client.pool_idle_timeout(KEEP_ALIVE).user_agent(concat!("capmesh/", env!("CARGO_PKG_VERSION"))).build()?;
    let (mut headers, mut query) = (HeaderMap::new(), Vec::new());
    for (name, value) in remote.headers.iter().chain(&spec.secrets) {
        if let Some(name) = name.strip_prefix('?') {
            query.push((name.to_owned(), value.clone()));
            continue;
        }
        let mut value =
            HeaderValue::try_from(value).with_context(|| format!("the value for `{name}` does not fit in a header"))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).with_context(|| format!("`{name}` is no header name"))?, value);
    }
    let http = Http::new(Address::new(client, url, headers, query), connection.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = http.clone().run(queue) => {}
            () = connection.hang_up.cancelled() => {}
            () = connection.closed.cancelled() => {}
        }
        connection.close(Fault::crashed("the connection to the server was closed"));
        connection.outdated.cancel();
        http.goodbye().await;
        connection.gone.cancel();
    });
    Ok(())
}
