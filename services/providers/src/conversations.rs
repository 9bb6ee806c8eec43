//! Transcripts: the backend appends, and a tool reads the one of its own call.

use capmesh_platform::{
    database::{Sql, db_error},
    error::invalid,
    identity::Scope,
};
use capmesh_proto::providers::v1::Turn;
use serde_json::{Value, json};
use tonic::Status;

use crate::{
    Providers,
    fault::{Fault, at_most},
    inference::Message,
    verbs::Call,
};

const ROLES: [&str; 4] = ["user", "assistant", "system", "tool"];
const MAX_TURNS: usize = 2000;
const MAX_BYTES: usize = 2 << 20;
const MAX_TURN_BYTES: usize = 256 << 10;
const MAX_ID_BYTES: usize = 256;

pub fn check_id(conversation: &str) -> Result<(), Status> {
    if conversation.is_empty() {
        return Err(invalid("name a conversation_id"));
    }
    Ok(at_most("conversation_id", conversation.len(), MAX_ID_BYTES, "bytes")?)
}

/// Gives the number of turns that the conversation then holds.
pub async fn append(providers: &Providers, tenant: &Scope, conversation: &str, turns: &[Turn]) -> Result<u32, Status> {
    check_id(conversation)?;
    at_most("the conversation", turns.len(), MAX_TURNS, "turns")?;
    for (index, turn) in turns.iter().enumerate() {
        if !ROLES.contains(&turn.role.as_str()) {
            return Err(invalid(format!("turns[{index}].role must be one of {}", ROLES.join(", "))));
        }
        at_most(&format!("turns[{index}].content"), turn.content.len(), MAX_TURN_BYTES, "bytes")?;
        at_most(&format!("turns[{index}].id"), turn.id.len(), MAX_ID_BYTES, "bytes")?;
    }
    let column = |field: fn(&Turn) -> &str| turns.iter().map(field).collect::<Vec<_>>();
    let mut transaction = providers.pool.begin().await.map_err(db_error)?;
    // This locks the conversation, which keeps its turns in order and its limits exact.
    let touch = "INSERT INTO capmesh_providers.conversations VALUES ($1, $2)
                 ON CONFLICT (tenant, id) DO UPDATE SET updated_at = now()";
    sqlx::query(touch).run(&mut *transaction, (tenant, conversation)).await?;
    sqlx::query(
        "INSERT INTO turns (tenant, conversation_id, id, role, content)
         SELECT $1, $2, nullif(id, ''), role, content
         FROM unnest($3::text[], $4::text[], $5::text[]) WITH ORDINALITY AS given (id, role, content, place)
         ORDER BY place ON CONFLICT DO NOTHING",
    )
    .bind(tenant)
    .bind(conversation)
    .bind(column(|turn| &turn.id))
    .bind(column(|turn| &turn.role))
    .bind(column(|turn| &turn.content))
    .execute(&mut *transaction)
    .await
    .map_err(db_error)?;
    let size = sqlx::query_as(
        "SELECT count(*), coalesce(sum(octet_length(content)), 0), (SELECT bytes FROM conversation_bytes WHERE tenant = $1)
         FROM turns WHERE tenant = $1 AND conversation_id = $2",
    );
    let (count, bytes, of_tenant): (i64, i64, Option<i64>) =
        size.one(&mut *transaction, (tenant, conversation)).await?;
    at_most("the conversation", count as usize, MAX_TURNS, "turns")?;
    at_most("the conversation", bytes as usize, MAX_BYTES, "bytes")?;
    let (megabytes, limit) =
        ((of_tenant.unwrap_or(0) as usize).div_ceil(1 << 20), providers.settings.tenant_conversations_mb as usize);
    at_most("the tenant", megabytes, limit, "MiB of conversations (--tenant-conversations-mb)")?;
    transaction.commit().await.map_err(db_error)?;
    Ok(count as u32)
}

/// Only what the visitor said and saw. A tool may show its result to the visitor, so it gets no system or tool turn.
pub async fn read(providers: &Providers, call: &Call) -> Result<Value, Fault> {
    let messages: Vec<Message> = sqlx::query_as(
        "SELECT role, content FROM turns
         WHERE tenant = $1 AND conversation_id = $2 AND role IN ('user', 'assistant') ORDER BY position",
    )
    .params((&call.tenant, &call.context.conversation_id))
    .fetch_all(&providers.pool)
    .await?;
    Ok(json!({"messages": messages}))
}

pub async fn delete(providers: &Providers, tenant: &Scope, conversation: &str) -> sqlx::Result<()> {
    let query = sqlx::query(
        "WITH reports AS (DELETE FROM reports WHERE tenant = $1 AND conversation_id = $2)
         DELETE FROM capmesh_providers.conversations WHERE tenant = $1 AND id = $2",
    );
    query.bind(tenant).bind(conversation).execute(&providers.pool).await.map(drop)
}
