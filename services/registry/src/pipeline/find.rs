//! Finds the tool that a call means, and checks that it exists, is switched on, and is granted.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use capmesh_manifest::DATA_WRITE;
use capmesh_platform::error::{Reason, denied, exceeded, fail};
use capmesh_proto::registry::v1::CallToolRequest;

use super::{Admitted, Call, Nested, Via, record::Record, via::MAX_DEPTH};
use crate::{
    Result,
    catalogue::{Entry, Grant, Tool, View},
    events::Delivery,
};

/// Keeps the tenant's view for as long as a call borrows from it.
#[derive(Default)]
pub(super) struct Views {
    cached: OnceLock<Arc<View>>,
    /// Once the servers that wait for the session's secrets have listed their tools.
    completed: OnceLock<Arc<View>>,
}

impl Call {
    pub(super) async fn find_tool<'a>(&'a self, views: &'a Views, record: &mut Record) -> Result<Admitted<'a>> {
        let (sessions, session, request) = (&self.pipeline.sessions, &self.session, &self.request);
        let read = self.pipeline.catalogue.view(&session.tenant).await?;
        let mut view = views.cached.get_or_init(|| read);
        if let Via::Delivery(delivery) = &self.terms.via {
            let (entry, tool) = receiver(delivery, view)?;
            let gate = sessions.gate(session, entry);
            record.found(entry, Some(&tool));
            self.terms.heeds_switch.then(|| gate.enabled()).transpose()?;
            return gate.exists(Some(&tool)).map(|()| Admitted {
                call: self,
                gate,
                tool: Cow::Owned(tool),
                notes: Default::default(),
            });
        }
        let found = match sessions.named_tool(view, session, &request.tool, &request.capability_id) {
            Ok(Some((gate, Some(tool)))) if !gate.entry.awaits_secrets() => Ok((gate, Some(tool))),
            _ => {
                let read = Box::pin(sessions.view_for(session)).await?;
                view = views.completed.get_or_init(|| read);
                sessions.find_tool(view, session, &request.tool, &request.capability_id)
            }
        };
        let target = found.as_ref().ok().map(|(gate, tool)| (gate.entry, *tool));
        target.inspect(|(entry, tool)| record.found(entry, *tool));
        match (&self.terms.via, target) {
            (Via::Invoke(nested), _) => nested.may_reach(view, request, target)?,
            (Via::Approval(approved), Some((entry, Some(tool))))
                if entry.reference != approved.capability || tool.server_name != approved.tool =>
            {
                return Err(fail(
                    Reason::UnknownTool,
                    format!("`{}` is no longer the tool that was called", request.tool),
                ));
            }
            _ => {}
        }
        let (gate, tool) = found?;
        let Some(tool) = tool else {
            gate.enabled()?;
            if gate.entry.listed.is_none() || gate.entry.awaits_connection() {
                Box::pin(gate.decide(None)).await?;
            }
            return Err(fail(Reason::UnknownTool, format!("`{}` has no tool `{}`", gate.entry.id(), request.tool)));
        };
        gate.admit(Some(tool)).map(|()| Admitted {
            call: self,
            gate,
            tool: Cow::Borrowed(tool),
            notes: Default::default(),
        })
    }
}

/// By the manifest of today, so that an upgrade can mend a failing delivery.
fn receiver<'a>(delivery: &Delivery, view: &'a View) -> Result<(&'a Entry, Tool)> {
    let id = delivery.capability.id();
    let entry = view.entry(id).filter(|entry| entry.reference == delivery.capability);
    let entry = entry.ok_or_else(|| fail(Reason::UnknownTool, view.why_absent(id)))?;
    let name = match (&delivery.event, &delivery.hook) {
        (Some(event), _) => entry.manifest().events.receiver(&event.source, &event.event_type),
        (_, hook) => hook.as_ref().and_then(|hook| entry.manifest().hooks.get(hook)).map(String::as_str),
    };
    let name = name.ok_or_else(|| fail(Reason::UnknownTool, format!("`{id}` no longer has a tool for this")))?;
    Ok((entry, entry.internal_tool(name)))
}

impl Nested {
    /// `calls` comes first, so that a child learns nothing of the tools beyond it.
    fn may_reach(&self, view: &View, request: &CallToolRequest, target: Option<(&Entry, Option<&Tool>)>) -> Result<()> {
        let CallToolRequest { capability_id, tool, .. } = request;
        let asked = if capability_id.is_empty() { tool.clone() } else { format!("{capability_id}/{tool}") };
        let means_target = |listed: &str| {
            target
                .is_some_and(|(entry, tool)| Grant::resolve(view, listed).is_ok_and(|grant| grant.covers(entry, tool)))
        };
        let calls = &self.manifest.calls;
        if !calls.iter().any(|listed| *listed == asked || listed == capability_id || means_target(listed)) {
            return Err(fail(Reason::NotDeclared, format!("the manifest's `calls` does not name `{asked}`")));
        }
        let writes = |tool: &Tool| tool.rules.permission.as_deref() == Some(DATA_WRITE);
        if self.read_only && target.is_some_and(|(_, tool)| tool.is_some_and(writes)) {
            return Err(denied(format!("the call has only the permission data:read, and `{asked}` needs data:write")));
        }
        let callers = &self.lineage.callers;
        if let Some((entry, _)) = target.filter(|(entry, _)| callers.iter().any(|caller| caller == entry.id())) {
            return Err(fail(
                Reason::CallCycle,
                format!("the calls form a cycle: {}, {}", callers.join(", "), entry.id()),
            ));
        }
        if callers.len() > MAX_DEPTH {
            return Err(exceeded(format!("calls are nested deeper than the limit of {MAX_DEPTH}")));
        }
        Ok(())
    }
}
