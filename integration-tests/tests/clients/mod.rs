//! The command line, the gateway, the console, and the commands in the docs.

mod cli;
mod console;
mod demo;
pub mod gateway;
mod guides;
mod quickstart;
