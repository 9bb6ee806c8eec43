//! One module for each command.

mod accept;
mod add;
mod apply;
mod approvals;
mod audience;
mod audit;
mod call;
mod capabilities;
mod check;
mod connections;
mod connectors;
mod console;
mod corpus;
mod demo;
mod doctor;
mod events;
mod explain;
mod health;
mod import;
mod install;
mod keys;
mod logs;
mod mcp;
mod new;
mod reload;
mod reseal;
mod restore;
mod serve;
mod skills;
mod tenants;
mod tools;
mod uninstall;
mod up;
mod usage;

use std::process::{ExitCode, Termination};

use tokio::runtime::Builder;

use crate::client::{Actions, Query};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    /// Run every service in one process
    Up(up::Args),
    /// Run one service
    #[command(subcommand)]
    Serve(serve::Service),
    /// List the tools that a session is shown, and those hidden from it
    Tools(tools::Args),
    /// Call a tool
    Call(call::Args),
    /// Show why a tool is exposed or hidden, and what the rules make of a call
    Explain(explain::Args),
    /// Offer a session's tools to an MCP client, over stdin and stdout
    Mcp(mcp::Args),
    /// Print a link that signs in to the console once
    Console(console::Args),
    /// Create, list, rotate and revoke keys
    Keys(Actions<keys::Action>),
    /// Show calls, refusals and admin changes, newest first
    Audit(audit::Args),
    /// Show how many calls ran and what they cost, as for a bill
    Usage(usage::Args),
    /// List, approve and deny the calls that wait for a person
    Approvals(Actions<approvals::Action>),
    /// Show published events, and list and retry their deliveries
    Events(events::Args),
    /// List the capabilities with their status, problems and drift
    Capabilities(capabilities::Args),
    /// Show what a capability's children wrote
    Logs(logs::Args),
    /// Check that this machine can run sandboxes and PostgreSQL
    Doctor(doctor::Args),
    /// Check that a running service is ready
    Health(health::Args),
    /// Check a capability's manifest and files
    Check(check::Args),
    /// Make a tenant's roles, subjects, settings, rules and budgets match a file
    Apply(apply::Args),
    /// Connect accounts with OAuth, and list and delete the connections
    Connections(Actions<connections::Action, connections::Whose>),
    /// List, test and delete a tenant's connectors, and show its outbox and token usage
    Connectors(Actions<connectors::Action, connectors::TenantProviders>),
    /// Import, list and delete a tenant's notes
    Corpus(Actions<corpus::Action, connectors::TenantProviders>),
    /// Install, list, remove and search for a tenant's skills
    Skills(skills::Args),
    /// Add an MCP server from npm, PyPI, Git, an image, the MCP registry or its URL, or an OpenAPI document
    Add(add::Args),
    /// Add the MCP servers of another client's configuration, or of a server.json
    Import(import::Args),
    /// Start a capability of your own
    New(new::Args),
    /// Install or upgrade a tenant's own capability
    Install(install::Args),
    /// Delete a tenant's own capability
    Uninstall(uninstall::Args),
    /// Read the capabilities directory again
    #[command(
        after_help = "Exits with 1 if any capability has a problem. A bad new version leaves the old one serving."
    )]
    Reload(Query),
    /// Show how a server has changed its tools, and release them
    Accept(accept::Args),
    /// Export or purge all of a tenant's data
    Tenants(Actions<tenants::Action>),
    /// Encrypt every stored secret again, with the first encryption key
    #[command(after_help = "Exits with 1 if a secret opens with none of the keys.")]
    Reseal(Query),
    /// Fill a new state directory's PostgreSQL from a dump
    Restore(restore::Args),
    /// Take a tour of the built-in capabilities, on a temporary mesh
    Demo,
    /// Serve one built-in capability over MCP, as the supervisor does inside a sandbox
    #[command(hide = true)]
    Builtin { id: String },
    /// Serve an OpenAPI document over MCP, as the supervisor does inside a sandbox
    #[command(hide = true)]
    OpenapiServer,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Up(args) => block_on(up::run(args)),
            Self::Serve(service) => block_on(serve::run(service)),
            Self::Tools(args) => block_on(tools::run(args)),
            Self::Call(args) => block_on(call::run(args)),
            Self::Explain(args) => block_on(explain::run(args)),
            Self::Mcp(args) => block_on(mcp::run(args)),
            Self::Console(args) => block_on(console::run(args)),
            Self::Keys(args) => block_on(keys::run(args)),
            Self::Audit(args) => block_on(audit::run(args)),
            Self::Usage(args) => block_on(usage::run(args)),
            Self::Approvals(args) => block_on(approvals::run(args)),
            Self::Events(args) => block_on(events::run(args)),
            Self::Capabilities(args) => block_on(capabilities::run(args)),
            Self::Logs(args) => block_on(logs::run(args)),
            Self::Doctor(args) => block_on(doctor::run(args)),
            Self::Health(args) => block_on(health::run(args)),
            Self::Check(args) => check::run(args),
            Self::Apply(args) => block_on(apply::run(args)),
            Self::Connections(args) => block_on(connections::run(args)),
            Self::Connectors(args) => block_on(connectors::run(args)),
            Self::Corpus(args) => block_on(corpus::run(args)),
            Self::Skills(args) => block_on(skills::run(args)),
            Self::Add(args) => block_on(add::run(args)),
            Self::Import(args) => block_on(import::run(args)),
            Self::Install(args) => block_on(install::run(args)),
            Self::Uninstall(args) => block_on(uninstall::run(args)),
            Self::Reload(args) => block_on(reload::run(args)),
            Self::Accept(args) => block_on(accept::run(args)),
            Self::New(args) => new::run(args).map(Termination::report),
            Self::Tenants(args) => block_on(tenants::run(args)),
            Self::Reseal(args) => block_on(reseal::run(args)),
            Self::Restore(args) => block_on(restore::run(args)),
            Self::Demo => block_on(demo::run()),
            Self::Builtin { id } => crate::builtins::run(&id).map(Termination::report),
            Self::OpenapiServer => Ok(capmesh_openapi_server::server()?.run()?.report()),
        }
    }
}

/// Runs a command that gives `()` or its own exit code. The command itself stays on the main thread.
fn block_on<T: Termination>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<ExitCode> {
    let runtime =
        Builder::new_multi_thread().on_thread_start(capmesh_platform::time_slice::reset).enable_all().build()?;
    let result = runtime.block_on(command);
    // A blocking task that is still hashing or reading must not hold up the exit.
    runtime.shutdown_background();
    result.map(Termination::report)
}
