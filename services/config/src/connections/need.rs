//! What a capability or a connector wants connected, and where its tokens go.

use capmesh_manifest::{Auth, OAuthGrant, Remote, Server};
use capmesh_oauth::Client;
use capmesh_platform::{
    capability::Declared,
    cipher::sha256_hex,
    error::{invalid, not_found},
};
use capmesh_proto::common::v1::Origin;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;
use url::{Position, Url};

use super::vault::Kind;
use crate::Config;

/// No capability's id has a colon.
pub const CONNECTOR_PREFIX: &str = "connector:";

pub struct Need {
    pub tenant: String,
    /// As the public API names it.
    pub id: String,
    /// With its origin.
    pub capability: String,
    pub auth: Auth,
    /// A remote MCP server, which can be asked for its issuer.
    pub server: Option<Remote>,
    /// A digest of whose tokens these are and of all that they are sent to. A connection counts only while it holds.
    pub destination: String,
    /// The origins that the operator's manifest names.
    pub trusted: Vec<String>,
    pub supplier: Supplier,
}

/// Where a client that is registered already comes from.
pub enum Supplier {
    Settings(Declared),
    Connector(Client),
}

/// A connector with `auth`, as the providers have declared it.
#[derive(Serialize, Deserialize)]
pub struct Connector {
    /// Where its tokens go.
    pub origin: String,
    pub auth: Auth,
    pub client: Client,
}

impl Kind for Connector {
    const NAME: &str = "connector";
}

impl Need {
    /// `None` for a capability without `transport.auth`.
    pub fn of(declared: &Declared, tenant: &str) -> Option<Self> {
        let (manifest, capability) = (&declared.manifest, declared.key.reference().to_string());
        let auth = *manifest.transport.auth.clone()?;
        let (server, reach) = match &manifest.transport.server {
            // A key in the query may change.
            Server::Remote(remote) => (
                Some(remote.clone()),
                json!(Url::parse(&remote.url).ok().map(|url| url[..Position::AfterPath].to_owned())),
            ),
            Server::Process(process) => {
                let (api, sandbox) = (process.openapi.as_ref().map(|api| &api.url), &process.sandbox);
                let mut hosts =
                    Vec::from_iter(sandbox.egress.iter().map(|rule| (&rule.host, rule.subdomains, rule.port)));
                hosts.sort();
                let settings = Vec::from_iter(manifest.egress_settings().map(|setting| &setting.key));
                (None, json!([api, hosts, settings, sandbox.allow_net]))
            }
        };
        let named = [&auth.issuer, &auth.authorization_url, &auth.token_url, &auth.revocation_url];
        let named = named.into_iter().chain(server.iter().map(|server| &server.url));
        let trusted = named.filter(|_| declared.key.origin != Origin::Owner).filter_map(|url| origin_of(url));
        Some(Self {
            tenant: tenant.into(),
            id: declared.key.id.clone(),
            destination: destination(&capability, &auth, reach),
            trusted: trusted.collect(),
            capability,
            auth,
            server,
            supplier: Supplier::Settings(declared.clone()),
        })
    }

    pub fn of_connector(tenant: &str, id: &str, Connector { origin, auth, client }: Connector) -> Self {
        Self {
            tenant: tenant.into(),
            id: id.into(),
            capability: id.into(),
            destination: destination(id, &auth, origin.into()),
            auth,
            server: None,
            trusted: Vec::new(),
            supplier: Supplier::Connector(client),
        }
    }

    pub fn is_machine(&self) -> bool {
        self.auth.grant == OAuthGrant::ClientCredentials
    }

    /// Whose connection serves this subject. Empty stands for the tenant, or for its owner.
    pub fn holder<'a>(&self, subject: &'a str) -> &'a str {
        if self.auth.tenant_held { "" } else { subject }
    }
}

fn destination(capability: &str, auth: &Auth, reach: Value) -> String {
    let issuer = [&auth.issuer, &auth.token_url, &auth.resource];
    sha256_hex(json!([capability, auth.grant, auth.tenant_held, issuer, reach]).to_string())
}

pub fn origin_of(url: &str) -> Option<String> {
    Some(Url::parse(url).ok()?.origin().ascii_serialization())
}

impl Config {
    pub(super) async fn need(&self, tenant: &str, id: &str) -> Result<Need, Status> {
        if id.starts_with(CONNECTOR_PREFIX) {
            let declared = self.slot::<Connector>(tenant, id).await?.value;
            let absent = || not_found(format!("the tenant has no `{id}` with `auth`"));
            return Ok(Need::of_connector(tenant, id, declared.ok_or_else(absent)?));
        }
        let need = Need::of(&self.mesh.capability(tenant, id).await?, tenant);
        need.ok_or_else(|| invalid(format!("`{id}` has no `transport.auth`, so there is nothing to connect")))
    }
}
