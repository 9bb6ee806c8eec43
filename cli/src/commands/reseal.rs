//! `capmesh reseal`: encrypts every stored secret again, with the first encryption key.

use anyhow::ensure;
use capmesh_platform::{client, tenant_data::patient};
use capmesh_proto::{
    common::v1::ResealReport,
    registry::v1::{ResealRequest, upkeep_service_client::UpkeepServiceClient},
};

use crate::{
    client::Connection,
    output::{self, Format},
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if a secret opens with none of the keys.")]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { format, connection }: Args) -> anyhow::Result<()> {
    let mut upkeep = client!(UpkeepServiceClient, connection.registry()?);
    let response = upkeep.reseal(patient(ResealRequest {})).await?.into_inner();
    if format.json {
        output::json(&response)?;
    } else {
        let row = |report: &ResealReport| {
            let [resealed, current, unreadable] =
                [report.resealed, report.current, report.unreadable].map(|count| count.to_string());
            [report.kind.clone(), report.key_fingerprint.clone(), resealed, current, unreadable]
        };
        output::table(["SECRETS", "KEY", "RESEALED", "CURRENT", "UNREADABLE"], response.reports.iter().map(row))?;
    }
    let unreadable: u64 = response.reports.iter().map(|report| report.unreadable).sum();
    ensure!(unreadable == 0, "{unreadable} secrets open with none of the keys: list their key again, or set them anew");
    Ok(())
}
