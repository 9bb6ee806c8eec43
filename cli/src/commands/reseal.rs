//! `capmesh reseal`: encrypts every stored secret again, with the first encryption key.

use anyhow::ensure;
use capmesh_platform::{client, tenant_data::patient};
use capmesh_proto::{
    common::v1::ResealReport,
    registry::v1::{ResealRequest, upkeep_service_client::UpkeepServiceClient},
};

use crate::{client::Query, output};

pub async fn run(Query { format, connection }: Query) -> anyhow::Result<()> {
    let mut upkeep = client!(UpkeepServiceClient, connection.registry()?);
    let response = upkeep.reseal(patient(ResealRequest {})).await?.into_inner();
    let unreadable: u64 = response.reports.iter().map(|report| report.unreadable).sum();
    let row = |ResealReport { kind, key_fingerprint, resealed, current, unreadable }| {
        [kind, key_fingerprint, resealed.to_string(), current.to_string(), unreadable.to_string()]
    };
    let header = ["SECRETS", "KEY", "RESEALED", "CURRENT", "UNREADABLE"];
    format.print(response, |response| output::table(header, response.reports.into_iter().map(row)))?;
    ensure!(unreadable == 0, "{unreadable} secrets open with none of the keys: list their key again, or set them anew");
    Ok(())
}
