//! `ItemService`, for the call that hostdesk vouches for.

use capmesh_manifest::is_id;
use capmesh_platform::{
    Reply,
    error::{denied, invalid, not_found},
    identity::from_peer,
};
use capmesh_proto::{
    common::v1::CallContext,
    registry::v1::{item_service_server::ItemService, *},
};
use serde_json::json;
use tonic::{Request, Response};

use super::{Registry, ops::Op};
use crate::{Result, input};

#[tonic::async_trait]
impl ItemService for Registry {
    async fn put_item(&self, request: Request<PutItemRequest>) -> Reply<PutItemResponse> {
        let (peer, request) = from_peer(request)?;
        let (op, item) = (Op::new(peer, request.capability, request.context)?, request.item.unwrap_or_default());
        check_change(&op.context, &item.name)?;
        let record = |replaced| {
            op.entry("item.put", json!({"call_id": op.context.call_id, "item": item.name, "replaced": replaced}))
        };
        let replaced =
            self.catalogue.put_item(&op.tenant, &op.declared.key.reference(), &item, request.replace, record).await?;
        Ok(Response::new(PutItemResponse { replaced }))
    }

    async fn delete_item(&self, request: Request<DeleteItemRequest>) -> Reply<DeleteItemResponse> {
        let (peer, DeleteItemRequest { capability, context, name }) = from_peer(request)?;
        let op = Op::new(peer, capability, context)?;
        check_change(&op.context, &name)?;
        let record = op.entry("item.delete", json!({"call_id": op.context.call_id, "item": name}));
        let deleted = self.catalogue.delete_item(&op.tenant, &op.declared.key.reference(), &name, record).await?;
        Ok(Response::new(DeleteItemResponse { deleted }))
    }

    async fn get_item(&self, request: Request<GetItemRequest>) -> Reply<GetItemResponse> {
        let (peer, GetItemRequest { capability, context, name }) = from_peer(request)?;
        input::names(&[("`name`", &name)])?;
        let item = self.granted_items(Op::new(peer, capability, context)?, Some(&name)).await?.pop();
        let item = item.ok_or_else(|| not_found(format!("this session has no `{name}`")))?;
        Ok(Response::new(GetItemResponse { item: Some(item) }))
    }

    async fn list_items(&self, request: Request<ListItemsRequest>) -> Reply<ListItemsResponse> {
        let (peer, request) = from_peer(request)?;
        let items = self.granted_items(Op::new(peer, request.capability, request.context)?, None).await?;
        Ok(Response::new(ListItemsResponse { items }))
    }
}

impl Registry {
    async fn granted_items(&self, op: Op, name: Option<&str>) -> Result<Vec<Item>> {
        let (session, view) = (self.session_of(&op).await?, self.catalogue.view(&op.tenant).await?);
        let capability = op.declared.key.reference();
        let entry = view.entries.iter().find(|entry| entry.reference == capability);
        let gate = entry.map(|entry| self.sessions.gate(&session, entry));
        let Some(gate) = gate.filter(|gate| name.is_none_or(|name| gate.has_item(name))) else { return Ok(Vec::new()) };
        let items = self.catalogue.items(&op.tenant, &capability, name).await?;
        Ok(items.into_iter().filter(|item| gate.has_item(&item.name)).collect())
    }
}

/// An item reaches other sessions' prompts, so no visitor's call may write one.
fn check_change(context: &CallContext, name: &str) -> Result<()> {
    if !context.owner {
        return Err(denied("items can be changed only in an owner session"));
    }
    if !is_id(name) {
        return Err(invalid("`name` must be 1 to 128 of A-Z a-z 0-9 . _ -"));
    }
    Ok(())
}
