//! The way from a link to a connection: start, the issuer's callback, and the confirmation.
//!
//! A link can be passed on, so the callback alone connects nothing. Only the browser that has signed in learns the
//! confirmation, and it counts only for the subject that the link was made for.

use std::{collections::HashMap, time::Duration};

use capmesh_oauth::{Discovered, Error};
use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    error::{denied, internal, invalid, not_found},
    ids::TenantId,
};
use capmesh_proto::{config::v1::FinishAuthorizationResponse, registry::v1::RecordChangeRequest};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;
use url::{Url, form_urlencoded};

use super::{
    PLACE_WAIT,
    clients::Provenance,
    connection::{Connection, Grant, row_name},
    need::Need,
    refused,
    vault::{Kind, Slot},
};
use crate::Config;

/// For signing in, and again for confirming.
pub const LIFE: Duration = Duration::from_secs(600);
const MAX_QUOTED_CHARS: usize = 300;

#[derive(PartialEq)]
pub enum Link {
    New,
    /// An agent that retries its call must not push out the link at which its person is signing in.
    MayBeRecent,
}

/// Who has asked to connect what.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asker {
    pub capability_id: String,
    pub subject: String,
    pub key_id: String,
    /// Empty for the gateway's page.
    pub return_url: String,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    asker: Asker,
    grant: Grant,
    verifier: String,
    url: String,
    started_at: DateTime<Utc>,
}

impl Kind for Attempt {
    const NAME: &str = "sign-in";
    const TTL: Option<Duration> = Some(LIFE);
}

#[derive(Serialize, Deserialize)]
pub struct Unconfirmed {
    pub asker: Asker,
    pub connection: Connection,
}

impl Kind for Unconfirmed {
    const NAME: &str = "confirmation";
    const TTL: Option<Duration> = Some(LIFE);
}

impl Config {
    pub(super) async fn start(&self, need: &Need, asker: Asker, link: Link) -> Result<String, Status> {
        if need.is_machine() {
            return Err(invalid(format!("`{}` uses client credentials, so nobody needs to sign in", need.id)));
        }
        let (redirect_url, web) = (self.oauth.profile(&need.tenant)?.redirect_url, self.oauth.web(&need.trusted));
        let _turn = self.turn(&need.tenant, &format!("sign-in of {}", asker.subject)).await?;
        let earlier =
            self.slot::<Connection>(&need.tenant, &row_name(&need.id, need.holder(&asker.subject))).await?.value;
        if link == Link::MayBeRecent
            && let Some(url) = self.recent_link(need, &asker, earlier.as_ref()).await?
        {
            return Ok(url);
        }
        let _place = self.oauth.starts.wait(&need.tenant, PLACE_WAIT).await?;
        let Discovered { issuer, resource, scopes } =
            Discovered::find(&web, &need.auth, need.server.as_ref()).await.map_err(refused)?;
        let (client, provenance) = self.client_for(need, &issuer).await?;
        let mut grant = Grant {
            destination: need.destination.clone(),
            tenant_held: need.auth.tenant_held,
            machine: false,
            trusted: need.trusted.clone(),
            issuer,
            resource,
            client,
            provenance,
            asked_scopes: scopes,
        };
        earlier.into_iter().for_each(|earlier| step_up(&mut grant, earlier));

        let mut params = need.auth.params.clone();
        // The person may have agreed to this client for another tenant. OpenID Connect wants it for offline access.
        if grant.provenance == Provenance::Shared || grant.asked_scopes.iter().any(|scope| scope == "offline_access") {
            params.entry("prompt".into()).or_insert_with(|| "consent".into());
        }
        let state = ticket(&need.tenant);
        let party = grant.party(&web);
        let (url, verifier) =
            party.authorization(&redirect_url, state.clone(), &grant.asked_scopes, &params).map_err(refused)?;
        let slot = self.by_ticket(&state).await?.of(&need.capability, &asker.subject);
        self.replace(slot, Some(&Attempt { asker, grant, verifier, url: url.to_string(), started_at: Utc::now() }))
            .await?;
        Ok(url.into())
    }

    /// One that is unused, has half of its life left, and asks for all that is needed now.
    async fn recent_link(
        &self,
        need: &Need,
        asker: &Asker,
        earlier: Option<&Connection>,
    ) -> Result<Option<String>, Status> {
        let fits = |Attempt { asker: first, grant, started_at, .. }: &Attempt| {
            let mut missing = earlier.iter().flat_map(|earlier| &earlier.missing_scopes);
            first.return_url.is_empty()
                && grant.destination == need.destination
                && Utc::now() < *started_at + LIFE / 2
                && missing.all(|scope| grant.asked_scopes.contains(scope))
        };
        let attempts = self.held_by::<Attempt>(&need.tenant, std::slice::from_ref(&asker.subject)).await?;
        Ok(attempts.into_iter().filter_map(|slot| slot.value).find(fits).map(|attempt| attempt.url))
    }

    pub(super) async fn finish(&self, query: &str) -> Result<FinishAuthorizationResponse, Status> {
        let answer: HashMap<String, String> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let mut slot = self.by_ticket::<Attempt>(answer.get("state").map_or("", String::as_str)).await?;
        let attempt = self.use_up(&mut slot).await?;
        let (tenant, asker) = (&slot.row.tenant, attempt.asker.clone());
        let mut response = FinishAuthorizationResponse {
            tenant: tenant.clone(),
            subject: asker.subject.clone(),
            tenant_held: attempt.grant.tenant_held,
            capability_id: asker.capability_id.clone(),
            issuer: attempt.grant.issuer.label(),
            ..Default::default()
        };
        let outcome = match self.exchange(tenant, attempt, &answer).await? {
            Ok(connection) => {
                (response.confirmation, response.scopes) = (ticket(tenant), connection.scopes.clone());
                let waiting = self.by_ticket(&response.confirmation).await?.of(&slot.row.capability, &asker.subject);
                self.replace(waiting, Some(&Unconfirmed { asker: asker.clone(), connection })).await?;
                vec![("confirmation", response.confirmation.clone())]
            }
            Err((code, problem)) => {
                response.problem.clone_from(&problem);
                vec![("error", code.into()), ("error_description", problem)]
            }
        };
        if let Ok(mut url) = Url::parse(&asker.return_url) {
            url.query_pairs_mut().extend_pairs(outcome);
            response.redirect = url.into();
        }
        Ok(response)
    }

    /// The inner error is a code and a text for the browser.
    async fn exchange(
        &self,
        tenant: &str,
        Attempt { grant, verifier, .. }: Attempt,
        answer: &HashMap<String, String>,
    ) -> Result<Result<Connection, (&'static str, String)>, Status> {
        let field = |name: &str| answer.get(name).map(String::as_str);
        if let Err(error) = grant.issuer.check_callback(field("iss")) {
            return Ok(Err(("failed", error.to_string())));
        }
        let (redirect_url, web) = (self.oauth.profile(tenant)?.redirect_url, self.oauth.web(&grant.trusted));
        let tokens = match (field("error"), field("code")) {
            (None, Some(code)) => {
                let _place = self.oauth.place(tenant).await?;
                grant.party(&web).exchange_code(code, &verifier, &redirect_url).await
            }
            (error, _) => {
                let said = [error.or(Some("no code")), field("error_description")].into_iter().flatten();
                let said: String = Vec::from_iter(said).join(": ").chars().take(MAX_QUOTED_CHARS).collect();
                let refusal = if error == Some("invalid_client") { Error::InvalidClient } else { Error::Refused };
                Err(refusal(format!("the issuer answered {said}")))
            }
        };
        self.note_client(tenant, &grant.client, &grant.provenance, !matches!(tokens, Err(Error::InvalidClient(_))))
            .await;
        let code = if field("error") == Some("access_denied") { "access_denied" } else { "failed" };
        Ok(tokens.map_err(|error| (code, error.to_string())).map(|tokens| {
            let mut connection = Connection { scopes: grant.asked_scopes.clone(), grant, ..Connection::default() };
            connection.take(&tokens);
            connection
        }))
    }

    /// Gives the holder as the asker's subject. `key_id` is for the audit log, in place of the key that started.
    pub(super) async fn confirm(
        &self,
        confirmation: &str,
        may_confirm: impl FnOnce(&str, &Unconfirmed) -> bool,
        key_id: Option<&str>,
    ) -> Result<(Asker, Connection), Status> {
        let mut slot = self.by_ticket::<Unconfirmed>(confirmation).await?;
        if slot.value.as_ref().is_some_and(|waiting| !may_confirm(&slot.row.tenant, waiting)) {
            return Err(denied("this connection was started for somebody else"));
        }
        let key_id = key_id.map(str::to_owned);
        let this = self.clone();
        // A caller that hangs up leaves neither a lease behind, nor a connection without its audit entry.
        let connect = async move {
            let Unconfirmed { asker, mut connection } = this.use_up(&mut slot).await?;
            connection.connected_at = Utc::now();
            let (tenant, holder) = (&slot.row.tenant, if connection.grant.tenant_held { "" } else { &asker.subject });
            let name = row_name(&asker.capability_id, holder);
            // The earlier tokens are not revoked: some issuers would end the new ones with them.
            let store = async {
                let kept = this.slot(tenant, &name).await?.of(&slot.row.capability, holder);
                this.replace(Slot { announce: true, ..kept }, Some(&connection)).await
            };
            this.leased(tenant, &name, store).await?;
            let detail =
                json!({"subject": holder, "issuer": connection.grant.issuer.label(), "scopes": connection.scopes});
            let change = RecordChangeRequest {
                tenant: tenant.clone(),
                key_id: key_id.unwrap_or_else(|| asker.key_id.clone()),
                action: "connection.confirm".into(),
                capability_id: asker.capability_id.clone(),
                detail_json: detail.to_string(),
                subject: holder.to_string(),
                announce: false,
            };
            this.mesh.audit(change, "the account was connected").await?;
            Ok((Asker { subject: holder.into(), ..asker.clone() }, connection))
        };
        self.mesh.lifecycle.spawn_work(connect).await.map_err(internal)?
    }

    pub(super) async fn decline(&self, confirmation: &str) -> Result<(), Status> {
        self.use_up(&mut self.by_ticket::<Unconfirmed>(confirmation).await?).await.map(drop)
    }

    /// The store has only its digest.
    async fn by_ticket<T: Kind>(&self, ticket: &str) -> Result<Slot<T>, Status> {
        let tenant = ticket.split_once('.').and_then(|(_, tenant)| TenantId::parse(tenant).ok());
        self.slot(&tenant.ok_or_else(unknown::<T>)?, &sha256_hex(ticket)).await
    }

    /// Only one request gets the value.
    async fn use_up<T: Kind>(&self, slot: &mut Slot<T>) -> Result<T, Status> {
        let value = slot.value.take().ok_or_else(unknown::<T>)?;
        if self.swap(slot, None).await? { Ok(value) } else { Err(unknown::<T>()) }
    }
}

/// A secret that also says whose it is, for a request that comes without a key.
fn ticket(tenant: &str) -> String {
    format!("{}.{tenant}", random_token())
}

fn unknown<T: Kind>() -> Status {
    not_found(format!("this {} is unknown, used or expired; start again", T::NAME))
}

/// A new token replaces the old one, so it must have the old scopes too.
fn step_up(grant: &mut Grant, earlier: Connection) {
    let is_same =
        earlier.grant.destination == grant.destination && earlier.grant.issuer.label() == grant.issuer.label();
    if is_same && !earlier.missing_scopes.is_empty() {
        for scope in earlier.grant.asked_scopes.into_iter().chain(earlier.missing_scopes) {
            if !grant.asked_scopes.contains(&scope) {
                grant.asked_scopes.push(scope);
            }
        }
    }
}
