//! `UpkeepService`: puts stored secrets under the first encryption key.

use capmesh_platform::{
    Reply,
    capability::CapabilityKey,
    client,
    error::{internal, invalid},
    identity::from_mesh,
};
use capmesh_proto::{
    config::v1::{upkeep_service_server::UpkeepService, *},
    store::v1::{
        ScanSettingRowsRequest, ScanSettingRowsResponse, SettingAddress, SettingRow, SwapSettingRowRequest,
        upkeep_service_client::UpkeepServiceClient,
    },
};
use tonic::{Request, Response};

use crate::{
    Config,
    rows::{Stored, Values},
};

#[tonic::async_trait]
impl UpkeepService for Config {
    async fn reseal(&self, request: Request<ResealRequest>) -> Reply<ResealResponse> {
        from_mesh(request)?;
        let (mut store, mut report) = (client!(UpkeepServiceClient, self.mesh.store), self.cipher.report("settings"));
        let mut rows = store.scan_setting_rows(ScanSettingRowsRequest { field: "secret".into() }).await?.into_inner();
        while let Some(ScanSettingRowsResponse { capability, row }) = rows.message().await? {
            let SettingRow { address, value_json: expected_json } = row.unwrap_or_default();
            let (of, at) = (CapabilityKey::from(&capability.clone().unwrap_or_default()), address.unwrap_or_default());
            let Ok(Stored::Secret(mut sealed)) = serde_json::from_str(&expected_json) else {
                report.unreadable += 1;
                continue;
            };
            if sealed.reseal(&self.cipher, &of, &at, &mut report) {
                let value_json = serde_json::to_string(&Stored::Secret(sealed)).map_err(internal)?;
                let row = Some(SettingRow { address: Some(at), value_json });
                // Counted even if somebody has set it meanwhile: only another run can tell under which key.
                store.swap_setting_row(SwapSettingRowRequest { capability, row, expected_json }).await?;
                report.resealed += 1;
            }
        }
        Ok(Response::new(ResealResponse { report: Some(report), connections: Some(self.reseal_connections().await?) }))
    }

    async fn reseal_session(&self, request: Request<ResealSessionRequest>) -> Reply<ResealSessionResponse> {
        let ResealSessionRequest { capability, tenant, subject, sealed } = from_mesh(request)?;
        let mut values: Values =
            serde_json::from_slice(&sealed).map_err(|_| invalid("`sealed` is not from SealSecrets"))?;
        let (of, mut report) = (CapabilityKey::from(&capability.unwrap_or_default()), self.cipher.report("sessions"));
        for (key, stored) in &mut values {
            let at = SettingAddress { tenant: tenant.clone(), scope: subject.clone(), key: key.clone() };
            if let Stored::Secret(sealed) = stored
                && sealed.reseal(&self.cipher, &of, &at, &mut report)
            {
                report.resealed += 1;
            }
        }
        let sealed = serde_json::to_vec(&values).map_err(internal)?;
        Ok(Response::new(ResealSessionResponse { sealed, report: Some(report) }))
    }
}
