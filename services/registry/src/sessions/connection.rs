//! The account in which a session acts, for a capability with `transport.auth`. Config holds the tokens.

use capmesh_platform::{
    error::{Reason, about, denied, fail_about, invalid, reason_named, reason_of},
    identity::Bearer,
};
use capmesh_proto::config::v1::{Refusal, StartForSessionRequest};
use tonic::Status;

use super::Gate;
use crate::Result;

impl Gate<'_> {
    /// Whether there is a token to call with.
    pub(super) async fn connected(&self) -> Result<()> {
        let secrets = self.secrets().await?;
        let Some(access) = secrets.as_ref().and_then(|secrets| secrets.access.as_ref()) else { return Ok(()) };
        let (Some(reason), id) = (reason_named(&access.reason), self.entry.id()) else { return Ok(()) };
        let lacks = if reason == Reason::AuthRequired { "needs an account to be connected" } else { "has no token" };
        Err(fail_about(reason, format!("`{id}` {lacks}: {}", access.problem), "capability_id", id))
    }

    /// After a request that did not run. `Ok` means that the server refused a token and that there is a new one, so the
    /// request can be made again. That happens once: `repeated` says that it has.
    pub async fn renew_token(&self, refusal: Status, repeated: bool) -> Result<()> {
        if reason_of(&refusal) != Some(Reason::CredentialsRejected) {
            return Err(refusal);
        }
        let Some(access) = self.secrets().await?.and_then(|secrets| secrets.access.clone()) else {
            return Err(refusal);
        };
        let scope = about(&refusal, "scope").unwrap_or_default();
        self.render_anew(Refusal { token_id: access.token_id, scope, repeated }).await?;
        self.dependencies(None).await?;
        if repeated { Err(refusal) } else { Ok(()) }
    }

    /// Makes a request of the server, and again if that refuses the token and there is a new one.
    pub(super) async fn with_token<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        let mut repeated = false;
        loop {
            match request().await {
                Err(refusal) => Box::pin(self.renew_token(refusal, repeated)).await?,
                done => return done,
            }
            repeated = true;
        }
    }

    /// A link that ends on the gateway's page, which asks the person to confirm.
    pub async fn connection_link(&self, bearer: &Bearer) -> Result<String> {
        let (session, id) = (self.session, self.entry.id());
        if !self.granted() {
            self.admit(None)?;
        }
        match &self.entry.manifest().transport.auth {
            None => return Err(invalid(format!("`{id}` has no `transport.auth`, so there is nothing to connect"))),
            Some(_) if session.owner => {}
            Some(auth) if auth.tenant_held => {
                return Err(denied(format!("only the tenant's owner can connect `{id}`")));
            }
            Some(_) if session.subject.is_empty() => return Err(denied("a session without a subject has no account")),
            Some(_) => {}
        }
        let request = StartForSessionRequest {
            tenant: session.tenant.to_string(),
            subject: session.subject.to_string(),
            capability_id: id.into(),
            key_id: bearer.id().into(),
        };
        Ok(self.sessions.peers.authorization().start_for_session(request).await?.into_inner().url)
    }
}
