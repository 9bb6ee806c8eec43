//! `capmesh add`: a server from a package, a repository, an image, a registry or its URL, or an OpenAPI document.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use url::Url;

use super::import::server_json::{self, Choices};
use crate::{
    adding::{
        Container, Destination, Draft, Package, Reach, Server, Spec, mcp_registry, remote, requirements, short_name,
    },
    output,
    process::Signals,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  capmesh add npm:@modelcontextprotocol/server-memory
  capmesh add pypi:mcp-server-git --mount /srv/repo -- --repository /srv/repo
  capmesh add github:team/notes-mcp#v1.2.0
  capmesh add oci:ghcr.io/github/github-mcp-server --secret GITHUB_PERSONAL_ACCESS_TOKEN --egress api.github.com
  capmesh add registry:io.github.upstash/context7
  capmesh add https://mcp.linear.app/mcp
  capmesh add openapi:shop.yaml --url https://shop.example/api")]
pub struct Args {
    /// npm:PACKAGE[@VERSION], pypi:PACKAGE[==VERSION], a Git repository, oci:IMAGE, registry:NAME[@VERSION], a remote
    /// server's URL or openapi:FILE. What is installed stays until --replace
    #[arg(value_name = "SOURCE")]
    source: String,
    /// Arguments for the server. One that holds a key becomes a secret
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<String>,
    /// The capability's id [default: from the package's or the file's name]
    #[arg(long)]
    id: Option<String>,
    /// Which of the package's programs to run, if it has several. For an image: another entrypoint
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Another package to install beside it, such as 'mcp<2' to pin a dependency; may be repeated
    #[arg(long, value_name = "PACKAGE")]
    with: Vec<String>,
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
    /// For registry: which of the server's ways to take [default: the first of these that works]
    #[arg(long, value_parser = server_json::WAYS)]
    via: Option<String>,
    /// For registry: where to look the name up
    #[arg(long, env = "CAPMESH_MCP_REGISTRY", value_name = "URL", default_value = mcp_registry::OFFICIAL)]
    mcp_registry: Url,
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

pub async fn run(args: Args) -> anyhow::Result<()> {
    // This and the source are checked here and not by clap, which would print a value that may hold a token.
    ensure!(
        args.secret.iter().all(|name| !name.contains('=')),
        "--secret takes only a name; set its value afterwards, with `capmesh apply`"
    );
    ensure!(
        args.env.iter().all(|(name, _)| !args.secret.contains(name)),
        "--env and --secret name the same variable; keep one"
    );
    let (kind, rest) = args.source.split_once(':').unwrap_or_default();
    ensure!(kind == "openapi" || !args.oauth, "--oauth is for openapi:");
    ensure!(
        kind == "openapi" || args.url.is_none() && args.operation.is_empty(),
        "--url and --operation are for openapi:"
    );
    ensure!(kind == "registry" || args.via.is_none(), "--via is for registry:");
    let mut draft = match (kind, Package::parse(&args.source)) {
        (_, Some(package)) => args.process(Server::package(package, None))?,
        ("oci", _) => args.process(Server::Container(Container::new(rest.trim_start_matches("//").parse()?)))?,
        ("registry", _) => args.published(rest).await?,
        ("http" | "https", _) => args.remote()?,
        ("openapi", _) => args.openapi(rest)?,
        _ => anyhow::bail!(
            "write npm:PACKAGE[@VERSION], pypi:PACKAGE[==VERSION], git+URL[@REVISION], oci:IMAGE, registry:NAME, \
                 https://SERVER or openapi:FILE"
        ),
    };
    args.adjust(&mut draft)?;
    draft.remarks.iter().for_each(|remark| output::note(format!("{}: {remark}", draft.recipe.id)));
    args.destination.check_keeper().await?;
    remote::find_oauth(&mut draft.recipe, None).await.context("cannot ask the server")?;
    Signals::listen()?.interrupt(draft.add(&args.destination)).await
}

impl Args {
    fn runs_a_program(&self) -> bool {
        let chooses = self.bin.is_some() || self.runtime.is_some() || !self.with.is_empty();
        chooses || !self.arguments.is_empty() || self.reach.needs_sandbox()
    }

    fn process(&self, server: Server) -> anyhow::Result<Draft> {
        let mut draft = Draft::new(short_name(server.name().unwrap_or_default()), server, self.reach.clone());
        draft.arguments(&self.arguments, false)?;
        Ok(draft)
    }

    async fn published(&self, name: &str) -> anyhow::Result<Draft> {
        let answer = mcp_registry::fetch(&self.mcp_registry, name).await?;
        let (values, secrets) = (self.env.iter().cloned().collect(), self.secret.clone());
        let choices = Choices { via: self.via.clone(), values, secrets, arguments: self.arguments.clone() };
        let mut draft =
            server_json::read(&answer, &choices, &self.reach).with_context(|| format!("cannot add {name}"))?;
        if let Server::Remote { url, .. } = &draft.recipe.server {
            ensure!(
                !self.runs_a_program() && !self.reach.files,
                "{name} is a remote server, which has no sandbox; choose a package with --via"
            );
            mcp_registry::check_remote(&self.mcp_registry, &url.parse()?).await?;
        }
        // Unlike `import`, this is one server, so every mount is meant for it.
        draft.recipe.reach.mount.clone_from(&self.reach.mount);
        Ok(draft)
    }

    fn remote(&self) -> anyhow::Result<Draft> {
        ensure!(
            !self.runs_a_program() && !self.reach.files && self.env.is_empty(),
            "a remote server runs elsewhere; it takes --id, --acl, --timeout and --secret"
        );
        let name = remote::short_name(&self.source.parse().context("this is no URL")?);
        Ok(Draft::remote(name, &self.source, self.reach.clone()).0)
    }

    fn openapi(&self, file: &str) -> anyhow::Result<Draft> {
        ensure!(!file.contains("://"), "openapi: takes a file; save the document first");
        ensure!(
            !self.runs_a_program() && self.env.is_empty(),
            "openapi: runs no program of yours and reaches only its API; it takes --url, --operation, --secret and --files"
        );
        let path = Path::new(file);
        let spec = Spec::read(path, self.url.clone(), self.operation.clone(), &self.secret, self.oauth)?;
        let secrets = spec.secrets.clone();
        let mut draft = Draft::new(spec.short_name(path), Server::OpenApi(spec), self.reach.clone());
        draft.recipe.secrets = secrets;
        Ok(draft)
    }

    /// Applies the flags that mean the same whichever source has led to the server.
    fn adjust(&self, draft: &mut Draft) -> anyhow::Result<()> {
        let recipe = &mut draft.recipe;
        recipe.id = self.id.clone().unwrap_or(recipe.id.clone());
        match &mut recipe.server {
            Server::Package { package, bin, runtime } => {
                for other in &self.with {
                    let found = requirements(package.registry, other);
                    package.with.extend(found.context("--with takes a package's name and version, such as 'mcp<2'")?);
                }
                (*bin, *runtime) = (self.bin.clone().or(bin.take()), self.runtime.clone().or(runtime.take()));
            }
            Server::Container(container) => {
                ensure!(self.with.is_empty() && self.runtime.is_none(), "an image takes neither --with nor --runtime");
                container.entrypoint = self.bin.clone().or(container.entrypoint.take());
            }
            Server::Remote { .. } => {
                self.secret.iter().for_each(|name| draft.declare(name));
                return Ok(());
            }
            Server::OpenApi(_) => return Ok(()),
        }
        let env: BTreeMap<_, _> = self.env.iter().cloned().collect();
        // A server.json has already taken them, as the answers to its inputs.
        if !self.source.starts_with("registry:") {
            draft.recipe.plain.extend(env.clone());
        }
        self.secret.iter().for_each(|name| draft.declare(name));
        draft.open_databases(&self.arguments, &env);
        Ok(())
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
