//! One module for each command.

mod demo;
mod serve;
mod up;

use std::process::{ExitCode, Termination};

use tokio::runtime::Builder;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    /// Run every service in one process
    Up(up::Args),
    /// Run one service
    #[command(subcommand)]
    Serve(serve::Service),
    /// Take a tour of the built-in capabilities, on a temporary mesh
    Demo,
    /// Serve one built-in capability over MCP, as the supervisor does inside a sandbox
    #[command(hide = true)]
    Builtin { id: String },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Up(args) => block_on(up::run(args)),
            Self::Serve(service) => block_on(serve::run(service)),
            Self::Demo => block_on(demo::run()),
            Self::Builtin { id } => crate::builtins::run(&id).map(Termination::report),
        }
    }
}

/// Runs a command that gives `()` or its own exit code. The command itself stays on the main thread.
fn block_on<T: Termination>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<ExitCode> {
    let runtime = Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A blocking task that is still hashing or reading must not hold up the exit.
    runtime.shutdown_background();
    result.map(Termination::report)
}
