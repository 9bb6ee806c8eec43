//! The tools that change a user. Each is one statement, and the host runs a tenant's writes one at a time, so what a
//! statement checks still holds when it writes.

use capmesh_sdk::{Call, Code, Error, HostError, Result, RowId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::outbox::{self, Change};
use crate::{OneUser, USER, no_such_user};

/// A condition on the user's row under which a change is a conflict.
struct Guard {
    when: &'static str,
    code: &'static str,
    detail: &'static str,
}

const LAST_ADMIN: Guard = Guard {
    when: "active AND security_role = 'admin' AND NOT EXISTS (
               SELECT FROM users other WHERE other.id <> users.id AND other.active AND other.security_role = 'admin')",
    code: "last_admin",
    detail: "This is the last active administrator. Make somebody else one first.",
};

/// Keeps a user well within the size of an event.
const FULL_OF_ROLES: Guard =
    Guard { when: "cardinality(roles) >= 50", code: "too_many_roles", detail: "A user holds at most 50 roles." };

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    /// Kept in lower case.
    #[schemars(regex(pattern = "^[A-Za-z0-9._@+'-]+$"), length(max = 254))]
    username: String,
    #[schemars(length(min = 1, max = 200))]
    display_name: Option<String>,
    #[schemars(regex(pattern = r"^[^@\s]+@[^@\s]+$"), length(max = 254))]
    email: Option<String>,
    /// The user's id at the identity provider. Required when the directory's mode is `external`.
    #[schemars(length(min = 1, max = 255))]
    external_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WithRole {
    user_id: RowId,
    #[schemars(length(min = 1, max = 128))]
    role: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WithSecurityRole {
    user_id: RowId,
    security_role: SecurityRole,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SecurityRole {
    Admin,
    Member,
}

/// It takes no roles, since those need another permission.
pub async fn create(call: Call, new: NewUser) -> Result<Value> {
    if new.external_id.is_none() && call.host().setting::<bool>("external_directory").await? {
        return Err(Error::invalid_args("The directory is external, so a user needs an `external_id`."));
    }
    let steps = format!(
        "target AS (SELECT {USER} AS shown, true AS blocked FROM users WHERE external_id = $6::text),
         changed AS (INSERT INTO users (username, display_name, email, external_id)
                     SELECT $3, $4, $5, $6 WHERE NOT EXISTS (SELECT FROM target) RETURNING {USER} AS shown)"
    );
    let username = new.username.to_ascii_lowercase();
    let params = vec![username.into(), json!(new.display_name), json!(new.email), json!(new.external_id)];
    match run(&call, "user.created", json!({}), &steps, params).await {
        Ok(Written { change: Some(change), .. }) => Ok(finish(&call, change).await),
        Ok(_) => Err(Error::conflict("external_id_taken", "Another user has this `external_id`.")),
        Err(error) if error.code == Code::Conflict => {
            Err(Error::conflict("name_taken", "Another user has this username."))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn deactivate(call: Call, OneUser { user_id }: OneUser) -> Result<Value> {
    let edit = Edit { event: "user.deactivated", needed: "active", sql: update("active = false"), value: None };
    edit.apply(&call, user_id, Some(LAST_ADMIN)).await
}

pub async fn reactivate(call: Call, OneUser { user_id }: OneUser) -> Result<Value> {
    let edit = Edit { event: "user.reactivated", needed: "NOT active", sql: update("active = true"), value: None };
    edit.apply(&call, user_id, None).await
}

pub async fn assign_role(call: Call, WithRole { user_id, role }: WithRole) -> Result<Value> {
    if !call.host().setting::<Vec<String>>("roles").await?.contains(&role) {
        return Err(Error::invalid_args(format!("The tenant's setting `roles` does not list `{role}`.")));
    }
    let edit = Edit {
        event: "user.role_assigned",
        needed: "$4::text <> ALL (roles)",
        sql: update("roles = array_append(roles, $4)"),
        value: Some(("role", role.into())),
    };
    edit.apply(&call, user_id, Some(FULL_OF_ROLES)).await
}

pub async fn unassign_role(call: Call, WithRole { user_id, role }: WithRole) -> Result<Value> {
    let edit = Edit {
        event: "user.role_unassigned",
        needed: "$4::text = ANY (roles)",
        sql: update("roles = array_remove(roles, $4)"),
        value: Some(("role", role.into())),
    };
    edit.apply(&call, user_id, None).await
}

pub async fn set_security_role(
    call: Call,
    WithSecurityRole { user_id, security_role }: WithSecurityRole,
) -> Result<Value> {
    let edit = Edit {
        event: "user.security_role_set",
        needed: "security_role <> $4::text",
        sql: update("security_role = $4"),
        value: Some(("security_role", json!(security_role))),
    };
    edit.apply(&call, user_id, (security_role == SecurityRole::Member).then_some(LAST_ADMIN)).await
}

pub async fn delete(call: Call, OneUser { user_id }: OneUser) -> Result<Value> {
    let sql = format!(
        "DELETE FROM users WHERE {CHOSEN} RETURNING {USER} || jsonb_build_object('version', version + 1) AS shown"
    );
    Edit { event: "user.deleted", needed: "true", sql, value: None }.apply(&call, user_id, Some(LAST_ADMIN)).await
}

/// The row that an [`Edit`] may change.
const CHOSEN: &str = "id = (SELECT id FROM target WHERE needed AND NOT blocked)";

fn update(assignment: &str) -> String {
    format!(
        "UPDATE users SET {assignment}, version = version + 1, updated_at = now() WHERE {CHOSEN}
         RETURNING {USER} AS shown"
    )
}

/// A change to a user who exists.
struct Edit {
    event: &'static str,
    /// A condition that is false if the user is already as asked.
    needed: &'static str,
    sql: String,
    /// `$4`, and its name in the event.
    value: Option<(&'static str, Value)>,
}

impl Edit {
    async fn apply(self, call: &Call, user_id: RowId, guard: Option<Guard>) -> Result<Value> {
        let Self { event, needed, sql, value } = self;
        let when = guard.as_ref().map_or("false", |guard| guard.when);
        let steps = format!(
            "target AS (SELECT id, {USER} AS shown, {needed} AS needed, {needed} AND {when} AS blocked
                        FROM users WHERE id = $3),
             changed AS ({sql})"
        );
        let (mut facts, mut params) = (json!({}), vec![user_id.0.into()]);
        if let Some((name, value)) = value {
            facts[name] = value.clone();
            params.push(value);
        }
        match (run(call, event, facts, &steps, params).await?, guard) {
            (Written { change: Some(change), .. }, _) => Ok(finish(call, change).await),
            (Written { blocked: Some(true), .. }, Some(guard)) => Err(Error::conflict(guard.code, guard.detail)),
            (Written { found: Some(user), .. }, _) => Ok(json!({"ok": true, "changed": false, "user": user})),
            _ => Err(no_such_user()),
        }
    }
}

#[derive(Deserialize)]
struct Written {
    found: Option<Value>,
    blocked: Option<bool>,
    change: Option<Change>,
}

/// Runs `steps`, which define `target` and `changed` and take `params` from `$3` on, and puts the change in the outbox.
async fn run(
    call: &Call,
    event: &str,
    mut facts: Value,
    steps: &str,
    params: Vec<Value>,
) -> Result<Written, HostError> {
    let sql = format!(
        "WITH {steps},
         noted AS (INSERT INTO outbox (event, payload)
                   SELECT $1, $2::jsonb || jsonb_build_object('user', shown) FROM changed RETURNING id, event, payload)
         SELECT (SELECT shown FROM target) AS found, (SELECT blocked FROM target) AS blocked,
                (SELECT to_jsonb(noted) FROM noted) AS change"
    );
    call.host().set_timer(outbox::TIMER).await?;
    let session = call.session();
    facts["by"] = json!({"kind": session.caller.kind, "user_id": session.caller.user_id, "subject": session.subject()});
    let written = call.host().sql_row(&sql, [vec![event.into(), facts], params].concat()).await;
    if !matches!(written, Ok(Some(Written { change: Some(_), .. })))
        && let Err(error) = outbox::catch_up(call.host()).await
    {
        eprintln!("a change stays in the outbox: {error}");
    }
    Ok(written?.unwrap_or(Written { found: None, blocked: None, change: None }))
}

async fn finish(call: &Call, change: Change) -> Value {
    let result = json!({"ok": true, "changed": true, "user": change.payload["user"]});
    // The user is changed whatever happens now, so this is no failure of the call.
    if let Err(error) = outbox::announce(call.host(), change).await {
        eprintln!("a change stays in the outbox: {error}");
    }
    result
}
