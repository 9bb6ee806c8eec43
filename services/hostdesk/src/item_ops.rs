//! The `items.*` ops, which the registry serves.

use capmesh_platform::{
    client,
    error::{Reason, reason_of},
    json::with_field,
};
use capmesh_proto::registry::v1::{
    DeleteItemRequest, GetItemRequest, Item, ListItemsRequest, PutItemRequest, item_service_client::ItemServiceClient,
};
use serde_json::{Value, json};
use tonic::Status;

use crate::{
    Desk,
    ops::Call,
    registry_ops::{json_text, refusal},
    request::{Failure, Fields, Reply},
};

#[derive(Clone, Copy)]
pub enum ItemOp {
    Put,
    Delete,
    Get,
    List,
}

impl Desk {
    pub async fn item_op(&self, call: &Call, op: ItemOp, fields: &Fields<'_>) -> Reply {
        let mut items = client!(ItemServiceClient, self.mesh.registry);
        let (capability, context) = (call.declared.wire(), Some(call.context.clone()));
        let name = || fields.required("name", "text");
        let reply = match op {
            ItemOp::Put => {
                let item = Item {
                    name: name()?,
                    description: fields.required("description", "text")?,
                    meta_json: json_text(fields, "meta"),
                    content: fields.optional("content", "text")?.unwrap_or_default(),
                };
                let replace = fields.optional("replace", "true or false")?.unwrap_or_default();
                let request = PutItemRequest { capability, context, item: Some(item), replace };
                json!({"replaced": items.put_item(request).await.map_err(failure)?.into_inner().replaced})
            }
            ItemOp::Delete => {
                let request = DeleteItemRequest { capability, context, name: name()? };
                json!({"deleted": items.delete_item(request).await.map_err(failure)?.into_inner().deleted})
            }
            ItemOp::Get => {
                let request = GetItemRequest { capability, context, name: name()? };
                let item = items.get_item(request).await.map_err(failure)?.into_inner().item.unwrap_or_default();
                return Ok(with_meta(
                    &item,
                    json!({"name": item.name, "description": item.description, "content": item.content}),
                ));
            }
            ItemOp::List => {
                let listed = items.list_items(ListItemsRequest { capability, context }).await.map_err(failure)?;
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

fn failure(status: Status) -> Failure {
    match reason_of(&status) {
        Some(Reason::PermissionDenied | Reason::NotFound) => refusal(status),
        _ => status.into(),
    }
}
