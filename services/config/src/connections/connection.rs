//! One connected account, and what it can do now. Nothing here does I/O.

use std::collections::BTreeSet;

use capmesh_oauth::{Client, Issuer, Party, Tokens, Web};
use capmesh_platform::{
    cipher::random_token,
    error::{Reason, reason_name, reason_named},
};
use capmesh_proto::config::v1::Refusal;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{clients::Provenance, vault::Kind};

/// A token is refreshed this long before its end, or after three quarters of a shorter life.
const AHEAD: TimeDelta = TimeDelta::minutes(5);
const MAX_MISSING_SCOPES: usize = 100;

/// What is settled before anybody signs in.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub destination: String,
    pub tenant_held: bool,
    pub machine: bool,
    pub trusted: Vec<String>,
    pub issuer: Issuer,
    pub resource: String,
    /// A copy, so that the tokens can be refreshed and revoked when the client has been replaced.
    pub client: Client,
    pub provenance: Provenance,
    pub asked_scopes: Vec<String>,
}

impl Grant {
    pub fn party<'a>(&'a self, web: &'a Web) -> Party<'a> {
        Party { web, issuer: &self.issuer, client: &self.client, resource: &self.resource }
    }
}

/// It has no `Debug`, so that no token can reach a log.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub grant: Grant,
    pub connected_at: DateTime<Utc>,
    pub scopes: Vec<String>,
    /// Those that the server has asked for since.
    pub missing_scopes: BTreeSet<String>,
    /// Empty, as is `refresh_token`, where there is none.
    pub access_token: String,
    pub refresh_token: String,
    /// New with each token response, even if the issuer gives the same token again.
    pub token_id: String,
    pub expires_at: Option<DateTime<Utc>>,
    pub refresh_at: Option<DateTime<Utc>>,
    pub trouble: Option<Trouble>,
}

impl Kind for Connection {
    const NAME: &str = "connection";
}

/// Why no new token can be had.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trouble {
    reason: String,
    pub problem: String,
    /// The issuer is left alone until then. `None` is for ever: the account must be connected again.
    pub until: Option<DateTime<Utc>>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Use,
    Fail(Reason, String),
    /// This and the next two change the connection.
    Refresh,
    NoteScopes,
    /// The server refuses the token, and no other would help or can be had. The fault may be the server's.
    Pause,
}

/// Sorted by capability, then by holder.
pub fn row_name(id: &str, holder: &str) -> String {
    format!("{id} {holder}")
}

impl Connection {
    pub fn take(&mut self, tokens: &Tokens) {
        let now = Utc::now();
        let life = tokens.life().and_then(|life| TimeDelta::from_std(life).ok());
        self.expires_at = life.and_then(|life| now.checked_add_signed(life));
        self.refresh_at = self.expires_at.zip(life).map(|(end, life)| end - AHEAD.min(life / 4));
        (self.access_token, self.token_id, self.trouble) = (tokens.access().into(), random_token(), None);
        // An issuer that does not rotate refresh tokens leaves them out of its answer.
        if let Some(token) = tokens.refresh() {
            self.refresh_token = token.into();
        }
        if let Some(scopes) = tokens.granted() {
            self.scopes = scopes;
        }
    }

    pub fn pause(&mut self, reason: Reason, problem: String, seconds: i64) {
        let until = Some(Utc::now() + TimeDelta::seconds(seconds));
        self.trouble = Some(Trouble { reason: reason_name(reason).into(), problem, until });
    }

    pub fn end(&mut self, problem: String) {
        (self.access_token, self.refresh_token) = Default::default();
        self.trouble = Some(Trouble { reason: reason_name(Reason::AuthRequired).into(), problem, until: None });
    }

    pub fn is_renewable(&self) -> bool {
        self.grant.machine || !self.refresh_token.is_empty()
    }

    pub fn has_live_token(&self) -> bool {
        !self.access_token.is_empty() && self.expires_at.is_none_or(|end| end > Utc::now())
    }

    /// Whether a refusal is of the present token.
    pub fn is_refused(&self, refusal: &Refusal) -> bool {
        !self.token_id.is_empty() && refusal.token_id == self.token_id
    }

    pub fn note_scopes(&mut self, refusal: &Refusal) {
        let lacking: Vec<_> = self.lacking(refusal).map(String::from).collect();
        if self.missing_scopes.len() + lacking.len() > MAX_MISSING_SCOPES {
            self.missing_scopes.clear();
        }
        self.missing_scopes.extend(lacking);
    }

    fn lacking<'a>(&self, refusal: &'a Refusal) -> impl Iterator<Item = &'a str> {
        refusal.scope.split_whitespace().filter(|scope| !self.scopes.iter().any(|held| held == scope))
    }

    /// The next moment at which [`Self::step`] may say something else.
    pub fn next_change(&self) -> Option<DateTime<Utc>> {
        let paused = self.trouble.as_ref().and_then(|trouble| trouble.until);
        let moments = [self.refresh_at.filter(|_| self.is_renewable()), self.expires_at, paused];
        moments.into_iter().flatten().filter(|moment| *moment > Utc::now()).min()
    }

    pub fn step(&self, refusal: &Refusal) -> Step {
        let (now, refused) = (Utc::now(), self.is_refused(refusal));
        let usable = self.has_live_token() && !refused;
        if refused && !refusal.scope.is_empty() && self.has_live_token() {
            let lacking: Vec<_> = self.lacking(refusal).collect();
            // The connection stays as it is for the tools that need no more.
            if lacking.is_empty() || self.grant.machine && refusal.repeated {
                return Step::Fail(Reason::CredentialsRejected, "the server finds the token's scopes too few".into());
            } else if lacking.iter().any(|scope| !self.missing_scopes.contains(*scope)) {
                return Step::NoteScopes;
            } else if !self.grant.machine {
                return Step::Fail(Reason::AuthRequired, format!("this needs more scopes ({})", lacking.join(", ")));
            }
        }
        let is_due = self.is_renewable() && self.refresh_at.is_some_and(|due| due <= now);
        match self.trouble.as_ref().filter(|trouble| trouble.until.is_none_or(|until| until > now)) {
            Some(_) if usable => Step::Use,
            Some(Trouble { reason, problem, .. }) => {
                Step::Fail(reason_named(reason).unwrap_or(Reason::AuthRequired), problem.clone())
            }
            None if usable && !is_due => Step::Use,
            None if refused && (refusal.repeated || self.has_live_token() && !self.is_renewable()) => Step::Pause,
            None => Step::Refresh,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn connected(response: serde_json::Value) -> Connection {
        let mut connection = Connection::default();
        connection.take(&serde_json::from_value(response).unwrap());
        connection
    }

    #[test]
    fn a_token_is_refreshed_ahead_of_its_end_however_the_issuer_spells_that() {
        let ahead = |expires_in| {
            let connection = connected(json!({"access_token": "a", "expires_in": expires_in}));
            connection.expires_at.zip(connection.refresh_at).map(|(end, due)| (end - due).num_seconds())
        };
        assert_eq!([json!(3600), json!("3600"), json!(60.0)].map(ahead), [Some(300), Some(300), Some(15)]);
        assert_eq!([json!(null), json!(0), json!(-1), json!(1e18)].map(ahead), [None; 4]);
    }

    #[test]
    fn one_refusal_does_not_end_a_token_that_cannot_be_replaced() {
        let connection = connected(json!({"access_token": "a"}));
        assert_eq!(
            connection.step(&Refusal { token_id: connection.token_id.clone(), ..Refusal::default() }),
            Step::Pause
        );
    }

    #[test]
    fn an_outage_hinders_only_those_whose_token_is_of_no_use() {
        let mut connection = connected(json!({"access_token": "a", "refresh_token": "r", "expires_in": 60}));
        connection.refresh_at = Some(Utc::now());
        assert_eq!(connection.step(&Refusal::default()), Step::Refresh);
        connection.pause(Reason::CapabilityUnavailable, "down".into(), 5);
        assert_eq!(connection.step(&Refusal::default()), Step::Use);
        let refusal = Refusal { token_id: connection.token_id.clone(), ..Refusal::default() };
        assert_eq!(connection.step(&refusal), Step::Fail(Reason::CapabilityUnavailable, "down".into()));
    }
}
