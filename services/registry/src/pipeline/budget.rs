//! A call is charged just before it runs, and gets its credits back if it then does not.

use std::sync::Arc;

use super::{
    Admitted,
    dispatch::Release,
    quota::{Taken, counts_rows},
};
use crate::{Result, audit::Uncounted, usage::Charge};

impl Admitted<'_> {
    /// Takes both or neither. The quota's refusal wins.
    pub(super) async fn reserve_quota_and_credits(&self) -> Result<Taken> {
        match self.gate.entry.policy.is_billed && self.call.terms.heeds_policy {
            true => Box::pin(self.reserve_both()).await,
            false => self.reserve_quota().await,
        }
    }

    async fn reserve_both(&self) -> Result<Taken> {
        let (Self { call, gate, tool, .. }, policy) = (self, &self.gate.entry.policy);
        let (names, credits) = ([gate.entry.id(), &tool.server_name], policy.cost(gate.entry, tool));
        let charge = Arc::new(Charge::new(policy, &call.session.spender(), call.id, names, credits, self.lifetime()));
        let (usage, quotas) = (&call.pipeline.sessions.usage, &gate.entry.manifest().quotas);
        // The two commits overlap, unless the call may have to wait for a hold.
        let may_overlap = !quotas.is_empty() && !quotas.iter().any(counts_rows);
        let early = async { if may_overlap { usage.charge_early(&charge).await } else { Ok(None) } };
        let (taken, early) = tokio::join!(self.reserve_quota(), early);
        if taken.is_err() && !matches!(early, Ok(None)) {
            usage.refund(&charge).await;
        }
        let taken = taken?;
        let charged = match early {
            Ok(Some(used)) => Ok(used),
            _ => usage.charge_call(&charge).await,
        };
        match charged {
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
