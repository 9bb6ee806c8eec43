//! Keeps a resident child running for as long as a registry renews its lease.
//!
//! The registry's lease in the database outlasts the `ttl` here, so the child is gone before another replica can start one.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    capability::CapabilityKey,
    shares::{Bounds, Shares},
    time::duration,
};
use capmesh_proto::{common::v1::CallContext, supervisor::v1::KeepResidentRequest};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{call::GRACE, child::Child, folders::Folders, pool::Pool, spec::Spec};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A child that has lived this long is restarted after the first pause again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const ROOM_WAIT: Duration = Duration::from_secs(600);
/// After this long, a start that has not ended is shown as a problem.
const SLOW_START: Duration = Duration::from_secs(5);
/// How long a child that takes no more calls has for those that it has.
const LAST_CALLS: Duration = Duration::from_secs(20);

pub struct Residents {
    pool: Arc<Pool>,
    folders: Folders,
    lifecycle: Lifecycle,
    places: Shares,
    by_lease: Mutex<HashMap<String, Arc<Resident>>>,
}

struct Resident {
    /// Each renewal marks it as changed.
    spec: watch::Sender<Arc<Spec>>,
    context: watch::Sender<CallContext>,
    /// The child is killed [`GRACE`] after this at the latest.
    until: Mutex<Instant>,
    child: Mutex<Option<Arc<Child>>>,
    /// Why no child runs, during the pause before the next.
    problem: Mutex<Option<String>>,
    dismissed: CancellationToken,
    gone: CancellationToken,
}

impl Residents {
    pub fn new(pool: Arc<Pool>, folders: Folders, lifecycle: Lifecycle) -> Arc<Self> {
        let bounds =
            Bounds::per_tenant("resident children", pool.settings.tenant_residents, pool.settings.max_residents);
        Arc::new(Self { pool, folders, lifecycle, places: Shares::new(bounds), by_lease: Mutex::default() })
    }

    /// Says whether this replica has the lease.
    pub async fn keep(self: &Arc<Self>, request: KeepResidentRequest) -> Result<bool, Status> {
        let known = self.by_lease.lock().get(&request.lease_id).cloned();
        let until = Instant::now() + duration("ttl", request.ttl)?;
        if request.target.is_none() {
            let Some(resident) = known else { return Ok(false) };
            *resident.until.lock() = until;
            resident.dismissed.cancel();
            resident.gone.cancelled().await;
            return Ok(true);
        }
        let context = request.context.unwrap_or_default();
        let spec = Spec::serving(request.target, &context, &self.folders)?;
        match known {
            Some(resident) if resident.dismissed.is_cancelled() => return Ok(false),
            Some(resident) => {
                *resident.until.lock() = until;
                resident.context.send_replace(context);
                resident.spec.send_replace(Arc::new(Spec { keeper: Some(resident.context.subscribe()), ..spec }));
            }
            None if request.first => self.start(request.lease_id, spec, context, until),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// For a purge: from this call on, those that `which` picks are not restarted, though their registry does not know yet.
    /// The future gives their number once they are gone.
    pub fn dismiss<F: Fn(&Spec) -> bool>(&self, which: F) -> impl Future<Output = usize> + use<F> {
        let picked: Vec<_> = self.kept().into_iter().filter(|each| which(&each.spec.borrow())).collect();
        picked.iter().for_each(|each| each.dismissed.cancel());
        async move { join_all(picked.iter().map(|each| each.gone.cancelled())).await.len() }
    }

    /// An empty tenant stands for all.
    pub fn problem(&self, capability: &CapabilityKey, tenant: &str) -> Option<String> {
        let wanted = |spec: &Spec| spec.capability.key == *capability && (tenant.is_empty() || spec.tenant == tenant);
        self.kept().iter().filter(|each| wanted(&each.spec.borrow())).find_map(|each| each.problem.lock().clone())
    }

    fn kept(&self) -> Vec<Arc<Resident>> {
        self.by_lease.lock().values().filter(|each| !each.dismissed.is_cancelled()).cloned().collect()
    }

    fn start(self: &Arc<Self>, lease_id: String, spec: Spec, context: CallContext, until: Instant) {
        let (account, (context, keeper)) = (Account::of_calls(&spec.tenant), watch::channel(context));
        let spec = watch::Sender::new(Arc::new(Spec { keeper: Some(keeper), ..spec }));
        let (child, problem, dismissed, gone) = Default::default();
        let resident = Arc::new(Resident { spec, context, until: Mutex::new(until), child, problem, dismissed, gone });
        self.by_lease.lock().insert(lease_id.clone(), resident.clone());
        let this = self.clone();
        self.lifecycle.spawn_until_stopped(account.scope(async move {
            tokio::select! {
                biased;
                () = resident.dismissed.cancelled() => {}
                () = resident.expired() => resident.dismissed.cancel(),
                () = this.run_and_restart(&resident) => {}
            }
            let spec = resident.spec.borrow().clone();
            this.pool.retire(|other| {
                other.is_resident() && other.capability.key == spec.capability.key && other.tenant == spec.tenant
            });
            let time_left = resident.until.lock().saturating_duration_since(Instant::now());
            resident.end_child(time_left + GRACE).await;
            resident.gone.cancel();
            // Until then the registry can learn that the child is gone, and so give up its lease early.
            resident.expired().await;
            this.by_lease.lock().remove(&lease_id);
        }));
    }

    async fn run_and_restart(&self, resident: &Resident) {
        let mut pause = FIRST_BACKOFF;
        loop {
            let (began, mut renewals) = (Instant::now(), resident.spec.subscribe());
            let key = renewals.borrow().key;
            let Err(problem) = self.run(resident).await else { continue };
            if began.elapsed() > LONGEST_BACKOFF {
                pause = FIRST_BACKOFF;
            }
            *resident.problem.lock() = Some(problem);
            // Another version, or other secrets, may be the cure.
            let has_changed = timeout(pause, renewals.wait_for(|wanted| wanted.key != key)).await.is_ok();
            pause = if has_changed { FIRST_BACKOFF } else { (2 * pause).min(LONGEST_BACKOFF) };
        }
    }

    /// One child's life. `Ok` if it has made way for another version, or other secrets.
    async fn run(&self, resident: &Resident) -> Result<(), String> {
        let mut renewals = resident.spec.subscribe();
        let spec = renewals.borrow().clone();
        let _place = self.places.take(&spec.tenant, 1).map_err(|full| full.message().to_owned())?;
        let mut starting = pin!(self.pool.lease(&spec, Instant::now() + ROOM_WAIT));
        let started = match timeout(SLOW_START, &mut starting).await {
            Ok(started) => started,
            Err(_) => {
                *resident.problem.lock() = Some("it waits for room among the children, or is slow to start".into());
                starting.await
            }
        };
        let lease = started.map_err(|fault| fault.message)?;
        let connection = lease.child.handle.connection.clone();
        (*resident.child.lock(), *resident.problem.lock()) = (Some(lease.child.clone()), None);
        let outdated = renewals.wait_for(|wanted| wanted.key != spec.key || !lease.is_ready());
        connection.outdated.run_until_cancelled(outdated).await;
        lease.retire();
        drop(lease);
        resident.end_child(LAST_CALLS).await;
        match resident.spec.borrow().key == spec.key {
            true => Err(connection.fault().map_or_else(|| "the server has ended".into(), |fault| fault.message)),
            false => Ok(()),
        }
    }
}

impl Resident {
    async fn expired(&self) {
        loop {
            let until = *self.until.lock();
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    /// The child is retired already, and so ends by itself once it has no call.
    async fn end_child(&self, patience: Duration) {
        let Some(child) = self.child.lock().clone() else { return };
        let _ = timeout(patience, child.handle.connection.gone.cancelled()).await;
        child.handle.kill("the resident server was ended").await;
        self.child.lock().take();
    }
}
