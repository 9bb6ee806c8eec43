//! Who gets which child, and when children start and stop.
//!
//! All decisions are made in [`Pool::schedule`], which walks the waiting calls from the oldest after every change.

mod live;
mod slots;
mod spares;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use capmesh_manifest::Process;
use capmesh_platform::{capability::CapabilityKey, error::Reason, metrics, quote::unquoted};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::slots::{Slot, Slots};
use crate::{
    Settings,
    child::Child,
    launch::Launcher,
    mcp::Fault,
    spec::{Key, Spec},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// After this long without an idle child to evict, a busy one stops taking calls.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a purge lets calls finish.
const PURGE_WAIT: Duration = Duration::from_secs(10);

pub struct Pool {
    pub settings: Settings,
    launcher: Launcher,
    state: Mutex<State>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

#[derive(Default)]
struct State {
    slots: Slots,
    next_slot: u64,
    queue: Vec<Waiter>,
    failing: HashMap<Key, Failing>,
}

struct Waiter {
    spec: Arc<Spec>,
    since: Instant,
    answer: oneshot::Sender<Result<Lease, Fault>>,
}

struct Failing {
    spec: Arc<Spec>,
    cause: Fault,
    pause: Duration,
    until: Instant,
}

/// What one walk over the queue has promised to the waiters so far.
#[derive(Default)]
struct Walk {
    /// Places on children that are still starting.
    promised: HashMap<Key, usize>,
    /// Slots that are stopping, each for one waiter.
    claimed: HashSet<u64>,
    /// Keys for which nothing more can be done now: for awaited requests, for background calls, or for the others.
    blocked: HashSet<(Key, bool, bool)>,
}

/// The right to make one request of a child.
pub struct Lease {
    pool: Arc<Pool>,
    slot: u64,
    is_long: bool,
    pub child: Arc<Child>,
}

impl Lease {
    /// Whether the child still takes calls.
    pub fn is_ready(&self) -> bool {
        self.pool.state.lock().slots.get_mut(&self.slot).is_some_and(|slot| slot.ready())
    }

    /// The child takes no more calls, and ends with its last. True if this lease is the last.
    pub fn retire(&self) -> bool {
        self.pool.change(|state| {
            state.slots.get_mut(&self.slot).is_none_or(|slot| {
                slot.retire();
                slot.leases == 1
            })
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.change(|state| {
            if let Some(slot) = state.slots.get_mut(&self.slot) {
                slot.leases -= 1;
                slot.long_leases -= usize::from(self.is_long);
                slot.last_used = Instant::now();
                if !slot.ready() || slot.spec.describing {
                    slot.retire();
                }
            }
        });
    }
}

impl Pool {
    pub fn new(settings: Settings, launcher: Launcher) -> Arc<Self> {
        let (state, tasks, closing) = Default::default();
        let pool = Arc::new(Self { settings, launcher, state, tasks, closing });
        let (one, other) = (pool.clone(), pool.clone());
        metrics::gauge("capmesh_children", "Children and remote connections", move || one.state.lock().slots.len());
        metrics::gauge("capmesh_waiting_calls", "Calls that wait for a child", move || other.state.lock().queue.len());
        pool
    }

    pub async fn lease(self: &Arc<Self>, spec: &Arc<Spec>, deadline: Instant) -> Result<Lease, Fault> {
        let (answer, mut answered) = oneshot::channel();
        let (since, most) = (Instant::now(), self.settings.tenant_queue);
        self.change(|state| {
            // A resident's keeper waits here too, but it is no call.
            let waiting = |waiter: &&Waiter| {
                waiter.spec.tenant == spec.tenant && waiter.spec.keeper.is_none() && !waiter.answer.is_closed()
            };
            if !spec.is_awaited() && state.queue.len() >= most && state.queue.iter().filter(waiting).count() >= most {
                let full = format!("the tenant is over the limit of {most} calls that wait for a server");
                return Err(Fault::new(Reason::Overloaded, full));
            }
            state.queue.push(Waiter { spec: spec.clone(), since, answer });
            Ok(())
        })?;
        match timeout_at(deadline, &mut answered).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(Fault::unavailable("the supervisor is stopping"))),
            Err(_) => {
                let waited = since.elapsed();
                Err(Fault::new(Reason::Overloaded, format!("no server could take the call within {waited:.1?}")))
            }
        }
    }

    /// How many children a capability has, and why they cannot start. An empty tenant stands for all.
    pub fn inspect(&self, capability: &CapabilityKey, tenant: &str) -> (usize, Option<String>) {
        let state = self.state.lock();
        let wanted = |spec: &Spec| spec.capability.key == *capability && (tenant.is_empty() || spec.tenant == tenant);
        let failing = state.failing.values().filter(|failing| wanted(&failing.spec));
        // Other subjects' sessions are shown this too.
        let cause = failing.max_by_key(|failing| failing.until).map(|failing| match failing.spec.personal {
            true => unquoted(&failing.cause.message),
            false => failing.cause.message.clone(),
        });
        (state.slots.values().filter(|slot| wanted(&slot.spec)).count(), cause)
    }

    /// Ends the children that `which` picks, once they are idle.
    pub fn retire(self: &Arc<Self>, which: impl Fn(&Spec) -> bool) -> Vec<Arc<Child>> {
        self.change(|state| {
            state.failing.retain(|_, failing| !which(&failing.spec));
            let picked = state.slots.values_mut().filter(|slot| which(&slot.spec));
            picked
                .filter_map(|slot| {
                    slot.retire();
                    slot.child.clone()
                })
                .collect()
        })
    }

    /// As [`Self::retire`], and returns when they are gone.
    pub async fn remove(self: &Arc<Self>, which: impl Fn(&Spec) -> bool) {
        let children = self.retire(which);
        let all_gone = futures::future::join_all(children.iter().map(|child| child.handle.connection.gone.cancelled()));
        let _ = timeout(PURGE_WAIT, all_gone).await;
        for child in children {
            child.handle.kill("the capability was deleted").await;
        }
    }

    /// Turns away a tenant's waiting calls, and kills its children amid their calls. Gives the number of both.
    pub async fn end_tenant(self: &Arc<Self>, tenant: &str, why: &str) -> usize {
        let own = |waiter: &mut Waiter| waiter.spec.tenant == tenant;
        let waiting: Vec<_> = self.change(|state| state.queue.extract_if(.., own).collect());
        let children = self.retire(|spec| spec.tenant == tenant);
        let ended = waiting.len() + children.len();
        for waiter in waiting {
            let _ = waiter.answer.send(Err(Fault::unavailable(why)));
        }
        for child in children {
            child.handle.kill(why).await;
        }
        ended
    }

    /// Ends the children that have been idle for too long, and forgets old failures.
    pub fn tidy(self: &Arc<Self>) {
        self.change(|state| {
            state.failing.retain(|_, failing| failing.until.elapsed() < 2 * LONGEST_BACKOFF);
            let idle = state.slots.values_mut().filter(|slot| slot.child.is_some() && slot.leases == 0);
            idle.filter(|slot| slot.last_used.elapsed() > self.settings.child_idle).for_each(Slot::retire);
        });
    }

    pub async fn shut_down(self: &Arc<Self>) {
        self.closing.cancel();
        self.change(|state| state.slots.values().for_each(|slot| slot.stop.cancel()));
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let changed = change(&mut state);
        let answers = self.schedule(&mut state);
        // A lease that nobody takes is dropped here, and that needs the lock.
        drop(state);
        for (waiter, answer) in answers {
            let _ = waiter.answer.send(answer);
        }
        changed
    }

    fn schedule(self: &Arc<Self>, state: &mut State) -> Vec<(Waiter, Result<Lease, Fault>)> {
        let (mut walk, mut answers) = (Walk::default(), Vec::new());
        for waiter in std::mem::take(&mut state.queue) {
            if waiter.answer.is_closed() || self.closing.is_cancelled() {
                continue;
            }
            match self.serve(state, &mut walk, &waiter) {
                Some(answer) => answers.push((waiter, answer)),
                None => state.queue.push(waiter),
            }
        }
        answers
    }

    /// `None` if the waiter must go on waiting.
    fn serve(self: &Arc<Self>, state: &mut State, walk: &mut Walk, waiter: &Waiter) -> Option<Result<Lease, Fault>> {
        let spec = &waiter.spec;
        let lane = (spec.key, spec.is_awaited(), spec.background);
        if walk.blocked.contains(&lane) {
            return None;
        }
        let calls: usize = state.slots.of(&spec.tenant).map(|slot| slot.leases - slot.long_leases).sum();
        if calls >= self.settings.tenant_calls && !spec.is_awaited() && !spec.background {
            walk.blocked.insert(lane);
            return None;
        }
        let places = spec.places();
        let free = state.slots.like(spec).filter(|slot| slot.leases < places && slot.ready());
        let mut free = free.max_by_key(|slot| slot.last_used).map(|slot| slot.id);
        if free.is_none() && !spec.background && state.slots.like(spec).all(|slot| slot.retiring) {
            free = self.adopt_spare(state, spec);
        }
        if let Some(id) = free {
            if spec.background && !state.slots.get_mut(&id)?.is_background() && !self.has_room(state, spec) {
                self.evict_for(state, walk, waiter);
                walk.blocked.insert(lane);
                return None;
            }
            let slot = state.slots.get_mut(&id)?;
            let child = slot.child.clone()?;
            slot.leases += 1;
            slot.long_leases += usize::from(spec.background);
            slot.last_used = Instant::now();
            return Some(Ok(Lease { pool: self.clone(), slot: id, is_long: spec.background, child }));
        }

        let starting = state.slots.like(spec).filter(|slot| slot.starting()).count();
        let ready = state.slots.like(spec).filter(|slot| slot.ready()).count();
        let promised = walk.promised.entry(spec.key).or_default();
        *promised += 1;
        if *promised <= starting.saturating_mul(places) {
            return None;
        }
        // A description is asked for to learn how things stand now, so only a failure since then answers it.
        let paused = |failing: &&Failing| match spec.describing {
            true => failing.until - failing.pause >= waiter.since,
            false => failing.until > Instant::now(),
        };
        let failing = state.failing.get(&spec.key).filter(paused);
        if let Some(failing) = failing.filter(|_| ready + starting == 0) {
            return Some(Err(failing.cause.clone()));
        }
        // Its keeper alone starts it, so that a call which has come to another replica cannot make a second one.
        if spec.is_resident() && spec.keeper.is_none() {
            *promised -= 1;
            return None;
        }
        let pool_size =
            if spec.background { self.settings.tenant_background_children } else { self.settings.pool_size };
        let most = if places == 1 && spec.folders().next().is_none() { pool_size } else { 1 };
        if failing.is_none() && ready + starting < most && self.make_room(state, walk, waiter) {
            self.start(state, spec);
        } else {
            walk.blocked.insert(lane);
        }
        None
    }

    /// Whether one more child would be past its tenant's bounds. The first never is.
    fn is_tenant_full(&self, state: &State, spec: &Spec) -> bool {
        let limit = |process: &Process| self.settings.limits(process.sandbox.limits).memory_mb;
        let memory = |spec: &Spec| spec.capability.manifest.process().map_or(0, limit);
        let own = || state.slots.of(&spec.tenant).filter(|slot| slot.is_background() == spec.background);
        let (children, megabytes) = (own().count(), memory(spec) + own().map(|slot| memory(&slot.spec)).sum::<u64>());
        let Settings { tenant_children, tenant_background_children, tenant_memory_mb, .. } = self.settings;
        let most = if spec.background { tenant_background_children } else { tenant_children };
        children >= most || children > 0 && megabytes > tenant_memory_mb
    }

    /// Whether one more child would be within its tenant's bounds, and those of all tenants together.
    fn has_room(&self, state: &State, spec: &Spec) -> bool {
        let most = if spec.background { self.settings.max_background_children } else { self.settings.max_children };
        !self.is_tenant_full(state, spec)
            && state.slots.values().filter(|slot| slot.is_background() == spec.background).count() < most
    }

    /// True if a child can start now. Otherwise sees to it that one can later.
    fn make_room(&self, state: &mut State, walk: &mut Walk, waiter: &Waiter) -> bool {
        let spec = &waiter.spec;
        let shares_folder = |slot: &&mut Slot| slot.spec.folders().any(|held| spec.folders().any(|own| own == held));
        if let Some(holder) = state.slots.values_mut().find(shares_folder) {
            if holder.child.is_some() {
                holder.retire();
            }
            return false;
        }
        if self.has_room(state, spec) {
            return true;
        }
        // A child of its own that is busy will serve it soon enough; evicting for more would only churn.
        if state.slots.values().any(|slot| slot.spec.key == spec.key && (slot.ready() || slot.starting())) {
            return false;
        }
        self.evict_for(state, walk, waiter);
        // Every busy child may be waiting for a nested call, so that one starts beyond the limits.
        spec.nested
    }

    fn evict_for(&self, state: &mut State, walk: &mut Walk, waiter: &Waiter) {
        let spec = &waiter.spec;
        let (own, tenant_full) = (|slot: &Slot| slot.spec.tenant == spec.tenant, self.is_tenant_full(state, spec));
        let victims = state.slots.values_mut().filter(|slot| slot.is_background() == spec.background).filter(|slot| {
            !walk.claimed.contains(&slot.id) && (own(slot) || !tenant_full) && (slot.child.is_some() || slot.retiring)
        });
        let victims = victims.filter(|slot| !slot.spec.is_resident());
        let victim =
            victims.min_by_key(|slot| (slot.leases > 0, !slot.retiring, !slot.spec.is_spare(), slot.last_used));
        if let Some(slot) = victim.filter(|slot| slot.leases == 0 || waiter.since.elapsed() > PATIENCE) {
            slot.retire();
            walk.claimed.insert(slot.id);
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, spec: &Arc<Spec>) {
        let (id, spec, stop) = (state.next_slot, spec.clone(), CancellationToken::new());
        state.next_slot += 1;
        self.tasks.spawn(self.clone().keep(id, spec.clone(), stop.clone()));
        let last_used = Instant::now();
        state.slots.insert(Slot { id, spec, child: None, leases: 0, long_leases: 0, last_used, retiring: false, stop });
    }

    /// One slot's life.
    async fn keep(self: Arc<Self>, id: u64, spec: Arc<Spec>, stop: CancellationToken) {
        let (mut failure, began) = (None, Instant::now());
        match stop.run_until_cancelled(self.launcher.start(&spec)).await {
            Some(Ok(child)) => {
                let child = Arc::new(child);
                self.change(|state| {
                    state
                        .failing
                        .retain(|key, failing| *key != spec.key && !spec.has_replaced_secrets_of(&failing.spec));
                    let Some(slot) = state.slots.get_mut(&id) else { return };
                    (slot.child, slot.last_used) = (Some(child.clone()), Instant::now());
                    if !slot.retiring && !spec.is_spare() && !spec.background && began.elapsed() > spares::SLOW_START {
                        self.add_spares(state, &spec);
                    }
                });
                child.handle.connection.outdated.run_until_cancelled(stop.cancelled()).await;
                self.change(|state| state.slots.get_mut(&id).map(Slot::retire));
                stop.cancelled().await;
                child.handle.connection.hang_up.cancel();
                child.handle.connection.gone.cancelled().await;
            }
            Some(Err(cause)) => failure = Some(cause),
            None => {}
        }
        self.change(|state| {
            state.slots.remove(&id);
            if let Some(cause) = failure {
                let now = Instant::now();
                // Children that started together fail together, which counts once.
                let pause = state.failing.get(&spec.key).map_or(FIRST_BACKOFF, |last| match last.until > now {
                    true => last.pause,
                    false => (2 * last.pause).min(LONGEST_BACKOFF),
                });
                state.failing.insert(spec.key, Failing { spec, cause, pause, until: now + pause });
            }
        });
    }
}
