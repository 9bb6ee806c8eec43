//! Removes connections, and has their issuers revoke them.

use capmesh_proto::store::v1::ReadSealedRowsRequest;
use futures::{StreamExt, stream};
use tonic::Status;

use super::{connection::Connection, vault::Slot};
use crate::Config;

/// Leaves most of the tenant's places to refreshes.
const PARALLEL_REVOCATIONS: usize = 4;

impl Config {
    /// Under the lease, so that what it gives are the newest tokens. `None` also for a row that does not open.
    pub(super) async fn remove(&self, tenant: &str, name: &str) -> Result<Option<Connection>, Status> {
        let remove = async { self.replace(Slot { announce: true, ..self.slot(tenant, name).await? }, None).await };
        self.leased(tenant, name, remove).await
    }

    /// The error says why the issuer has not confirmed it.
    pub(super) async fn revoke(&self, tenant: &str, connection: &Connection) -> Result<(), String> {
        let _place = self.oauth.place(tenant).await.map_err(|status| status.message().to_owned())?;
        let web = self.oauth.web(&connection.grant.trusted);
        let party = connection.grant.party(&web);
        let tokens = [(&connection.refresh_token, true), (&connection.access_token, false)];
        let mut outcomes = Vec::new();
        for (token, is_refresh_token) in tokens.into_iter().filter(|(token, _)| !token.is_empty()) {
            outcomes.push(party.revoke(token, is_refresh_token).await.map_err(|error| error.to_string()));
        }
        // An issuer that has ended the access token with the refresh token may call the second request invalid.
        outcomes.into_iter().next().unwrap_or_else(|| Err("the connection had ended, and held no token".into()))
    }

    /// Returns once they are removed. The issuers hear of it afterwards.
    pub(super) async fn disconnect(&self, tenant: &str, names: Vec<String>) -> Result<(), Status> {
        let mut removed = Vec::new();
        for name in names {
            removed.extend(self.remove(tenant, &name).await?);
        }
        let (this, tenant) = (self.clone(), tenant.to_owned());
        self.mesh.lifecycle.spawn_until_stopped(async move {
            let (this, tenant) = (&this, &tenant);
            let revoke = |connection: Connection| async move {
                if let Err(cause) = this.revoke(tenant, &connection).await {
                    tracing::info!(tenant, cause, "a removed connection was not revoked");
                }
            };
            stream::iter(removed).for_each_concurrent(PARALLEL_REVOCATIONS, revoke).await;
        });
        Ok(())
    }

    /// Up to `limit` rows, over as many of the store's pages as that takes.
    pub(super) async fn connections(
        &self,
        mut wanted: ReadSealedRowsRequest,
        limit: usize,
    ) -> Result<Vec<Slot<Connection>>, Status> {
        let mut found = Vec::new();
        while found.len() < limit {
            wanted.limit = (limit - found.len()).try_into().unwrap_or(u32::MAX);
            let page = self.slots::<Connection>(wanted.clone()).await?;
            let Some(last) = page.last() else { break };
            wanted.after_name.clone_from(&last.row.name);
            found.extend(page);
        }
        Ok(found)
    }
}
