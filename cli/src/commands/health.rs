//! `capmesh health`: one health check, for containers and scripts that have no gRPC client.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use capmesh_platform::{Link, patient, tls::Dial};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::{output, process};

const WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Needs no key. Exits with 1 unless the process answers SERVING within 5 seconds.")]
pub struct Args {
    /// Where the process serves gRPC
    #[arg(env = "CAPMESH_LISTEN", value_name = "ADDR", default_value = process::REGISTRY_ADDRESS)]
    address: String,
    /// Speak TLS, and trust this authority. ADDR must then be a name in the process's certificate
    #[arg(long, env = "CAPMESH_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub async fn run(Args { address, ca_file }: Args) -> anyhow::Result<()> {
    let way = ca_file.map_or(Ok(Dial::default()), |ca| Dial::secure(Some(&ca))).map_err(anyhow::Error::msg)?;
    let request = patient(HealthCheckRequest::default(), WAIT);
    let status = HealthClient::new(Link::over(&way, &address, "")?).check(request).await?.into_inner().status();
    ensure!(status == ServingStatus::Serving, "{address} is {}", status.as_str_name());
    Ok(output::line(status.as_str_name())?)
}
