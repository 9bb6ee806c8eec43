//! What a manifest lets its server touch, for those who may not read the manifest.

use std::collections::BTreeSet;

use capmesh_manifest::{Manifest, OAuthGrant, Server, template_keys};
use capmesh_proto::registry::v1::Reach;
use url::Url;

pub fn of(manifest: &Manifest) -> Reach {
    let rules = manifest.visitor_tools.iter().map(|tool| &tool.rules);
    let rules = rules.chain(manifest.owner_tools.iter().map(|tool| &tool.rules));
    let requires: BTreeSet<_> = rules.flat_map(|rules| &rules.requires).chain(&manifest.requires).cloned().collect();
    let secrets: BTreeSet<_> = manifest.transport.secrets.values().flat_map(|text| template_keys(text)).collect();
    let signs_in = manifest.transport.auth.as_ref().filter(|auth| auth.grant == OAuthGrant::AuthorizationCode);
    let reach = Reach {
        account_holder: signs_in.map_or("", |auth| if auth.tenant_held { "tenant" } else { "subject" }).into(),
        requires: requires.into_iter().collect(),
        secrets: secrets.into_iter().map(Into::into).collect(),
        ..Reach::default()
    };
    match &manifest.transport.server {
        // The rest of the URL may hold the operator's token.
        Server::Remote(remote) => {
            let host = Url::parse(&remote.url).ok().and_then(|url| url.host_str().map(String::from));
            Reach { remote_host: host.unwrap_or_default(), ..reach }
        }
        Server::Process(process) => Reach {
            host_ops: process.sandbox.host_ops.clone(),
            egress: process.sandbox.egress.iter().map(ToString::to_string).collect(),
            allow_net: process.sandbox.allow_net,
            workspace: process.sandbox.workspace,
            state: process.sandbox.state,
            mounts: process.sandbox.mounts.clone(),
            per_subject: process.sandbox.per_subject,
            ..reach
        },
    }
}
