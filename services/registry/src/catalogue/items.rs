//! Named things that a capability keeps for a tenant. The registry knows only who is granted which.

use capmesh_platform::{
    database::Sql,
    error::{conflict, invalid},
    identity::Scope,
    ids::CapabilityRef,
    json,
};
use capmesh_proto::registry::v1::*;

use super::Catalogue;
use crate::{Result, audit, input};

/// Each is a line of the prompt.
const MAX_ITEMS: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;
const MAX_META_BYTES: usize = 8 << 10;
const MAX_CONTENT_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;

impl Catalogue {
    /// Says whether it replaced other content. `record` makes the audit entry from that.
    pub async fn put_item(
        &self,
        tenant: &Scope,
        capability: &CapabilityRef,
        item: &Item,
        replace: bool,
        record: impl FnOnce(bool) -> audit::Entry,
    ) -> Result<bool> {
        input::at_most("`description`", item.description.len(), MAX_DESCRIPTION_BYTES, "bytes")?;
        input::at_most("`content`", item.content.len(), MAX_CONTENT_BYTES, "bytes")?;
        if item.description.contains(char::is_control) || item.content.contains('\0') {
            return Err(invalid("`description` must be one line, and `content` cannot hold U+0000"));
        }
        let meta = json::Exact::object("`meta`", &item.meta_json, MAX_META_BYTES)?.text();

        let mut transaction = self.begin_change(tenant).await?;
        let (others, bytes, differs): (i64, i64, Option<bool>) = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE name <> $3), coalesce(sum(octet_length(content)) FILTER (WHERE name <> $3), 0),
                    bool_or(content <> $4) FILTER (WHERE name = $3)
             FROM items WHERE tenant = $1 AND capability = $2",
        )
        .one(&mut *transaction, (tenant, capability, &item.name, &item.content)).await?;
        let replaced = differs == Some(true);
        if replaced && !replace {
            return Err(conflict(format!("`{}` exists, with other content", item.name)));
        }
        input::at_most("the tenant", others as usize + 1, MAX_ITEMS, "items")?;
        input::at_most("the tenant", bytes as usize + item.content.len(), MAX_TOTAL_BYTES, "bytes of items")?;
        sqlx::query(
            "INSERT INTO items (tenant, capability, name, description, meta, content) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (tenant, capability, name) DO UPDATE SET description = $4, meta = $5, content = $6",
        )
        .run(&mut *transaction, (tenant, capability, &item.name, &item.description, meta, &item.content))
        .await?;
        self.audit.record(&mut *transaction, record(replaced)).await?;
        self.commit_change(tenant, transaction).await.map(|()| replaced)
    }

    pub async fn delete_item(
        &self,
        tenant: &Scope,
        capability: &CapabilityRef,
        name: &str,
        record: audit::Entry,
    ) -> Result<bool> {
        let mut transaction = self.begin_change(tenant).await?;
        let done = sqlx::query("DELETE FROM items WHERE (tenant, capability, name) = ($1, $2, $3)")
            .run(&mut *transaction, (tenant, capability, name))
            .await?;
        let deleted = done > 0;
        if deleted {
            self.audit.record(&mut *transaction, record).await?;
            self.commit_change(tenant, transaction).await?;
        }
        Ok(deleted)
    }

    /// All of them without their content, or the named one with it.
    pub async fn items(&self, tenant: &Scope, capability: &CapabilityRef, name: Option<&str>) -> Result<Vec<Item>> {
        let rows: Vec<(String, String, String, String)> = sqlx::query_as(
            "SELECT name, description, meta, CASE WHEN name = $3 THEN content ELSE '' END FROM items
             WHERE tenant = $1 AND capability = $2 AND name = coalesce($3, name) ORDER BY name",
        )
        .all(&self.pool, (tenant, capability, name))
        .await?;
        Ok(rows
            .into_iter()
            .map(|(name, description, meta_json, content)| Item { name, description, meta_json, content })
            .collect())
    }
}
