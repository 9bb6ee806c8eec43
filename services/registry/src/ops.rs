//! `OpService`: the host ops that the registry serves, each for the call that hostdesk vouches for.

use std::{collections::BTreeSet, sync::Arc};

use capmesh_manifest::is_id;
use capmesh_platform::{
    capability::Declared,
    error::{denied, internal, invalid},
    identity::from_mesh,
    json,
    time::duration,
};
use capmesh_proto::{
    common::v1::{CallContext, Lineage},
    hostdesk::v1::CheckRequirementsRequest,
    registry::v1::{op_service_server::OpService, *},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::{Request, Response};

use crate::{
    Registry, Reply, Result, audit,
    call::{ANSWERS_NOTHING, Nested, Via},
    input,
    session::{Need, Session, on_behalf_of},
    view::Audience,
};

const MAX_DETAIL_BYTES: usize = 16 << 10;
const MAX_ASKED_TOOLS: usize = 256;

#[tonic::async_trait]
impl OpService for Registry {
    async fn record_action(&self, request: Request<RecordActionRequest>) -> Reply<RecordActionResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        if !is_id(&request.action) {
            return Err(invalid("`action` must be 1 to 128 of A-Z a-z 0-9 . _ -"));
        }
        input::names(&[("`target`", &request.target)])?;
        input::at_most("`detail`", request.detail_json.len(), MAX_DETAIL_BYTES, "bytes")?;
        let given = if request.detail_json.is_empty() { "null" } else { &request.detail_json };
        let about = json!({"call_id": context.call_id, "target": request.target});
        let detail = json::Exact::object("`detail`", &json::with_field(&about, "detail", given), usize::MAX)?.text();
        // None of the host's own actions has a colon, and no id has one, so a child can pass for nobody.
        let action = format!("{}:{}", declared.key.id, request.action);
        let entry = audit::Entry { detail, ..entry(&action, &declared, context, lineage, Value::Null) };
        self.audit.place().await?.commit(entry).await?;
        Ok(Response::new(RecordActionResponse {}))
    }

    async fn publish_event(&self, request: Request<PublishEventRequest>) -> Reply<PublishEventResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        self.publish(&declared, &context, &lineage, &request.r#type, &request.payload_json).await?;
        Ok(Response::new(PublishEventResponse {}))
    }

    async fn invoke_tool(&self, request: Request<InvokeToolRequest>) -> Reply<InvokeToolResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, mut lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        let deadline = Instant::now() + duration("time_left", lineage.time_left.take())?;
        let bearer = on_behalf_of(&lineage.key_id);
        let session = self.session_of(&context, &lineage).await?;
        let (capability_id, tool) = request.tool.split_once('/').unwrap_or(("", &request.tool));
        let call = CallToolRequest {
            capability_id: capability_id.into(),
            tool: tool.into(),
            arguments_json: request.arguments_json,
            idempotency_key: request.idempotency_key,
            turn_id: lineage.turn_id.clone(),
            client_capabilities_json: ANSWERS_NOTHING.into(),
            ..Default::default()
        };
        lineage.callers.push(declared.key.id);
        let nested = Nested { manifest: declared.manifest, outer_call_id: context.call_id, lineage, deadline };
        let response = self.call(&bearer, session, call, Via::Invoke(nested.into())).await.into_result()?;
        Ok(Response::new(InvokeToolResponse { response: Some(response) }))
    }

    async fn issue_subject(&self, request: Request<IssueSubjectRequest>) -> Reply<IssueSubjectResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        // Only an owner registers subjects. A visitor who could would get a fresh allowance with each.
        if !context.owner {
            return Err(denied("a subject can be issued only in an owner session"));
        }
        input::names(&[("`key`", &request.key), ("`role`", &request.role)])?;
        if request.key.is_empty() {
            return Err(invalid("`key` cannot be empty: name what the subject is for"));
        }
        let (tenant, call_id) = (context.tenant.clone(), context.call_id.clone());
        let record = |subject: &str, role: &str| {
            let detail = json!({"call_id": call_id, "subject": subject, "role": role});
            entry("subject.issue", &declared, context, lineage, detail)
        };
        self.issue(&tenant, &declared.key, &request.key, &request.role, record).await.map(Response::new)
    }

    async fn get_requirements(&self, request: Request<GetRequirementsRequest>) -> Reply<GetRequirementsResponse> {
        let request = from_mesh(request)?;
        let tenant = request.context.unwrap_or_default().tenant;
        input::at_most("`tools`", request.tools.len(), MAX_ASKED_TOOLS, "names")?;
        let (view, mut all) = (self.view(&tenant).await?, BTreeSet::new());
        for name in &request.tools {
            all.extend(view.entry(name).into_iter().flat_map(|entry| &entry.manifest().requires));
            for (entry, tool) in view.tools_named(Audience::Visitor, name, None) {
                all.extend(entry.manifest().requires.iter().chain(&tool.rules.requires));
            }
        }
        let requirements: Vec<String> = all.into_iter().cloned().collect();
        let connectors = connectors_of(requirements.iter());
        let checked =
            self.peers.hostdesk().check_requirements(CheckRequirementsRequest { tenant, requirements }).await?;
        let unconnected = connectors_of(checked.get_ref().unmet.keys());
        Ok(Response::new(GetRequirementsResponse { connectors, unconnected }))
    }
}

impl Registry {
    /// The session of the call in flight.
    pub async fn session_of(&self, context: &CallContext, lineage: &Lineage) -> Result<Arc<Session>> {
        match lineage.session_id.as_str() {
            "" => self.machine_session(&context.tenant, &context.conversation_id).await,
            id => self.session_even_if_ended(&on_behalf_of(&lineage.key_id), id, Need::Use).await,
        }
    }
}

fn connectors_of<'a>(requirements: impl Iterator<Item = &'a String>) -> Vec<String> {
    let names: BTreeSet<_> = requirements.filter_map(|requirement| requirement.split(':').next()).collect();
    names.into_iter().map(Into::into).collect()
}

/// What a capability did during a call, in the name of that call's caller.
pub fn entry(action: &str, declared: &Declared, context: CallContext, lineage: Lineage, detail: Value) -> audit::Entry {
    let caller = context.caller.unwrap_or_default();
    audit::Entry {
        subject: context.subject,
        caller_kind: caller.kind,
        caller_user_id: caller.user_id,
        session_id: lineage.session_id,
        conversation_id: context.conversation_id,
        turn_id: lineage.turn_id,
        ..audit::Entry::new(action, &context.tenant, &lineage.key_id, detail).about(&declared.key.id)
    }
}

pub fn parts(context: Option<CallContext>) -> Result<(CallContext, Lineage)> {
    let mut context = context.unwrap_or_default();
    let lineage = context.lineage.take().ok_or_else(|| internal("an op's call has no lineage"))?;
    Ok((context, lineage))
}
