//! `capmesh add`: a server from npm, PyPI or its URL, or an OpenAPI document, in one command.

use std::path::PathBuf;

use anyhow::Context;
use url::Url;

use crate::{
    adding::{Destination, Package, Reach, Recipe, Server, Spec, remote},
    process::Signals,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  capmesh add npm:@modelcontextprotocol/server-memory
  capmesh add pypi:mcp-server-git --mount /srv/repo -- --repository /srv/repo
  capmesh add https://mcp.linear.app/mcp
  capmesh add openapi:shop.yaml --url https://shop.example/api")]
pub struct Args {
    /// npm:PACKAGE[@VERSION], pypi:PACKAGE[==VERSION], a remote server's URL or openapi:FILE. What
    /// is installed stays until --replace
    #[arg(value_name = "SOURCE", value_parser = source)]
    source: Source,
    /// Arguments for the server
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<String>,
    /// The capability's id [default: from the package's or the file's name]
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
    /// A variable whose value each tenant or subject sets as a secret; may be repeated. For a URL: a header,
    /// in place of OAuth. For openapi: a header, or ?NAME for a query parameter [default: as the document says]
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// For openapi: get tokens with the document's OAuth flow, in place of a fixed secret
    #[arg(long, conflicts_with = "secret")]
    oauth: bool,
    /// For openapi: the address that the paths follow [default: the document's first server]
    #[arg(long)]
    url: Option<String>,
    /// For openapi: an operationId to make a tool of; may be repeated [default: all]
    #[arg(long, value_name = "ID")]
    operation: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Clone)]
enum Source {
    Package(Package),
    Remote(Url),
    OpenApi(PathBuf),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Checked here and not by clap, which would print the value.
    anyhow::ensure!(
        args.secret.iter().all(|name| !name.contains('=')),
        "--secret takes only a name; set its value afterwards, with `capmesh apply`"
    );
    anyhow::ensure!(!args.oauth || matches!(args.source, Source::OpenApi(_)), "--oauth is for openapi:");
    let Reach { egress, allow_net, mount, state, workspace, files, .. } = &args.reach;
    let runs = args.bin.is_some() || args.runtime.is_some() || args.arguments.len() + args.env.len() > 0;
    let reaches = *allow_net || *state || *workspace || egress.len() + mount.len() > 0;
    let (name, secrets, server) = match args.source {
        Source::Package(package) => {
            anyhow::ensure!(args.url.is_none() && args.operation.is_empty(), "--url and --operation are for openapi:");
            let secrets = args.secret.into_iter().map(|name| (name, String::new())).collect();
            let name = package.short_name();
            (name, secrets, Server::Package { package, bin: args.bin, runtime: args.runtime, args: args.arguments })
        }
        Source::Remote(url) => {
            let fits = !runs && !reaches && !files && args.url.is_none() && args.operation.is_empty();
            anyhow::ensure!(fits, "a remote server runs elsewhere; it takes --id, --acl and --secret");
            let oauth = args.secret.is_empty() && remote::uses_oauth(&url).await.context("cannot ask the server")?;
            let scheme = |name: &str| if name.eq_ignore_ascii_case("authorization") { "Bearer " } else { "" };
            let secrets = args.secret.iter().map(|name| (name.clone(), scheme(name).into())).collect();
            (remote::short_name(&url), secrets, Server::Remote { url: url.into(), oauth })
        }
        Source::OpenApi(path) => {
            anyhow::ensure!(
                !runs && !reaches,
                "openapi: runs no program of yours and reaches only its API; it takes --url, --operation, --secret and --files"
            );
            let spec = Spec::read(&path, args.url, args.operation, &args.secret, args.oauth)?;
            (spec.short_name(&path), spec.secrets.clone(), Server::OpenApi(spec))
        }
    };
    let plain = args.env.into_iter().collect();
    let recipe = Recipe { id: args.id.unwrap_or(name), server, plain, secrets, reach: args.reach };
    Signals::listen()?.interrupt(args.destination.add(&recipe)).await?;
    recipe.explain_secrets(recipe.secrets.keys(), args.destination.tenant.as_deref())
}

fn source(text: &str) -> Result<Source, String> {
    match text.strip_prefix("openapi:") {
        Some(url) if url.contains("://") => Err("openapi: takes a file; save the document first".into()),
        Some(file) => Ok(Source::OpenApi(file.into())),
        None if text.starts_with("https://") || text.starts_with("http://") => {
            text.parse().map(Source::Remote).map_err(|error| format!("this is no URL: {error}"))
        }
        None => Package::parse(text).map(Source::Package),
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
