//! Bringing servers in, and the files that describe them.

mod adding;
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
mod trials;
