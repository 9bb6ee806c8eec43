//! Bringing servers in, and the files that describe them.

mod declarations;
pub mod files;
pub mod install;
mod leniency;
mod loading;
mod openapi;
mod openapi_requests;
mod pulling;
mod settings;
mod sources;
