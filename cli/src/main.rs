//! The `capmesh` binary: its commands, and the wiring of the services.

mod adding;
mod builtins;
mod catalogue;
mod client;
mod commands;
mod input;
mod logging;
mod output;
mod postgres;
mod process;
mod state;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A host for MCP tools: sandboxed, with quota, settings and storage enforced
#[derive(Parser)]
#[command(name = "capmesh", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| output::report(&error))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_two_services_claim_the_same_flag() {
        Cli::command().debug_assert();
    }
}
