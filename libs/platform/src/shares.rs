//! The one way in which tenants share something scarce: each may hold a part of it, and those who wait take turns.
//!
//! docs/security.md lists every resource with its bounds.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};
use tonic::Status;

use crate::error::{Reason, fail};

/// Who holds a share: usually a tenant. The empty name is the mesh or its operator, whom only the total bounds.
pub type Party = Arc<str>;

/// How much there is of a resource. The words are those of a refusal: "over the limit of 8 {what} for one {per}".
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub what: &'static str,
    pub per: &'static str,
    /// The most that one party holds.
    pub each: usize,
    /// The most that all hold together.
    pub all: usize,
    /// The most requests of one party that [wait](Shares::wait).
    pub waiting: usize,
}

impl Bounds {
    pub const fn per_tenant(what: &'static str, each: usize, all: usize) -> Self {
        Self { what, per: "tenant", each, all, waiting: 4096 }
    }

    /// A lock for each name, which those who wait get in order.
    pub const fn one_at_a_time(what: &'static str, per: &'static str) -> Self {
        Self { per, ..Self::per_tenant(what, 1, usize::MAX) }
    }
}

/// Clones count together. It remembers only the parties that hold something or wait.
#[derive(Clone)]
pub struct Shares(Arc<Resource>);

struct Resource {
    bounds: Bounds,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    total: usize,
    /// The part of `total` that parties hold beyond their own bound. It counts against nobody else.
    overdrawn: usize,
    held: HashMap<Party, usize>,
    /// One queue for each party that waits. A party that is served goes to the back.
    queues: VecDeque<(Party, VecDeque<oneshot::Sender<Share>>)>,
}

/// An amount that one party holds, until this is dropped.
pub struct Share {
    shares: Shares,
    party: Party,
    amount: usize,
}

impl Shares {
    pub fn new(bounds: Bounds) -> Self {
        Self(Arc::new(Resource { bounds, state: Mutex::default() }))
    }

    /// Never waits. The refusal is OVERLOADED, and names the limit.
    pub fn take(&self, party: &str, amount: usize) -> Result<Share, Status> {
        let mut state = self.0.state.lock();
        match self.limit_passed(&state, party, amount) {
            Some(limit) => Err(self.refusal(limit)),
            None => Ok(self.grant(&mut state, party, amount)),
        }
    }

    /// Counts what exists already and so cannot be refused. Past its bound, the party's further requests are.
    pub fn overdraw(&self, party: &str, amount: usize) -> Share {
        self.grant(&mut self.0.state.lock(), party, amount)
    }

    /// Takes one unit, waiting for up to `patience`. A party whose queue is full is refused at once.
    pub async fn wait(&self, party: &str, patience: Duration) -> Result<Share, Status> {
        let (limit, granted) = {
            let mut state = self.0.state.lock();
            let Some(limit) = self.limit_passed(&state, party, 1) else { return Ok(self.grant(&mut state, party, 1)) };
            (limit, state.enqueue(party, self.0.bounds.waiting))
        };
        let Bounds { what, per, waiting, .. } = self.0.bounds;
        let full = || {
            fail(Reason::Overloaded, format!("over the limit of {waiting} requests of one {per} that wait for {what}"))
        };
        timeout(patience, granted.ok_or_else(full)?).await.ok().and_then(Result::ok).ok_or_else(|| self.refusal(limit))
    }

    /// What all parties hold together.
    pub fn total(&self) -> usize {
        self.0.state.lock().total
    }

    pub fn held_by(&self, party: &str) -> usize {
        self.0.state.lock().held_by(party)
    }

    fn limit_passed(&self, state: &State, party: &str, more: usize) -> Option<Limit> {
        let Bounds { each, all, .. } = self.0.bounds;
        if state.total - state.overdrawn + more > all {
            Some(Limit::All)
        } else {
            (!party.is_empty() && state.held_by(party) + more > each).then_some(Limit::Each)
        }
    }

    fn refusal(&self, limit: Limit) -> Status {
        let Bounds { what, per, each, all, .. } = self.0.bounds;
        match limit {
            Limit::Each => fail(Reason::Overloaded, format!("over the limit of {each} {what} for one {per}")),
            Limit::All => fail(Reason::Overloaded, format!("over the limit of {all} {what} in all")),
        }
    }

    fn grant(&self, state: &mut State, party: &str, amount: usize) -> Share {
        let party = state.held.get_key_value(party).map_or_else(|| party.into(), |(known, _)| known.clone());
        state.change(&party, self.0.bounds.each, |held| held + amount);
        Share { shares: self.clone(), party, amount }
    }

    fn release(&self, party: &Party, amount: usize) {
        let mut state = self.0.state.lock();
        state.change(party, self.0.bounds.each, |held| held - amount);
        let mut served = Vec::new();
        while let Some(at) = state.queues.iter().position(|(party, _)| self.limit_passed(&state, party, 1).is_none())
            && let Some((party, mut queue)) = state.queues.remove(at)
        {
            if let Some(waiter) = std::iter::from_fn(|| queue.pop_front()).find(|waiter| !waiter.is_closed()) {
                served.push((waiter, self.grant(&mut state, &party, 1)));
            }
            if !queue.is_empty() {
                state.queues.push_back((party, queue));
            }
        }
        // A share whose waiter has just gone is dropped here, and that needs the lock.
        drop(state);
        for (waiter, share) in served {
            let _ = waiter.send(share);
        }
    }
}

#[derive(Clone, Copy)]
enum Limit {
    Each,
    All,
}

impl State {
    fn held_by(&self, party: &str) -> usize {
        self.held.get(party).copied().unwrap_or(0)
    }

    fn change(&mut self, party: &Party, each: usize, change: impl FnOnce(usize) -> usize) {
        let before = self.held_by(party);
        let after = change(before);
        self.total = self.total + after - before;
        if !party.is_empty() {
            self.overdrawn = self.overdrawn + after.saturating_sub(each) - before.saturating_sub(each);
        }
        match after {
            0 => self.held.remove(party),
            _ => self.held.insert(party.clone(), after),
        };
    }

    /// `None` if `most` wait already.
    fn enqueue(&mut self, party: &str, most: usize) -> Option<oneshot::Receiver<Share>> {
        let at = self.queues.iter().position(|(waiting, _)| **waiting == *party).unwrap_or_else(|| {
            self.queues.push_back((party.into(), VecDeque::new()));
            self.queues.len() - 1
        });
        let queue = &mut self.queues[at].1;
        if queue.len() >= most {
            queue.retain(|waiter| !waiter.is_closed());
        }
        let (waiter, granted) = oneshot::channel();
        (queue.len() < most).then(|| queue.push_back(waiter)).map(|()| granted)
    }
}

impl Share {
    pub fn party(&self) -> &Party {
        &self.party
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn shares(&self) -> &Shares {
        &self.shares
    }

    /// As [`Shares::take`].
    pub fn grow(&mut self, more: usize) -> Result<(), Status> {
        self.amount += std::mem::take(&mut self.shares.take(&self.party, more)?.amount);
        Ok(())
    }

    /// Counts it for another party from now on, if that one has room.
    pub fn move_to(&mut self, party: &Party) -> Result<(), Status> {
        let mut state = self.shares.0.state.lock();
        if state.held_by(party) + self.amount > self.shares.0.bounds.each {
            drop(state);
            return Err(self.shares.refusal(Limit::Each));
        }
        state.change(party, self.shares.0.bounds.each, |held| held + self.amount);
        drop(state);
        self.shares.release(&std::mem::replace(&mut self.party, party.clone()), self.amount);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.shares.release(&self.party, self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    fn seats(each: usize, all: usize) -> Shares {
        Shares::new(Bounds { waiting: 3, ..Bounds::per_tenant("seats", each, all) })
    }

    fn refusal(result: Result<Share, Status>) -> String {
        result.err().expect("a refusal").message().into()
    }

    #[test]
    fn a_tenant_at_its_bound_leaves_room_and_nothing_behind() {
        let shares = seats(2, 5);
        let mut held = vec![shares.take("loud", 2).unwrap(), shares.take("quiet", 1).unwrap()];
        assert_eq!(refusal(shares.take("loud", 1)), "over the limit of 2 seats for one tenant");
        assert!(held[0].grow(1).is_err() && held[1].move_to(&"loud".into()).is_err());
        held[1].grow(1).unwrap();
        assert_eq!(refusal(shares.take("", 2)), "over the limit of 5 seats in all");
        held[1].move_to(&"other".into()).unwrap();
        assert_eq!([shares.held_by("quiet"), shares.held_by("other"), shares.total()], [0, 2, 4]);
        drop(held);
        assert!(shares.total() == 0 && shares.0.state.lock().held.is_empty());
        assert!(shares.take("", 5).is_ok());
    }

    #[test]
    fn what_one_tenant_overdraws_stops_only_that_tenant() {
        let shares = seats(2, 5);
        let overdrawn = shares.overdraw("loud", 100);
        assert!(shares.take("loud", 0).is_err() && shares.take("quiet", 2).is_ok());
        drop(overdrawn);
        assert!(shares.take("", 5).is_ok() && shares.take("", 6).is_err());
    }

    #[tokio::test]
    async fn a_newcomer_waits_for_one_request_of_a_flood_and_not_for_all() {
        let shares = seats(1, 1);
        let mut held = shares.take("loud", 1).unwrap();
        let mut waiting: Vec<_> =
            ["loud", "loud", "loud", "quiet"].map(|party| shares.wait(party, LONG).boxed()).into();
        for waiter in &mut waiting {
            assert!(poll!(waiter).is_pending());
        }
        assert!(refusal(shares.wait("loud", LONG).await).contains("3 requests of one tenant that wait for seats"));
        for at in [0, 3, 1, 2] {
            drop(held);
            held = (&mut waiting[at]).now_or_never().expect("it is this one's turn").unwrap();
        }
    }

    #[tokio::test]
    async fn a_waiter_that_gives_up_takes_nothing_along() {
        let shares = seats(1, 9);
        let held = shares.take("a", 1).unwrap();
        for _ in 0..9 {
            assert_eq!(refusal(shares.wait("a", Duration::ZERO).await), "over the limit of 1 seats for one tenant");
        }
        let mut late = shares.wait("a", LONG).boxed();
        assert!(poll!(&mut late).is_pending());
        drop((held, late));
        assert!(shares.total() == 0 && shares.0.state.lock().queues.is_empty());
    }
}
