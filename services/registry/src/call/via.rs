//! The ways in which a call comes about, and what each adds to the pipeline.

use std::{sync::Arc, time::Duration};

use capmesh_manifest::Manifest;
use capmesh_platform::{
    error::{Reason, fail},
    identity::Bearer,
};
use capmesh_proto::{common::v1::Lineage, registry::v1::CallToolRequest};
use tokio::time::Instant;
use uuid::Uuid;

use super::Call;
use crate::{
    Result,
    access::Grant,
    events::Delivery,
    reader::Reader,
    view::{Entry, Tool, View},
};

/// How many `capability.invoke` calls may be nested in one call.
pub const MAX_DEPTH: usize = 4;
/// The client capabilities of a call during which nobody can be asked a question.
pub const ANSWERS_NOTHING: &str = "{}";

pub enum Via {
    Client,
    Invoke(Box<Nested>),
    /// A person has approved the stored call `call_id`, of exactly this tool.
    Approval {
        call_id: Uuid,
        capability: String,
        tool: String,
    },
    Delivery(Arc<Delivery>),
}

pub struct Nested {
    /// Of the capability that asks.
    pub manifest: Arc<Manifest>,
    pub outer_call_id: String,
    /// The outer call's, with the capability that asks as the last of `callers`.
    pub lineage: Lineage,
    pub deadline: Instant,
}

impl Via {
    /// Who gets the call's failure. A delivery's is stored whole, and cut for whoever lists it.
    pub(super) fn reader(&self, bearer: &Bearer) -> Reader {
        match self {
            Self::Client => Reader::of(bearer),
            Self::Delivery(_) => Reader::Operator,
            Self::Approval { .. } | Self::Invoke(_) => Reader::Tenant,
        }
    }

    /// Cuts a wait to the outer call's deadline.
    pub(super) fn at_most(&self, wait: Duration) -> Duration {
        match self {
            Self::Invoke(nested) => wait.min(nested.deadline.saturating_duration_since(Instant::now())),
            _ => wait,
        }
    }

    /// For the audit entry.
    pub(super) fn cause(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Client => None,
            Self::Invoke(nested) => Some(("invoked_by", nested.outer_call_id.clone())),
            Self::Approval { call_id, .. } => Some(("approval_of", call_id.to_string())),
            Self::Delivery(delivery) => Some(("delivery", delivery.id.to_string())),
        }
    }

    /// `target` is what the request's name was found to mean.
    pub(super) fn may_reach(
        &self,
        view: &View,
        request: &CallToolRequest,
        target: Option<(&Entry, Option<&Tool>)>,
    ) -> Result<()> {
        match (self, target) {
            (Self::Invoke(nested), _) => nested.may_reach(view, request, target),
            (Self::Approval { capability, tool, .. }, Some((entry, Some(found))))
                if entry.reference != *capability || found.server_name != *tool =>
            {
                Err(fail(Reason::UnknownTool, format!("`{}` is no longer the tool that was called", request.tool)))
            }
            _ => Ok(()),
        }
    }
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
        let callers = &self.lineage.callers;
        if let Some((entry, _)) = target.filter(|(entry, _)| callers.iter().any(|caller| caller == entry.id())) {
            return Err(fail(
                Reason::CallCycle,
                format!("the calls form a cycle: {}, {}", callers.join(", "), entry.id()),
            ));
        }
        if callers.len() > MAX_DEPTH {
            return Err(fail(Reason::LimitExceeded, format!("calls are nested deeper than the limit of {MAX_DEPTH}")));
        }
        Ok(())
    }
}

impl Call {
    pub(super) fn lineage(&self) -> Lineage {
        let (chain, event_depth) = match &self.via {
            Via::Invoke(nested) => return nested.lineage.clone(),
            Via::Delivery(delivery) if delivery.hook.is_none() => {
                (delivery.chain.clone(), delivery.depth.unsigned_abs())
            }
            _ => (self.id.to_string(), 0),
        };
        Lineage {
            session_id: self.session.id.clone(),
            key_id: self.bearer.id().into(),
            turn_id: self.request.turn_id.clone(),
            chain,
            event_depth,
            ..Lineage::default()
        }
    }
}
