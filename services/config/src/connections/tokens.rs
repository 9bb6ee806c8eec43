//! Gives a connection's access token, and refreshes it.
//!
//! Many issuers end a grant when a refresh token is used twice. So a connection changes only under a lease that the
//! database gives to one replica, and it is read again once that is held.

use std::time::Duration;

use capmesh_oauth::{Discovered, Error};
use capmesh_platform::{
    capability::Declared,
    cipher::sha256_hex,
    error::{Reason, fail, internal, reason_name, reason_of},
    shares::Share,
    time::wire_duration,
};
use capmesh_proto::{
    config::v1::{Access, Refusal},
    registry::v1::RecordChangeRequest,
};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::{
    clients::Provenance,
    connection::{Connection, Grant, Step, row_name},
    need::Need,
    reason_for,
    vault::{Kind, Slot},
};
use crate::Config;

/// How long a request waits for a new token, or for its turn. A refresh goes on without it.
const WAIT: Duration = Duration::from_secs(20);
/// The same, while the old token still works.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const ISSUER_WAIT: Duration = Duration::from_secs(15);
/// A refresh token that is not stored is lost, so the store is tried for this long.
const STORE_WAIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);
const OUTAGE_PAUSE_SECONDS: i64 = 5;
const REFUSED_PAUSE_SECONDS: i64 = 30;

#[derive(Serialize, Deserialize)]
pub struct Lease {}

impl Kind for Lease {
    const NAME: &str = "lease";
    const TTL: Option<Duration> = Some(ISSUER_WAIT.saturating_add(STORE_WAIT).saturating_add(Duration::from_secs(10)));
}

/// The token is empty if `Access` gives a reason.
pub type Token = (String, Access);

impl Config {
    /// `None` for a capability without `transport.auth`. A session with no subject is the owner's or nobody's.
    pub(crate) async fn token_for_session(
        &self,
        declared: &Declared,
        tenant: &str,
        subject: &str,
        owner: bool,
        refusal: Refusal,
    ) -> Result<Option<Token>, Status> {
        let Some(need) = Need::of(declared, tenant) else { return Ok(None) };
        if subject.is_empty() && !owner && !need.auth.tenant_held {
            return Ok(Some(lacking(Reason::AuthRequired, "a session without a subject has no account", None)));
        }
        let holder = need.holder(subject).to_owned();
        self.token(need, holder, refusal).await.map(Some)
    }

    pub(super) async fn token(&self, need: Need, holder: String, refusal: Refusal) -> Result<Token, Status> {
        let connection = match self.connection(&need, &holder).await {
            Ok(connection) => connection,
            Err(status) => return explained(status),
        };
        let step = connection.step(&refusal);
        if matches!(step, Step::Use | Step::Fail(..)) {
            return Ok(answer(connection, step));
        }
        let still_works = connection.has_live_token() && !connection.is_refused(&refusal);
        let renewed = self.mesh.lifecycle.spawn_work(self.clone().renew(need, holder, refusal));
        match timeout(if still_works { SHORT_WAIT } else { WAIT }, renewed).await {
            Ok(Ok(Ok(token))) => Ok(token),
            _ if still_works => {
                let (token, access) = answer(connection, Step::Use);
                Ok((token, Access { fresh_for: wire_duration(Duration::ZERO), ..access }))
            }
            Ok(outcome) => outcome.map_err(internal)?.or_else(explained),
            Err(_) => explained(fail(Reason::CapabilityUnavailable, "the issuer is slow to give a token")),
        }
    }

    /// Client credentials need no person, so their connection is there as soon as it is wanted.
    async fn connection(&self, need: &Need, holder: &str) -> Result<Connection, Status> {
        let slot = self.slot::<Connection>(&need.tenant, &row_name(&need.id, holder)).await?;
        if need.is_machine() {
            let client = self.supplied_client(need).await?.map(|(client, _)| client);
            let destination = sha256_hex(json!([need.destination, need.auth, client]).to_string());
            let kept = slot.value.filter(|kept| kept.grant.destination == destination);
            let grant = Grant { destination, tenant_held: true, machine: true, ..Grant::default() };
            return Ok(kept.unwrap_or_else(|| Connection { grant, connected_at: Utc::now(), ..Connection::default() }));
        }
        let problem = match slot.value {
            Some(connection) if connection.grant.destination == need.destination => return Ok(connection),
            Some(_) => "the account was connected for another destination",
            None if slot.exists() => "the connection was encrypted with a key that is gone",
            None => "no account is connected",
        };
        Err(fail(Reason::AuthRequired, problem))
    }

    async fn renew(self, need: Need, holder: String, refusal: Refusal) -> Result<Token, Status> {
        let name = row_name(&need.id, &holder);
        let _turn = self.turn(&need.tenant, &name).await?;
        // Those who stood behind the one that has refreshed need no lease.
        let connection = self.connection(&need, &holder).await?;
        if let step @ (Step::Use | Step::Fail(..)) = connection.step(&refusal) {
            return Ok(answer(connection, step));
        }
        let _place = self.oauth.place(&need.tenant).await?;
        let change = async {
            let mut connection = self.connection(&need, &holder).await?;
            let mut step = connection.step(&refusal);
            if matches!(step, Step::Use | Step::Fail(..)) {
                return Ok(answer(connection, step));
            }
            if step == Step::NoteScopes {
                connection.note_scopes(&refusal);
                step = connection.step(&refusal);
            }
            match step {
                Step::Refresh => self.refresh(&need, &mut connection).await?,
                Step::Pause => {
                    let reason = if need.is_machine() { Reason::CredentialsRejected } else { Reason::AuthRequired };
                    connection.pause(reason, "the server refuses the newest token".into(), REFUSED_PAUSE_SECONDS);
                }
                _ => {}
            }
            self.save(&need, &holder, &connection).await?;
            if let Some(end) = connection.trouble.as_ref().filter(|trouble| trouble.until.is_none()) {
                self.announce_end(&need, &holder, &end.problem).await;
            }
            let step = connection.step(&refusal);
            Ok(answer(connection, step))
        };
        self.leased(&need.tenant, &name, change).await
    }

    async fn announce_end(&self, need: &Need, holder: &str, problem: &str) {
        let change = RecordChangeRequest {
            tenant: need.tenant.clone(),
            action: "connection.expired".into(),
            capability_id: need.id.clone(),
            subject: holder.into(),
            detail_json: json!({"capability_id": need.id, "subject": holder, "problem": problem}).to_string(),
            announce: true,
            ..Default::default()
        };
        // A failure is logged, and the connection has ended all the same.
        let _ = self.mesh.audit(change, "the connection has ended").await;
    }

    /// Notes the issuer's answer in the connection, whatever it is.
    async fn refresh(&self, need: &Need, connection: &mut Connection) -> Result<(), Status> {
        if !connection.is_renewable() {
            connection.end("its token has ended, and the issuer gave no refresh token".into());
            return Ok(());
        }
        let late = |_| Ok(Err(Error::Outage(format!("the issuer gave no token within {ISSUER_WAIT:?}"))));
        let answered = timeout(ISSUER_WAIT, self.ask_issuer(need, connection)).await.unwrap_or_else(late)?;
        let Err(error) = answered else { return Ok(()) };
        tracing::warn!(tenant = need.tenant, capability = need.id, cause = %error, "cannot get a new access token");
        let Grant { client, provenance, machine, .. } = &connection.grant;
        match error {
            Error::InvalidGrant(problem) if !machine => connection.end(problem),
            Error::InvalidClient(problem) if matches!(provenance, Provenance::Registered(_)) => {
                self.note_client(&need.tenant, client, provenance, false).await;
                connection.end(problem);
            }
            error => {
                // They may be what the issuer refuses.
                if *machine {
                    connection.missing_scopes.clear();
                }
                connection.pause(reason_for(&error), error.to_string(), OUTAGE_PAUSE_SECONDS);
            }
        }
        Ok(())
    }

    /// The outer error is the mesh's, and the inner one the issuer's.
    async fn ask_issuer(&self, need: &Need, connection: &mut Connection) -> Result<Result<(), Error>, Status> {
        let (web, grant) = (self.oauth.web(&need.trusted), &mut connection.grant);
        let tokens = if grant.machine {
            let found = match Discovered::find(&web, &need.auth, need.server.as_ref()).await {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            (grant.client, grant.provenance) = self.client_for(need, &found.issuer).await?;
            let more =
                Vec::from_iter(connection.missing_scopes.iter().filter(|it| !found.scopes.contains(it)).cloned());
            (grant.issuer, grant.resource, grant.trusted) = (found.issuer, found.resource, need.trusted.clone());
            grant.asked_scopes = [found.scopes, more].concat();
            let tokens = grant.party(&web).client_credentials(&grant.asked_scopes, &need.auth.params).await;
            tokens.inspect(|_| connection.scopes.clone_from(&grant.asked_scopes))
        } else {
            // Its secret may have been rotated.
            if let Some((client, _)) = self.supplied_client(need).await?.filter(|(it, _)| it.id == grant.client.id)
                && matches!(grant.provenance, Provenance::Supplied | Provenance::Shared)
            {
                grant.client = client;
            }
            grant.party(&web).refresh(&connection.refresh_token).await
        };
        Ok(tokens.map(|tokens| connection.take(&tokens)))
    }

    /// Never brings back a connection that was purged, or replaced after the lease ran out.
    async fn save(&self, need: &Need, holder: &str, connection: &Connection) -> Result<(), Status> {
        let attempt = || async {
            let name = row_name(&need.id, holder);
            let slot = self.slot::<Connection>(&need.tenant, &name).await?;
            let mut slot = Slot { announce: connection.access_token.is_empty() && !need.is_machine(), ..slot };
            let is_ours = slot.value.as_ref().is_some_and(|kept| kept.connected_at == connection.connected_at);
            // Client credentials make their own row. A purge takes the lease too.
            let may_write = is_ours || need.is_machine() && self.slot::<Lease>(&need.tenant, &name).await?.exists();
            if !may_write {
                return Ok(true);
            }
            slot = slot.of(&need.capability, holder);
            self.swap(&mut slot, Some(connection)).await
        };
        let deadline = Instant::now() + STORE_WAIT;
        loop {
            match attempt().await {
                Ok(true) => return Ok(()),
                Err(cause) if Instant::now() > deadline || reason_of(&cause) == Some(Reason::LimitExceeded) => {
                    return Err(cause);
                }
                Ok(false) if Instant::now() > deadline => return Err(internal("a connection keeps changing")),
                _ => sleep(POLL).await,
            }
        }
    }

    pub(super) async fn turn(&self, tenant: &str, name: &str) -> Result<Share, Status> {
        self.oauth.turns.wait(&format!("{tenant} {name}"), WAIT).await
    }

    /// Runs `change` while no other replica changes the connection. Do not drop it: the lease would have to run out.
    pub(super) async fn leased<T>(
        &self,
        tenant: &str,
        name: &str,
        change: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let deadline = Instant::now() + WAIT;
        let mut lease = loop {
            let mut slot = self.slot::<Lease>(tenant, name).await?.of("", name);
            if !slot.exists() && self.swap(&mut slot, Some(&Lease {})).await? {
                break slot;
            }
            if Instant::now() > deadline {
                return Err(fail(Reason::CapabilityUnavailable, "another replica is still changing the connection"));
            }
            sleep(POLL).await;
        };
        let changed = change.await;
        if let Err(cause) = self.swap(&mut lease, None).await {
            tracing::warn!(tenant, cause = cause.message(), "cannot give back a connection's lease");
        }
        changed
    }
}

fn answer(connection: Connection, step: Step) -> Token {
    let fresh_for = connection.next_change().map(|moment| (moment - Utc::now()).to_std().unwrap_or_default());
    match step {
        Step::Fail(reason, problem) => lacking(reason, &problem, fresh_for),
        _ => {
            let (token_id, fresh_for) = (connection.token_id, fresh_for.and_then(wire_duration));
            (connection.access_token, Access { token_id, fresh_for, ..Access::default() })
        }
    }
}

fn lacking(reason: Reason, problem: &str, fresh_for: Option<Duration>) -> Token {
    let (reason, fresh_for) = (reason_name(reason).into(), fresh_for.and_then(wire_duration));
    (String::new(), Access { reason, problem: problem.into(), token_id: String::new(), fresh_for })
}

/// A refusal that tells of the connection is an answer. Any other is a failure to read it.
fn explained(status: Status) -> Result<Token, Status> {
    match reason_of(&status) {
        Some(reason @ (Reason::AuthRequired | Reason::DependencyUnmet)) => Ok(lacking(reason, status.message(), None)),
        Some(reason @ (Reason::CapabilityUnavailable | Reason::Overloaded)) => {
            Ok(lacking(reason, status.message(), Some(Duration::ZERO)))
        }
        _ => Err(status),
    }
}
