//! A call's span and metric. Both tell what its audit entry tells, and nothing of its arguments or result.

use std::time::Duration;

use capmesh_platform::{
    metrics::{self, Durations},
    trace::{Kind, Parent, Span},
};

use crate::audit::Entry;

static CALLS: Durations<2> =
    Durations::new("capmesh_tool_call_duration_seconds", "Tool calls and refusals", ["capability", "result"]);

/// A call that no request made, such as an event's delivery, starts a trace of its own.
pub fn begin() -> Span {
    Parent::current().start(Kind::Internal, format_args!("capmesh.call"))
}

pub fn end(span: Span, entry: &Entry, took: Duration) {
    CALLS.observe([metrics::bounded(&entry.capability_id), &entry.result], took);
    if span.is_set() {
        span.set("capmesh.call.id", &entry.id.to_string());
        span.set("capmesh.tenant", &entry.tenant);
        span.set("capmesh.capability", &entry.capability_id);
        span.set("gen_ai.tool.name", &entry.tool);
        span.set("capmesh.result", &entry.result);
        if entry.result == "FAILED" {
            span.fail("tool_error");
        }
    }
}
