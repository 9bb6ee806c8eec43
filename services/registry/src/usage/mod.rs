//! What calls cost. A [`charge`] takes credits from [`budgets`], and the [`report`] tells what was used.
//!
//! The calls of a tenant with a plan, costs or budgets are counted before they run, in the statement that charges them.
//! Any other call is counted with its audit entry, which costs it no commit.

mod budgets;
mod charge;
mod report;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    batch::{Batches, SHARED, SHARED_LOCK_WAIT},
    pool::Pool,
    sweep::{self, Sweep},
};

pub use self::{
    budgets::{Spender, check_room},
    charge::{Charge, Verdict, push_charges},
};
use crate::{Base, events::Events};

const ROLL_UP_EVERY: Duration = Duration::from_secs(5);
/// In the order of the key, so that two replicas cannot deadlock. A purge removes its tenant's rows itself.
const ROLL_UP: &str = "
    WITH moved AS (
        DELETE FROM new_usage WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM new_usage WHERE tenant NOT IN (SELECT id FROM purges) LIMIT 20000 FOR UPDATE SKIP LOCKED
        )) RETURNING *
    )
    INSERT INTO usage AS old (tenant, by_subject, day, subject, capability, tool, calls, credits)
    SELECT tenant, grouping(subject) = 0, day, coalesce(subject, ''), capability, tool, sum(calls), sum(credits) FROM moved
    GROUP BY tenant, day, capability, tool, ROLLUP (subject) ORDER BY 1, 2, 3, 4, 5, 6
    ON CONFLICT (tenant, by_subject, day, subject, capability, tool)
    DO UPDATE SET calls = old.calls + excluded.calls, credits = old.credits + excluded.credits";

pub struct Usage {
    pool: Pool,
    events: Arc<Events>,
    /// All tenants' calls are charged together.
    charges: Arc<Batches<(), Arc<Charge>, Verdict>>,
    /// How long a backend's idempotency key is kept.
    pub key_life: Duration,
}

impl Usage {
    pub fn start(base: &Base, events: Arc<Events>, key_life: Duration) -> Arc<Self> {
        let (pool, shared) = (base.pool.clone(), base.pool.clone());
        let charges = Batches::new(SHARED, move |(), charges: Vec<Arc<Charge>>| {
            let pool = shared.clone();
            async move { charge::write(&pool, &charges, SHARED_LOCK_WAIT).await }
        });
        sweep::start(
            &base.lifecycle,
            pool.clone(),
            ROLL_UP_EVERY,
            vec![Sweep { sql: ROLL_UP.into(), age: Duration::ZERO }],
        );
        Arc::new(Self { pool, events, charges, key_life })
    }

    pub fn sweeps(retention: Duration) -> [Sweep; 3] {
        [
            Sweep::older_where(
                "usage",
                "day",
                retention + Duration::from_secs(86_400),
                "by_subject IN (false, true)",
                5000,
            ),
            Sweep::older("budget_tallies", "expires_at", Duration::from_secs(3600)),
            Sweep::older("credit_charges", "expires_at", Duration::ZERO),
        ]
    }
}
