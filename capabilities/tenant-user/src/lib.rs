//! `tenant-user`: a user directory on declared SQL tables. The manifest says who may call what, so no tool checks.

mod outbox;
mod read;
mod write;

use capmesh_sdk::{Error, RowId, Server, Tool};
use schemars::JsonSchema;
use serde::Deserialize;

pub const MANIFEST: &str = include_str!("../manifest.yaml");

/// A row of `users`, as results and events show it.
const USER: &str = "(to_jsonb(users) - 'tenant_id')";

pub fn server() -> Server {
    let reading = [
        Tool::new("tenant-user.list", "List users by username, a page at a time.", read::list),
        Tool::new("tenant-user.get", "Show one user.", read::get),
        Tool::new("tenant-user.listRoles", "List the roles, with how many users hold each.", read::roles),
        Tool::new("tenant-user.directoryMode", "Say whether accounts are local or external.", read::mode),
    ];
    let adding = [
        Tool::new("tenant-user.create", "Add an active user, as a member without roles.", write::create),
        Tool::new("tenant-user.reactivate", "Make a user active again.", write::reactivate).idempotent(),
        Tool::new("tenant-user.assignRole", "Give a user a role.", write::assign_role).idempotent(),
    ];
    let removing = [
        Tool::new("tenant-user.deactivate", "Make a user inactive. Its roles stay.", write::deactivate),
        Tool::new("tenant-user.unassignRole", "Take a role from a user.", write::unassign_role),
        Tool::new("tenant-user.setSecurityRole", "Make a user an admin or a member.", write::set_security_role),
        Tool::new("tenant-user.delete", "Delete a user for good.", write::delete),
    ];
    let tools = reading.map(Tool::read_only).into_iter();
    let tools = tools.chain(adding.map(|tool| tool.destructive(false))).chain(removing.map(Tool::idempotent));
    let drain = Tool::new("drain_outbox", "Announce the changes that a failure has left behind.", outbox::drain);
    let server = Server::new("tenant-user", env!("CARGO_PKG_VERSION")).tool(drain);
    tools.map(|tool| tool.open_world(false)).fold(server, Server::tool)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneUser {
    user_id: RowId,
}

fn no_such_user() -> Error {
    Error::not_found("No user has this id.")
}
