//! The ops of the registry's `OpService` and `ItemService`.

use std::time::Duration;

use capmesh_platform::{
    client,
    error::{Reason, reason_name, reason_of},
    json::with_field,
    time::{duration, wire_duration},
};
use capmesh_proto::registry::v1::{
    DeleteItemRequest, GetItemRequest, GetRequirementsRequest, InvokeToolRequest, Item, ListItemsRequest,
    PublishEventRequest, PutItemRequest, RecordActionRequest, SetTimerRequest, item_service_client::ItemServiceClient,
    op_service_client::OpServiceClient,
};
use serde_json::{Value, json};
use tonic::{Request, Status};

use crate::{
    Desk,
    ops::Call,
    provider::one_line,
    request::{Failure, Fields, Reply},
};

/// The registry keeps the outer call's deadline itself. This leaves it the time to say so.
const INVOKE_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum ItemOp {
    Put,
    Delete,
    Get,
    List,
}

impl Desk {
    pub async fn record_action(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = RecordActionRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            action: fields.required("action", "text")?,
            target: fields.optional("target", "text")?.unwrap_or_default(),
            detail_json: fields.json_text("detail"),
        };
        client!(OpServiceClient, self.mesh.registry).record_action(request).await?;
        Ok("{}".into())
    }

    pub async fn publish_event(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = PublishEventRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            r#type: fields.required("type", "text")?,
            payload_json: fields.json_text("payload"),
        };
        client!(OpServiceClient, self.mesh.registry).publish_event(request).await?;
        Ok("{}".into())
    }

    pub async fn invoke_tool(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let mut request = Request::new(InvokeToolRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            tool: fields.required("tool", "text")?,
            arguments_json: fields.json_text("arguments"),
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

    pub async fn set_timer(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let seconds: u32 = fields.required("after_s", "a whole number of seconds")?;
        let after = wire_duration(Duration::from_secs(seconds.into()));
        let request = SetTimerRequest { capability: call.declared.wire(), context: Some(call.context.clone()), after };
        client!(OpServiceClient, self.mesh.registry).set_timer(request).await?;
        Ok("{}".into())
    }

    pub async fn item_op(&self, call: &Call, op: ItemOp, fields: &Fields<'_>) -> Reply {
        let mut items = client!(ItemServiceClient, self.mesh.registry);
        let (capability, context) = (call.declared.wire(), Some(call.context.clone()));
        let name = || fields.required("name", "text");
        let reply = match op {
            ItemOp::Put => {
                let item = Item {
                    name: name()?,
                    description: fields.required("description", "text")?,
                    meta_json: fields.json_text("meta"),
                    content: fields.optional("content", "text")?.unwrap_or_default(),
                };
                let replace = fields.optional("replace", "true or false")?.unwrap_or_default();
                let request = PutItemRequest { capability, context, item: Some(item), replace };
                json!({"replaced": items.put_item(request).await.map_err(Failure::or_denial)?.into_inner().replaced})
            }
            ItemOp::Delete => {
                let request = DeleteItemRequest { capability, context, name: name()? };
                json!({"deleted": items.delete_item(request).await.map_err(Failure::or_denial)?.into_inner().deleted})
            }
            ItemOp::Get => {
                let request = GetItemRequest { capability, context, name: name()? };
                let item =
                    items.get_item(request).await.map_err(Failure::or_denial)?.into_inner().item.unwrap_or_default();
                return Ok(with_meta(
                    &item,
                    json!({"name": item.name, "description": item.description, "content": item.content}),
                ));
            }
            ItemOp::List => {
                let listed =
                    items.list_items(ListItemsRequest { capability, context }).await.map_err(Failure::or_denial)?;
                let summary =
                    |item: &Item| with_meta(item, json!({"name": item.name, "description": item.description}));
                let items: Vec<_> = listed.get_ref().items.iter().map(summary).collect();
                return Ok(format!(r#"{{"items":[{}]}}"#, items.join(",")));
            }
        };
        Ok(reply.to_string())
    }
}

fn with_meta(item: &Item, fields: Value) -> String {
    with_field(&fields, "meta", if item.meta_json.is_empty() { "null" } else { &item.meta_json })
}

/// The child hears what any other caller would, except where the words may name an address.
fn refusal(status: Status) -> Failure {
    match reason_of(&status) {
        None | Some(Reason::ServiceUnavailable | Reason::Internal) => status.into(),
        Some(reason) => Failure::new(&reason_name(reason).to_lowercase(), status.message()),
    }
}
