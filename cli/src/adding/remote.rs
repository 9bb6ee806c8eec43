//! What can be learnt of a remote server before it is added.

use capmesh_manifest::Remote;
use capmesh_oauth::{Web, wants_oauth};
use capmesh_platform::netguard::NetGuard;
use url::Url;

use super::{Recipe, Server};

/// Asks a remote server that is given no key whether it uses OAuth, and notes the answer in its recipe.
pub async fn find_oauth(recipe: &mut Recipe) -> anyhow::Result<()> {
    let has_key = recipe.secrets.keys().any(|name| !recipe.tenant_only.contains(name));
    if let Server::Remote { url, oauth } = &mut recipe.server
        && !has_key
    {
        *oauth = uses_oauth(&url.parse()?).await?;
    }
    Ok(())
}

/// The user has typed this URL, so its origin may be private. Any other that the server names may not.
async fn uses_oauth(url: &Url) -> capmesh_oauth::Result<bool> {
    let web = Web { guard: NetGuard::default(), trusted: vec![url.origin().ascii_serialization()] };
    wants_oauth(&web, &Remote { url: url.to_string(), ..Remote::default() }).await
}

/// `linear` for https://mcp.linear.app/mcp.
pub fn short_name(url: &Url) -> String {
    let mut labels = url.domain().into_iter().flat_map(|domain| domain.split('.'));
    labels.find(|label| !["mcp", "api", "www"].contains(label)).unwrap_or("remote").into()
}
