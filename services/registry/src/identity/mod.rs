//! Keys, and the three ways to sign in: a bearer key, an OAuth access token, and a Sigv1 signature. Each ends in a [`Key`].

mod jwks;
mod keys;
mod link;
mod oauth;
mod rotation;
mod signatures;
mod sigv1;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    account::Account,
    cipher::sha256_hex,
    error::{Reason, denied, fail, reason_of},
    neighbours::Authenticator,
    pool::Pool,
    subject,
    sweep::Sweep,
};
use capmesh_proto::registry::v1::{Key, SignInRequest, SignInResponse};
pub use oauth::{Issuer, OAuthSettings};
use prost::Message;
use tonic::Status;

use crate::{
    Base, Result,
    audit::Audit,
    cache::{Cached, RowCache},
    sessions::Sessions,
    tenants::Tenants,
};

/// As long as a session can last, so that it can be closed by revoking its key.
const EXPIRED_KEY_KEPT: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub struct Accepted {
    pub key: Key,
    /// False for what stands in for the key for a while.
    pub is_own_secret: bool,
}

impl Cached for Accepted {
    fn tenant(&self) -> &str {
        &self.key.tenant
    }

    fn group(&self) -> &str {
        &self.key.id
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.key.encoded_len()
    }

    fn longest_age(&self) -> Duration {
        if self.is_own_secret && self.key.expires_at.is_none() { crate::cache::MAX_VOUCHED_AGE } else { Duration::ZERO }
    }
}

pub struct Identity {
    pool: Pool,
    audit: Arc<Audit>,
    tenants: Arc<Tenants>,
    sessions: Arc<Sessions>,
    pub issuer: Option<Issuer>,
    /// The most keys of one tenant.
    max_keys: u32,
    /// By the secret's hash.
    pub keys: RowCache<Accepted>,
}

#[tonic::async_trait]
impl Authenticator for Identity {
    async fn authenticate(&self, secret: String) -> Result<Key> {
        self.key_for(&secret).await
    }
}

impl Identity {
    pub fn new(
        base: &Base,
        tenants: Arc<Tenants>,
        sessions: Arc<Sessions>,
        issuer: Option<Issuer>,
        max_keys: u32,
    ) -> Arc<Self> {
        let keys = RowCache::new(128 << 20, &base.invalidation);
        Arc::new(Self { pool: base.pool.clone(), audit: base.audit.clone(), tenants, sessions, issuer, max_keys, keys })
    }

    /// A revoked key stays, since its row is what keeps its sessions closed.
    pub fn sweeps() -> [Sweep; 3] {
        [
            Sweep::older_where("keys", "ends_at", EXPIRED_KEY_KEPT, "revoked_at IS NULL", 5000),
            Sweep::older("sign_in_links", "expires_at", Duration::ZERO),
            Sweep::older("signatures", "used_at", Duration::from_secs(3600)),
        ]
    }

    /// The key that a bearer token is, or stands in for.
    pub async fn key_for(&self, secret: &str) -> Result<Key> {
        Ok(self.look_up(secret).await?.key)
    }

    /// What stands in for a key for a while must not renew itself, or take the key over.
    pub async fn require_own_secret(&self, secret: &str) -> Result<()> {
        let stand_in =
            || denied("this needs the key's current secret, and not an earlier one or a sign-in link's token");
        self.look_up(secret).await?.is_own_secret.then_some(()).ok_or_else(stand_in)
    }

    async fn look_up(&self, secret: &str) -> Result<Accepted> {
        let hash = sha256_hex(secret);
        let read = async || {
            let accepted = match (self.stored_key(&hash).await?, &self.issuer) {
                (Some(key), _) => key,
                (None, Some(issuer)) if secret.contains('.') => {
                    Accepted { key: issuer.key_for(secret, &self.tenants).await?, is_own_secret: false }
                }
                (None, _) => return Err(refused("the key is unknown or revoked, or has expired")),
            };
            match Box::pin(self.tenants.check_user(&accepted.key)).await {
                Err(denial) if reason_of(&denial) == Some(Reason::PermissionDenied) => Err(refused(denial.message())),
                checked => checked.map(|()| accepted),
            }
        };
        // A credential that was accepted before is checked again for its tenant, and not among those that nobody knows.
        let account = |outdated: Option<Accepted>| {
            outdated.map_or_else(Account::current, |known| Account::of_calls(&known.key.tenant))
        };
        self.keys.get(&hash, |outdated| account(outdated).scope(read())).await
    }

    pub async fn check_authorization(&self, request: SignInRequest) -> Result<SignInResponse> {
        let (scheme, rest) = request.authorization.split_once(' ').unwrap_or_default();
        let (key, token) = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => (self.key_for(rest.trim()).await?, rest.trim().to_owned()),
            "sigv1" => self.redeem_signature(rest, &request).await?,
            _ => return Err(refused("send `Authorization: Bearer <key or access token>`, or a Sigv1 signature")),
        };
        Ok(SignInResponse { user_id: subject::user_of(&key).into(), key: Some(key), token })
    }
}

fn refused(why: impl std::fmt::Display) -> Status {
    fail(Reason::Unauthenticated, why)
}
