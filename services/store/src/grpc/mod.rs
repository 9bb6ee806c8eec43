//! Parse, authorize, call, convert.

mod documents;
mod internal;
mod public;
mod tables;
mod upkeep;

use std::sync::Arc;

use capmesh_platform::{Mesh, Routes, capability::CapabilityKey, error::invalid, route};
use capmesh_proto::{
    common::v1::Capability,
    store::v1::{
        document_service_server::DocumentServiceServer, meter_service_server::MeterServiceServer,
        schema_service_server::SchemaServiceServer, sealed_row_service_server::SealedRowServiceServer,
        setting_row_service_server::SettingRowServiceServer, store_service_server::StoreServiceServer,
        table_service_server::TableServiceServer, upkeep_service_server::UpkeepServiceServer,
    },
};
use tonic::Status;

use crate::{partition::Store, tables::Tables};

#[derive(Clone)]
struct Api {
    store: Arc<Store>,
    tables: Arc<Tables>,
    mesh: Mesh,
}

pub fn add(store: Arc<Store>, tables: Arc<Tables>, mesh: &Mesh, routes: &mut Routes) {
    let api = Api { store, tables, mesh: mesh.clone() };
    route!(routes, SchemaServiceServer, api.clone());
    route!(routes, DocumentServiceServer, api.clone());
    route!(routes, MeterServiceServer, api.clone());
    route!(routes, SettingRowServiceServer, api.clone());
    route!(routes, SealedRowServiceServer, api.clone());
    route!(routes, TableServiceServer, api.clone());
    route!(routes, UpkeepServiceServer, api.clone());
    route!(routes, StoreServiceServer, api);
}

fn key(capability: &Option<Capability>) -> Result<CapabilityKey, Status> {
    capability.as_ref().map(CapabilityKey::from).ok_or_else(|| invalid("the request names no capability"))
}
