//! Reads a tenant's view from the database.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use capmesh_platform::{
    account,
    capability::{Declared, origin_name, origin_named},
    database::{Sql, db_error},
    error::internal,
    heavy,
    identity::Scope,
    ids::{CapabilityRef, plan_name},
    pool::Pool,
};
use capmesh_proto::common::v1::{Capability, Origin};
use sqlx::{PgExecutor, types::Json};

use super::{
    super::changes::unknown_tenant,
    Refused, View,
    entry::{Entry, Listed, is_pinned},
    names::Taken,
    offer::Offer,
    role::Role,
};
use crate::{Result, catalogue::policy::Policy};

#[derive(sqlx::FromRow)]
struct Row {
    origin: String,
    tenant: String,
    id: String,
    version: Option<String>,
    manifest: Option<String>,
    binding: Option<String>,
    bound_version: Option<String>,
    bindings: Vec<String>,
    resolved: bool,
    problem: String,
    warnings: Vec<String>,
    offered: Option<Vec<u8>>,
    accepted: Option<Vec<u8>>,
    with_secrets: Option<bool>,
    /// Empty where all tenants share the listing.
    listed_for: Option<String>,
}

pub async fn current(pool: &Pool, tenant: &Scope, outdated: Option<Arc<View>>) -> Result<Arc<View>> {
    if let Some(view) = outdated
        && view.revisions == revisions(pool, tenant).await?
    {
        return Ok(view);
    }
    let mut snapshot = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await.map_err(db_error)?;
    let revisions = revisions(&mut *snapshot, tenant).await?;
    let (lineage, directory): (Vec<Option<String>>, Option<CapabilityRef>) =
        sqlx::query_as("SELECT lineage($1), directory FROM tenants WHERE id = $1")
            .one(&mut *snapshot, (tenant,))
            .await?;
    let plan = lineage.get(1).cloned().flatten();
    let switches: Vec<(CapabilityRef, bool)> =
        sqlx::query_as("SELECT * FROM switches_of($1, $2)").all(&mut *snapshot, (tenant, &plan)).await?;
    // In both lists the widest rows come first.
    let role_rows: Vec<(String, Json<Role>, i32)> = sqlx::query_as(
        "SELECT name, spec, octet_length(spec::text) FROM roles WHERE tenant = ANY ($1) ORDER BY array_position($1, tenant)",
    )
    .all(&mut *snapshot, (&lineage,))
    .await?;
    let policies: Vec<(String, String)> = sqlx::query_as(
        "SELECT tenant, spec::text FROM policies WHERE tenant = ANY ($1) ORDER BY array_position($1, tenant)",
    )
    .all(&mut *snapshot, (&lineage,))
    .await?;
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT c.*, l.offered, l.accepted, l.with_secrets, l.tenant AS listed_for FROM capabilities c
         LEFT JOIN LATERAL (
             SELECT * FROM listings WHERE version = c.version AND tenant IN (c.tenant, $1) ORDER BY tenant DESC LIMIT 1
         ) l ON true
         WHERE c.tenant IN ('', $1) ORDER BY c.origin COLLATE \"C\", c.id COLLATE \"C\", c.source COLLATE \"C\"",
    )
    .all(&mut *snapshot, (tenant,))
    .await?;
    let item_rows: Vec<(CapabilityRef, String, String)> =
        sqlx::query_as("SELECT capability, name, description FROM items WHERE tenant = $1")
            .all(&mut *snapshot, (tenant,))
            .await?;
    snapshot.commit().await.map_err(db_error)?;

    let role_bytes = role_rows.iter().map(|(.., bytes)| 256 + 2 * bytes.unsigned_abs() as usize);
    let bytes: usize = role_bytes.chain(item_rows.iter().map(|(.., description)| 256 + description.len())).sum();
    let mut roles = BTreeMap::new();
    for (name, Json(role), _) in role_rows {
        let shared = roles.remove(&name).unwrap_or_default();
        roles.insert(name, role.over(shared));
    }
    let tenant = tenant.clone();
    // Parsing and naming a large server's tools takes a while. In a task of its own, so that the caller's stays light.
    let filled = tokio::spawn(account::inherit(async move {
        heavy::begin().await;
        let policy =
            Arc::new(Policy::compile(&tenant, plan.as_deref().and_then(plan_name).unwrap_or_default(), &policies)?);
        let bytes = bytes + policy.bytes;
        let (entries, refused) = Default::default();
        let view = View { tenant, revisions, roles, policy, directory, entries, refused, has_headers: false, bytes };
        fill(view, rows, &switches.into_iter().collect())
    }));
    let mut view = filled.await.map_err(internal)??;
    let offers = view.entries.iter().flat_map(|entry| &entry.listed).flat_map(|it| [&it.offered, &it.accepted]);
    view.has_headers = offers.flat_map(|offer| &offer.tools).any(|tool| tool.has_headers);
    for (capability, name, description) in item_rows {
        if let Some(entry) = view.entries.iter_mut().find(|entry| entry.reference == capability) {
            entry.items.insert(name, description);
        }
    }
    Ok(Arc::new(view))
}

async fn revisions(database: impl PgExecutor<'_>, tenant: &Scope) -> Result<Vec<i64>> {
    let found: Vec<i64> = sqlx::query_scalar("SELECT revision FROM tenants WHERE id IN ('*', $1) ORDER BY id")
        .all(database, (tenant,))
        .await?;
    if found.len() < 2 && !tenant.is_shared() {
        return Err(unknown_tenant(tenant));
    }
    Ok(found)
}

/// The origins' names sort as the origins rank, so the first row with an id or a tool name keeps it.
fn fill(mut view: View, rows: Vec<Row>, switches: &HashMap<CapabilityRef, bool>) -> Result<View> {
    let [mut for_visitors, mut for_owner] = <[Taken; 2]>::default();
    for row in rows {
        let origin = origin_named(&row.origin)
            .ok_or_else(|| internal(format!("a capability has the unknown origin {}", row.origin)))?;
        let refused = |problem| Refused { origin, id: row.id.clone(), problem };
        let Some((version, manifest_json)) = row.version.zip(row.manifest) else {
            view.refused.push(refused(row.problem));
            continue;
        };
        if let Some(first) = view.entry(&row.id) {
            view.refused.push(refused(format!("a {} capability has its id", origin_name(first.declared.key.origin))));
            continue;
        }
        view.bytes += 1024 + manifest_json.len();
        let binding = row.binding.filter(|_| row.bound_version.as_ref() == Some(&version));
        let first_version = |known: &String| Some(known.strip_prefix(binding.as_ref()?)?.to_owned());
        let (id, bound_since) = (row.id.clone(), row.bindings.iter().find_map(first_version).unwrap_or_default());
        let wire = Capability { origin: origin.into(), tenant: row.tenant, id, version, manifest_json, bound_since };
        let declared = Declared::from_wire(Some(wire))?;
        let listed = match row.offered.zip(row.accepted) {
            Some((offered, accepted)) => Some(Listed {
                accepted: Offer::decode(if is_pinned(&declared) { &accepted } else { &offered })?,
                offered: Offer::decode(&offered)?,
                with_secrets: row.with_secrets == Some(true),
            }),
            None => None,
        };
        let reference = CapabilityRef::new(origin, &row.id);
        let mut entry = Entry {
            enabled: switches.get(&reference).copied().unwrap_or(!declared.manifest.off_by_default),
            declared,
            reference,
            resolved: row.resolved,
            problem: row.problem,
            warnings: row.warnings,
            listed,
            items: BTreeMap::new(),
            policy: view.policy.clone(),
            tools: Default::default(),
        };
        let mut for_now = Taken::default();
        match entry.name_tools([&mut for_visitors, if yields_names(&entry) { &mut for_now } else { &mut for_owner }]) {
            Ok(()) => {
                view.bytes += entry.bytes(row.listed_for.is_some_and(|tenant| !tenant.is_empty()));
                view.entries.push(entry);
            }
            Err(problem) => view.refused.push(refused(problem)),
        }
    }
    for entry in view.entries.iter_mut().filter(|entry| yields_names(entry)) {
        entry.name_tools([&mut Taken::default(), &mut for_owner]).map_err(internal)?;
    }
    Ok(view)
}

fn yields_names(entry: &Entry) -> bool {
    entry.declared.key.origin == Origin::Builtin && entry.manifest().yields_names
}
