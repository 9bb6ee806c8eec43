//! The shipped providers: calendar, mail, corpus, conversations, reports and inference.
//!
//! They reach sandboxed tools only through the public `ProviderService`, as a backend's own provider would. This service
//! owns the tenants' connector credentials, their notes, transcripts and reports, and the outbox of background writes.

mod calendar;
mod connectors;
mod conversations;
mod corpus;
mod embeddings;
mod fault;
mod grpc;
mod http;
mod inference;
mod mail;
mod outbox;
mod reports;
mod verbs;

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    Mesh, Routes,
    cipher::Cipher,
    client,
    database::{Database, Sql},
    identity::Scope,
    netguard::NetGuard,
    pool::{Pool, Transaction},
    shares::{Bounds, Shares},
    sweep::{self, Sweep},
};
use capmesh_proto::registry::v1::{GetOwnerRequest, Owner, mesh_service_client::MeshServiceClient};
use tokio::sync::Notify;
use tonic::Status;

const SCHEMA: &str = "capmesh_providers";
/// What is removed once it is older than the operator keeps: a table, its time, and a condition.
const SWEPT: [(&str, &str, &str); 5] = [
    ("calendar_attempts", "expires_at", "true"),
    ("calendar_events", "ends_at", "location <> ''"),
    ("reports", "created_at", "true"),
    ("capmesh_providers.conversations", "updated_at", "true"),
    ("outbox", "created_at", "state <> 'pending'"),
];

/// For hostdesk's settings.
pub const OPS: &[&str] = &[
    "conversation.read",
    "inference.generate",
    "report.store",
    "corpus_search",
    "corpus_read",
    "corpus_list",
    "corpus_links",
    "corpus_map",
    "corpus_resolve",
    "corpus_peek",
    "corpus_grep",
    "corpus_put",
    "corpus_delete",
];
/// The first release left these names to outside providers.
pub const YIELDED_OPS: &[&str] = &["corpus_put", "corpus_delete"];
/// Names and aliases, for hostdesk's settings.
pub const CONNECTORS: &[&str] =
    &[connectors::CALENDAR, connectors::MAIL, connectors::MAIL_ALIAS, connectors::INFERENCE];

#[derive(Clone, Debug, clap::Args)]
#[group(id = "providers")]
pub struct Settings {
    /// How long a background connector call is retried before it counts as failed
    #[arg(long, env = "CAPMESH_OUTBOX_RETRY_FOR", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = humantime::parse_duration)]
    pub outbox_retry_for: Duration,
    /// How long reports, idle conversations and finished outbox entries are kept
    #[arg(long, env = "CAPMESH_PROVIDER_RETENTION", value_name = "DURATION", default_value = "90d")]
    #[arg(value_parser = humantime::parse_duration)]
    pub provider_retention: Duration,
    /// The most MiB that one tenant keeps in its conversations' turns
    #[arg(long, env = "CAPMESH_TENANT_CONVERSATIONS_MB", value_name = "MIB", default_value_t = 64 << 10)]
    pub tenant_conversations_mb: u32,
}

struct Providers {
    settings: Settings,
    pool: Pool,
    cipher: Cipher,
    guard: NetGuard,
    mesh: Mesh,
    /// Spares this replica's outbox worker the wait for its next poll.
    outbox_due: Notify,
    /// Corpus work holds a connection while it computes, so it gets only half of the pool.
    corpus_work: Shares,
}

pub async fn build(
    settings: Settings,
    mesh: &Mesh,
    database: &Database,
    cipher: Cipher,
    guard: NetGuard,
    routes: &mut Routes,
) -> anyhow::Result<()> {
    let pool = database.open(SCHEMA, sqlx::migrate!("../../migrations/providers")).await?;
    let half = pool.unshared().options().get_max_connections().div_ceil(2) as usize;
    let corpus_work = Shares::new(Bounds::per_tenant("corpus requests at once", half.div_ceil(4), half));
    let providers = Arc::new(Providers {
        settings,
        pool,
        cipher,
        guard,
        mesh: mesh.clone(),
        outbox_due: Notify::new(),
        corpus_work,
    });
    mesh.lifecycle.spawn_background(outbox::deliver_until_stopped(providers.clone()));
    let kept = providers.settings.provider_retention;
    let sweeps = SWEPT.map(|(table, time, condition)| Sweep::older_where(table, time, kept, condition, 500));
    sweep::start(&mesh.lifecycle, providers.pool.clone(), kept, sweeps.into());
    grpc::add(providers, routes);
    Ok(())
}

impl Providers {
    /// NOT_FOUND for an unknown tenant.
    async fn owner(&self, tenant: &Scope) -> Result<Owner, Status> {
        let request = GetOwnerRequest { tenant: tenant.to_string() };
        let response = client!(MeshServiceClient, self.mesh.registry).get_owner(request).await?;
        Ok(response.into_inner().owner.unwrap_or_default())
    }

    /// A transaction that excludes every other one for this tenant and purpose, on any replica.
    async fn exclusive(&self, tenant: &Scope, purpose: &str) -> sqlx::Result<Transaction> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query(
            "INSERT INTO tenant_locks VALUES ($1, $2) ON CONFLICT (tenant, purpose) DO UPDATE SET purpose = $2",
        )
        .params((tenant, purpose))
        .execute(&mut *transaction)
        .await?;
        Ok(transaction)
    }
}
