//! Calls that wait for other calls' holds, first come first served.

use std::{collections::HashMap, sync::Arc};

use capmesh_platform::{
    capability::CapabilityKey,
    shares::{Bounds, Share, Shares},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

const WAITERS: Bounds = Bounds::per_tenant("calls that wait for quota", 1024, 8192);

/// A capability and a tenant.
pub type Account = (CapabilityKey, String);

/// Calls in one line are blocked by the same count and limit, so none waits behind a call that is worse off.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineKey {
    pub quota: String,
    pub subject: String,
    pub limit: i64,
}

#[derive(Default)]
pub struct Line {
    /// Tokio's mutex is fair. Only its holder asks the store.
    pub front: tokio::sync::Mutex<()>,
    pub freed: Notify,
}

pub struct Queues {
    /// Each line with its number of waiters. Empty ones are removed.
    accounts: Mutex<HashMap<Account, Lines>>,
    waiters: Shares,
}

type Lines = HashMap<LineKey, (Arc<Line>, usize)>;

impl Default for Queues {
    fn default() -> Self {
        Self { accounts: Mutex::default(), waiters: Shares::new(WAITERS) }
    }
}

/// A waiter, who leaves the line when this is dropped.
pub struct Place<'a> {
    pub line: Arc<Line>,
    queues: &'a Queues,
    account: &'a Account,
    key: LineKey,
    _share: Share,
}

impl Queues {
    pub fn has_line(&self, account: &Account, key: &LineKey) -> bool {
        self.accounts.lock().get(account).is_some_and(|lines| lines.contains_key(key))
    }

    pub fn join<'a>(&'a self, account: &'a Account, key: LineKey) -> Result<Place<'a>, Status> {
        let _share = self.waiters.take(&account.1, 1)?;
        let mut accounts = self.accounts.lock();
        let (line, waiters) = accounts.entry(account.clone()).or_default().entry(key.clone()).or_default();
        *waiters += 1;
        Ok(Place { line: line.clone(), queues: self, account, key, _share })
    }

    /// Has the front of each line that `subject`'s call may have blocked look again.
    pub fn wake(&self, account: &Account, subject: &str) {
        for (key, (line, _)) in self.accounts.lock().get(account).into_iter().flatten() {
            if key.subject.is_empty() || key.subject == subject {
                line.freed.notify_one();
            }
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut accounts = self.queues.accounts.lock();
        let Some(lines) = accounts.get_mut(self.account) else { return };
        let Some((_, waiters)) = lines.get_mut(&self.key) else { return };
        *waiters -= 1;
        if *waiters == 0 {
            lines.remove(&self.key);
        }
        if lines.is_empty() {
            accounts.remove(self.account);
        }
    }
}

#[cfg(test)]
mod tests {
    use capmesh_platform::error::{Reason, reason_of};
    use capmesh_proto::common::v1::Origin;

    use super::*;

    #[test]
    fn one_tenants_full_queue_leaves_room_for_another_and_nothing_behind() {
        let capability = CapabilityKey { origin: Origin::Managed, tenant: String::new(), id: "a".into() };
        let (busy, quiet) = ((capability.clone(), "busy".to_owned()), (capability, "quiet".to_owned()));
        let key = LineKey { quota: "rows".into(), subject: String::new(), limit: 1 };
        let queues = Queues::default();
        let places: Vec<_> = (0..WAITERS.each).map(|_| queues.join(&busy, key.clone()).unwrap()).collect();
        assert_eq!(reason_of(&queues.join(&busy, key.clone()).err().unwrap()), Some(Reason::Overloaded));
        assert!(queues.join(&quiet, key).is_ok());
        drop(places);
        assert_eq!((queues.waiters.total(), queues.accounts.lock().len()), (0, 0));
    }
}
