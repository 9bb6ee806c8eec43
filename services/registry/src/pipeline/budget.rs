//! A call is charged just before it runs, and gets its credits back if it then does not.

use std::sync::Arc;

use super::{Admitted, dispatch::Release, quota::Taken};
use crate::{Result, audit::Uncounted, usage::Charge};

impl Admitted<'_> {
    pub(super) fn is_billed(&self) -> bool {
        self.gate.entry.policy.is_billed && self.call.terms.heeds_policy
    }

    pub(super) fn new_charge(&self) -> Arc<Charge> {
        let (Self { call, gate, tool, .. }, policy) = (self, &self.gate.entry.policy);
        let (names, credits) = ([gate.entry.id(), &tool.server_name], policy.cost(gate.entry, tool));
        Arc::new(Charge::new(policy, &call.session.spender(), call.id, names, credits, self.lifetime()))
    }

    /// Takes both or neither. The quota's refusal wins.
    pub(super) async fn reserve_quota_and_credits(&self) -> Result<Taken> {
        match self.reserve_quota().await {
            Ok(taken) if self.is_billed() => Box::pin(self.charge_credits(taken)).await,
            Ok(taken) => Ok(taken),
            Err(refusal) => {
                Box::pin(self.undo_upfront()).await;
                Err(refusal)
            }
        }
    }

    async fn charge_credits(&self, taken: Taken) -> Result<Taken> {
        let (charge, verdict) = self.notes.lock().upfront.credits.take().unzip();
        let charge = charge.unwrap_or_else(|| self.new_charge());
        match self.call.pipeline.sessions.usage.charge_call(&charge, verdict).await {
            Ok(used) => self.notes.lock().charged = Some((charge, used)),
            Err(refusal) => {
                self.settle_quota(taken, true, Release::Now).await;
                return Err(refusal);
            }
        }
        Ok(taken)
    }

    pub(super) async fn settle_budgets(&self, has_run: bool) {
        let (usage, charged) = (&self.call.pipeline.sessions.usage, self.notes.lock().charged.take());
        match &charged {
            Some((charge, used)) if has_run => Box::pin(usage.announce_thresholds(charge, used)).await,
            Some((charge, _)) => Box::pin(usage.refund(charge)).await,
            None => {}
        }
        let mut notes = self.notes.lock();
        notes.has_run = has_run;
        match charged.filter(|_| has_run) {
            Some((charge, _)) => notes.credits = Some(charge.credits),
            None if has_run => {
                notes.uncounted =
                    Some(Uncounted { owner: self.call.session.owner, credits: self.call.terms.heeds_policy.into() });
            }
            None => {}
        }
    }
}
