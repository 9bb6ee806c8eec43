//! A look at a tenant's running children, which neither starts one nor keeps one warm.

use std::sync::Arc;

use super::Pool;
use crate::{child::Child, spec::Spec};

impl Pool {
    /// Those that take calls, the last used first.
    pub fn live(&self, tenant: &str) -> Vec<(Arc<Spec>, Arc<Child>)> {
        let state = self.state.lock();
        let mut slots: Vec<_> = state.slots.of(tenant).filter(|slot| slot.ready() && !slot.spec.describing).collect();
        slots.sort_by_key(|slot| slot.last_used);
        slots.into_iter().rev().filter_map(|slot| Some((slot.spec.clone(), slot.child.clone()?))).collect()
    }
}
