//! `owner.desk`: what an owner's own AI keeps for the tenant, besides the notes.

mod codes;
mod persona;
mod profile;

use capmesh_sdk::{Server, Tool};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

pub fn server() -> Server {
    let reading = [
        Tool::new("owner.read_persona", "Read how the owner presents themself to other people.", persona::read),
        Tool::new("owner.get_persona", "Show your persona, published or not.", persona::get),
        Tool::new("owner.get_profile", "Show your name, mail address and time zone.", profile::get),
        Tool::new("owner.list_codes", "List the invitation codes, a page at a time.", codes::list),
    ];
    let replacing = [
        Tool::new("owner.set_persona", "Write your persona, or publish or withdraw it.", persona::set),
        Tool::new("owner.set_profile", "Change your name, mail address or time zone.", profile::set),
        Tool::new("owner.revoke_code", "Revoke an invitation code, and end its sessions and keys.", codes::revoke),
    ];
    let issue = Tool::new("owner.issue_code", "Make a new invitation code.", codes::issue).destructive(false);
    let tools = reading.map(Tool::read_only).into_iter().chain(replacing.map(Tool::idempotent)).chain([issue]);
    tools.map(|tool| tool.open_world(false)).fold(Server::new("owner.desk", env!("CARGO_PKG_VERSION")), Server::tool)
}
