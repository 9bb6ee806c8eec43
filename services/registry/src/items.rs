//! `ItemService`: named things that a capability keeps for a tenant. The registry knows only who is granted which.

use capmesh_manifest::is_id;
use capmesh_platform::{
    capability::Declared,
    database::db_error,
    error::{Reason, denied, fail, invalid, not_found},
    identity::from_mesh,
    json,
};
use capmesh_proto::{
    common::v1::{CallContext, Capability},
    registry::v1::{item_service_server::ItemService, *},
};
use serde_json::json;
use tonic::{Request, Response};

use crate::{
    Registry, Reply, Result,
    gate::Gate,
    input,
    ops::{entry, parts},
    view::reference,
};

/// Each is a line of the prompt.
const MAX_ITEMS: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;
const MAX_META_BYTES: usize = 8 << 10;
const MAX_CONTENT_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;

#[tonic::async_trait]
impl ItemService for Registry {
    async fn put_item(&self, request: Request<PutItemRequest>) -> Reply<PutItemResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        let item = request.item.unwrap_or_default();
        check_change(&context, &item.name)?;
        input::at_most("`description`", item.description.len(), MAX_DESCRIPTION_BYTES, "bytes")?;
        input::at_most("`content`", item.content.len(), MAX_CONTENT_BYTES, "bytes")?;
        if item.description.contains(char::is_control) || item.content.contains('\0') {
            return Err(invalid("`description` must be one line, and `content` cannot hold U+0000"));
        }
        let meta = json::Exact::object("`meta`", &item.meta_json, MAX_META_BYTES)?.text();

        let (tenant, capability) = (context.tenant.clone(), reference(declared.key.origin, &declared.key.id));
        let mut transaction = self.begin_change(&tenant).await?;
        let (others, bytes, differs): (i64, i64, Option<bool>) = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE name <> $3), coalesce(sum(octet_length(content)) FILTER (WHERE name <> $3), 0),
                    bool_or(content <> $4) FILTER (WHERE name = $3)
             FROM items WHERE tenant = $1 AND capability = $2",
        )
        .bind(&tenant)
        .bind(&capability)
        .bind(&item.name)
        .bind(&item.content)
        .fetch_one(&mut *transaction)
        .await
        .map_err(db_error)?;
        let replaced = differs == Some(true);
        if replaced && !request.replace {
            return Err(fail(Reason::Conflict, format!("`{}` exists, with other content", item.name)));
        }
        input::at_most("the tenant", others as usize + 1, MAX_ITEMS, "items")?;
        input::at_most("the tenant", bytes as usize + item.content.len(), MAX_TOTAL_BYTES, "bytes of items")?;
        sqlx::query(
            "INSERT INTO items (tenant, capability, name, description, meta, content) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (tenant, capability, name) DO UPDATE SET description = $4, meta = $5, content = $6",
        )
        .bind(&tenant)
        .bind(&capability)
        .bind(&item.name)
        .bind(&item.description)
        .bind(meta)
        .bind(&item.content)
        .execute(&mut *transaction)
        .await
        .map_err(db_error)?;
        let detail = json!({"call_id": context.call_id, "item": item.name, "replaced": replaced});
        let record = entry("item.put", &declared, context, lineage, detail);
        self.audit.record(&mut *transaction, record).await?;
        self.commit_change(&tenant, transaction).await?;
        Ok(Response::new(PutItemResponse { replaced }))
    }

    async fn delete_item(&self, request: Request<DeleteItemRequest>) -> Reply<DeleteItemResponse> {
        let request = from_mesh(request)?;
        let (declared, (context, lineage)) = (Declared::from_wire(request.capability)?, parts(request.context)?);
        check_change(&context, &request.name)?;
        let tenant = context.tenant.clone();
        let mut transaction = self.begin_change(&tenant).await?;
        let done = sqlx::query("DELETE FROM items WHERE (tenant, capability, name) = ($1, $2, $3)")
            .bind(&tenant)
            .bind(reference(declared.key.origin, &declared.key.id))
            .bind(&request.name)
            .execute(&mut *transaction)
            .await
            .map_err(db_error)?;
        let deleted = done.rows_affected() > 0;
        if deleted {
            let detail = json!({"call_id": context.call_id, "item": request.name});
            let record = entry("item.delete", &declared, context, lineage, detail);
            self.audit.record(&mut *transaction, record).await?;
            self.commit_change(&tenant, transaction).await?;
        }
        Ok(Response::new(DeleteItemResponse { deleted }))
    }

    async fn get_item(&self, request: Request<GetItemRequest>) -> Reply<GetItemResponse> {
        let request = from_mesh(request)?;
        input::names(&[("`name`", &request.name)])?;
        let item = self.granted_items(request.capability, request.context, Some(&request.name)).await?.pop();
        let item = item.ok_or_else(|| not_found(format!("this session has no `{}`", request.name)))?;
        Ok(Response::new(GetItemResponse { item: Some(item) }))
    }

    async fn list_items(&self, request: Request<ListItemsRequest>) -> Reply<ListItemsResponse> {
        let request = from_mesh(request)?;
        let items = self.granted_items(request.capability, request.context, None).await?;
        Ok(Response::new(ListItemsResponse { items }))
    }
}

impl Registry {
    /// All of them without their content, or the named one with it.
    async fn granted_items(
        &self,
        capability: Option<Capability>,
        context: Option<CallContext>,
        name: Option<&str>,
    ) -> Result<Vec<Item>> {
        let (declared, (context, lineage)) = (Declared::from_wire(capability)?, parts(context)?);
        let (session, view) = (self.session_of(&context, &lineage).await?, self.view(&context.tenant).await?);
        let capability = reference(declared.key.origin, &declared.key.id);
        let Some(entry) = view.entries.iter().find(|entry| entry.reference == capability) else {
            return Ok(Vec::new());
        };
        let gate = Gate::new(self, &session, entry);
        if name.is_some_and(|name| !gate.has_item(name)) {
            return Ok(Vec::new());
        }
        let rows: Vec<(String, String, String, String)> = sqlx::query_as(
            "SELECT name, description, meta, CASE WHEN name = $3 THEN content ELSE '' END FROM items
             WHERE tenant = $1 AND capability = $2 AND name = coalesce($3, name) ORDER BY name",
        )
        .bind(&context.tenant)
        .bind(&capability)
        .bind(name)
        .fetch_all(&self.pool)
        .await
        .map_err(db_error)?;
        let granted = rows.into_iter().filter(|(name, ..)| gate.has_item(name));
        Ok(granted
            .map(|(name, description, meta_json, content)| Item { name, description, meta_json, content })
            .collect())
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
