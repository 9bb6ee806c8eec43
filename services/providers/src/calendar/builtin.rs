//! The calendar of a tenant that has no outside account. It also keeps the times of events in a CalDAV calendar, which
//! must stay busy when the tenant connects another one.

use capmesh_platform::{database::Sql, identity::Scope, pool::Pool};

use super::{Busy, Event, EventId, MAX_BUSY, Window};
use crate::{Providers, fault::Fault};

const MAX_EVENTS: i64 = 100_000;

/// Leaves out the events in the collection `except`. Gives one more than [`MAX_BUSY`] where there are too many.
pub async fn busy(pool: &Pool, tenant: &Scope, window: Window, except: Option<&str>) -> Result<Vec<Busy>, Fault> {
    let query = sqlx::query_as(
        r#"SELECT starts_at AS start, ends_at AS "end", id AS event_id FROM calendar_events
           WHERE tenant = $1 AND ends_at > $2 AND starts_at < $3 AND location IS DISTINCT FROM $5 LIMIT $4"#,
    );
    Ok(query.params((tenant, window.time_min, window.time_max, MAX_BUSY as i64 + 1, except)).fetch_all(pool).await?)
}

pub async fn insert(providers: &Providers, tenant: &Scope, event: &Event) -> Result<(), Fault> {
    let mut transaction = providers.exclusive(tenant, "calendar").await?;
    let count =
        sqlx::query_scalar::<_, i64>("SELECT count(*) FROM calendar_events WHERE tenant = $1 AND location = ''")
            .bind(tenant);
    if count.fetch_one(&mut *transaction).await? >= MAX_EVENTS {
        return Err(Fault::QuotaExhausted(format!("the built-in calendar is at its limit of {MAX_EVENTS} events")));
    }
    let inserted =
        sqlx::query("INSERT INTO calendar_events VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING")
            .bind(tenant)
            .bind(event.event_id.as_str())
            .bind(event.start)
            .bind(event.end)
            .bind(&event.summary)
            .bind(&event.description)
            .bind(&event.visitor_email)
            .execute(&mut *transaction)
            .await?;
    if inserted.rows_affected() == 0 {
        return Err(event.taken());
    }
    Ok(transaction.commit().await?)
}

pub async fn remember(pool: &Pool, tenant: &Scope, event: &Event, location: &str) -> sqlx::Result<()> {
    let query = sqlx::query(
        "INSERT INTO calendar_events VALUES ($1, $2, $3, $4, '', '', '', $5)
         ON CONFLICT (tenant, id) DO UPDATE SET starts_at = $3, ends_at = $4, location = $5",
    );
    let query = query.bind(tenant).bind(event.event_id.as_str()).bind(event.start).bind(event.end).bind(location);
    query.execute(pool).await.map(drop)
}

/// Says whether the event was there.
pub async fn delete(pool: &Pool, tenant: &Scope, id: &EventId) -> Result<bool, Fault> {
    let query = sqlx::query("DELETE FROM calendar_events WHERE tenant = $1 AND id = $2");
    Ok(query.bind(tenant).bind(id.as_str()).execute(pool).await?.rows_affected() > 0)
}
