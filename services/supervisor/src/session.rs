//! The session object: what a server is told about a call. It is information, and is never read back.

use capmesh_platform::subject::{self, SubjectKind};
use capmesh_proto::common::v1::CallContext;
use serde_json::{Value, json};

/// The `_meta` keys that carry it.
pub const META_KEYS: [&str; 2] = ["capmesh/session", "standmeet/session"];

pub fn object(context: &CallContext, call_token: &str) -> Value {
    let (kind, id) = subject::parse(&context.subject).map_or((None, ""), |(kind, id)| (Some(kind), id));
    let mode = match kind {
        Some(SubjectKind::Code) => "code",
        Some(SubjectKind::ApiKey | SubjectKind::User) => "api",
        None => "public",
    };
    let visitor = context.visitor.clone().unwrap_or_default();
    let scope = context.corpus_scope.clone().unwrap_or_default();
    let caller = context.caller.clone().unwrap_or_default();
    let user_id = Some(caller.user_id).filter(|id| !id.is_empty());
    let frozen = context.frozen.as_ref().and_then(|frozen| serde_json::from_str(&frozen.capability_config_json).ok());
    let config: Value = frozen.unwrap_or_else(|| json!({}));
    json!({
        "owner_id": context.tenant,
        "subject_kind": kind.map_or("", SubjectKind::as_str),
        "subject_id": id,
        "conversation_id": context.conversation_id,
        "mode": mode,
        "visitor_name": visitor.name,
        "visitor_email": visitor.email,
        "role_id": context.roles.last().map_or("", String::as_str),
        "corpus_scope": {"granted": scope.granted, "denied": scope.denied, "published_only": scope.published_only},
        "caller": {"kind": caller.kind, "user_id": user_id, "roles": context.roles},
        "call_id": context.call_id,
        "idempotency_key": context.idempotency_key,
        "call_token": call_token,
        "capability_config": config,
        "block_config": config,
    })
}
