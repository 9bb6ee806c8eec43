//! Who reads what a failing server has said.
//!
//! The operator's servers may write the operator's own passwords, which no redaction knows. So a tenant reads the
//! words of its own capabilities only.

use capmesh_platform::{
    error::reason_named,
    identity::Bearer,
    quote::{may_quote, unquoted, unquoted_status},
};
use capmesh_proto::{common::v1::Origin, registry::v1::KeyKind};
use tonic::Status;

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Operator,
    Tenant,
}

impl Reader {
    /// A backend key passes on what it gets, also if it serves every tenant.
    pub fn of(bearer: &Bearer) -> Self {
        let is_operator = bearer.key().tenant.is_empty() && matches!(bearer.kind(), KeyKind::Admin | KeyKind::Viewer);
        if is_operator { Self::Operator } else { Self::Tenant }
    }

    pub fn problem(self, origin: Origin, report: &str) -> String {
        if self.reads_all_of(origin) { report.to_owned() } else { unquoted(report) }
    }

    pub fn refusal(self, origin: Origin, status: Status) -> Status {
        if self.reads_all_of(origin) { status } else { unquoted_status(status) }
    }

    /// `problem` is `REASON: message`.
    pub fn delivery_problem(self, origin: Origin, problem: &str) -> String {
        match problem.split_once(": ") {
            Some((reason, report)) if reason_named(reason).is_some_and(may_quote) => {
                format!("{reason}: {}", self.problem(origin, report))
            }
            _ => problem.to_owned(),
        }
    }

    fn reads_all_of(self, origin: Origin) -> bool {
        self == Self::Operator || origin == Origin::Owner
    }
}
