//! Exact quota: the limit comes from config, the count from the store.
//!
//! One count answers both "may I" and "how many are left". The store decides who gets a unit, so any number of
//! replicas agree; this service only keeps the callers that must wait in order.

mod grpc;
mod holds;
mod queue;
mod read;

use std::sync::Arc;

use capmesh_platform::{Mesh, Routes, route};
use capmesh_proto::quota::v1::{hold_service_server::HoldServiceServer, quota_service_server::QuotaServiceServer};

#[derive(Clone)]
struct Quotas {
    mesh: Mesh,
    queues: Arc<queue::Queues>,
}

pub fn build(mesh: &Mesh, routes: &mut Routes) {
    let quotas = Quotas { mesh: mesh.clone(), queues: Arc::default() };
    route!(routes, HoldServiceServer, quotas.clone());
    route!(routes, QuotaServiceServer, quotas);
}
