//! The REST routes.

mod calls;
mod files;
mod tools;

use std::{str::FromStr, sync::Arc};

use axum::{
    Router,
    http::Uri,
    routing::{get, post},
};
use capmesh_platform::error::invalid;

use crate::{Gateway, Result};

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/api/plugins/{capability}/capabilities/{tool}", post(calls::call))
        .route("/api/tools", get(tools::list))
        .route("/api/tools/{tool}", post(calls::call))
        .route("/api/calls/{id}", get(calls::get).delete(calls::cancel))
        .route("/api/files", get(files::list))
        .route("/api/files/{*name}", get(files::get).put(files::put).delete(files::delete))
        .route("/api/results/{id}", get(files::get_result))
}

/// `T` is text or a whole number.
fn parameter<T: FromStr>(uri: &Uri, name: &str) -> Result<Option<T>> {
    let mut given = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let value = given.find(|(key, _)| key == name).map(|(_, value)| value.parse());
    value.transpose().map_err(|_| invalid(format!("the parameter `{name}` must be a whole number")))
}
