//! The tools that change nothing.

use capmesh_sdk::{Call, NoArguments, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{OneUser, USER, no_such_user};

const DEFAULT_LIMIT: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Part of a username, display name or mail address, in any case.
    #[schemars(length(max = 254))]
    search: Option<String>,
    /// Only users who hold this role.
    #[schemars(length(max = 128))]
    role: Option<String>,
    active: Option<bool>,
    /// 50 by default.
    #[schemars(range(min = 1, max = 200))]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[schemars(length(max = 254))]
    after: Option<String>,
}

pub async fn list(call: Call, filter: Filter) -> Result<Value> {
    let sql = format!(
        "SELECT {USER} AS user FROM users
         WHERE ($1::text IS NULL OR strpos(lower(concat_ws(chr(10), username, display_name, email)), lower($1)) > 0)
           AND ($2::text IS NULL OR $2 = ANY (roles)) AND ($3::bool IS NULL OR active = $3) AND username > $4
         ORDER BY username LIMIT $5"
    );
    let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
    let params = (filter.search, filter.role, filter.active, filter.after.unwrap_or_default(), limit + 1);
    let found = call.host().sql::<Value>(&sql, params).await?.rows;
    let users: Vec<_> = found.iter().take(limit).map(|found| &found["user"]).collect();
    let next = users.last().filter(|_| found.len() > limit).map(|user| &user["username"]);
    Ok(json!({"ok": true, "users": users, "next": next}))
}

pub async fn get(call: Call, OneUser { user_id }: OneUser) -> Result<Value> {
    let sql = format!("SELECT {USER} AS user FROM users WHERE id = $1");
    let found: Value = call.host().sql_row(&sql, [user_id]).await?.ok_or_else(no_such_user)?;
    Ok(json!({"ok": true, "user": found["user"]}))
}

/// A role that has left the setting is listed for as long as somebody holds it.
pub async fn roles(call: Call, _: NoArguments) -> Result<Value> {
    let sql = "SELECT name, count(holder) AS users, name = ANY ($1::text[]) AS assignable
               FROM (SELECT unnest($1::text[]) AS name, NULL::uuid AS holder
                     UNION ALL SELECT unnest(roles), id FROM users) holdings
               GROUP BY name ORDER BY name";
    let roles: Vec<String> = call.host().setting("roles").await?;
    Ok(json!({"ok": true, "roles": call.host().sql::<Value>(sql, [roles]).await?.rows}))
}

pub async fn mode(call: Call, _: NoArguments) -> Result<Value> {
    let is_external: bool = call.host().setting("external_directory").await?;
    Ok(json!({"ok": true, "mode": if is_external { "external" } else { "local" }}))
}
