//! A call that needs a person's approval is stored in place of being run.

use capmesh_manifest::DATA_READ;
use capmesh_platform::error::denied;
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse};

use super::Admitted;
use crate::{Result, approvals::Held};

impl Admitted<'_> {
    pub(super) fn needs_approval(&self) -> bool {
        self.call.terms.heeds_approval
            && (self.tool.rules.approval_required || self.notes.lock().ruling.approval.is_some())
    }

    pub(super) async fn hold_for_approval(&self, arguments_json: &str) -> Result<Option<CallToolResponse>> {
        if !self.needs_approval() {
            return Ok(None);
        }
        let (Self { call, gate, tool, .. }, rule) = (self, self.notes.lock().ruling.approval);
        // Once approved, it would run as a call of its own, with all of its own permissions.
        let only_reads = gate.context().read_only || tool.rules.permission.as_deref() == Some(DATA_READ);
        if call.terms.read_only && !only_reads {
            let name = &tool.declared_name;
            return Err(denied(format!(
                "the call has only the permission data:read, and `{name}` could write once approved"
            )));
        }
        let request = CallToolRequest { arguments_json: arguments_json.into(), ..call.request.clone() };
        let held = Held { request, rule, timeout: call.job.as_ref().map(|_| self.timeout()) };
        Box::pin(call.pipeline.approvals.hold(call.id, &call.bearer, gate, tool, held)).await.map(Some)
    }
}
