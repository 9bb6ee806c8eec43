//! `UpkeepService`: work that goes through every capability's schemas.

use capmesh_platform::{
    Reply,
    capability::{CapabilityKey, origin_named},
    database::Sql,
    error::internal,
    identity::{Scope, from_mesh, from_peer},
    pool::Pool,
    schema::Schema,
    tenant_data::{self, Chunks, Export, Rule, Rules},
    upkeep_service,
};
use capmesh_proto::{
    common::v1::Origin,
    store::v1::{upkeep_service_server::UpkeepService, *},
};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status};

use super::{Api, key};
use crate::{SCHEMA, setting_rows};

const RULES: &Rules = &[("settings", Rule::Omit("{value,secret,cipher_text}"))];
/// For the store's own schema. Its lists of schemas lose a row when that schema is dropped.
const OWN_RULES: &Rules =
    &[("schemas", Rule::Shared), ("table_sets", Rule::Shared), ("sealed_rows", Rule::Omit("{sealed}"))];

impl Api {
    async fn export(&self, export: &mut Export) -> Result<(), Status> {
        let pool = &self.store.pool;
        for key in capabilities(pool, Some(&export.tenant)).await? {
            export.schema(pool, &Schema::of(&key)?.to_string(), &key.reference(), RULES).await?;
            export.schema(pool, &Schema::of_tables(&key)?.to_string(), &key.reference(), &[]).await?;
        }
        export.schema(pool, SCHEMA, "", OWN_RULES).await
    }

    async fn purge(&self, tenant: &Scope) -> Result<u64, Status> {
        let pool = &self.store.pool;
        let mut removed = tenant_data::purge(pool, SCHEMA, OWN_RULES, tenant).await?;
        for key in capabilities(pool, Some(tenant)).await? {
            if key.origin == Origin::Owner {
                // The tables first: a purge that is repeated finds them only through the other schema's row.
                self.tables.purge(&key).await?;
                self.store.purge(&key).await?;
                removed += 1;
                continue;
            }
            for schema in [Schema::of(&key)?, Schema::of_tables(&key)?] {
                removed += tenant_data::purge(pool, &schema.to_string(), &[], tenant).await?;
            }
        }
        Ok(removed)
    }
}

upkeep_service!(Api, "store", from_peer, {
    type ScanSettingRowsStream = Chunks<ScanSettingRowsResponse>;

    async fn scan_setting_rows(&self, request: Request<ScanSettingRowsRequest>) -> Reply<Self::ScanSettingRowsStream> {
        let (field, pool) = (from_mesh(request)?.field, &self.store.pool);
        let mut scans = Vec::new();
        for key in capabilities(pool, None).await? {
            let rows = setting_rows::scan(pool.clone(), Schema::of(&key)?, field.clone());
            let named = move |row| ScanSettingRowsResponse { capability: Some(key.clone().into()), row: Some(row) };
            scans.push(rows.map_ok(named).boxed());
        }
        Ok(Response::new(stream::iter(scans).flatten().boxed()))
    }

    async fn swap_setting_row(&self, request: Request<SwapSettingRowRequest>) -> Reply<SwapSettingRowResponse> {
        let SwapSettingRowRequest { capability, row, expected_json } = from_mesh(request)?;
        let schema = Schema::of(&key(&capability)?)?;
        setting_rows::swap(&self.store.pool, &schema, row.unwrap_or_default(), &expected_json).await?;
        Ok(Response::new(SwapSettingRowResponse {}))
    }
});

/// Those that have storage, loaded or not. With a tenant, only those that can hold its rows.
async fn capabilities(pool: &Pool, tenant: Option<&Scope>) -> Result<Vec<CapabilityKey>, Status> {
    let rows = sqlx::query_as::<_, (String, String, String)>(
        "SELECT origin, tenant, capability_id FROM schemas WHERE tenant IN ('', coalesce($1, tenant)) ORDER BY name",
    );
    let rows = rows.all(pool, (tenant,)).await?;
    let key = |(origin, tenant, id): (String, String, String)| {
        let origin = origin_named(&origin).ok_or_else(|| internal(format!("a schema has the origin `{origin}`")))?;
        Ok(CapabilityKey { origin, tenant, id })
    };
    rows.into_iter().map(key).collect()
}
