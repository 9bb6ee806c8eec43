//! A row's claim that some replica is still at work on it. It runs out by itself when that replica dies.

use std::{pin::Pin, time::Duration};

use capmesh_platform::pool::Pool;
use tokio::time::sleep;
use uuid::Uuid;

pub const LEASE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);

/// Keeps a lease alive while `work` runs. `renewal` takes `id` as $1 and the lease's length as $2.
///
/// `work` comes pinned, since this future would otherwise have room for it twice.
pub async fn hold<T>(pool: &Pool, renewal: &'static str, id: Uuid, work: Pin<&mut impl Future<Output = T>>) -> T {
    let renew = async {
        loop {
            sleep(RENEWAL).await;
            if let Err(error) = sqlx::query(renewal).bind(id).bind(LEASE).execute(pool).await {
                tracing::warn!(%error, "cannot renew a lease");
            }
        }
    };
    tokio::select! {
        result = work => result,
        never = renew => never,
    }
}
