//! Declared settings at tenant, role and subject scope, and the accounts that are connected with OAuth.
//!
//! The manifest is the only home of defaults and validation. This service has no tables: values live in the
//! capability's own schema, through the store, and secrets are encrypted before they get there.

mod connections;
mod holder;
mod internal;
mod public;
mod resolve;
mod rows;
mod secrets;
mod upkeep;
mod write;

use std::sync::Arc;

use capmesh_platform::{Mesh, Routes, cipher::Cipher, netguard::NetGuard, route};
use capmesh_proto::config::v1::{
    authorization_service_server::AuthorizationServiceServer, config_service_server::ConfigServiceServer,
    connection_service_server::ConnectionServiceServer, settings_service_server::SettingsServiceServer,
    upkeep_service_server::UpkeepServiceServer,
};
use url::Url;

pub use crate::connections::Settings;

#[derive(Clone)]
struct Config {
    mesh: Mesh,
    cipher: Cipher,
    oauth: Arc<connections::OAuth>,
}

/// `gateway` is where browsers reach the gateway. Without it, nobody can sign in to an issuer.
pub fn build(
    settings: Settings,
    gateway: Option<Url>,
    mesh: &Mesh,
    cipher: Cipher,
    guard: NetGuard,
    routes: &mut Routes,
) {
    let config =
        Config { mesh: mesh.clone(), cipher, oauth: Arc::new(connections::OAuth::new(settings, gateway, guard)) };
    route!(routes, SettingsServiceServer, config.clone());
    route!(routes, AuthorizationServiceServer, config.clone());
    route!(routes, UpkeepServiceServer, config.clone());
    route!(routes, ConnectionServiceServer, config.clone());
    route!(routes, ConfigServiceServer, config);
}
