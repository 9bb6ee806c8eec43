//! A request for units in the form that the SQL functions of a capability's schema take.

use std::{collections::BTreeMap, time::Duration};

use capmesh_platform::{error::invalid, identity::Scope, time::duration};
use capmesh_proto::store::v1::{Meter, TakeUnitsRequest, meter::Counts};
use serde::Serialize;
use tonic::Status;

const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

/// What one count is of. The order of the fields is the order in which tallies are locked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Counted {
    pub tenant: Scope,
    pub quota: String,
    pub subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    /// In seconds since 1970.
    pub ends: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    collection: Option<String>,
}

/// A request for units that has been checked.
pub struct Take {
    pub tenant: Scope,
    pub call_id: String,
    pub ttl: Duration,
    pub demands: Vec<Demand>,
}

pub struct Demand {
    pub meter: Counted,
    pub limit: Option<i64>,
    /// The call takes one unit.
    pub consume: bool,
}

/// How a reservation names a tally that a refund goes to.
#[derive(Serialize)]
pub struct Charge<'a> {
    quota: &'a str,
    subject: &'a str,
    period: &'a str,
}

/// What a batch of calls wants of each meter, in the order in which those are locked.
#[derive(Serialize)]
pub struct Totals(pub Vec<Total>);

#[derive(Serialize)]
pub struct Total {
    #[serde(flatten)]
    pub meter: Counted,
    pub wanted: i64,
}

impl Counted {
    pub fn new(tenant: &Scope, Meter { quota, subject, counts }: Meter) -> Result<Self, Status> {
        let (period, ends, collection) = match counts.ok_or_else(|| invalid("a meter counts nothing"))? {
            Counts::Collection(collection) => (None, None, Some(collection)),
            Counts::Period(period) => (Some(period.name), period.ends_at.map(|end| end.seconds), None),
        };
        Ok(Self { tenant: tenant.clone(), quota, subject, period, ends, collection })
    }
}

impl Take {
    pub fn new(tenant: &Scope, request: TakeUnitsRequest) -> Result<Self, Status> {
        let (call_id, ttl, mut demands) = (request.call_id, duration("ttl", request.ttl)?, Vec::new());
        for demand in request.demands {
            if demand.consume && (call_id.is_empty() || ttl > MAX_TTL) {
                return Err(invalid("a reservation needs a call id, and lasts a day at most"));
            }
            let meter = Counted::new(tenant, demand.meter.unwrap_or_default())?;
            demands.push(Demand { meter, limit: demand.limit, consume: demand.consume });
        }
        Ok(Self { tenant: tenant.clone(), call_id, ttl, demands })
    }

    pub fn only_reads(&self) -> bool {
        self.consumed().next().is_none()
    }

    pub fn takes_hold(&self) -> bool {
        self.consumed().any(|meter| meter.collection.is_some())
    }

    pub fn charges(&self) -> Vec<Charge<'_>> {
        self.consumed()
            .filter_map(|it| Some(Charge { quota: &it.quota, subject: &it.subject, period: it.period.as_ref()? }))
            .collect()
    }

    fn consumed(&self) -> impl Iterator<Item = &Counted> {
        self.demands.iter().filter(|demand| demand.consume).map(|demand| &demand.meter)
    }
}

impl Totals {
    pub fn of<'a>(calls: impl IntoIterator<Item = &'a Take>) -> Self {
        let mut totals = BTreeMap::<_, i64>::new();
        for demand in calls.into_iter().flat_map(|call| &call.demands) {
            *totals.entry(&demand.meter).or_default() += i64::from(demand.consume);
        }
        Self(totals.into_iter().map(|(meter, wanted)| Total { meter: meter.clone(), wanted }).collect())
    }

    /// The index of the demand's meter.
    pub fn place(&self, demand: &Demand) -> usize {
        self.0.partition_point(|total| total.meter < demand.meter)
    }
}
