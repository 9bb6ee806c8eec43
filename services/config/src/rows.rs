//! Values as the store keeps them.

use std::collections::BTreeMap;

use capmesh_platform::{capability::Declared, client, error::internal};
use capmesh_proto::store::v1::{ReadSettingRowsRequest, setting_row_service_client::SettingRowServiceClient};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tonic::Status;

use crate::{Config, holder::Holder, secrets::Sealed};

/// Tagged, so that an upgrade which changes a key's type never shows a secret, or takes plain text for one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Plain(Value),
    Secret(Sealed),
}

pub type Values = BTreeMap<String, Stored>;

/// By tenant and holder.
pub type Rows = BTreeMap<(String, Holder), Values>;

impl Config {
    /// No holders means all of them.
    pub async fn read(&self, declared: &Declared, tenants: &[&str], holders: &[Holder]) -> Result<Rows, Status> {
        let mut store = client!(SettingRowServiceClient, self.mesh.store);
        let (mut rows, mut after) = (Rows::new(), None);
        loop {
            let request = ReadSettingRowsRequest {
                capability: declared.wire(),
                tenants: tenants.iter().map(ToString::to_string).collect(),
                scopes: holders.iter().map(|holder| holder.0.clone()).collect(),
                after,
            };
            let page = store.read_setting_rows(request).await?.into_inner();
            for row in page.rows {
                let address = row.address.unwrap_or_default();
                let stored = serde_json::from_str(&row.value_json)
                    .map_err(|_| internal(format!("the stored setting {address:?} is unreadable")))?;
                rows.entry((address.tenant, Holder(address.scope))).or_default().insert(address.key, stored);
            }
            after = page.next;
            if after.is_none() {
                return Ok(rows);
            }
        }
    }
}
