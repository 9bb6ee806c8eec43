//! Links that sign in once. A link holds a short-lived code, so the key itself never stands in a URL or a terminal.

use std::time::Duration;

use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    database::{Sql, db_error},
    error::{denied, exceeded},
    identity::{Bearer, Scope},
    time::timestamp,
};
use capmesh_proto::registry::v1::{CreateSignInCodeResponse, KeyKind};
use chrono::{DateTime, Utc};
use serde_json::json;

use super::{Identity, refused};
use crate::{Result, audit};

const CODE_LIFE: Duration = Duration::from_secs(15 * 60);
const TOKEN_LIFE: Duration = Duration::from_secs(12 * 3600);
/// Codes and tokens of one key that have not expired.
const MAX_LINKS: i64 = 1000;

impl Identity {
    pub async fn mint_code(&self, bearer: &Bearer) -> Result<CreateSignInCodeResponse> {
        bearer.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner])?;
        if !bearer.key().public_key.is_empty() {
            return Err(denied("a key that signs its requests cannot be lent to a browser"));
        }
        let code = random_token();
        let expires_at: Option<DateTime<Utc>> = sqlx::query_scalar(
            "INSERT INTO sign_in_links (code_hash, key_hash, expires_at)
             SELECT $1, hash, now() + $3 FROM keys WHERE id = $2
             AND (SELECT count(*) FROM sign_in_links WHERE key_hash = hash AND expires_at > now()) < $4
             RETURNING expires_at",
        )
        .optional(&self.pool, (sha256_hex(&code), bearer.id(), CODE_LIFE, MAX_LINKS))
        .await?;
        let too_many = || exceeded(format!("over the limit of {MAX_LINKS} live links for one key"));
        Ok(CreateSignInCodeResponse { code, expires_at: timestamp(expires_at.ok_or_else(too_many)?) })
    }

    /// Uses the code up, and gives the token.
    pub async fn redeem_code(&self, code: &str) -> Result<String> {
        let token = random_token();
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let key: Option<(String, Scope)> = sqlx::query_as(
            "UPDATE sign_in_links SET token_hash = $2, expires_at = now() + $3 FROM keys
             WHERE code_hash = $1 AND token_hash IS NULL AND expires_at > now()
             AND hash = key_hash AND revoked_at IS NULL RETURNING id, tenant",
        )
        .optional(&mut *transaction, (sha256_hex(code), sha256_hex(&token), TOKEN_LIFE))
        .await?;
        let (key_id, tenant) =
            key.ok_or_else(|| refused("this link has been used, or has expired; `capmesh console` makes another"))?;
        let entry = audit::Entry::new("key.sign_in", &tenant, &key_id, json!({}));
        self.audit.record(&mut *transaction, entry).await?;
        transaction.commit().await.map_err(db_error)?;
        Ok(token)
    }

    /// Does nothing if `secret` is no link's token.
    pub async fn end_token(&self, bearer: &Bearer, secret: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM sign_in_links WHERE token_hash = $1");
        if delete.run(&self.pool, (sha256_hex(secret),)).await? > 0 {
            self.keys.invalidate_group(bearer.id());
        }
        Ok(())
    }
}
