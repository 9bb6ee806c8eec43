//! Declared settings at tenant, role and subject scope.
//!
//! The manifest is the only home of defaults and validation. This service has no tables: values live in the
//! capability's own schema, through the store, and secrets are encrypted before they get there.

mod holder;
mod internal;
mod public;
mod resolve;
mod rows;
mod secrets;
mod upkeep;
mod write;

use capmesh_platform::{Mesh, Routes, cipher::Cipher, route};
use capmesh_proto::config::v1::{
    config_service_server::ConfigServiceServer, settings_service_server::SettingsServiceServer,
    upkeep_service_server::UpkeepServiceServer,
};

#[derive(Clone)]
struct Config {
    mesh: Mesh,
    cipher: Cipher,
}

pub fn build(mesh: &Mesh, cipher: Cipher, routes: &mut Routes) {
    let config = Config { mesh: mesh.clone(), cipher };
    route!(routes, SettingsServiceServer, config.clone());
    route!(routes, UpkeepServiceServer, config.clone());
    route!(routes, ConfigServiceServer, config);
}
