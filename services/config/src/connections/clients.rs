//! Which client stands for a tenant before an issuer.
//!
//! Each tenant has its own where it can. Issuers remember consent by client, so with a shared one a person who trusts
//! one tenant would not be asked about another.

use capmesh_manifest::{Auth, Scope};
use capmesh_oauth::{Client, Issuer, Profile};
use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, fail, internal},
    identity::SHARED_TENANT,
    ids::is_inherited,
};
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;
use url::Url;

use super::{
    OAuth,
    need::{Need, Supplier},
    refused,
    vault::Kind,
};
use crate::{Config, rows::Stored, secrets::Place};

/// An issuer that has forgotten a client shows its own error page, and never calls back.
const SILENCE: TimeDelta = TimeDelta::minutes(2);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    /// By the tenant.
    #[default]
    Supplied,
    /// By the operator, for all tenants.
    Shared,
    Document,
    /// With the name of its [`Registration`].
    Registered(String),
}

#[derive(Serialize, Deserialize)]
struct Registration {
    client: Client,
    /// When the first authorization began of those that have had no callback.
    unanswered_since: Option<DateTime<Utc>>,
}

impl Kind for Registration {
    const NAME: &str = "client";
}

/// The issuer with which a supplied client was first used. A server cannot lead its secret to another.
#[derive(PartialEq, Serialize, Deserialize)]
struct Pin {
    client_id: String,
    issuer: String,
}

impl Kind for Pin {
    const NAME: &str = "issuer";
}

impl OAuth {
    fn at_gateway(&self, path: &str) -> Result<Url, Status> {
        let unknown = "the issuer has no address to call back; the operator must serve the gateway (`up --http`), and \
                       beyond this machine give config its https address with --public-url";
        self.gateway.as_ref().ok_or_else(|| fail(Reason::DependencyUnmet, unknown))?.join(path).map_err(internal)
    }

    pub(super) fn profile(&self, tenant: &str) -> Result<Profile, Status> {
        let name = format!("{} ({tenant})", self.settings.oauth_client_name);
        Ok(Profile { name, redirect_url: self.at_gateway("/oauth/callback")? })
    }

    fn document_url(&self, tenant: &str) -> Result<Url, Status> {
        self.at_gateway(&format!("/oauth/clients/{tenant}.json"))
    }

    pub(super) fn document(&self, tenant: &str) -> Result<Value, Status> {
        Ok(self.profile(tenant)?.document(&self.document_url(tenant)?))
    }
}

impl Config {
    /// In MCP's order: a client that was supplied, then a metadata document, then a registration.
    pub(super) async fn client_for(&self, need: &Need, issuer: &Issuer) -> Result<(Client, Provenance), Status> {
        if let Some((client, provenance)) = self.supplied_client(need).await? {
            self.check_pin(need, &client, &provenance, issuer).await?;
            return Ok((client, provenance));
        }
        let lacking = || {
            let (id, issuer, key) = (&need.id, issuer.label(), Auth::CLIENT_ID);
            fail(Reason::DependencyUnmet, format!("`{id}` needs a client of {issuer}; give it in the setting `{key}`"))
        };
        if need.is_machine() {
            return Err(lacking());
        }
        let settings = &self.oauth.settings;
        let document =
            settings.oauth_client_document.clone().map_or_else(|| self.oauth.document_url(&need.tenant), Ok)?;
        if issuer.takes_documents && document.scheme() == "https" && !settings.no_oauth_client_document {
            return Ok((Client { id: document.into(), ..Client::default() }, Provenance::Document));
        }
        if issuer.registration_url.is_empty() { Err(lacking()) } else { self.registered_client(need, issuer).await }
    }

    /// Its id, secret and key all come from one place: the tenant, its plan or "*".
    pub(super) async fn supplied_client(&self, need: &Need) -> Result<Option<(Client, Provenance)>, Status> {
        let (method, declared) = match &need.supplier {
            Supplier::Settings(declared) => (need.auth.client_auth, declared),
            Supplier::Connector(client) => {
                let client = Client { method: need.auth.client_auth, ..client.clone() };
                return Ok(Some((client, Provenance::Supplied)).filter(|(client, _)| !client.id.is_empty()));
            }
        };
        let layers = self.layers(declared, (&need.tenant, &self.mesh.plan(&need.tenant).await?), "", &[]).await?;
        let found = layers.effective(&declared.manifest, Auth::CLIENT_ID, Scope::Tenant);
        let Some((layer, id)) = found.layer.zip(found.value.as_str().filter(|id| !id.is_empty())) else {
            return Ok(None);
        };
        let secret = |key| {
            let open = |stored: &Stored| {
                Place { declared, tenant: &layer.tenant, holder: &layer.holder, key }.open(&self.cipher, stored)
            };
            layer.values.get(key).map_or(Ok(String::new()), open).map_err(|why| fail(Reason::DependencyUnmet, why))
        };
        let (secret, private_key) = (secret(Auth::CLIENT_SECRET)?, secret(Auth::PRIVATE_KEY)?);
        let provenance = if is_inherited(&layer.tenant) { Provenance::Shared } else { Provenance::Supplied };
        Ok(Some((Client { id: id.into(), secret, private_key, method, expires_at: None }, provenance)))
    }

    async fn check_pin(&self, need: &Need, client: &Client, from: &Provenance, issuer: &Issuer) -> Result<(), Status> {
        if !need.auth.issuer.is_empty() || !need.auth.token_url.is_empty() {
            return Ok(());
        }
        // Each plan may have a client of its own.
        let (tenant, name) = match from {
            Provenance::Shared => (SHARED_TENANT, format!("{} {}", need.capability, sha256_hex(&client.id))),
            _ => (&*need.tenant, need.capability.clone()),
        };
        let slot = self.slot::<Pin>(tenant, &name).await?.of(&need.capability, "");
        let wanted = Pin { client_id: client.id.clone(), issuer: issuer.label() };
        match slot.value.as_ref().filter(|pin| pin.client_id == client.id) {
            None => self.replace(slot, Some(&wanted)).await.map(drop),
            Some(pin) if *pin == wanted => Ok(()),
            Some(Pin { issuer: first, .. }) => Err(fail(
                Reason::DependencyUnmet,
                format!(
                    "the client of `{}` belongs to {first}, but the server now names {}; set another client id, or \
                     write `issuer` in the manifest's `auth`",
                    need.id, wanted.issuer
                ),
            )),
        }
    }

    async fn registered_client(&self, need: &Need, issuer: &Issuer) -> Result<(Client, Provenance), Status> {
        let profile = self.oauth.profile(&need.tenant)?;
        // The endpoints too, since a server that publishes no metadata has an issuer without a name.
        let name = json!([need.capability, issuer.name, issuer.token_url, profile.redirect_url.as_str()]);
        let (name, now) = (sha256_hex(name.to_string()), Utc::now());
        let _turn = self.turn(&need.tenant, &name).await?;
        let slot = self.slot::<Registration>(&need.tenant, &name).await?.of(&need.capability, "");
        let is_alive = |known: &&Registration| {
            !known.client.has_expired() && known.unanswered_since.is_none_or(|since| now - since < SILENCE)
        };
        let (client, since) = match slot.value.as_ref().filter(is_alive) {
            Some(known) => (known.client.clone(), known.unanswered_since),
            None => (Client::register(&self.oauth.web(&need.trusted), issuer, &profile).await.map_err(refused)?, None),
        };
        if since.is_none() {
            self.replace(slot, Some(&Registration { client: client.clone(), unanswered_since: Some(now) })).await?;
        }
        Ok((client, Provenance::Registered(name)))
    }

    /// Notes whether the issuer still knows a client that was registered. If not, the next authorization registers anew.
    pub(super) async fn note_client(&self, tenant: &str, client: &Client, from: &Provenance, known: bool) {
        let Provenance::Registered(name) = from else { return };
        let noted = async {
            let mut slot = self.slot::<Registration>(tenant, name).await?;
            if slot.value.as_ref().is_some_and(|kept| kept.client.id == client.id) {
                let answered = known.then(|| Registration { client: client.clone(), unanswered_since: None });
                self.swap(&mut slot, answered.as_ref()).await?;
            }
            Ok::<_, Status>(())
        };
        if let Err(cause) = noted.await {
            tracing::warn!(tenant, cause = cause.message(), "cannot update an OAuth client's registration");
        }
    }
}
