//! The tenant's `owner`.

use capmesh_sdk::{Call, NoArguments, OwnerField, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is left out stays as it is.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    full_name: Option<String>,
    email: Option<String>,
    /// An IANA name, such as Europe/Berlin.
    timezone: Option<String>,
}

pub async fn get(call: Call, _: NoArguments) -> Result<Profile> {
    let host = call.host();
    Ok(Profile {
        full_name: host.owner(OwnerField::FullName).await?,
        email: host.owner(OwnerField::Email).await?,
        timezone: host.owner(OwnerField::Timezone).await?,
    })
}

pub async fn set(call: Call, changes: Profile) -> Result<Profile> {
    call.host().op::<Value>("owner.update", changes).await?;
    get(call, NoArguments {}).await
}
