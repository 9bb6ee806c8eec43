//! One call's request for units, and what the store is to count for it.

use capmesh_manifest::Meter;
use capmesh_platform::{capability::Declared, error::invalid};
use capmesh_proto::{
    common::v1::CallContext,
    quota::v1::ReserveRequest,
    store::v1::{Demand, TakeUnitsRequest},
};
use chrono::{DateTime, Utc};
use tonic::Status;

use crate::allowance::{self, Allowance};

pub struct Reservation<'a> {
    pub declared: &'a Declared,
    pub request: &'a ReserveRequest,
    pub call: &'a CallContext,
    pub allowances: Vec<Allowance<'a>>,
}

impl<'a> Reservation<'a> {
    /// For a call that shares a batch, and so cannot wait for its limits to be read.
    pub fn with_known_limits(declared: &'a Declared, request: &'a ReserveRequest) -> Result<Self, Status> {
        let call = Some(context_of(request)?).filter(|call| call.limits_known);
        let call = call.ok_or_else(|| invalid("a call that shares a batch must know its limits"))?;
        Ok(Self { declared, request, call, allowances: allowance::known(declared, call) })
    }

    /// Calls count also while unlimited, so that a limit set later in the window is right. Rows need no hold for that.
    pub fn takes(&self, allowance: &Allowance) -> bool {
        let counts = allowance.limit.is_some() || matches!(allowance.quota.meter, Meter::Calls { .. });
        counts && self.request.consume.contains(&allowance.quota.name)
    }

    /// The store's demands are for these, in this order. A listing hides a gated tool if any count cannot be read, also
    /// one without a limit, and the call must agree.
    pub fn counted(&self) -> impl Iterator<Item = &Allowance<'a>> {
        self.allowances.iter().filter(|allowance| allowance.subject.is_some())
    }

    pub fn for_the_store(&self, now: DateTime<Utc>) -> Result<TakeUnitsRequest, Status> {
        let gating = || self.request.consume.iter().chain(&self.request.require);
        let is_declared = |name: &String| self.allowances.iter().any(|allowance| allowance.quota.name == *name);
        if let Some(name) = gating().find(|name| !is_declared(name)) {
            return Err(invalid(format!("the manifest has no quota `{name}`")));
        }
        let demand = |each: &Allowance| Demand {
            meter: each.meter(now),
            limit: each.limit.filter(|_| gating().any(|name| *name == each.quota.name)),
            consume: self.takes(each),
        };
        Ok(TakeUnitsRequest {
            capability: None,
            tenant: self.call.tenant.clone(),
            call_id: self.call.call_id.clone(),
            demands: self.counted().map(demand).collect(),
            ttl: self.request.ttl,
        })
    }
}

pub fn context_of(request: &ReserveRequest) -> Result<&CallContext, Status> {
    request.context.as_ref().ok_or_else(|| invalid("the request has no context"))
}
