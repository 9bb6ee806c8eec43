//! `OpService`: the host ops that the registry serves, each for the call that hostdesk vouches for.

use std::{collections::BTreeSet, sync::Arc};

use capmesh_manifest::is_id;
use capmesh_platform::{
    Reply,
    capability::Declared,
    error::{denied, internal, invalid},
    identity::{Bearer, Peer, Scope, from_peer},
    ids::SubjectId,
    json,
    time::duration,
};
use capmesh_proto::{
    common::v1::{CallContext, Capability, Lineage},
    hostdesk::v1::CheckRequirementsRequest,
    registry::v1::{op_service_server::OpService, *},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::{Request, Response};

use super::Registry;
use crate::{
    Result, audit,
    catalogue::Audience,
    input,
    pipeline::{Nested, Via},
    sessions::{Need, Session},
};

const MAX_DETAIL_BYTES: usize = 16 << 10;
const MAX_ASKED_TOOLS: usize = 256;

#[tonic::async_trait]
impl OpService for Registry {
    async fn record_action(&self, request: Request<RecordActionRequest>) -> Reply<RecordActionResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        if !is_id(&request.action) {
            return Err(invalid("`action` must be 1 to 128 of A-Z a-z 0-9 . _ -"));
        }
        input::names(&[("`target`", &request.target)])?;
        input::at_most("`detail`", request.detail_json.len(), MAX_DETAIL_BYTES, "bytes")?;
        let given = if request.detail_json.is_empty() { "null" } else { &request.detail_json };
        let about = json!({"call_id": op.context.call_id, "target": request.target});
        let detail = json::Exact::object("`detail`", &json::with_field(&about, "detail", given), usize::MAX)?.text();
        // None of the host's own actions has a colon, and no id has one, so a child can pass for nobody.
        let action = format!("{}:{}", op.declared.key.id, request.action);
        let entry = audit::Entry { detail, ..op.entry(&action, Value::Null) };
        self.base.audit.place().await?.commit(entry).await?;
        Ok(Response::new(RecordActionResponse {}))
    }

    async fn publish_event(&self, request: Request<PublishEventRequest>) -> Reply<PublishEventResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        let view = self.catalogue.view(&op.tenant).await?;
        let (call, subscribers) =
            ((&*op.context.call_id, &op.lineage), view.subscribers(&op.declared, &request.r#type));
        self.events
            .publish(&op.tenant, &op.declared, call, (&request.r#type, &request.payload_json), &subscribers)
            .await?;
        Ok(Response::new(PublishEventResponse {}))
    }

    async fn invoke_tool(&self, request: Request<InvokeToolRequest>) -> Reply<InvokeToolResponse> {
        let (peer, request) = from_peer(request)?;
        let mut op = Op::new(peer, request.capability, request.context)?;
        let deadline = Instant::now() + duration("time_left", op.lineage.time_left.take())?;
        let (bearer, session) = (Bearer::on_behalf_of(&op.lineage.key_id, None), self.session_of(&op).await?);
        let Op { declared, context, mut lineage, .. } = op;
        let (capability_id, tool) = request.tool.split_once('/').unwrap_or(("", &request.tool));
        let call = CallToolRequest {
            capability_id: capability_id.into(),
            tool: tool.into(),
            arguments_json: request.arguments_json,
            idempotency_key: request.idempotency_key,
            turn_id: lineage.turn_id.clone(),
            ..Default::default()
        };
        lineage.callers.push(declared.key.id);
        let CallContext { call_id: outer_call_id, read_only, .. } = context;
        let nested = Nested { manifest: declared.manifest, outer_call_id, lineage, deadline, read_only };
        let response = self.pipeline.call(bearer, session, call, Via::Invoke(nested.into())).await.into_result()?;
        Ok(Response::new(InvokeToolResponse { response: Some(response) }))
    }

    async fn issue_subject(&self, request: Request<IssueSubjectRequest>) -> Reply<IssueSubjectResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        // Only an owner registers subjects. A visitor who could would get a fresh allowance with each.
        op.only_for_the_owner("a subject can be issued")?;
        input::names(&[("`key`", &request.key), ("`role`", &request.role)])?;
        if request.key.is_empty() {
            return Err(invalid("`key` cannot be empty: name what the subject is for"));
        }
        let record = |subject: &str, role: &str| {
            let detail = json!({"call_id": op.context.call_id, "subject": subject, "role": role});
            op.entry("subject.issue", detail)
        };
        self.tenants.issue(&op.tenant, &op.declared.key, &request.key, &request.role, record).await.map(Response::new)
    }

    async fn list_codes(&self, request: Request<ListCodesRequest>) -> Reply<ListCodesResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        op.only_for_the_owner("codes can be listed")?;
        input::names(&[("`after`", &request.after)])?;
        self.tenants.codes(&op.tenant, &op.declared.key, &request.after).await.map(Response::new)
    }

    async fn revoke_code(&self, request: Request<RevokeCodeRequest>) -> Reply<RevokeCodeResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        op.only_for_the_owner("a code can be revoked")?;
        let subject = SubjectId::parse(&request.subject)?;
        let revoke = async move |registry: Self| {
            registry.tenants.revoke_code(&op.tenant, &subject).await?;
            registry.identity.revoke_keys_of(&op.tenant, &subject).await?;
            registry.end_sessions_for(&op, "subject.revoke", &subject, "").await
        };
        Ok(Response::new(RevokeCodeResponse { sessions_closed: self.to_the_end(revoke).await? }))
    }

    async fn withdraw_user(&self, request: Request<WithdrawUserRequest>) -> Reply<WithdrawUserResponse> {
        let (peer, WithdrawUserRequest { capability, context, user, role, removed }) = from_peer(request)?;
        let op = Op::new(peer, capability, context)?;
        if self.catalogue.view(&op.tenant).await?.directory != Some(op.declared.key.reference()) {
            return Ok(Response::new(Default::default()));
        }
        // A user whose name no subject can have has nothing to withdraw.
        let Ok(subject) = SubjectId::parse(&format!("user:{user}")) else {
            return Ok(Response::new(Default::default()));
        };
        input::names(&[("`role`", &role)])?;
        let withdraw = async move |registry: Self| {
            if removed {
                registry.identity.revoke_keys_of(&op.tenant, &subject).await?;
            } else {
                registry.identity.check_keys_again(&op.tenant, &subject).await?;
            }
            let role = if removed { "" } else { &role };
            let sessions_closed = registry.end_sessions_for(&op, "directory.withdraw", &subject, role).await?;
            // Last, since it needs another service, and no session may outlive a failure of that.
            if removed {
                registry.tenants.disconnect(&op.tenant, vec![subject.to_string()]).await?;
            }
            Ok(sessions_closed)
        };
        Ok(Response::new(WithdrawUserResponse { sessions_closed: self.to_the_end(withdraw).await? }))
    }

    async fn update_owner(&self, request: Request<UpdateOwnerRequest>) -> Reply<UpdateOwnerResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        op.only_for_the_owner("the owner can be changed")?;
        let file = ApplyRequest { tenant: op.tenant.to_string(), owner: request.owner, ..Default::default() };
        self.tenants.apply_file(&Bearer::on_behalf_of(&op.lineage.key_id, None), file).await?;
        Ok(Response::new(UpdateOwnerResponse {}))
    }

    async fn set_timer(&self, request: Request<SetTimerRequest>) -> Reply<SetTimerResponse> {
        let (peer, request) = from_peer(request)?;
        let op = Op::new(peer, request.capability, request.context)?;
        self.events.set_timer(&op.tenant, &op.declared, duration("after", request.after)?).await?;
        Ok(Response::new(SetTimerResponse {}))
    }

    async fn get_requirements(&self, request: Request<GetRequirementsRequest>) -> Reply<GetRequirementsResponse> {
        let (peer, request) = from_peer(request)?;
        let tenant = request.context.unwrap_or_default().tenant;
        input::at_most("`tools`", request.tools.len(), MAX_ASKED_TOOLS, "names")?;
        let (view, mut all) = (self.catalogue.view(&peer.scope(&tenant)?).await?, BTreeSet::new());
        for name in &request.tools {
            all.extend(view.entry(name).into_iter().flat_map(|entry| &entry.manifest().requires));
            for (entry, tool) in view.tools_named(Audience::Visitor, name, None) {
                all.extend(entry.manifest().requires.iter().chain(&tool.rules.requires));
            }
        }
        let requirements: Vec<String> = all.into_iter().cloned().collect();
        let connectors = connectors_of(requirements.iter());
        let checked =
            self.base.peers.hostdesk().check_requirements(CheckRequirementsRequest { tenant, requirements }).await?;
        let unconnected = connectors_of(checked.get_ref().unmet.keys());
        Ok(Response::new(GetRequirementsResponse { connectors, unconnected }))
    }
}

impl Registry {
    async fn end_sessions_for(&self, op: &Op, action: &str, subject: &str, role: &str) -> Result<u64> {
        let place = self.base.audit.place().await?;
        let closed = self.end_sessions(&op.tenant, subject, role).await?;
        let detail = json!({"call_id": op.context.call_id, "subject": subject, "role": role, "closed": closed});
        place.commit(op.entry(action, detail)).await.map(|()| closed)
    }

    /// The session of the call in flight.
    pub(super) async fn session_of(&self, op: &Op) -> Result<Arc<Session>> {
        let bearer = Bearer::on_behalf_of(&op.lineage.key_id, None);
        match op.lineage.session_id.as_str() {
            "" => self.sessions.machine_session(&op.tenant, &op.context.conversation_id).await,
            id => Ok(self
                .sessions
                .session_even_if_ended(&bearer, id, Need::Use)
                .await?
                .for_nested_calls(op.lineage.background)),
        }
    }
}

fn connectors_of<'a>(requirements: impl Iterator<Item = &'a String>) -> Vec<String> {
    let names: BTreeSet<_> = requirements.filter_map(|requirement| requirement.split(':').next()).collect();
    names.into_iter().map(Into::into).collect()
}

/// The call for which a capability asks.
pub(super) struct Op {
    pub tenant: Scope,
    pub declared: Declared,
    pub context: CallContext,
    lineage: Lineage,
}

impl Op {
    pub fn new(peer: Peer, capability: Option<Capability>, context: Option<CallContext>) -> Result<Self> {
        let (declared, mut context) = (Declared::from_wire(capability)?, context.unwrap_or_default());
        let lineage = context.lineage.take().ok_or_else(|| internal("an op's call has no lineage"))?;
        Ok(Self { tenant: peer.scope(&context.tenant)?, declared, context, lineage })
    }

    fn only_for_the_owner(&self, what: &str) -> Result<()> {
        if self.context.owner { Ok(()) } else { Err(denied(format!("{what} only in an owner session"))) }
    }

    /// What the capability did, in the name of the call's caller.
    pub fn entry(&self, action: &str, detail: Value) -> audit::Entry {
        let caller = self.context.caller.clone().unwrap_or_default();
        audit::Entry {
            subject: self.context.subject.clone(),
            caller_kind: caller.kind,
            caller_user_id: caller.user_id,
            session_id: self.lineage.session_id.clone(),
            conversation_id: self.context.conversation_id.clone(),
            turn_id: self.lineage.turn_id.clone(),
            ..audit::Entry::new(action, &self.tenant, &self.lineage.key_id, detail).about(&self.declared.key.id)
        }
    }
}
