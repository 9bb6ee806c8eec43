//! Gives a key a new secret, while its earlier ones work for a grace.

use std::time::Duration;

use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    database::{Sql, db_error},
    error::{denied, invalid, not_found},
    identity::{Bearer, Scope},
    time,
};
use capmesh_proto::registry::v1::{KeyKind, RotateKeyRequest, RotateKeyResponse};
use serde_json::json;

use super::Identity;
use crate::{Result, audit, input};

const DEFAULT_GRACE: Duration = Duration::from_secs(3600);
/// Every earlier secret stays listed. This is one each hour for more than ten years.
const MAX_ROTATIONS: usize = 100_000;
const MAX_GRACE: Duration = Duration::from_secs(30 * 86_400);

impl Identity {
    pub async fn rotate(&self, bearer: &Bearer, request: RotateKeyRequest) -> Result<RotateKeyResponse> {
        bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?;
        input::names(&[("key_id", &request.key_id)])?;
        let key_id = if request.key_id.is_empty() { bearer.id().to_owned() } else { request.key_id };
        let grace = if request.grace.is_some() { time::duration("grace", request.grace)? } else { DEFAULT_GRACE };
        if grace > MAX_GRACE {
            return Err(invalid("grace must be at most 30 days"));
        }
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let key = sqlx::query_as(
            "SELECT tenant, kind, public_key <> '' FROM keys
             WHERE id = $1 AND revoked_at IS NULL AND coalesce(ends_at > now(), true) FOR UPDATE",
        );
        let key: Option<(Scope, String, bool)> = key.optional(&mut *transaction, (&key_id,)).await?;
        let (tenant, kind, signs) =
            key.ok_or_else(|| not_found("there is no key with this id, or it is revoked or has expired"))?;
        if bearer.kind() == KeyKind::Owner && (**tenant != bearer.key().tenant || kind == "viewer") {
            return Err(denied("an owner may rotate only its tenant's owner, backend and subject keys"));
        }
        if signs {
            return Err(invalid(
                "this key signs, and has no secret: create one with the new public key, and revoke this",
            ));
        }
        let earlier = sqlx::query_scalar("SELECT count(*) FROM retired_secrets WHERE key_id = $1").bind(&key_id);
        let earlier: i64 = earlier.fetch_one(&mut *transaction).await.map_err(db_error)?;
        input::at_most("the key", earlier as usize + 1, MAX_ROTATIONS, "rotations; make a new key")?;
        let secret = format!("cm_{}", random_token());
        sqlx::query(
            "WITH earlier AS (
                 UPDATE retired_secrets SET valid_until = least(valid_until, now() + $3 * interval '1 second')
                 WHERE key_id = $1
             ), last AS (
                 INSERT INTO retired_secrets SELECT hash, id, now() + $3 * interval '1 second' FROM keys WHERE id = $1
             )
             UPDATE keys SET hash = $2 WHERE id = $1",
        )
        .run(&mut *transaction, (&key_id, sha256_hex(&secret), grace.as_secs_f64()))
        .await?;
        let entry =
            audit::Entry::new("key.rotate", &tenant, bearer.id(), json!({"key": key_id, "grace_s": grace.as_secs()}));
        self.audit.record(&mut *transaction, entry).await?;
        transaction.commit().await.map_err(db_error)?;
        self.keys.invalidate_group(&key_id);
        Ok(RotateKeyResponse { key_id, secret })
    }

    pub(super) async fn is_retired(&self, secret: &str) -> Result<bool> {
        let found = sqlx::query_scalar("SELECT EXISTS (SELECT FROM retired_secrets WHERE hash = $1)");
        found.one(&self.pool, (sha256_hex(secret),)).await
    }
}
