//! Keeps a resident child running for as long as a registry renews its lease.
//!
//! The registry's lease in the database outlasts the `ttl` here, so the child is gone before another replica can start one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    capability::CapabilityKey,
    shares::{Bounds, Shares},
    time::duration,
};
use capmesh_proto::{common::v1::CallContext, supervisor::v1::KeepResidentRequest};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{call::GRACE, child::Child, folders::Folders, pool::Pool, spec::Spec};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A child that has lived this long is restarted after the first pause again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const ROOM_WAIT: Duration = Duration::from_secs(600);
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
        if request.target.is_none() {
            let Some(resident) = known else { return Ok(false) };
            resident.dismissed.cancel();
            resident.gone.cancelled().await;
            return Ok(true);
        }
        let (context, until) = (request.context.unwrap_or_default(), Instant::now() + duration("ttl", request.ttl)?);
        let spec = Spec::serving(request.target, &context, &self.folders)?;
        match known {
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

    /// An empty tenant stands for all.
    pub fn problem(&self, capability: &CapabilityKey, tenant: &str) -> Option<String> {
        let wanted = |spec: &Spec| spec.capability.key == *capability && (tenant.is_empty() || spec.tenant == tenant);
        self.by_lease
            .lock()
            .values()
            .filter(|each| wanted(&each.spec.borrow()))
            .find_map(|each| each.problem.lock().clone())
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
                () = this.run_and_restart(&resident) => {}
                () = resident.expired() => {}
                () = resident.dismissed.cancelled() => {}
            }
            let spec = resident.spec.borrow().clone();
            this.pool.retire(|other| {
                other.is_resident() && other.capability.key == spec.capability.key && other.tenant == spec.tenant
            });
            resident.end_child(GRACE).await;
            this.by_lease.lock().remove(&lease_id);
            resident.gone.cancel();
        }));
    }

    async fn run_and_restart(&self, resident: &Resident) {
        let mut pause = FIRST_BACKOFF;
        loop {
            let began = Instant::now();
            let Err(problem) = self.run(resident).await else { continue };
            if began.elapsed() > LONGEST_BACKOFF {
                pause = FIRST_BACKOFF;
            }
            *resident.problem.lock() = Some(problem);
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_BACKOFF);
        }
    }

    /// One child's life. `Ok` if it has made way for another version, or other secrets.
    async fn run(&self, resident: &Resident) -> Result<(), String> {
        let mut renewals = resident.spec.subscribe();
        let spec = renewals.borrow().clone();
        let _place = self.places.take(&spec.tenant, 1).map_err(|full| full.message().to_owned())?;
        let lease = self.pool.lease(&spec, Instant::now() + ROOM_WAIT).await.map_err(|fault| fault.message)?;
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
