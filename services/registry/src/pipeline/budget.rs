//! A call is charged just before it runs, and gets its credits back if it then does not.

use std::sync::Arc;

use super::Admitted;
use crate::{Result, audit::Uncounted, usage::Charge};

impl Admitted<'_> {
    pub(super) async fn charge_budgets(&self) -> Result<()> {
        let (Self { call, gate, tool, .. }, policy) = (self, &self.gate.entry.policy);
        if !(policy.is_billed && call.terms.heeds_policy) {
            return Ok(());
        }
        let (names, credits) = ([gate.entry.id(), &tool.server_name], policy.cost(gate.entry, tool));
        let charge = Arc::new(Charge::new(policy, &call.session.spender(), call.id, names, credits, self.lifetime()));
        let used = Box::pin(call.pipeline.sessions.usage.charge_call(&charge)).await?;
        self.notes.lock().charged = Some((charge, used));
        Ok(())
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
