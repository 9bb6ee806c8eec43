//! What tenants share.

pub mod neighbours;
mod overload;
mod processor;
pub mod shares;
mod stored;
