//! Calls that wait for other calls' holds, first come first served.

use std::{collections::HashMap, sync::Arc};

use capmesh_platform::{
    capability::CapabilityKey,
    error::{Reason, fail},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

const MAX_WAITERS_PER_TENANT: usize = 1024;
const MAX_WAITERS: usize = 8192;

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

#[derive(Default)]
pub struct Queues(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each line with its number of waiters. Empty ones are removed.
    accounts: HashMap<Account, HashMap<LineKey, (Arc<Line>, usize)>>,
    waiters: usize,
}

/// A waiter, who leaves the line when this is dropped.
pub struct Place<'a> {
    pub line: Arc<Line>,
    queues: &'a Queues,
    account: &'a Account,
    key: LineKey,
}

impl Queues {
    pub fn has_line(&self, account: &Account, key: &LineKey) -> bool {
        self.0.lock().accounts.get(account).is_some_and(|lines| lines.contains_key(key))
    }

    pub fn join<'a>(&'a self, account: &'a Account, key: LineKey) -> Result<Place<'a>, Status> {
        let mut state = self.0.lock();
        let here = state.accounts.get(account).map_or(0, |lines| lines.values().map(|(_, waiters)| waiters).sum());
        for (waiters, limit) in [(here, MAX_WAITERS_PER_TENANT), (state.waiters, MAX_WAITERS)] {
            if waiters >= limit {
                return Err(fail(Reason::Overloaded, format!("over the limit of {limit} calls that wait for quota")));
            }
        }
        state.waiters += 1;
        let (line, waiters) = state.accounts.entry(account.clone()).or_default().entry(key.clone()).or_default();
        *waiters += 1;
        Ok(Place { line: line.clone(), queues: self, account, key })
    }

    /// Has the front of each line that `subject`'s call may have blocked look again.
    pub fn wake(&self, account: &Account, subject: &str) {
        let state = self.0.lock();
        for (key, (line, _)) in state.accounts.get(account).into_iter().flatten() {
            if key.subject.is_empty() || key.subject == subject {
                line.freed.notify_one();
            }
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.queues.0.lock();
        state.waiters -= 1;
        let Some(lines) = state.accounts.get_mut(self.account) else { return };
        let Some((_, waiters)) = lines.get_mut(&self.key) else { return };
        *waiters -= 1;
        if *waiters == 0 {
            lines.remove(&self.key);
        }
        if lines.is_empty() {
            state.accounts.remove(self.account);
        }
    }
}

#[cfg(test)]
mod tests {
    use capmesh_platform::error::reason_of;
    use capmesh_proto::common::v1::Origin;

    use super::*;

    #[test]
    fn one_tenants_full_queue_leaves_room_for_another_and_nothing_behind() {
        let capability = CapabilityKey { origin: Origin::Managed, tenant: String::new(), id: "a".into() };
        let (busy, quiet) = ((capability.clone(), "busy".to_owned()), (capability, "quiet".to_owned()));
        let key = LineKey { quota: "rows".into(), subject: String::new(), limit: 1 };
        let queues = Queues::default();
        let places: Vec<_> = (0..MAX_WAITERS_PER_TENANT).map(|_| queues.join(&busy, key.clone()).unwrap()).collect();
        assert_eq!(reason_of(&queues.join(&busy, key.clone()).err().unwrap()), Some(Reason::Overloaded));
        assert!(queues.join(&quiet, key).is_ok());
        drop(places);
        let state = queues.0.lock();
        assert_eq!((state.waiters, state.accounts.len()), (0, 0));
    }
}
