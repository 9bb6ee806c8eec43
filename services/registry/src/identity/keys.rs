//! Keys. Only a secret's hash is stored.

use std::time::Duration;

use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    database::{Sql, db_error},
    error::{denied, invalid, not_found},
    identity::{Bearer, SHARED_TENANT, Scope, kind_name},
    ids::SubjectId,
    page::Page,
    subject,
    time::{duration, timestamp},
};
use capmesh_proto::registry::v1::{CreateKeyRequest, CreateKeyResponse, Key, KeyKind};
use chrono::{DateTime, Utc};
use ring::signature::ED25519_PUBLIC_KEY_LEN;
use serde_json::json;
use sqlx::{PgConnection, PgExecutor};
use uuid::Uuid;

use super::{Accepted, Identity};
use crate::{Result, audit, input};

const MAX_TTL: Duration = Duration::from_secs(400 * 86_400);

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    hash: String,
    kind: String,
    tenant: String,
    subject: String,
    label: String,
    created_at: DateTime<Utc>,
    revoked_at: Option<DateTime<Utc>>,
    ends_at: Option<DateTime<Utc>>,
    public_key: Vec<u8>,
    allow_unbound: bool,
}

impl From<Row> for Key {
    fn from(row: Row) -> Self {
        Self {
            kind: KeyKind::from_str_name(&format!("KEY_KIND_{}", row.kind.to_uppercase())).unwrap_or_default().into(),
            id: row.id,
            tenant: row.tenant,
            subject: row.subject,
            label: row.label,
            created_at: timestamp(row.created_at),
            revoked_at: row.revoked_at.and_then(timestamp),
            expires_at: row.ends_at.and_then(timestamp),
            public_key: row.public_key,
            allow_unbound: row.allow_unbound,
            token: None,
        }
    }
}

impl Identity {
    /// The key whose secret has this hash, or for which a signed request's ticket or a link's token with it stands.
    pub async fn stored_key(&self, hash: &str) -> Result<Option<Accepted>> {
        let row = sqlx::query_as::<_, Row>(
            "SELECT * FROM keys WHERE revoked_at IS NULL AND coalesce(ends_at > now(), true) AND (hash = $1 OR id = (
                 SELECT key_id FROM signatures WHERE ticket_hash = $1 AND used_at > now() - interval '5 minutes')
                 OR id = (SELECT key_id FROM retired_secrets WHERE hash = $1 AND valid_until > now())
                 OR hash = (SELECT key_hash FROM sign_in_links WHERE token_hash = $1 AND expires_at > now()))",
        );
        let row = row.optional(&self.pool, (hash,)).await?;
        Ok(row.map(|row| Accepted { is_own_secret: row.hash == hash, key: row.into() }))
    }

    pub async fn signing_key(&self, id: &str) -> Result<Option<Key>> {
        let row = sqlx::query_as::<_, Row>(
            "SELECT * FROM keys WHERE id = $1 AND revoked_at IS NULL AND coalesce(ends_at > now(), true) AND public_key <> ''",
        );
        Ok(row.optional(&self.pool, (id,)).await?.map(Key::from))
    }

    pub async fn adopt_admin_key(&self, secret: &str) -> Result<()> {
        if self.is_retired(secret).await? {
            tracing::warn!("the configured admin key has been rotated, and ends with its grace; configure the new one");
            return Ok(());
        }
        let request = CreateKeyRequest { kind: KeyKind::Admin.into(), label: "start-up".into(), ..Default::default() };
        if insert(&self.pool, &request, secret, None).await?.revoked_at.is_some() {
            tracing::warn!("the configured admin key has been revoked, and stays so; configure a new one");
        }
        Ok(())
    }

    pub async fn mint_key(&self, bearer: &Bearer, mut request: CreateKeyRequest) -> Result<CreateKeyResponse> {
        let kind = request.kind();
        bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or_default();
        request.tenant = tenant.to_string();
        if bearer.kind() == KeyKind::Owner && matches!(kind, KeyKind::Admin | KeyKind::Viewer) {
            return Err(denied("an owner may make only owner, backend and subject keys"));
        }
        input::names(&[("label", &request.label)])?;
        match (kind, request.tenant.as_str(), request.subject.is_empty()) {
            (KeyKind::Unspecified, ..) => return Err(invalid("name the key's kind")),
            (_, SHARED_TENANT, _) => return Err(invalid("\"*\" has no keys; leave the tenant out to reach them all")),
            (KeyKind::Owner | KeyKind::Subject, "", _) => return Err(invalid("this kind of key needs a tenant")),
            (KeyKind::Subject, ..) => drop(subject::parse(&request.subject).map_err(invalid)?),
            (_, _, false) => return Err(invalid("only a subject key has a subject")),
            (KeyKind::Admin, tenant, _) if !tenant.is_empty() => return Err(invalid("an admin key has no tenant")),
            _ => {}
        }
        let signs = !request.public_key.is_empty();
        if signs && request.public_key.len() != ED25519_PUBLIC_KEY_LEN {
            return Err(invalid(format!("public_key must be the {ED25519_PUBLIC_KEY_LEN} bytes of an Ed25519 key")));
        }
        if request.allow_unbound && !signs {
            return Err(invalid("allow_unbound needs a public_key"));
        }
        let ttl = request.ttl.map(|ttl| duration("ttl", Some(ttl))).transpose()?;
        if ttl.is_some() && !matches!(kind, KeyKind::Backend | KeyKind::Subject) {
            return Err(invalid("only a backend or subject key takes a ttl, since the others can make more ways in"));
        }
        if ttl.is_some_and(|ttl| ttl.is_zero() || ttl > MAX_TTL) {
            return Err(invalid("ttl must be above 0, and at most 400 days"));
        }
        if !request.tenant.is_empty() {
            self.tenants.owner(&tenant).await?;
        }
        let secret = format!("cm_{}", random_token());
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        self.check_room_for_key(&mut transaction, &tenant).await?;
        let key = insert(&mut *transaction, &request, &secret, ttl).await?;
        let detail = json!({"key": key.id, "kind": kind_name(kind), "subject": key.subject});
        let entry = audit::Entry::new("key.create", &tenant, bearer.id(), detail);
        self.audit.record(&mut *transaction, entry).await?;
        transaction.commit().await.map_err(db_error)?;
        // Nobody ever learns the secret of a key that signs.
        Ok(CreateKeyResponse { key: Some(key), secret: if signs { String::new() } else { secret } })
    }

    /// Replicas that make keys at once can pass the bound by one each.
    async fn check_room_for_key(&self, database: &mut PgConnection, tenant: &Scope) -> Result<()> {
        let counts = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE revoked_at IS NULL AND coalesce(ends_at > now(), true)), count(*)
             FROM keys WHERE tenant = $1",
        );
        let (live, all): (i64, i64) = counts.one(database, (tenant,)).await?;
        let limit = self.max_keys as usize;
        input::at_most("the tenant", live as usize + 1, limit, "keys (--tenant-keys)")?;
        let with_revoked = "keys with the revoked ones (ten times --tenant-keys)";
        input::at_most("the tenant", all as usize + 1, 10 * limit, with_revoked)
    }

    pub async fn keys_of(&self, tenant: Option<&Scope>, page: &Page) -> Result<Vec<Key>> {
        let rows: Vec<Row> =
            sqlx::query_as("SELECT * FROM keys WHERE tenant = coalesce($1, tenant) AND id > $2 ORDER BY id LIMIT $3")
                .all(&self.pool, (tenant, &page.after, page.limit()))
                .await?;
        Ok(rows.into_iter().map(Key::from).collect())
    }

    /// Gives the number of sessions that this closed.
    pub async fn revoke(&self, bearer: &Bearer, key_id: &str) -> Result<u64> {
        bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?;
        let mut transaction = self.pool.begin().await.map_err(db_error)?;
        let key = sqlx::query_as("SELECT tenant, revoked_at IS NOT NULL FROM keys WHERE id = $1").bind(key_id);
        let key: Option<(Scope, bool)> = key.fetch_optional(&mut *transaction).await.map_err(db_error)?;
        let (tenant, is_revoked) = key.ok_or_else(|| not_found("there is no key with this id"))?;
        if bearer.kind() == KeyKind::Owner && **tenant != bearer.key().tenant {
            return Err(denied("that key is not this tenant's"));
        }
        if !is_revoked {
            let revoke =
                sqlx::query("UPDATE keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1").bind(key_id);
            revoke.execute(&mut *transaction).await.map_err(db_error)?;
        }
        let closed = self.sessions.close_opened_by(&mut transaction, key_id).await?;
        let entry = audit::Entry::new("key.revoke", &tenant, bearer.id(), json!({"key": key_id, "sessions": closed}));
        // No bound on the audit log may keep a key alive.
        match is_revoked {
            true => self.audit.record(&mut *transaction, entry).await?,
            false => audit::insert(&mut *transaction, &[entry]).await.map_err(db_error)?,
        }
        transaction.commit().await.map_err(db_error)?;
        self.invalidate(key_id);
        Ok(closed)
    }

    /// Their sessions end with them.
    pub async fn revoke_keys_of(&self, tenant: &Scope, subject: &SubjectId) -> Result<()> {
        self.write_keys_of(tenant, subject, Some(Utc::now())).await
    }

    /// Has every replica read a subject's keys again, and so ask the directory about them.
    pub async fn check_keys_again(&self, tenant: &Scope, subject: &SubjectId) -> Result<()> {
        self.write_keys_of(tenant, subject, None).await
    }

    async fn write_keys_of(
        &self,
        tenant: &Scope,
        subject: &SubjectId,
        revoked_at: Option<DateTime<Utc>>,
    ) -> Result<()> {
        let ids: Vec<String> = sqlx::query_scalar(
            "UPDATE keys SET revoked_at = $3 WHERE (tenant, subject) = ($1, $2) AND subject <> '' AND revoked_at IS NULL RETURNING id",
        )
        .all(&self.pool, (tenant, subject, revoked_at))
        .await?;
        ids.iter().for_each(|id| self.invalidate(id));
        Ok(())
    }

    /// A session ends with the key that opened it.
    pub fn invalidate(&self, key_id: &str) {
        self.keys.invalidate_group(key_id);
        self.sessions.cache.invalidate_group(key_id);
    }
}

/// Gives the stored key, which is an older one if the secret is known already.
async fn insert(
    database: impl PgExecutor<'_>,
    key: &CreateKeyRequest,
    secret: &str,
    ttl: Option<Duration>,
) -> Result<Key> {
    let row: Row = sqlx::query_as(
        "INSERT INTO keys (id, hash, kind, tenant, subject, label, public_key, allow_unbound, ends_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, now() + $9 * interval '1 second')
         ON CONFLICT (hash) DO UPDATE SET hash = $2 RETURNING *",
    )
    .bind(Uuid::now_v7().to_string())
    .bind(sha256_hex(secret))
    .bind(kind_name(key.kind()))
    .bind(&key.tenant)
    .bind(&key.subject)
    .bind(&key.label)
    .bind(&key.public_key)
    .bind(key.allow_unbound)
    .bind(ttl.map(|ttl| ttl.as_secs_f64()))
    .fetch_one(database)
    .await
    .map_err(db_error)?;
    Ok(row.into())
}
