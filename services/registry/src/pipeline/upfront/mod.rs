//! A call's idempotency key, quota and credits are written in one statement, so that it waits for one commit before it runs.
//!
//! Each step then finds its verdict in the call's notes. One that finds none, or an error, writes for itself.

mod units;
mod write;

use std::{mem, sync::Arc};

use capmesh_platform::{batch::Batches, capability::Declared, identity::Scope};
use capmesh_proto::{common::v1::QuotaState, quota::v1::ReserveRequest};
use uuid::Uuid;

pub use self::{units::refund_units, write::batches};
use super::{
    Admitted, Call,
    dispatch::Release,
    idempotency::{Claim, Key},
    quota::{Need, Rows, Taken},
};
use crate::{
    Result,
    usage::{self, Charge},
};

/// All tenants' calls are written together: in the lane of their capability if they need its quota, and else in one for all.
pub type Upfront = Batches<Option<Declared>, Wanted, Verdicts>;

pub struct Wanted {
    id: Uuid,
    tenant: Scope,
    claim: Option<Claim>,
    units: Option<ReserveRequest>,
    credits: Option<Arc<Charge>>,
}

/// `None` for what is left to its step. An error says that the batch has not answered: it may have had its effect, or may yet.
#[derive(Default)]
pub struct Verdicts {
    has_key: bool,
    pub(super) units: Option<Result<Vec<QuotaState>>>,
    pub(super) credits: Option<(Arc<Charge>, Result<usage::Verdict>)>,
}

impl Admitted<'_> {
    /// Says whether the call has got its key.
    pub(super) async fn write_upfront(&self, key: Option<&Key<'_>>, is_checked: bool) -> bool {
        let claim = key.and_then(Key::claim);
        let may_share = match key {
            // A key that is taken on its own may turn out to be known, so nothing is charged before that.
            Some(_) => claim.is_some(),
            None => self.is_billed(),
        };
        may_share && Box::pin(self.write_together(claim, is_checked && !self.needs_approval())).await
    }

    async fn write_together(&self, claim: Option<Claim>, will_run: bool) -> bool {
        let Call { pipeline, id, session, .. } = self.call;
        let need = if will_run { Some(self.quota_need().await) } else { None };
        // Credits come after quota, so they wait for any quota that needs a step of its own.
        let (units, credits) = match need {
            Some(Ok(need @ (None | Some(Need { rows: Rows::Uncounted, .. })))) => {
                (need.map(|need| need.request), self.is_billed().then(|| self.new_charge()))
            }
            _ => (None, None),
        };
        if claim.is_none() && units.is_none() {
            return false;
        }
        let (wants_units, charge) = (units.is_some(), credits.clone());
        let lane = wants_units.then(|| self.gate.entry.declared.clone());
        let wanted = Wanted { id: *id, tenant: session.tenant.clone(), claim, units, credits };
        let verdicts = pipeline.upfront.submit(lane, &session.tenant, wanted).await.unwrap_or_else(|cause| Verdicts {
            has_key: false,
            units: wants_units.then(|| Err(cause.clone())),
            credits: charge.map(|charge| (charge, Err(cause))),
        });
        let has_key = verdicts.has_key;
        self.notes.lock().upfront = verdicts;
        has_key
    }

    /// For a call that its key or its quota stops. A batch charges such a call nothing further, so any verdict that is left
    /// is of a batch in doubt.
    pub(super) async fn undo_upfront(&self) {
        let Verdicts { units, credits, .. } = mem::take(&mut self.notes.lock().upfront);
        if units.is_some() {
            self.settle_quota(Taken::Charges(None), true, Release::Now).await;
        }
        if let Some((charge, _)) = credits {
            self.call.pipeline.sessions.usage.refund(&charge).await;
        }
    }
}
