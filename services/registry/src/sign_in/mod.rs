//! The three ways to sign in: a bearer key, an OAuth access token, and a Sigv1 signature. Each ends in a [`Key`].

mod jwks;
mod link;
mod oauth;
mod sigv1;

use capmesh_platform::{
    cipher::sha256_hex,
    error::{Reason, fail},
    subject,
};
use capmesh_proto::registry::v1::{Key, SignInRequest, SignInResponse};
pub use oauth::{Issuer, OAuthSettings};
use tonic::Status;

use crate::{Registry, Result};

impl Registry {
    /// The key that a bearer token is, or stands in for.
    pub async fn key_for(&self, secret: &str) -> Result<Key> {
        let hash = sha256_hex(secret);
        let read = |_| async {
            match (self.stored_key(&hash).await?, &self.issuer) {
                (Some(key), _) => Ok(key),
                (None, Some(issuer)) if secret.contains('.') => Ok((issuer.key_for(secret, &self.pool).await?, false)),
                (None, _) => Err(refused("the key is unknown or revoked")),
            }
        };
        Ok(self.keys.get(&hash, read).await?.0)
    }

    pub async fn check_authorization(&self, request: SignInRequest) -> Result<SignInResponse> {
        let (scheme, rest) = request.authorization.split_once(' ').unwrap_or_default();
        let (key, token) = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => (self.key_for(rest.trim()).await?, rest.trim().to_owned()),
            "sigv1" => self.redeem_signature(rest, &request).await?,
            _ => return Err(refused("send `Authorization: Bearer <key or access token>`, or a Sigv1 signature")),
        };
        Ok(SignInResponse { user_id: user_id(&key).into(), key: Some(key), token })
    }
}

/// The person whom a key stands for; empty for nobody.
pub fn user_id(key: &Key) -> &str {
    key.token.as_ref().map_or_else(|| subject::user_id(&key.subject).unwrap_or_default(), |token| &token.user_id)
}

fn refused(why: impl std::fmt::Display) -> Status {
    fail(Reason::Unauthenticated, why)
}
