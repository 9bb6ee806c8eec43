//! The pool's children, by id and by tenant.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{child::Child, spec::Spec};

/// A child, from before its start until nothing of it is left and no call holds it.
pub struct Slot {
    pub id: u64,
    pub spec: Arc<Spec>,
    /// `None` while it starts.
    pub child: Option<Arc<Child>>,
    pub leases: usize,
    /// Those among `leases` that background calls have.
    pub long_leases: usize,
    pub last_used: Instant,
    /// Takes no more calls, and stops once it has none.
    pub retiring: bool,
    pub stop: CancellationToken,
}

impl Slot {
    pub fn ready(&self) -> bool {
        !self.retiring && self.child.as_ref().is_some_and(|child| child.usable())
    }

    /// Such children have bounds of their own, so that they take no place from short calls.
    pub fn is_background(&self) -> bool {
        self.long_leases > 0 || self.spec.background
    }

    pub fn starting(&self) -> bool {
        !self.retiring && self.child.is_none()
    }

    pub fn retire(&mut self) {
        self.retiring = true;
        if self.leases == 0 {
            self.stop.cancel();
        }
    }
}

/// A warm call looks only at its own tenant's slots.
#[derive(Default)]
pub struct Slots {
    by_id: HashMap<u64, Slot>,
    by_tenant: HashMap<String, Vec<u64>>,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get_mut(&mut self, id: &u64) -> Option<&mut Slot> {
        self.by_id.get_mut(id)
    }

    pub fn of(&self, tenant: &str) -> impl Iterator<Item = &Slot> + use<'_> {
        self.by_tenant.get(tenant).into_iter().flatten().filter_map(|id| self.by_id.get(id))
    }

    /// Those that can serve the same requests as `spec`.
    pub fn like<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Slot> {
        self.of(&spec.tenant).filter(|slot| slot.spec.key == spec.key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Slot> {
        self.by_id.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.by_id.values_mut()
    }

    pub fn insert(&mut self, slot: Slot) {
        self.by_tenant.entry(slot.spec.tenant.clone()).or_default().push(slot.id);
        self.by_id.insert(slot.id, slot);
    }

    pub fn remove(&mut self, id: &u64) -> Option<Slot> {
        let slot = self.by_id.remove(id)?;
        let ids = self.by_tenant.get_mut(&slot.spec.tenant)?;
        ids.retain(|other| other != id);
        if ids.is_empty() {
            self.by_tenant.remove(&slot.spec.tenant);
        }
        Some(slot)
    }
}
