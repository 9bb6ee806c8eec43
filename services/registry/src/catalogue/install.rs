//! A tenant's own capabilities: install, add from a source, upgrade and delete.

use std::{io::Seek, pin::pin, time::Duration};

use capmesh_platform::{
    capability::{CapabilityKey, origin_name},
    database::Sql,
    error::{Reason, conflict, fail, internal, invalid, not_found},
    identity::{Bearer, Scope},
    ids::CapabilityRef,
    patient,
};
use capmesh_proto::{
    common::v1::{Capability, NewServer, Origin},
    store::v1::PurgeSchemaRequest,
    supervisor::v1::{BuildServerRequest, RetireRequest},
};
use futures::{Stream, TryStreamExt};
use prost::Message;
use serde_json::json;
use tokio::{io::AsyncWriteExt, task::spawn_blocking, time::timeout};

use super::{
    Catalogue, View,
    admit::{Candidate, Trouble},
};
use crate::{Result, audit, input, stored::Kind};

const MAX_UPLOAD_BYTES: usize = 512 << 20;
const UPLOAD_WAIT: Duration = Duration::from_secs(300);
const MAX_SERVER_BYTES: usize = 256 << 10;
/// Longer than a supervisor's own limits, so that its error comes first.
const BUILD_WAIT: Duration = Duration::from_secs(12 * 60);
const TURN_WAIT: Duration = Duration::from_secs(60);
/// The sweep removes a package that is not in use within this time.
const UPLOAD_KEPT: Duration = Duration::from_secs(2 * 3600);
const MAX_PER_TENANT: usize = 100;

fn check_count(view: &View, id: &str) -> Result<()> {
    let others = view.entries.iter().filter(|entry| entry.declared.key.origin == Origin::Owner && entry.id() != id);
    input::at_most("the tenant", others.count() + 1, MAX_PER_TENANT, "capabilities of its own")
}

impl Catalogue {
    /// Gives the capability's id. With `new_id`, it replaces nothing.
    pub async fn install(
        &self,
        bearer: &Bearer,
        tenant: &Scope,
        chunks: impl Stream<Item = Result<Vec<u8>>>,
        new_id: Option<&str>,
    ) -> Result<String> {
        self.check_room(bearer, tenant, new_id).await?;
        let _turn = self.installs.wait(tenant, TURN_WAIT).await?;
        let late = |_| fail(Reason::Timeout, format!("the package did not arrive within {UPLOAD_WAIT:?}"));
        let mut archive = timeout(UPLOAD_WAIT, receive(chunks)).await.map_err(late)??;
        let size = archive.stream_position().map_err(internal)?;
        self.stored.add(Kind::Uploads, tenant, "", size as usize, UPLOAD_KEPT);
        let owner = tenant.to_string();
        let unpacked = spawn_blocking(move || {
            // The private parent keeps the files from other local users.
            let scratch = tempfile::tempdir().map_err(internal)?;
            let dir = scratch.path().join("package");
            archive.rewind().map_err(internal)?;
            capmesh_package::unpack(archive, &dir).map_err(invalid)?;
            let read = Candidate::read(&dir, "", Some(&owner));
            let candidate =
                read.map_err(|rejected| invalid(rejected.problem.replace(&format!("{}/", dir.display()), "")))?;
            Result::<_>::Ok((scratch, candidate))
        });
        let (_scratch, candidate) = unpacked.await.map_err(internal)??;
        let id = candidate.declared.key.id.clone();

        let view = self.view(tenant).await?;
        if let Some(origin) =
            view.entry(&id).map(|entry| entry.declared.key.origin).filter(|each| *each != Origin::Owner)
        {
            return Err(conflict(format!("a {} capability has the id `{id}`", origin_name(origin))));
        }
        check_count(&view, &id)?;
        let tried = async {
            self.admit(tenant, &candidate).await?;
            // A new server's secrets are stored after it. Those there now were left by one that had its id.
            if new_id.is_none() {
                self.try_for_owner(tenant, &view.policy.plan, &candidate.declared).await?;
            }
            Result::<_, Trouble>::Ok(())
        };
        tried.await.map_err(|trouble| match trouble {
            Trouble::Refused(problem) => invalid(problem),
            Trouble::Unavailable(problem) => {
                fail(Reason::CapabilityUnavailable, format!("`{id}` does not start: {problem}"))
            }
            Trouble::Outage(cause) => cause,
        })?;

        let mut transaction = self.begin_change(tenant).await?;
        let taken = sqlx::query("SELECT FROM capabilities WHERE (origin, tenant, source) = ('owner', $1, $2)");
        if new_id.is_some() && taken.optional(&mut *transaction, (tenant, &id)).await?.is_some() {
            return Err(conflict(format!("a capability `{id}` has been installed meanwhile")));
        }
        candidate.publish(&mut *transaction, true, "").await?;
        let detail = json!({"version": candidate.declared.version()});
        let record = audit::Entry::new("capability.install", tenant, bearer.id(), detail).about(&id);
        self.audit.record(&mut *transaction, record).await?;
        self.commit_change(tenant, transaction).await?;
        self.retire_others(&candidate.declared).await;
        Ok(id)
    }

    /// Has a supervisor make the package, and installs it. Gives the values of its secrets, as an object.
    pub async fn add_server(&self, bearer: &Bearer, tenant: &Scope, server: NewServer) -> Result<String> {
        input::at_most("server", server.encoded_len(), MAX_SERVER_BYTES, "bytes")?;
        self.check_room(bearer, tenant, Some(&server.id)).await?;
        let (id, mut supervisor) = (server.id.clone(), self.peers.supervisor(tenant, &server.id));
        let request = BuildServerRequest { tenant: tenant.to_string(), server: Some(server) };
        let mut built = supervisor.build_server(patient(request, BUILD_WAIT)).await?.into_inner();
        let first = built.message().await?.ok_or_else(|| internal("the supervisor gave no package"))?;
        self.install(bearer, tenant, built.map_ok(|message| message.chunk), Some(&id)).await?;
        Ok(first.secrets_json)
    }

    /// `new_id` must be free.
    async fn check_room(&self, bearer: &Bearer, tenant: &Scope, new_id: Option<&str>) -> Result<()> {
        if tenant.is_shared() {
            return Err(invalid("a capability for every tenant goes into the operator's directory"));
        }
        let view = self.view(tenant).await?;
        if let Some(id) = new_id {
            if view.entry(id).is_some() {
                return Err(conflict(format!("a capability `{id}` exists; choose another id")));
            }
            check_count(&view, id)?;
        }
        self.stored.check(Kind::Uploads, tenant, bearer)
    }

    pub async fn uninstall(&self, bearer: &Bearer, tenant: &Scope, id: &str, purge: bool) -> Result<()> {
        input::names(&[("capability_id", id)])?;
        let view = self.view(tenant).await?;
        let mut transaction = self.begin_change(tenant).await?;
        let removed: Option<Option<String>> = sqlx::query_scalar(
            "DELETE FROM capabilities WHERE origin = 'owner' AND tenant = $1 AND source = $2 RETURNING version",
        )
        .optional(&mut *transaction, (tenant, id))
        .await?;
        match (&removed, view.entry(id)) {
            (None, Some(entry)) if entry.declared.key.origin != Origin::Owner => {
                let origin = origin_name(entry.declared.key.origin);
                return Err(invalid(format!("`{id}` is {origin}, not the tenant's own; it can only be switched off")));
            }
            (None, _) if !purge => return Err(not_found(view.why_absent(id))),
            _ => {}
        }
        let listing = sqlx::query("DELETE FROM listings WHERE version = $1 AND tenant = $2");
        listing.run(&mut *transaction, (removed.flatten(), tenant)).await?;
        if purge {
            let capability = CapabilityRef::new(Origin::Owner, id);
            // Other parts' tables too, so that it all goes in one transaction.
            for table in ["switches", "idempotency_keys", "items", "approvals", "deliveries", "issued_subjects"] {
                let delete = sqlx::query(sqlx::AssertSqlSafe(format!(
                    "DELETE FROM {table} WHERE tenant = $1 AND capability = $2"
                )));
                delete.run(&mut *transaction, (tenant, &capability)).await?;
            }
        }
        let record = audit::Entry::new("capability.delete", tenant, bearer.id(), json!({"purge": purge})).about(id);
        self.audit.record(&mut *transaction, record).await?;
        self.commit_change(tenant, transaction).await?;

        let capability =
            Some(Capability::from(CapabilityKey { origin: Origin::Owner, tenant: tenant.to_string(), id: id.into() }));
        let retired =
            self.peers.retire(RetireRequest { capability: capability.clone(), keep_version: false, purge }).await;
        if purge {
            retired?;
            self.peers.store().purge_schema(PurgeSchemaRequest { capability }).await?;
        }
        Ok(())
    }
}

async fn receive(chunks: impl Stream<Item = Result<Vec<u8>>>) -> Result<std::fs::File> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(internal)?);
    let (mut chunks, mut size) = (pin!(chunks), 0);
    while let Some(chunk) = chunks.try_next().await? {
        size += chunk.len();
        input::at_most("the package", size, MAX_UPLOAD_BYTES, "bytes")?;
        file.write_all(&chunk).await.map_err(internal)?;
    }
    file.flush().await.map_err(internal)?;
    Ok(file.into_std().await)
}
