//! `capmesh add`: a server from npm or PyPI, in one command.

use std::path::PathBuf;

use crate::{
    adding::{Destination, Package, Reach, Recipe, Server},
    process::Signals,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  capmesh add npm:@modelcontextprotocol/server-memory
  capmesh add pypi:mcp-server-git --mount /srv/repo -- --repository /srv/repo")]
pub struct Args {
    /// npm:PACKAGE[@VERSION] or pypi:PACKAGE[==VERSION]. The version that is installed stays until --replace
    #[arg(value_name = "PACKAGE", value_parser = Package::parse)]
    package: Package,
    /// Arguments for the server
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<String>,
    /// The capability's id [default: from the package's name]
    #[arg(long)]
    id: Option<String>,
    /// Which of the package's programs to run, if it has several
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// The node or python3 to run it with [default: the system's, else the one on PATH]
    #[arg(long, value_name = "PROGRAM")]
    runtime: Option<PathBuf>,
    /// A variable for the server, written into the manifest; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// A variable whose value each tenant or subject sets as a secret; may be repeated
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    destination: Destination,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Checked here and not by clap, which would print the value.
    anyhow::ensure!(
        args.secret.iter().all(|name| !name.contains('=')),
        "--secret takes only a name; set its value afterwards, with `capmesh apply`"
    );
    let recipe = Recipe {
        id: args.id.unwrap_or_else(|| args.package.short_name()),
        server: Server::Package { package: args.package, bin: args.bin, runtime: args.runtime, args: args.arguments },
        plain: args.env.into_iter().collect(),
        secrets: args.secret.into_iter().map(|name| (name, String::new())).collect(),
        reach: args.reach,
    };
    Signals::listen()?.interrupt(args.destination.add(&recipe)).await?;
    recipe.explain_secrets(recipe.secrets.keys(), args.destination.tenant.as_deref())
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
