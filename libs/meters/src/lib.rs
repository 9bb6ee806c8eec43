//! What a call takes of its quotas, worked out from the manifest and the caller's limits. Nothing here does I/O.
//!
//! The quota service and the store use it, and so does the registry where a charge shares a commit with the registry's own writes.

pub mod allowance;
mod reservation;
pub mod take;

use std::time::Duration;

pub use reservation::{Reservation, context_of};

/// A settled call is remembered for longer than a request to take its units can be under way.
pub const SETTLED_FOR: Duration = Duration::from_secs(20 * 60);
