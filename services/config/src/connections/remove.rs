//! Removes connections, and has their issuers revoke them.

use capmesh_platform::error::internal;
use futures::{StreamExt, stream};
use tonic::Status;

use super::{
    connection::Connection,
    vault::{Kind, Slot},
};
use crate::Config;

/// Leaves most of the tenant's places to refreshes.
const PARALLEL: usize = 8;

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

    /// Returns once they are removed, and goes on if its caller does not wait. The issuers hear of it afterwards.
    pub(super) async fn disconnect(&self, tenant: &str, names: Vec<String>) -> Result<(), Status> {
        let (this, tenant) = (self.clone(), tenant.to_owned());
        let remove_all = async move {
            let remove = |name: String| {
                let (this, tenant) = (&this, &tenant);
                async move { this.remove(tenant, &name).await }
            };
            let outcomes: Vec<_> = stream::iter(names).map(remove).buffer_unordered(PARALLEL).collect().await;
            let failure = outcomes.iter().find_map(|outcome| outcome.as_ref().err().cloned());
            let removed = outcomes.into_iter().flatten().flatten().collect();
            this.mesh.lifecycle.spawn_until_stopped(this.clone().revoke_all(tenant, removed));
            failure.map_or(Ok(()), Err)
        };
        self.mesh.lifecycle.spawn_work(remove_all).await.map_err(internal)?
    }

    async fn revoke_all(self, tenant: String, removed: Vec<Connection>) {
        let (this, tenant) = (&self, &tenant);
        let revoke = |connection: Connection| async move {
            if let Err(cause) = this.revoke(tenant, &connection).await {
                tracing::info!(tenant, cause, "a removed connection was not revoked");
            }
        };
        stream::iter(removed).for_each_concurrent(PARALLEL, revoke).await;
    }

    pub(super) async fn remove_held<T: Kind>(&self, tenant: &str, holders: &[String]) -> Result<(), Status> {
        for slot in self.held_by::<T>(tenant, holders).await? {
            self.replace(slot, None).await?;
        }
        Ok(())
    }
}
