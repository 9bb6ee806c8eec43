//! A tenant's token budget. A call reserves the most that it can cost before it starts, and settles what it did cost.

use std::time::Duration;

use capmesh_platform::{database::Sql, identity::Scope};
use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveTime, Utc};
use sqlx::PgExecutor;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{
    Providers,
    connectors::account::{BudgetWindow, OpenAi},
    fault::Fault,
};

/// Longer than any call can run.
const RESERVATION_LIFE: Duration = Duration::from_secs(150);
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);

pub struct Usage {
    pub used: i64,
    pub reserved: i64,
    pub resets_at: DateTime<Utc>,
}

pub struct Reservation(Uuid);

/// A call that only other calls' reservations keep out waits for them, since most of each comes back.
pub async fn reserve(
    providers: &Providers,
    tenant: &Scope,
    account: &OpenAi,
    tokens: i64,
) -> Result<Reservation, Fault> {
    let deadline = Instant::now() + WAIT_FOR_OTHERS;
    loop {
        let mut transaction = providers.exclusive(tenant, "inference").await?;
        let today = Utc::now().date_naive();
        let usage = usage(&mut *transaction, tenant, account.budget_window, today).await?;
        let left = account.token_budget() - usage.used;
        if tokens > left {
            let until = usage.resets_at.format("%F %R UTC");
            return Err(Fault::QuotaExhausted(format!(
                "the token budget cannot cover this call; it renews at {until}"
            )));
        }
        if tokens <= left - usage.reserved {
            let id = Uuid::now_v7();
            let insert = sqlx::query("INSERT INTO inference_reservations VALUES ($1, $2, $3, $4, now() + $5)");
            insert.params((id, tenant, today, tokens, RESERVATION_LIFE)).execute(&mut *transaction).await?;
            transaction.commit().await?;
            return Ok(Reservation(id));
        }
        transaction.rollback().await?;
        if Instant::now() >= deadline {
            return Err(Fault::Unavailable("calls in flight have reserved the rest of the token budget".into()));
        }
        sleep(POLL).await;
    }
}

/// An unknown cost is the whole reservation. One statement, so that no reader sees the tokens twice or not at all.
pub async fn settle(providers: &Providers, reservation: Reservation, tokens: Option<i64>) -> sqlx::Result<()> {
    let query = sqlx::query(
        "WITH settled AS (DELETE FROM inference_reservations WHERE id = $1 RETURNING *)
         INSERT INTO inference_usage SELECT tenant, day, coalesce($2, tokens) FROM settled
         ON CONFLICT (tenant, day) DO UPDATE SET tokens = inference_usage.tokens + excluded.tokens",
    );
    query.bind(reservation.0).bind(tokens).execute(&providers.pool).await.map(drop)
}

pub async fn usage(
    database: impl PgExecutor<'_>,
    tenant: &Scope,
    window: BudgetWindow,
    today: NaiveDate,
) -> sqlx::Result<Usage> {
    let first_of_month = today - Days::new(today.day0().into());
    let (start, end) = match window {
        BudgetWindow::Day => (today, today + Days::new(1)),
        BudgetWindow::Month => (first_of_month, first_of_month + Months::new(1)),
    };
    let query = sqlx::query_as(
        "SELECT coalesce(sum(tokens) FILTER (WHERE NOT live), 0)::bigint, coalesce(sum(tokens) FILTER (WHERE live), 0)::bigint
         FROM (SELECT tenant, day, tokens, false AS live FROM inference_usage
               UNION ALL SELECT tenant, day, tokens, expires_at > now() FROM inference_reservations) AS every
         WHERE tenant = $1 AND day >= $2",
    );
    let (used, reserved) = query.bind(tenant).bind(start).fetch_one(database).await?;
    Ok(Usage { used, reserved, resets_at: end.and_time(NaiveTime::MIN).and_utc() })
}
