//! Children that are started ahead of their tenant. A spare has served nobody, and then serves one tenant for good.

use std::{sync::Arc, time::Duration};

use super::{Pool, State, slots::Slot};
use crate::spec::Spec;

/// A server that starts faster than this gets no spares.
pub const SLOW_START: Duration = Duration::from_millis(100);

impl Pool {
    /// Makes a ready spare the child for `spec`, and gives its slot.
    pub(super) fn adopt_spare(self: &Arc<Self>, state: &mut State, spec: &Arc<Spec>) -> Option<u64> {
        let spare = spec.spare().filter(|_| !self.is_tenant_full(state, spec))?;
        let id = state.slots.like(&spare).find(|slot| slot.ready())?.id;
        let slot = state.slots.remove(&id)?;
        slot.child.iter().for_each(|child| child.handle.connection.journal.give_to(&spec.tenant));
        state.slots.insert(Slot { spec: spec.clone(), ..slot });
        self.add_spares(state, spec);
        Some(id)
    }

    /// Spares take only room that is free.
    pub(super) fn add_spares(self: &Arc<Self>, state: &mut State, spec: &Spec) {
        let Some(spare) = spec.spare().filter(|_| !self.closing.is_cancelled()).map(Arc::new) else { return };
        let kept = state.slots.like(&spare).filter(|slot| !slot.retiring).count();
        let taken = state.slots.values().filter(|slot| !slot.is_background()).count();
        let room = self.settings.max_children.saturating_sub(taken);
        for _ in 0..self.settings.spares.saturating_sub(kept).min(room) {
            self.start(state, &spare);
        }
    }
}
