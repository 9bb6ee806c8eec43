//! Each tenant's connectors: tested, sealed and stored.

pub mod account;
pub mod oauth;

use std::time::Duration;

use account::{Account, without_secrets};
use capmesh_platform::{
    database::{Sql, db_error},
    error::invalid_fields,
    identity::Scope,
    json::pointer,
    page::Page,
};
use capmesh_proto::common::v1::ResealReport;
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Map, Value};
use tonic::Status;

use crate::{
    Providers, calendar, embeddings,
    fault::{Fault, within},
    inference, mail,
};

pub const CALENDAR: &str = "calendar";
pub const MAIL: &str = "mail";
pub const MAIL_ALIAS: &str = "smtp";
pub const INFERENCE: &str = "inference";
pub const EMBEDDINGS: &str = "embeddings";

const TEST_WAIT: Duration = Duration::from_secs(20);
/// How long a failed first test of a connected account stands.
const RETEST_AFTER: TimeDelta = TimeDelta::seconds(30);

/// A connector as it may be shown.
#[derive(sqlx::FromRow)]
pub struct Connector {
    pub name: String,
    pub kind: String,
    pub shown_json: String,
    pub operations: Vec<String>,
    pub location: String,
    pub tested_at: DateTime<Utc>,
    pub test_error: String,
}

#[derive(sqlx::FromRow)]
struct Stored {
    #[sqlx(flatten)]
    connector: Connector,
    sealed: Vec<u8>,
}

/// What a connection test learns.
pub struct Findings {
    pub operations: Vec<String>,
    pub location: String,
}

impl Findings {
    pub fn of(operations: &[&str]) -> Self {
        Self { operations: operations.iter().map(ToString::to_string).collect(), location: String::new() }
    }
}

/// The difference between a tenant's connectors and the wanted ones, all of which work.
#[derive(Default)]
pub struct Plan {
    pub unchanged: Vec<Connector>,
    /// Each with its full settings.
    pub changed: Vec<(Connector, Value)>,
    pub deleted: Vec<String>,
}

/// Unchanged connectors are not tested, so a file can be applied again while one of its servers is down.
pub async fn plan(
    providers: &Providers,
    tenant: &Scope,
    wanted: Map<String, Value>,
    prune: bool,
) -> Result<Plan, Status> {
    let (mut accounts, mut violations) = (Vec::new(), Vec::new());
    for (name, settings) in wanted {
        match Account::parse(&name, &settings) {
            Ok(account) => accounts.push((name, settings, account)),
            Err(violation) => violations.push(violation),
        }
    }
    if !violations.is_empty() {
        return Err(invalid_fields(violations));
    }
    let stored = sqlx::query_as("SELECT * FROM connectors WHERE tenant = $1 ORDER BY name").bind(tenant);
    let mut stored: Vec<Stored> = stored.fetch_all(&providers.pool).await.map_err(db_error)?;
    let mut plan = Plan::default();
    for (name, settings, account) in accounts {
        let old = stored.iter().position(|old| old.connector.name == name).map(|index| stored.remove(index));
        if let Some(old) = old.filter(|old| unseal(providers, tenant, old).is_ok_and(|old| old == settings)) {
            plan.unchanged.push(old.connector);
            continue;
        }
        // An account can be connected only once the connector is stored, so it is tested at its first use.
        let (findings, test_error) = match account.oauth() {
            Some(_) => (Ok(Findings::of(&[calendar::INSERT, calendar::DELETE])), oauth::advice(&name)),
            None => (probe(providers, tenant, &account).await, String::new()),
        };
        match findings {
            Ok(Findings { operations, location }) => {
                let kind = settings["kind"].as_str().unwrap_or_default().to_owned();
                let (shown_json, tested_at) = (without_secrets(&settings).to_string(), Utc::now());
                let connector = Connector { name, kind, shown_json, operations, location, tested_at, test_error };
                plan.changed.push((connector, settings));
            }
            Err(fault) => violations.push((pointer("/connectors", &name), format!("the test failed: {fault}"))),
        }
    }
    if prune {
        plan.deleted = stored.into_iter().map(|old| old.connector.name).collect();
    }
    if violations.is_empty() { Ok(plan) } else { Err(invalid_fields(violations)) }
}

pub async fn store(providers: &Providers, tenant: &Scope, plan: &Plan) -> Result<(), Fault> {
    let mut transaction = providers.exclusive(tenant, "connectors").await?;
    for (Connector { name, .. }, settings) in plan.changed.iter().filter(|(connector, _)| connector.name == CALENDAR) {
        let account = Account::parse(name, settings).map_err(|(_, problem)| Fault::Invalid(problem))?;
        oauth::declare(providers, tenant, name, account.oauth()).await?;
    }
    if plan.deleted.iter().any(|name| name == CALENDAR) {
        oauth::declare(providers, tenant, CALENDAR, None).await?;
    }
    let replaced = plan.changed.iter().map(|(connector, _)| &connector.name);
    let names: Vec<_> = replaced.chain(&plan.deleted).cloned().collect();
    let delete = sqlx::query("DELETE FROM connectors WHERE tenant = $1 AND name = ANY($2)");
    delete.bind(tenant).bind(&names).execute(&mut *transaction).await?;
    for (connector, settings) in &plan.changed {
        sqlx::query("INSERT INTO connectors VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)")
            .bind(tenant)
            .bind(&connector.name)
            .bind(&connector.kind)
            .bind(providers.cipher.seal(&purpose(tenant, &connector.name), settings.to_string().as_bytes()))
            .bind(&connector.shown_json)
            .bind(&connector.operations)
            .bind(&connector.location)
            .bind(connector.tested_at)
            .bind(&connector.test_error)
            .execute(&mut *transaction)
            .await?;
    }
    // What waited for a mended password need not wait out its delay.
    sqlx::query(
        "UPDATE outbox SET next_attempt_at = now() WHERE tenant = $1 AND connector = ANY($2) AND state = 'pending'",
    )
    .params((tenant, &names))
    .execute(&mut *transaction)
    .await?;
    Ok(transaction.commit().await?)
}

pub async fn list(providers: &Providers, tenant: &Scope, page: &Page) -> sqlx::Result<Vec<Connector>> {
    let query = sqlx::query_as("SELECT * FROM connectors WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3");
    query.bind(tenant).bind(&page.after).bind(page.limit()).fetch_all(&providers.pool).await
}

/// `None` where the tenant has no such connector.
pub async fn operations(providers: &Providers, tenant: &Scope, name: &str) -> sqlx::Result<Option<Vec<String>>> {
    let query = sqlx::query_scalar("SELECT operations FROM connectors WHERE tenant = $1 AND name = $2");
    query.bind(tenant).bind(name).fetch_optional(&providers.pool).await
}

pub async fn open(providers: &Providers, tenant: &Scope, name: &str) -> Result<(Account, Connector), Fault> {
    let stored = find(providers, tenant, name).await?.ok_or_else(|| Fault::NotConfigured(absent(name)))?;
    let (account, mut connector) = (account(providers, tenant, &stored)?, stored.connector);
    if let Some((url, _)) = account.oauth() {
        oauth::token(providers, tenant, name, url, None).await?;
        let is_due = connector.test_error == oauth::advice(name) || Utc::now() - connector.tested_at > RETEST_AFTER;
        if connector.location.is_empty() && is_due {
            connector = Box::pin(retest(providers, tenant, name)).await?;
        }
        if connector.location.is_empty() {
            return Err(Fault::NotConfigured(connector.test_error));
        }
    }
    Ok((account, connector))
}

/// As [`operations`], and `None` also while its OAuth account is not connected.
pub async fn usable_operations(
    providers: &Providers,
    tenant: &Scope,
    name: &str,
) -> Result<Option<Vec<String>>, Fault> {
    let query = sqlx::query_as(
        r#"SELECT operations, shown_json LIKE '%"auth":{%' FROM connectors WHERE (tenant, name) = ($1, $2)"#,
    );
    let found: Option<(Vec<String>, bool)> = query.optional(&providers.pool, (tenant, name)).await?;
    let Some((operations, true)) = found else { return Ok(found.map(|(operations, _)| operations)) };
    match open(providers, tenant, name).await {
        Ok((_, connector)) => Ok(Some(connector.operations)),
        Err(Fault::NotConfigured(_)) => Ok(None),
        // An outage hides no tool, as with a password.
        Err(_) => Ok(Some(operations)),
    }
}

pub async fn retest(providers: &Providers, tenant: &Scope, name: &str) -> Result<Connector, Fault> {
    let stored = find(providers, tenant, name).await?.ok_or_else(|| Fault::NotFound(absent(name)))?;
    let outcome = async { probe(providers, tenant, &account(providers, tenant, &stored)?).await }.await;
    let findings = outcome.as_ref().ok();
    // Comparing `sealed` keeps these findings off settings that were replaced during the test.
    sqlx::query_as(
        "UPDATE connectors SET tested_at = now(), test_error = $4,
             operations = coalesce($5, operations), location = coalesce($6, location)
         WHERE tenant = $1 AND name = $2 AND sealed = $3 RETURNING *",
    )
    .bind(tenant)
    .bind(name)
    .bind(&stored.sealed)
    .bind(outcome.as_ref().err().map(|fault| fault.to_string().replace('\0', "")).unwrap_or_default())
    .bind(findings.map(|findings| &findings.operations))
    .bind(findings.map(|findings| &findings.location))
    .fetch_optional(&providers.pool)
    .await?
    .ok_or_else(|| Fault::Conflict(format!("the {name} connector changed during the test")))
}

pub async fn delete(providers: &Providers, tenant: &Scope, name: &str) -> Result<(), Fault> {
    if name == CALENDAR {
        oauth::declare(providers, tenant, name, None).await?;
    }
    let query = sqlx::query("DELETE FROM connectors WHERE tenant = $1 AND name = $2").bind(tenant).bind(name);
    match query.execute(&providers.pool).await?.rows_affected() {
        0 => Err(Fault::NotFound(absent(name))),
        _ => Ok(()),
    }
}

/// Puts every tenant's connectors under the first encryption key.
pub async fn reseal(providers: &Providers) -> sqlx::Result<ResealReport> {
    let (mut report, mut after) = (providers.cipher.report("connectors"), (String::new(), String::new()));
    loop {
        let page = sqlx::query_as(
            "SELECT tenant, name, sealed FROM connectors WHERE (tenant, name) > ($1, $2) ORDER BY 1, 2 LIMIT 100",
        );
        let page: Vec<(String, String, Vec<u8>)> =
            page.bind(&after.0).bind(&after.1).fetch_all(&providers.pool).await?;
        if page.is_empty() {
            return Ok(report);
        }
        for (tenant, name, old) in page {
            if let Some(new) = providers.cipher.reseal(&purpose(&tenant, &name), &old, &mut report) {
                let swap = sqlx::query("UPDATE connectors SET sealed = $4 WHERE (tenant, name, sealed) = ($1, $2, $3)");
                swap.bind(&tenant).bind(&name).bind(old).bind(new).execute(&providers.pool).await?;
                report.resealed += 1;
            }
            after = (tenant, name);
        }
    }
}

async fn probe(providers: &Providers, tenant: &Scope, account: &Account) -> Result<Findings, Fault> {
    within(TEST_WAIT, async {
        match account {
            Account::CalDav(account) => calendar::discover(&calendar::Dav { providers, tenant, account }).await,
            Account::Builtin => Ok(Findings::of(&[calendar::INSERT, calendar::DELETE])),
            Account::Smtp(account) => mail::test(&providers.guard, account).await,
            Account::OpenAi(account) => inference::test(&providers.guard, account).await,
            Account::Embeddings(account) => embeddings::test(&providers.guard, account).await,
        }
    })
    .await
}

async fn find(providers: &Providers, tenant: &Scope, name: &str) -> sqlx::Result<Option<Stored>> {
    let query = sqlx::query_as("SELECT * FROM connectors WHERE tenant = $1 AND name = $2");
    query.bind(tenant).bind(name).fetch_optional(&providers.pool).await
}

fn account(providers: &Providers, tenant: &Scope, stored: &Stored) -> Result<Account, Fault> {
    Account::parse(&stored.connector.name, &unseal(providers, tenant, stored)?)
        .map_err(|(field, problem)| Fault::NotConfigured(format!("{field}: {problem}")))
}

fn unseal(providers: &Providers, tenant: &Scope, stored: &Stored) -> Result<Value, Fault> {
    let name = &stored.connector.name;
    let unreadable = |cause| Fault::NotConfigured(format!("set the {name} connector again: {cause}"));
    let plain = providers.cipher.open(&purpose(tenant, name), &stored.sealed).map_err(unreadable)?;
    serde_json::from_slice(&plain).map_err(Fault::outage)
}

fn purpose<'a>(tenant: &'a str, name: &'a str) -> [&'a str; 3] {
    ["connector", tenant, name]
}

fn absent(name: &str) -> String {
    format!("the tenant has no {name} connector")
}
