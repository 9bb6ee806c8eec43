//! What can be learnt of a remote server before it is added.

use capmesh_manifest::Remote;
use capmesh_oauth::{Web, wants_oauth};
use capmesh_platform::netguard::NetGuard;
use url::Url;

use super::{Recipe, Server};

/// Asks a remote server that is given no key whether it uses OAuth, and notes the answer in its recipe.
///
/// With a `guard`, a tenant has named the server. Without, the user has, so the URL's own origin may be private.
pub async fn find_oauth(recipe: &mut Recipe, guard: Option<&NetGuard>) -> anyhow::Result<()> {
    let has_key = recipe.secrets.keys().any(|name| !recipe.tenant_only.contains(name));
    if let Server::Remote { url, oauth } = &mut recipe.server
        && !has_key
    {
        let url: Url = url.parse()?;
        let trusted = guard.is_none().then(|| url.origin().ascii_serialization());
        let web = Web { guard: guard.cloned().unwrap_or_default(), trusted: trusted.into_iter().collect() };
        *oauth = wants_oauth(&web, &Remote { url: url.to_string(), ..Remote::default() }).await?;
    }
    Ok(())
}

/// `linear` for https://mcp.linear.app/mcp.
pub fn short_name(url: &Url) -> String {
    let mut labels = url.domain().into_iter().flat_map(|domain| domain.split('.'));
    labels.find(|label| !["mcp", "api", "www"].contains(label)).unwrap_or("remote").into()
}
