//! Keeps what each version's server offers: once for everyone, and again for a tenant whose own child differs.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    capability::Declared,
    cipher::sha256_hex,
    database::{Sql, db_error},
    error::{conflict, internal},
    heavy,
    identity::{Bearer, Scope},
    patient,
};
use capmesh_proto::supervisor::v1::{DescribeRequest, Listing, Target};
use prost::Message;
use serde_json::json;
use sqlx::PgConnection;
use tokio::time::Instant;

use super::{
    Catalogue, Entry, LiveTool, Offer,
    view::{Listed, drift, is_pinned},
};
use crate::{Result, audit, events::Event, input};

const DESCRIBE_WAIT: Duration = Duration::from_secs(180);
/// How long a failed try with the same secrets stands.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// How long a subject's own resources and prompts are remembered.
const PERSONAL_TTL: Duration = Duration::from_secs(60);
/// What a failed try takes in memory, with its message.
const TRY_BYTES: usize = 4096;
/// Of the lists that are a tenant's own: 16,000 tools of a usual size.
const MAX_TENANT_BYTES: usize = 16 << 20;
const MAX_ANNOUNCED_TOOLS: usize = 32;

impl Catalogue {
    pub(super) async fn is_listed(&self, owner: &Scope, declared: &Declared) -> Result<bool> {
        let touch = sqlx::query("UPDATE listings SET updated_at = now() WHERE version = $1 AND tenant = $2");
        let touched = touch.bind(declared.version()).bind(owner).execute(&self.pool).await;
        Ok(touched.map_err(db_error)?.rows_affected() > 0)
    }

    pub(super) async fn ask_fresh_child(&self, id: &str, target: Target, tenant: &str) -> Result<Listing> {
        let request = DescribeRequest { target: Some(target), tenant: tenant.into() };
        let response = self.peers.supervisor(tenant, id).describe(patient(request, DESCRIBE_WAIT)).await?;
        response.into_inner().listing.ok_or_else(|| internal("the supervisor gave no listing"))
    }

    /// The resources and prompts that a server has with a subject's secrets. They are never stored.
    ///
    /// `polling` starts no child, and gives those that were read last.
    pub async fn personal_offer(
        &self,
        entry: &Entry,
        tenant: &str,
        target: Target,
        polling: bool,
    ) -> Option<Arc<Offer>> {
        let (offers, key) =
            (&self.personal, sha256_hex(json!([entry.declared.version(), tenant, target.secrets]).to_string()));
        if polling {
            return offers.get(&key).map(|(_, offer)| offer);
        }
        let ask = async {
            let _turn = self.asking.wait(&key, DESCRIBE_WAIT).await?;
            if let Some((_, offer)) = offers.get(&key).filter(|(asked, _)| asked.elapsed() <= PERSONAL_TTL) {
                return Ok(offer);
            }
            let offer = parse(&self.ask_fresh_child(entry.id(), target, tenant).await?).await?;
            offers.insert(&key, (Instant::now(), offer.clone()), tenant, offer.bytes);
            Ok(offer)
        };
        let failed = |cause: &tonic::Status| {
            tracing::warn!(capability = entry.id(), tenant, cause = cause.message(), "cannot list resources");
        };
        ask.await.inspect_err(failed).ok()
    }

    /// Keeps what a fresh child offers as accepted: for everyone, unless a tenant is named.
    pub(super) async fn describe(&self, declared: &Declared, target: Target, tenant: &Scope) -> Result<()> {
        let (with_secrets, personal) = (!target.secrets.is_empty(), target.personal);
        let mut listing = self.ask_fresh_child(&declared.key.id, target, tenant).await?;
        if personal {
            // The whole tenant sees this row, and all but the tools may tell of the subject's account.
            let plain = sqlx::query_scalar(
                "SELECT accepted FROM listings WHERE version = $1 AND tenant IN ('', $2) AND NOT with_secrets LIMIT 1",
            );
            let plain: Option<Vec<u8>> = plain.optional(&self.pool, (declared.version(), tenant)).await?;
            let plain = Listing::decode(plain.unwrap_or_default().as_slice()).map_err(internal)?;
            listing = Listing { tools_json: listing.tools_json, digest: listing.digest, ..plain };
        }
        let (offer, encoded) = (parse(&listing).await?, listing.encode_to_vec());
        for difference in drift(&declared.manifest, &offer) {
            tracing::warn!(capability = declared.key.id, "drift: {difference}");
        }
        let changed = &if tenant.is_empty() { Scope::shared() } else { tenant.clone() };
        let mut transaction = self.begin_change(changed).await?;
        // What a tenant has accepted with its secrets is replaced only by accepting again.
        sqlx::query(
            "INSERT INTO listings (version, tenant, offered, accepted, with_secrets) VALUES ($1, $2, $3, $3, $4)
             ON CONFLICT (version, tenant) DO UPDATE SET offered = $3, accepted = $3, with_secrets = $4, updated_at = now()
             WHERE NOT listings.with_secrets",
        )
        .run(&mut *transaction, (declared.version(), tenant, encoded, with_secrets)).await?;
        check_size(&mut transaction, tenant, declared.version()).await?;
        self.commit_change(changed, transaction).await
    }

    /// Lists a server with a session's secrets. Parallel sessions share one try.
    pub async fn list_with_secrets(&self, declared: &Declared, tenant: &Scope, target: Target) -> Result<()> {
        let key = sha256_hex(json!([declared.version(), tenant, target.secrets]).to_string());
        let tries = &self.tries;
        let _turn = self.asking.wait(&key, DESCRIBE_WAIT).await?;
        if let Some((_, described)) = tries.get(&key).filter(|(ended, _)| ended.elapsed() <= RETRY_AFTER) {
            return described;
        }
        let described = self.describe(declared, target, tenant).await;
        tries.insert(&key, (Instant::now(), described.clone()), tenant, TRY_BYTES);
        described
    }

    /// Records what one of a tenant's children now offers, and gives that back. No other tenant sees it.
    pub async fn note_listing(
        &self,
        entry: &Entry,
        tenant: &Scope,
        listing: Listing,
        personal: bool,
    ) -> Result<Arc<Offer>> {
        let offer = parse(&listing).await?;
        let Some(known) = &entry.listed else { return Ok(offer) };
        let noted =
            if personal { merged(&known.offered, &offer) } else { tools_of(&offer.listing, &known.offered.listing) };
        if noted != known.offered.listing {
            tracing::info!(capability = entry.id(), %tenant, "the server changed its tools");
            let record = audit::Entry::new("tools.change", tenant, "", json!({"digest": noted.digest}));
            match self.keep(entry, known, &noted, &known.accepted.listing, record).await {
                Ok(()) if is_pinned(&entry.declared) => self.announce_withheld(entry, tenant, known, &offer).await,
                Ok(()) => {}
                Err(cause) => {
                    tracing::error!(
                        capability = entry.id(),
                        cause = cause.message(),
                        "cannot record a changed tool list"
                    );
                }
            }
        }
        Ok(offer)
    }

    /// One event for all the tools that are withheld from now on.
    async fn announce_withheld(&self, entry: &Entry, tenant: &Scope, known: &Listed, offer: &Arc<Offer>) {
        let now = Listed { offered: offer.clone(), accepted: known.accepted.clone(), with_secrets: known.with_secrets };
        let is_new = |tool: &LiveTool| known.offered.tool(&tool.name).is_none_or(|before| before.digest != tool.digest);
        let withheld = offer.tools.iter().filter(|tool| now.withholds(tool) && is_new(tool));
        let tools = Vec::from_iter(withheld.map(|tool| format!("{:.256}", tool.name)).take(MAX_ANNOUNCED_TOOLS));
        if !tools.is_empty() {
            let event =
                || Event::of_host(tenant, "tool.withheld", "", json!({"capability_id": entry.id(), "tools": tools}));
            self.events
                .announce_once(tenant, &format!("withheld {} {}", entry.reference, offer.listing.digest), event)
                .await;
        }
    }

    /// Accepts exactly what the owner was shown.
    pub async fn accept(&self, bearer: &Bearer, tenant: &Scope, entry: &Entry, digest: &str) -> Result<()> {
        let Some(known) = entry.listed.as_ref().filter(|known| change_digest(known) == digest) else {
            return Err(conflict("the server's tools are not those of change_digest; look at them again"));
        };
        let tools: Vec<_> = known.changes().into_iter().map(|change| change.tool).collect();
        let record = audit::Entry::new("tools.accept", tenant, bearer.id(), json!({"tools": tools}));
        self.keep(entry, known, &known.offered.listing, &known.offered.listing, record).await
    }

    /// A row that exists gets only the column that differs from `known`, so that noting and accepting cannot undo each other.
    async fn keep(
        &self,
        entry: &Entry,
        known: &Listed,
        offered: &Listing,
        accepted: &Listing,
        record: audit::Entry,
    ) -> Result<()> {
        let tenant = record.tenant.clone();
        let row = &if tenant.is_shared() { Scope::default() } else { tenant.clone() };
        let mut transaction = self.begin_change(&tenant).await?;
        sqlx::query(
            "INSERT INTO listings AS old (version, tenant, offered, accepted, with_secrets) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (version, tenant) DO UPDATE SET updated_at = now(),
                 offered = CASE WHEN $6 THEN $3 ELSE old.offered END, accepted = CASE WHEN $6 THEN old.accepted ELSE $4 END",
        )
        .bind(entry.declared.version())
        .bind(row)
        .bind(offered.encode_to_vec())
        .bind(accepted.encode_to_vec())
        .bind(known.with_secrets)
        .bind(*offered != known.offered.listing)
        .execute(&mut *transaction)
        .await
        .map_err(db_error)?;
        check_size(&mut transaction, row, entry.declared.version()).await?;
        self.audit.record(&mut *transaction, record.about(entry.id())).await?;
        self.commit_change(&tenant, transaction).await
    }
}

/// Compiles every schema, which is heavy work however short the list.
async fn parse(listing: &Listing) -> Result<Arc<Offer>> {
    heavy::begin().await;
    Offer::decode(&listing.encode_to_vec())
}

/// Every replica keeps a tenant's lists in memory. `version` may not be published yet.
async fn check_size(transaction: &mut PgConnection, tenant: &Scope, version: &str) -> Result<()> {
    let size = sqlx::query_scalar(
        "SELECT coalesce(sum(greatest(octet_length(offered), octet_length(accepted))), 0) FROM listings
         WHERE tenant = $1 AND $1 <> '' AND version IN (SELECT version FROM capabilities WHERE tenant IN ('', $1) UNION SELECT $2)",
);
    let size: i64 = size.one(transaction, (tenant, version)).await?;
    let unit = "bytes in its servers' lists of tools, resources and prompts";
    input::at_most("the tenant", size as usize, MAX_TENANT_BYTES, unit)
}

pub fn change_digest(listed: &Listed) -> String {
    let listing = &listed.offered.listing;
    sha256_hex(json!([listing.tools_json, listing.instructions]).to_string())
}

/// A child's resources and prompts may be one subject's, while the whole tenant sees what is stored.
fn tools_of(seen: &Listing, known: &Listing) -> Listing {
    let Listing { resources_json, resource_templates_json, prompts_json, .. } = known.clone();
    Listing { resources_json, resource_templates_json, prompts_json, ..seen.clone() }
}

/// With each subject's own token a server may show each a part of its tools, so such a child adds and changes tools,
/// and removes none.
fn merged(known: &Offer, seen: &Offer) -> Listing {
    let kept = known.tools.iter().map(|tool| seen.tool(&tool.name).unwrap_or(tool));
    let added = seen.tools.iter().filter(|tool| known.tool(&tool.name).is_none());
    let tools: Vec<_> = kept.chain(added).collect();
    if tools.iter().map(|tool| &tool.digest).eq(known.tools.iter().map(|tool| &tool.digest)) {
        return known.listing.clone();
    }
    let tools_json = format!("[{}]", Vec::from_iter(tools.iter().map(|tool| tool.json.as_str())).join(","));
    Listing { tools_json, digest: seen.listing.digest.clone(), ..known.listing.clone() }
}
