//! A connector that signs in with OAuth. Config holds its connection, as `connector:<name>`.

use capmesh_manifest::{Auth, Document, read_auth};
use capmesh_platform::{
    client,
    error::{Reason, reason_named, reason_of},
    identity::Scope,
};
use capmesh_proto::config::v1::{
    DeclareConnectorRequest, GetConnectorTokenRequest, Refusal,
    authorization_service_client::AuthorizationServiceClient,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use tonic::{Code, Status};
use url::Url;

use crate::{Providers, fault::Fault};

pub const SECRET_KEY: &str = "client_secret";

/// A manifest's `transport.auth`, with the client beside it.
pub struct OAuth {
    auth: Auth,
    client_id: String,
    client_secret: String,
}

impl<'de> Deserialize<'de> for OAuth {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(input)?.to_string();
        let document =
            Document::parse(text.as_bytes(), text.len()).map_err(|finding| Error::custom(finding.message))?;
        let root = document.root();
        root.get("holder").forbid("is always the tenant for a connector; remove it");
        let auth = Auth { tenant_held: true, ..read_auth(&root, false, &["client_id", SECRET_KEY]) };
        let client_id = root.get("client_id").required_text("the id of your OAuth client").unwrap_or_default().into();
        let client_secret = root.get(SECRET_KEY).text().unwrap_or_default().into();
        match document.take_findings().into_iter().find(|finding| finding.is_error()) {
            Some(finding) => Err(Error::custom(format!("{}: {}", finding.key, finding.message))),
            None => Ok(Self { auth, client_id, client_secret }),
        }
    }
}

/// `None` removes the connector's connection, if it has one.
pub async fn declare(
    providers: &Providers,
    tenant: &Scope,
    name: &str,
    with: Option<(&Url, &OAuth)>,
) -> Result<(), Status> {
    let mut request = DeclareConnectorRequest { tenant: tenant.to_string(), name: name.into(), ..Default::default() };
    if let Some((url, OAuth { auth, client_id, client_secret })) = with {
        (request.url, request.auth_json) = (url.to_string(), serde_json::json!(auth).to_string());
        (request.client_id, request.client_secret) = (client_id.clone(), client_secret.clone());
    }
    match client!(AuthorizationServiceClient, providers.mesh.config).declare_connector(request).await {
        // Config of the first release has no connections.
        Err(status) if status.code() == Code::Unimplemented && with.is_none() => Ok(()),
        declared => declared.map(drop),
    }
}

/// The access token for a request to `url`, and its id for a refusal.
pub async fn token(
    providers: &Providers,
    tenant: &Scope,
    name: &str,
    url: &Url,
    refusal: Option<Refusal>,
) -> Result<(String, String), Fault> {
    let request =
        GetConnectorTokenRequest { tenant: tenant.to_string(), name: name.into(), url: url.to_string(), refusal };
    let answer = client!(AuthorizationServiceClient, providers.mesh.config).get_connector_token(request).await;
    let answer = answer.map_err(|status| match reason_of(&status) {
        Some(Reason::InvalidInput | Reason::PermissionDenied) => Fault::NotConfigured(status.message().into()),
        _ => status.into(),
    })?;
    let answer = answer.into_inner();
    let access = answer.access.unwrap_or_default();
    match reason_named(&access.reason) {
        None => Ok((answer.token, access.token_id)),
        Some(Reason::AuthRequired) => Err(Fault::NotConfigured(format!("{}; {}", access.problem, advice(name)))),
        Some(Reason::CapabilityUnavailable | Reason::Overloaded) => Err(Fault::Unavailable(access.problem)),
        Some(_) => Err(Fault::NotConfigured(access.problem)),
    }
}

pub fn advice(name: &str) -> String {
    format!("connect an account with `capmesh connections start connector:{name}`")
}
