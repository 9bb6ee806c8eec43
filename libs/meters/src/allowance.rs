//! A declared quota as it applies to one caller: whose count it is, up to where, and how much is used.

use capmesh_manifest::{Meter, Quota, QuotaScope, Window};
use capmesh_platform::{
    capability::Declared,
    error::internal,
    time::{bounds, timestamp},
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    store::v1::{self as store, Period, meter::Counts},
};
use chrono::{DateTime, Utc};
use tonic::Status;

pub struct Allowance<'a> {
    pub quota: &'a Quota,
    /// Empty for the whole tenant. `None` where the quota is per subject and there is none, so nothing is counted.
    pub subject: Option<&'a str>,
    pub limit: Option<i64>,
}

impl Allowance<'_> {
    pub fn meter(&self, now: DateTime<Utc>) -> Option<store::Meter> {
        let counts = match &self.quota.meter {
            Meter::Rows { collection, .. } => Counts::Collection(collection.clone()),
            Meter::Calls { window } => Counts::Period(period(*window, now)),
        };
        Some(store::Meter { quota: self.quota.name.clone(), subject: self.subject?.into(), counts: Some(counts) })
    }

    pub fn resets_at(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match self.quota.meter {
            Meter::Calls { window: Some(window) } => Some(bounds(window, now).1),
            _ => None,
        }
    }
}

/// In the manifest's order, with the limits that the call has.
pub fn known<'a>(declared: &'a Declared, call: &'a CallContext) -> Vec<Allowance<'a>> {
    let allowances = declared.manifest.quotas.iter().map(|quota| {
        let subject = match quota.scope {
            QuotaScope::Tenant => Some(""),
            QuotaScope::Subject => Some(call.subject.as_str()).filter(|subject| !subject.is_empty()),
        };
        let limit = call.limits.iter().find(|limit| limit.name == quota.name);
        Allowance { quota, subject, limit: subject.and(limit).map(|limit| limit.limit) }
    });
    allowances.collect()
}

/// Of those that count anything.
pub fn meters(allowances: &[Allowance], now: DateTime<Utc>) -> Vec<store::Meter> {
    allowances.iter().filter_map(|allowance| allowance.meter(now)).collect()
}

/// `used` has a number for each of the [`meters`].
pub fn states(allowances: &[Allowance], used: Vec<i64>, now: DateTime<Utc>) -> Result<Vec<QuotaState>, Status> {
    let mut counts = used.into_iter();
    let state = |allowance: &Allowance| {
        let used = match allowance.subject {
            Some(_) => counts.next().ok_or_else(|| internal("the store left out a meter"))?,
            None => 0,
        };
        Ok(QuotaState {
            name: allowance.quota.name.clone(),
            limit: allowance.limit,
            // A limit can be lowered to below what is used.
            remaining: allowance.limit.map(|limit| (limit - used).max(0)),
            used,
            resets_at: allowance.resets_at(now).and_then(timestamp),
        })
    };
    allowances.iter().map(state).collect()
}

/// A window is named by both of its ends, so a day never shares a count with its first hour.
fn period(window: Option<Window>, now: DateTime<Utc>) -> Period {
    match window.map(|window| bounds(window, now)) {
        Some((start, end)) => {
            Period { name: format!("{}-{}", start.timestamp(), end.timestamp()), ends_at: timestamp(end) }
        }
        None => Period::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    #[test]
    fn windows_that_start_together_count_apart() {
        let now = at("2028-03-01T00:00:00Z");
        let windows = [None, Some(Window::Minute), Some(Window::Hour), Some(Window::Day), Some(Window::Month)];
        let names: std::collections::BTreeSet<_> = windows.map(|window| period(window, now).name).into();
        assert_eq!(names.len(), windows.len());
    }
}
