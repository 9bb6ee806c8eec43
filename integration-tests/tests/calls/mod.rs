//! The call pipeline, and what it enforces.

mod approvals;
mod batches;
mod exact;
mod holds;
mod invoke;
mod permissions;
mod pipeline;
pub mod quota;
mod surfaces;
mod warm;
