//! Has a supervisor run one child of each resident capability, for each tenant that has it switched on.
//!
//! A replica takes a lease on a row of `residents`, and passes each renewal on to the supervisor. When either fails, it
//! gives up. The supervisor then ends the child, the lease runs out, and any replica takes the row again.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    account::Account,
    database::Sql,
    error::{Reason, fail, reason_of},
    identity::Scope,
    ids::CapabilityRef,
    patient,
    pool::Pool,
    shares::{Bounds, Shares},
    sweep::Sweep,
    time::wire_duration,
};
use capmesh_proto::{
    common::v1::{CallContext, Lineage},
    supervisor::v1::KeepResidentRequest,
};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::{
    Base, Result,
    catalogue::Catalogue,
    peers::Peers,
    sessions::{Session, Sessions},
};

const POLL: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(2);
/// From the start of a renewal in the database until the supervisor has it.
const RENEWAL_TIME: Duration = Duration::from_secs(3);
/// How long the supervisor keeps the child without a renewal. It outlasts one that fails.
const TTL: Duration = Duration::from_secs(10);
/// Longer than [`RENEWAL_TIME`], [`TTL`] and the child's grace together.
const LEASE: Duration = Duration::from_secs(17);
/// How long a child that is no longer wanted has for its calls, before its grace.
const LAST_CALLS: Duration = Duration::from_secs(18);
/// Before another look at one that could not begin.
const RETRY: Duration = Duration::from_secs(5);
const LEASES: Bounds = Bounds::per_tenant("resident capabilities", 16, 4096);
const CLAIMS_PER_POLL: i64 = 256;
const CONVERSATION: &str = "resident";

const CLAIM: &str = "
    UPDATE residents SET lease_id = gen_random_uuid(), leased_until = now() + $2 WHERE (tenant, capability) IN (
        SELECT tenant, capability FROM residents WHERE wanted AND leased_until <= now()
        ORDER BY leased_until LIMIT $1 FOR UPDATE SKIP LOCKED
    ) RETURNING lease_id AS id, tenant, capability";

pub struct Residents {
    pool: Pool,
    peers: Peers,
    lifecycle: Lifecycle,
    catalogue: Arc<Catalogue>,
    sessions: Arc<Sessions>,
    leases: Shares,
}

#[derive(sqlx::FromRow)]
struct Lease {
    id: Uuid,
    tenant: Scope,
    capability: CapabilityRef,
}

impl Residents {
    pub fn start(base: &Base, catalogue: Arc<Catalogue>, sessions: Arc<Sessions>) {
        let Base { pool, peers, lifecycle, .. } = base.clone();
        let residents = Arc::new(Self { pool, peers, lifecycle, catalogue, sessions, leases: Shares::new(LEASES) });
        base.lifecycle.spawn_until_stopped(async move {
            tokio::select! { () = residents.claim() => {}, () = residents.lifecycle.draining() => {} }
        });
    }

    pub fn sweep() -> Sweep {
        Sweep::older_where("residents", "leased_until", Duration::ZERO, "NOT wanted", 5000)
    }

    async fn claim(self: &Arc<Self>) {
        self.lifecycle.ready().await;
        loop {
            let claimed = sqlx::query_as(CLAIM).all(&self.pool, (CLAIMS_PER_POLL, LEASE)).await;
            // An outage of the database is reported by much else.
            for lease @ Lease { .. } in claimed.unwrap_or_default() {
                let this = self.clone();
                self.lifecycle
                    .spawn_work(Account::of_calls(&lease.tenant).scope(async move { this.hold(&lease).await }));
            }
            sleep(POLL).await;
        }
    }

    async fn hold(&self, lease: &Lease) {
        let mut has_begun = false;
        let kept = tokio::select! {
            kept = self.keep(lease, &mut has_begun) => kept,
            () = self.lifecycle.draining() => Ok(()),
        };
        if let Err(cause) = &kept {
            let (capability, tenant) = (lease.capability.id(), &**lease.tenant);
            tracing::warn!(capability, tenant, cause = cause.message(), "cannot keep a resident running");
        }
        // Only once the child is known to be gone need nobody wait for the lease to run out.
        if !has_begun || self.end(lease, kept.is_ok()).await.is_ok() {
            let release = sqlx::query("UPDATE residents SET leased_until = now() + $2 WHERE lease_id = $1");
            let _ = release.run(&self.pool, (lease.id, if has_begun { Duration::ZERO } else { RETRY })).await;
        }
    }

    /// The child may finish its calls only if the lease can be made to last that long.
    async fn end(&self, lease: &Lease, is_orderly: bool) -> Result<()> {
        let extension =
            sqlx::query("UPDATE residents SET leased_until = now() + $2 WHERE lease_id = $1 AND leased_until > now()");
        let extension = extension.run(&self.pool, (lease.id, LEASE - TTL + LAST_CALLS));
        let is_extended = is_orderly && matches!(timeout(RENEWAL_TIME, extension).await, Ok(Ok(1)));
        let ttl = if is_extended { LAST_CALLS } else { Duration::ZERO };
        let end = KeepResidentRequest { lease_id: lease.id.to_string(), ttl: wire_duration(ttl), ..Default::default() };
        self.tell(lease, end, ttl + TTL / 2).await
    }

    /// `Ok` once no child is wanted any more, or a secret or connector is missing.
    async fn keep(&self, lease: &Lease, has_begun: &mut bool) -> Result<()> {
        let _share = self.leases.take(&lease.tenant, 1)?;
        let (session, mut has_failed) = (self.sessions.machine_session(&lease.tenant, CONVERSATION).await?, false);
        loop {
            let renewed = timeout(RENEWAL_TIME, self.renew(lease, &session, has_begun)).await;
            match renewed.unwrap_or_else(|_| Err(fail(Reason::Timeout, "the lease was not renewed in time"))) {
                Ok(true) => has_failed = false,
                Ok(false) => return Ok(()),
                Err(cause) if has_failed => return Err(cause),
                Err(_) => has_failed = true,
            }
            sleep(RENEWAL).await;
        }
    }

    /// Says whether to go on.
    async fn renew(&self, lease: &Lease, session: &Session, has_begun: &mut bool) -> Result<bool> {
        let renewal = sqlx::query(
            "UPDATE residents SET leased_until = now() + $2 WHERE lease_id = $1 AND wanted AND leased_until > now()",
        );
        if renewal.run(&self.pool, (lease.id, LEASE)).await? == 0 {
            return Ok(false);
        }
        let view = self.catalogue.view(&lease.tenant).await?;
        let entry = view.entry(lease.capability.id()).filter(|entry| entry.reference == lease.capability);
        let Some(entry) = entry.filter(|entry| entry.manifest().resident) else { return Ok(false) };
        let gate = self.sessions.gate(session, entry);
        match gate.dependencies(None).await {
            Err(refusal) if reason_of(&refusal) == Some(Reason::CheckFailed) => return Err(refusal),
            Err(_) => return Ok(false),
            Ok(()) => {}
        }
        let (lease_id, context) = (lease.id.to_string(), gate.context_with_limits().await?);
        let context = CallContext { call_id: lease_id.clone(), lineage: Some(Lineage::default()), ..context };
        let (target, context, ttl) = (Some(gate.target().await?), Some(context), wire_duration(TTL));
        let first = !std::mem::replace(has_begun, true);
        self.tell(lease, KeepResidentRequest { lease_id, target, context, ttl, first }, TTL / 2).await.map(|()| true)
    }

    async fn tell(&self, lease: &Lease, request: KeepResidentRequest, patience: Duration) -> Result<()> {
        let mut supervisor = self.peers.supervisor(&lease.tenant, lease.capability.id());
        match supervisor.keep_resident(patient(request, patience)).await?.get_ref().known {
            true => Ok(()),
            false => {
                Err(fail(Reason::CapabilityUnavailable, "its supervisor has stopped, or another has taken its place"))
            }
        }
    }
}
