//! Has every stored secret put under the first encryption key. The registry itself never holds one of those.

use capmesh_platform::{
    capability::CapabilityKey,
    client,
    database::{Sql, db_error},
    error::internal,
    ids::CapabilityRef,
    tenant_data::patient,
};
use capmesh_proto::{
    common::v1::{Origin, ResealReport},
    config::{v1 as config, v1::upkeep_service_client::UpkeepServiceClient as Config},
    hostdesk::v1 as hostdesk,
};
use sqlx::AssertSqlSafe;

use super::Upkeep;
use crate::Result;

/// Each table that keeps sessions, its column that does, the type of its id, and the rows that may still be used.
const SESSIONS: [[&str; 4]; 2] = [
    ["sessions", "frozen", "text", "NOT closed AND expires_at > now()"],
    ["approvals", "session", "uuid", "approved IS NULL AND expires_at > now()"],
];

/// A row's id, tenant and subject, and what it keeps by capability reference.
type Row = (String, String, String, sqlx::types::Json<std::collections::BTreeMap<CapabilityRef, String>>);

impl Upkeep {
    pub(super) async fn reseal_all(&self) -> Result<Vec<ResealReport>> {
        let settings = client!(Config, self.mesh.config).reseal(patient(config::ResealRequest {})).await?;
        let config::ResealResponse { report, connections } = settings.into_inner();
        let settings = report.unwrap_or_default();
        let key_fingerprint = settings.key_fingerprint.clone();
        let mut sessions = ResealReport { kind: "sessions".into(), key_fingerprint, ..Default::default() };
        for table in SESSIONS {
            self.reseal_table(table, &mut sessions).await?;
        }
        self.registry.sessions.cache.invalidate_all();
        let connectors = self.hostdesk().await?.reseal(patient(hostdesk::ResealRequest {})).await?.into_inner();
        let data_keys = self.registry.base.vault.reseal(settings.key_fingerprint.clone()).await?;
        Ok([settings, sessions].into_iter().chain(connectors.report).chain(connections).chain([data_keys]).collect())
    }

    async fn reseal_table(&self, [table, column, id_type, live]: [&str; 4], report: &mut ResealReport) -> Result<()> {
        let select = format!(
            "SELECT id::text, tenant, {column} ->> 'subject', {column} -> 'secrets' FROM {table}
             WHERE ($1::text IS NULL OR id > $1::{id_type}) AND {live} AND {column} -> 'secrets' <> '{{}}'
             ORDER BY {table}.id LIMIT 100"
        );
        let update = format!(
            "UPDATE {table} SET {column} = jsonb_set({column}, ARRAY['secrets', $2], to_jsonb($3)) WHERE id = $1::{id_type}"
        );
        let (pool, mut after) = (&self.registry.base.pool, None::<String>);
        loop {
            let page = sqlx::query_as(AssertSqlSafe(select.clone())).bind(after.take());
            let page: Vec<Row> = page.fetch_all(pool).await.map_err(db_error)?;
            for (id, tenant, subject, secrets) in page {
                for (reference, sealed) in secrets.0 {
                    let request = config::ResealSessionRequest {
                        capability: Some(capability(&reference, &tenant).into()),
                        tenant: tenant.clone(),
                        subject: subject.clone(),
                        sealed: hex::decode(sealed).map_err(internal)?,
                    };
                    let response = client!(Config, self.mesh.config).reseal_session(request).await?.into_inner();
                    let counts = response.report.unwrap_or_default();
                    if counts.resealed > 0 {
                        let update = sqlx::query(AssertSqlSafe(update.clone()));
                        update.run(pool, (&id, reference, hex::encode(response.sealed))).await?;
                    }
                    report.resealed += counts.resealed;
                    report.current += counts.current;
                    report.unreadable += counts.unreadable;
                }
                after = Some(id);
            }
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

fn capability(reference: &CapabilityRef, tenant: &str) -> CapabilityKey {
    let origin = reference.origin();
    let tenant = if origin == Origin::Owner { tenant } else { "" };
    CapabilityKey { origin, tenant: tenant.into(), id: reference.id().into() }
}
