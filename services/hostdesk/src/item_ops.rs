//! The `items.*` ops, which the registry serves.

use capmesh_platform::{
    client,
    error::{Reason, reason_of},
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
                let mut reply = summary(&item);
                reply["content"] = item.content.into();
                reply
            }
            ItemOp::List => {
                let listed = items.list_items(ListItemsRequest { capability, context }).await.map_err(failure)?;
                json!({"items": listed.get_ref().items.iter().map(summary).collect::<Vec<_>>()})
            }
        };
        Ok(reply.to_string())
    }
}

fn summary(item: &Item) -> Value {
    let meta: Value = serde_json::from_str(&item.meta_json).unwrap_or_default();
    json!({"name": item.name, "description": item.description, "meta": meta})
}

fn failure(status: Status) -> Failure {
    match reason_of(&status) {
        Some(Reason::PermissionDenied | Reason::NotFound) => refusal(status),
        _ => status.into(),
    }
}
