//! Which budgets hold for whom, and how much of each is used.

use capmesh_platform::{
    database::Sql,
    error::{Reason, fail_about},
    identity::Scope,
    time::{bounds, datetime, timestamp},
};
use capmesh_proto::common::v1::BudgetState;
use chrono::{DateTime, DurationRound, TimeDelta, Utc};

use super::Usage;
use crate::{
    Result,
    catalogue::policy::{Budget, BudgetScope, Policy},
};

/// A conversation's count that has no window is kept for so long after its last use.
const CONVERSATION_LIFE: TimeDelta = TimeDelta::days(366);

pub struct Spender<'a> {
    pub tenant: &'a Scope,
    pub subject: &'a str,
    pub conversation_id: &'a str,
    pub owner: bool,
    pub is_anonymous: bool,
}

/// One spender's count of one budget, in the present window.
#[derive(Clone)]
pub(super) struct Meter {
    pub key: String,
    pub budget: Budget,
    /// The subject or the conversation, where each has a count of its own.
    pub whose: String,
    pub resets_at: Option<DateTime<Utc>>,
    pub expires_at: Option<DateTime<Utc>>,
}

impl Spender<'_> {
    /// Sorted, which is the order in which they are locked.
    pub(super) fn meters(&self, policy: &Policy, now: DateTime<Utc>) -> Vec<Meter> {
        let meter = |budget: &Budget| {
            let whose = match budget.scope {
                BudgetScope::Tenant => "",
                BudgetScope::Anonymous => self.is_anonymous.then_some("")?,
                BudgetScope::Subject => Some(self.subject).filter(|subject| !subject.is_empty())?,
                BudgetScope::Conversation => Some(self.conversation_id).filter(|id| !id.is_empty())?,
            };
            let window = budget.window.map(|window| bounds(window, now));
            let (start, end) = window.map_or((0, 0), |(start, end)| (start.timestamp(), end.timestamp()));
            let resets_at = window.map(|(_, end)| end);
            // By the day, so that few updates touch the index.
            let unused = || (now + CONVERSATION_LIFE).duration_trunc(TimeDelta::days(1)).ok();
            Some(Meter {
                key: format!("{} {} {start}-{end} {whose}", budget.name, budget.scope.name()),
                budget: budget.clone(),
                whose: whose.into(),
                resets_at,
                expires_at: resets_at.or_else(|| unused().filter(|_| budget.scope == BudgetScope::Conversation)),
            })
        };
        let mut meters = Vec::from_iter(policy.budgets.iter().filter_map(meter));
        meters.sort_by(|one, other| one.key.cmp(&other.key));
        meters
    }
}

pub(super) fn states(meters: &[Meter], used: &[i64]) -> Vec<BudgetState> {
    let state = |(Meter { budget, resets_at, .. }, &used): (&Meter, &i64)| BudgetState {
        name: budget.name.clone(),
        scope: budget.scope.name().into(),
        credits: budget.credits,
        used,
        remaining: (budget.credits - used).max(0),
        resets_at: resets_at.and_then(timestamp),
    };
    meters.iter().zip(used).map(state).collect()
}

/// Refuses credits that do not fit in one of the budgets.
pub fn check_room(budgets: &[BudgetState], wanted: i64) -> Result<()> {
    let Some(BudgetState { name, credits, remaining, resets_at, .. }) = budgets.iter().find(|it| it.remaining < wanted)
    else {
        return Ok(());
    };
    let reset = resets_at.map(datetime).transpose()?.map(|time| format!("; it resets at {time}")).unwrap_or_default();
    let message =
        format!("the budget `{name}` has {remaining} of {credits} credits left, and this costs {wanted}{reset}");
    Err(fail_about(Reason::QuotaExhausted, message, "budget", name))
}

impl Usage {
    pub async fn budgets(&self, policy: &Policy, spender: &Spender<'_>) -> Result<Vec<BudgetState>> {
        let meters = spender.meters(policy, Utc::now());
        if meters.is_empty() {
            return Ok(Vec::new());
        }
        let read = sqlx::query_scalar(
            "SELECT coalesce((SELECT used FROM budget_tallies WHERE tenant = $1 AND meter = key), 0)
             FROM unnest($2::text[]) WITH ORDINALITY wanted (key, place) ORDER BY place",
        );
        let keys = Vec::from_iter(meters.iter().map(|meter| &meter.key));
        Ok(states(&meters, &read.all(&self.pool, (spender.tenant, keys)).await?))
    }
}
