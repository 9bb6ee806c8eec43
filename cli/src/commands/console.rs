//! `capmesh console`: a link that signs in to the console once.

use anyhow::Context;
use capmesh_proto::registry::v1::CreateSignInCodeRequest;
use url::Url;

use crate::{client::Connection, output};

#[derive(clap::Args)]
#[command(after_help = "The link works once, within 15 minutes, and gives its tab this command's key for 12 hours.")]
pub struct Args {
    /// Where the browser reaches the gateway [default: that of the `capmesh up --http` in the state directory]
    #[arg(long, env = "CAPMESH_PUBLIC_URL", value_name = "URL", value_parser = capmesh_gateway::origin)]
    public_url: Option<Url>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { public_url, connection }: Args) -> anyhow::Result<()> {
    let mut access = connection.access()?;
    let origin = match (public_url, connection.local_state()?) {
        (Some(url), _) => url.origin().ascii_serialization(),
        (None, Some(state)) => state.url()?.context("this mesh serves no HTTP: start it with --http")?,
        (None, None) => anyhow::bail!("say where the gateway is, with --public-url"),
    };
    let code = access.create_sign_in_code(CreateSignInCodeRequest {}).await?.into_inner().code;
    // A browser sends the fragment to nobody, so the code reaches no proxy's log.
    Ok(output::line(format!("{origin}/console/#code={code}"))?)
}
