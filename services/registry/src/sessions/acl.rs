//! The term `acl`: whether a session is meant to have a tool.

use capmesh_manifest::Acl;
use capmesh_platform::error::denied;

use super::Gate;
use crate::{
    Result,
    catalogue::{Audience, Grant, Tool},
};

/// What keeps a session from a tool.
pub enum Obstacle<'a> {
    Options,
    Audience,
    Machine,
    Denial(&'a Grant),
    Grant,
    Permission(&'a str),
}

impl Obstacle<'_> {
    /// `cause` and `cause_name` of a `Term`.
    pub fn cause(&self) -> (&'static str, String) {
        match self {
            Self::Options => ("options", String::new()),
            Self::Audience => ("audience", String::new()),
            Self::Machine => ("machine", String::new()),
            Self::Denial(denial) => ("denial", denial.to_string()),
            Self::Grant => ("grant", String::new()),
            Self::Permission(permission) => ("permission", permission.to_string()),
        }
    }
}

impl Gate<'_> {
    pub fn acl(&self, tool: Option<&Tool>) -> Result<()> {
        let Some(obstacle) = self.obstacle(tool) else { return Ok(()) };
        let name = tool.map_or(self.entry.id(), |tool| &tool.declared_name);
        Err(denied(match obstacle {
            Obstacle::Options => format!("`{}` is not among this session's capabilities", self.entry.id()),
            Obstacle::Audience if self.session.owner => format!("`{name}` is only for visitors"),
            Obstacle::Audience => format!("`{name}` is only for the owner"),
            Obstacle::Machine => format!("`{name}` needs a person's permission, and the caller is a machine"),
            Obstacle::Denial(_) => format!("`{name}` is on the subject's deny list"),
            Obstacle::Grant => format!("no role of this session grants `{name}`"),
            Obstacle::Permission(permission) => format!("no role of this session has the permission `{permission}`"),
        }))
    }

    /// The first, if there are several.
    pub fn obstacle<'a>(&'a self, tool: Option<&'a Tool>) -> Option<Obstacle<'a>> {
        let (session, entry) = (self.session, self.entry);
        if !session.options.includes(entry) {
            return Some(Obstacle::Options);
        }
        if !tool.map_or(entry.has_audience(session.audience()), |tool| tool.reaches) {
            return Some(Obstacle::Audience);
        }
        // A machine is nobody: it holds no person's permission, and not the owner's right to all of them.
        let personal =
            |tool: &Tool| tool.rules.rbac_permission.is_some() || session.owner && tool.rules.permission.is_some();
        if session.is_machine() && tool.is_some_and(personal) {
            return Some(Obstacle::Machine);
        }
        if session.audience() == Audience::Owner {
            return None;
        }
        if let Some(denial) = session.deny.iter().find(|denial| denial.denies(entry, tool)) {
            return Some(Obstacle::Denial(denial));
        }
        if entry.manifest().acl != Acl::Always && !session.grants.iter().any(|grant| grant.covers(entry, tool)) {
            return Some(Obstacle::Grant);
        }
        let mut needed =
            tool.into_iter().flat_map(|tool| [&tool.rules.rbac_permission, &tool.rules.permission]).flatten();
        needed.find(|permission| !session.permissions.contains(*permission)).map(|name| Obstacle::Permission(name))
    }
}
