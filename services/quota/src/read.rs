//! Reads a caller's limits from config, and its counts from the store.

use capmesh_meters::allowance::{Allowance, known, meters, states};
use capmesh_platform::{
    capability::Declared,
    client,
    error::{Reason, fail, internal},
};
use capmesh_proto::{
    common::v1::{CallContext, QuotaState},
    config::v1::{ResolveRequest, settings_service_client::SettingsServiceClient},
    store::v1::{ReadMetersRequest, meter_service_client::MeterServiceClient},
};
use chrono::Utc;
use serde_json::Value;
use tonic::Status;

use crate::Quotas;

impl Quotas {
    /// As [`known`], with the limits from config where the call does not have them yet.
    pub async fn allowances<'a>(
        &self,
        declared: &'a Declared,
        call: &'a CallContext,
    ) -> Result<Vec<Allowance<'a>>, Status> {
        let mut allowances = known(declared, call);
        if call.limits_known || allowances.iter().all(|allowance| allowance.subject.is_none()) {
            return Ok(allowances);
        }
        let request = ResolveRequest { capability: declared.wire(), context: Some(call.clone()) };
        let settings = client!(SettingsServiceClient, self.mesh.config).resolve(request).await?.into_inner();
        let values: Value = serde_json::from_str(&settings.values_json).map_err(internal)?;
        for allowance in allowances.iter_mut().filter(|allowance| allowance.subject.is_some()) {
            let quota = allowance.quota;
            // The next value in line may be wider than the one that was meant, or no limit at all.
            if let Some(why) = settings.unfit.get(&quota.config_key) {
                return Err(fail(
                    Reason::CheckFailed,
                    format!("the quota `{}` has no usable limit: {why}", quota.name),
                ));
            }
            allowance.limit = quota.limit(&values[&quota.config_key]);
        }
        Ok(allowances)
    }

    pub async fn read(&self, declared: &Declared, call: &CallContext) -> Result<Vec<QuotaState>, Status> {
        let (allowances, now) = (self.allowances(declared, call).await?, Utc::now());
        let (meters, mut used) = (meters(&allowances, now), Vec::new());
        if !meters.is_empty() {
            let request = ReadMetersRequest { capability: declared.name(), tenant: call.tenant.clone(), meters };
            used = client!(MeterServiceClient, self.mesh.store).read_meters(request).await?.into_inner().used;
        }
        states(&allowances, used, now)
    }
}
