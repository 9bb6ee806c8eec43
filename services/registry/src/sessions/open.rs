//! Opens a session: who it is for, what freezes, and where it is stored.

use std::{collections::BTreeMap, time::Duration};

use capmesh_platform::{
    cipher::random_token,
    contention,
    database::db_error,
    error::{denied, invalid},
    identity::{Bearer, Scope},
    ids::{CapabilityRef, SubjectId},
    subject, time,
};
use capmesh_proto::{
    common::v1::Caller,
    config::v1::{FreezeRequest, SealSecretsRequest},
    registry::v1::{KeyKind, OpenSessionRequest, SessionOptions, SessionSecret},
};
use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Need, Options, Session, Sessions, session::Frozen};
use crate::{Result, catalogue::View, input, input::did_you_mean, stored::Kind, tenants::MAX_ROLES};

const MAX_SECRETS: usize = 64;
const DEFAULT_TTL: Duration = Duration::from_secs(86_400);
const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);
const TURN_WAIT: Duration = Duration::from_secs(20);

/// Who a session is, or would be, for.
pub struct Who {
    pub tenant: String,
    pub subject: String,
    pub roles: Vec<String>,
    pub owner: bool,
}

impl Sessions {
    /// A session that is not stored: all that listing and explaining need.
    pub async fn draft_session(&self, bearer: &Bearer, who: Who, need: Need) -> Result<Session> {
        let (tenant, Who { subject, mut roles, owner, .. }) = authorize(bearer, who, need)?;
        input::at_most("roles", roles.len(), MAX_ROLES, "roles")?;
        if tenant.is_shared() {
            return Err(invalid("\"*\" has no sessions; name a tenant"));
        }
        if owner && !(subject.is_empty() && roles.is_empty()) {
            return Err(invalid("an owner session takes no subject and no roles"));
        }
        let view = self.catalogue.view(&tenant).await?;
        let subject = SubjectId::parse(&subject)?;
        let mut registered =
            if subject.is_empty() { Default::default() } else { self.tenants.registration(&tenant, &subject).await? };
        let governed = self.tenants.directory_roles(&view, &subject).await?;
        let claimed_roles = bearer.key().token.iter().flat_map(|token| &token.roles).filter(|_| governed.is_none());
        let claimed_roles: Vec<_> = claimed_roles.filter(|role| view.roles.contains_key(*role)).cloned().collect();
        let named_roles = !roles.is_empty() && bearer.kind() != KeyKind::Subject;
        let directory = view.directory.clone().filter(|_| governed.is_some());
        if let Some(held) = governed {
            check_held(&subject, &roles, &held)?;
            registered.roles = held;
        }
        for claimed in &claimed_roles {
            if !registered.roles.contains(claimed) {
                registered.roles.push(claimed.clone());
            }
        }
        input::at_most("roles", registered.roles.len(), MAX_ROLES, "roles")?;
        if roles.is_empty() {
            roles = registered.roles;
        } else if bearer.kind() == KeyKind::Subject && roles != registered.roles {
            return Err(denied("a subject key cannot choose its roles"));
        }
        let mut session = Session {
            tenant,
            subject,
            owner,
            named_roles,
            claimed_roles,
            directory,
            deny: registered.deny,
            ..Default::default()
        };
        for name in &roles {
            let near = || did_you_mean(name, view.roles.keys().map(String::as_str));
            let role = view.roles.get(name).ok_or_else(|| invalid(format!("there is no role `{name}`{}", near())))?;
            session.grants.extend(role.grants.iter().flatten().cloned());
            session.permissions.extend(role.permissions.iter().flatten().cloned());
            if let Some(reach) = &role.corpus_scope {
                session.corpus_scope = Some(session.corpus_scope.unwrap_or_default().and(reach));
            }
        }
        session.roles = roles;
        session.settings = self.freeze(&view, &session).await?;
        Ok(session)
    }

    pub async fn with_options(&self, draft: Session, options: Option<SessionOptions>) -> Result<Session> {
        let Some(options) = options else { return Ok(draft) };
        let options = Options::new(options, &*self.catalogue.view(&draft.tenant).await?, draft.audience())?;
        Ok(Session { options, ..draft })
    }

    pub async fn new_session(&self, bearer: &Bearer, request: OpenSessionRequest) -> Result<Session> {
        let who = Who { tenant: request.tenant, subject: request.subject, roles: request.roles, owner: request.owner };
        let draft = self.with_options(self.draft_session(bearer, who, Need::Use).await?, request.options).await?;
        for kind in [Kind::Sessions, Kind::Audit] {
            self.stored.check(kind, &draft.tenant, bearer)?;
        }
        let (caller, visitor) = (caller(bearer, &draft, request.caller)?, request.visitor.unwrap_or_default());
        input::names(&[
            ("conversation_id", &request.conversation_id),
            ("caller.user_id", &caller.user_id),
            ("visitor.name", &visitor.name),
            ("visitor.email", &visitor.email),
        ])?;
        let visitor = input::visitor(visitor)?;
        let ttl = if request.ttl.is_some() { time::duration("ttl", request.ttl)? } else { DEFAULT_TTL };
        if ttl.is_zero() || ttl > MAX_TTL {
            return Err(invalid("ttl must be above 0 and at most 30 days"));
        }
        let token_ends =
            bearer.key().token.as_ref().and_then(|token| token.expires_at).map(time::datetime).transpose()?;
        let session = Session {
            id: format!("s_{}", random_token()),
            key_id: bearer.id().into(),
            conversation_id: Some(request.conversation_id).filter(|id| !id.is_empty()).unwrap_or(Uuid::now_v7().into()),
            caller_kind: caller.kind,
            caller_user_id: caller.user_id,
            visitor_name: visitor.name,
            visitor_email: visitor.email,
            secrets: self.seal(&draft, request.secrets).await?,
            expires_at: (Utc::now() + ttl).min(token_ends.unwrap_or(DateTime::<Utc>::MAX_UTC)),
            ..draft
        };
        let _turn = match contention::beside(&session.tenant) {
            true => Some(self.opening.wait(&session.tenant, TURN_WAIT).await?),
            false => None,
        };
        self.store(&session).await.map(|()| session)
    }

    /// A session whose role settings cannot be read does not open: it would keep the defaults, perhaps no limit.
    async fn freeze(&self, view: &View, session: &Session) -> Result<BTreeMap<CapabilityRef, Frozen>> {
        let with_role_settings = view.entries.iter().filter(|entry| !entry.manifest().role_config.is_empty());
        let reads = with_role_settings.map(|entry| async move {
            let request = FreezeRequest {
                capability: entry.declared.wire(),
                tenant: session.tenant.to_string(),
                subject: session.subject.to_string(),
                roles: session.roles.clone(),
                plan: view.policy.plan.clone(),
            };
            let response = self.peers.config().freeze(request).await;
            let response = response.map_err(|cause| self.gate(session, entry).unreadable("role settings", &cause))?;
            let read = response.into_inner().frozen.unwrap_or_default();
            let frozen = Frozen { role_values: read.role_values_json, capability_config: read.capability_config_json };
            Result::Ok((entry.reference.clone(), frozen))
        });
        try_join_all(reads).await.map(BTreeMap::from_iter)
    }

    async fn seal(&self, session: &Session, secrets: Vec<SessionSecret>) -> Result<BTreeMap<CapabilityRef, String>> {
        input::at_most("secrets", secrets.len(), MAX_SECRETS, "secrets")?;
        let mut by_capability = BTreeMap::<_, BTreeMap<_, _>>::new();
        for secret in secrets {
            by_capability.entry(secret.capability_id).or_default().insert(secret.key, secret.value);
        }
        let mut sealed = BTreeMap::new();
        for (id, secrets) in by_capability {
            let view = self.catalogue.view(&session.tenant).await?;
            let entry = view.entry(&id).ok_or_else(|| invalid(view.why_absent(&id)))?;
            let (tenant, subject) = (session.tenant.to_string(), session.subject.to_string());
            let request = SealSecretsRequest { capability: entry.declared.wire(), tenant, subject, secrets };
            let response = self.peers.config().seal_secrets(request).await?;
            sealed.insert(entry.reference.clone(), hex::encode(response.into_inner().sealed));
        }
        Ok(sealed)
    }

    pub(super) async fn store(&self, session: &Session) -> Result<()> {
        let stored = sqlx::query(
            "WITH conversation AS (
                 INSERT INTO capmesh_registry.conversations (tenant, id, holder) VALUES ($2, $8, $9)
                 ON CONFLICT (tenant, id) DO UPDATE SET used_until = DEFAULT WHERE conversations.holder = $9 RETURNING id
             )
             INSERT INTO sessions (id, tenant, subject, roles, key_id, frozen, expires_at)
             SELECT $1, $2, $3, $4, $5, $6, $7 FROM conversation",
        )
        .bind(&session.id)
        .bind(&session.tenant)
        .bind(&session.subject)
        .bind(&session.roles)
        .bind(&session.key_id)
        .bind(Json(session))
        .bind(session.expires_at)
        .bind(&session.conversation_id)
        .bind(session.holder())
        .execute(&self.pool)
        .await
        .map_err(db_error)?;
        if stored.rows_affected() == 0 {
            return Err(denied("that conversation belongs to another subject"));
        }
        let life = (session.expires_at - Utc::now()).to_std().unwrap_or_default() + self.retention.session_retention;
        self.stored.add(Kind::Sessions, &session.tenant, &session.key_id, session.bytes(), life);
        // A directory that changed while the session was being opened could not close it yet. Nobody learns its id then.
        match self.tenants.directory_roles(&*self.catalogue.view(&session.tenant).await?, &session.subject).await? {
            Some(held) => check_held(&session.subject, &session.roles, &held),
            None => Ok(()),
        }
    }
}

fn check_held(subject: &str, roles: &[String], held: &[String]) -> Result<()> {
    match roles.iter().find(|role| !held.contains(role)) {
        Some(role) => Err(denied(format!("the tenant's directory does not give `{subject}` the role `{role:.256}`"))),
        None => Ok(()),
    }
}

/// Fills in what the key itself says.
fn authorize(bearer: &Bearer, mut who: Who, need: Need) -> Result<(Scope, Who)> {
    let refusal = match (bearer.kind(), need) {
        (KeyKind::Admin, _) | (KeyKind::Viewer | KeyKind::Owner, Need::Read) => None,
        (KeyKind::Owner, Need::Use) => (!who.owner).then_some("an owner key opens only owner sessions"),
        (KeyKind::Backend, _) => who.owner.then_some("a backend key has no owner sessions"),
        (KeyKind::Subject, _) => {
            if who.subject.is_empty() {
                who.subject = bearer.key().subject.clone();
            }
            (who.owner || who.subject != bearer.key().subject).then_some("a subject key acts only as its own subject")
        }
        (KeyKind::Viewer | KeyKind::Unspecified, _) => Some("a viewer key can only read"),
    };
    match refusal {
        Some(refusal) => Err(denied(refusal)),
        None => Ok((bearer.tenant(&who.tenant)?, who)),
    }
}

/// Only a backend or an admin can vouch for a person. A subject's key stands for its own user, and no other.
fn caller(bearer: &Bearer, session: &Session, given: Option<Caller>) -> Result<Caller> {
    let mut caller = given.unwrap_or_default();
    if caller.kind.is_empty() {
        caller.kind = match session.subject.kind() {
            Some(subject::SubjectKind::ApiKey) if caller.user_id.is_empty() => "machine",
            _ if session.owner => "operator",
            _ => "ai",
        }
        .into();
    }
    if !["user", "operator", "ai", "machine"].contains(&caller.kind.as_str()) {
        return Err(invalid("caller.kind is user, operator, ai or machine"));
    }
    if caller.kind == "machine" && !caller.user_id.is_empty() {
        return Err(invalid("a machine is nobody, and has no caller.user_id"));
    }
    if !matches!(bearer.kind(), KeyKind::Admin | KeyKind::Backend) {
        let own = subject::user_of(bearer.key());
        if !["", own].contains(&caller.user_id.as_str()) || caller.kind == "operator" && !session.owner {
            return Err(denied("only a backend key may name another caller"));
        }
        // Else a program's key could pass a person's checks by its own word, or by its choice of surface.
        if matches!(subject::parse(&bearer.key().subject), Ok((subject::SubjectKind::ApiKey, _))) {
            caller.kind = "machine".into();
        }
        if bearer.key().token.is_some() && caller.kind != "machine" {
            caller.user_id = own.into();
        }
    }
    Ok(caller)
}
