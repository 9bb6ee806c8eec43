//! The ops of the registry's `OpService`.

use std::time::Duration;

use capmesh_platform::{
    client,
    error::{Reason, reason_name, reason_of},
    time::duration,
};
use capmesh_proto::registry::v1::{
    GetRequirementsRequest, InvokeToolRequest, IssueSubjectRequest, PublishEventRequest, RecordActionRequest,
    op_service_client::OpServiceClient,
};
use serde_json::json;
use tonic::{Request, Status};

use crate::{
    Desk,
    ops::Call,
    provider::one_line,
    request::{Failure, Fields, Reply},
};

/// The registry keeps the outer call's deadline itself. This leaves it the time to say so.
const INVOKE_MARGIN: Duration = Duration::from_secs(5);

impl Desk {
    pub async fn record_action(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = RecordActionRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            action: fields.required("action", "text")?,
            target: fields.optional("target", "text")?.unwrap_or_default(),
            detail_json: json_text(fields, "detail"),
        };
        client!(OpServiceClient, self.mesh.registry).record_action(request).await?;
        Ok("{}".into())
    }

    pub async fn publish_event(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = PublishEventRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            r#type: fields.required("type", "text")?,
            payload_json: json_text(fields, "payload"),
        };
        client!(OpServiceClient, self.mesh.registry).publish_event(request).await?;
        Ok("{}".into())
    }

    pub async fn invoke_tool(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let mut request = Request::new(InvokeToolRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            tool: fields.required("tool", "text")?,
            arguments_json: json_text(fields, "arguments"),
            // `idempotency_key` in a request is a copy of the outer call's.
            idempotency_key: fields.optional("key", "text")?.unwrap_or_default(),
        });
        let time_left = call.context.lineage.as_ref().and_then(|lineage| lineage.time_left);
        request.set_timeout(duration("time_left", time_left)? + INVOKE_MARGIN);
        let answer = client!(OpServiceClient, self.mesh.registry).invoke_tool(request).await.map_err(refusal)?;
        let response = answer.into_inner().response.unwrap_or_default();
        let outcome = json!(response.outcome().as_str_name().trim_start_matches("OUTCOME_").to_lowercase());
        // Spliced in as the tool wrote it, so that no number is rounded.
        let result = if response.result_json.is_empty() { "null" } else { &response.result_json };
        let result = one_line(result).map_err(|why| Failure::unavailable("the tool's result", why))?;
        let (call_id, replayed) = (json!(response.call_id), response.replayed);
        Ok(format!(r#"{{"call_id":{call_id},"outcome":{outcome},"replayed":{replayed},"result":{result}}}"#))
    }

    pub async fn requirements(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let tools = fields.required("tools", "a list of texts")?;
        let request = GetRequirementsRequest { context: Some(call.context.clone()), tools };
        let found = client!(OpServiceClient, self.mesh.registry).get_requirements(request).await?.into_inner();
        Ok(json!({"connectors": found.connectors, "unconnected": found.unconnected}).to_string())
    }

    pub async fn issue_subject(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = IssueSubjectRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            key: fields.required("key", "text")?,
            role: fields.optional("role", "text")?.unwrap_or_default(),
        };
        let answer = client!(OpServiceClient, self.mesh.registry).issue_subject(request).await;
        let issued = answer.map_err(|status| match reason_of(&status) {
            Some(Reason::PermissionDenied) => refusal(status),
            _ => status.into(),
        })?;
        let issued = issued.into_inner();
        Ok(json!({"subject": issued.subject, "role": issued.role, "replayed": issued.replayed}).to_string())
    }
}

pub fn json_text(fields: &Fields, name: &str) -> String {
    fields.raw(name).map(|value| value.get().to_owned()).unwrap_or_default()
}

/// The child hears what any other caller would, except where the words may name an address.
pub fn refusal(status: Status) -> Failure {
    match reason_of(&status) {
        None | Some(Reason::ServiceUnavailable | Reason::Internal) => status.into(),
        Some(reason) => Failure::new(&reason_name(reason).to_lowercase(), status.message()),
    }
}
