//! Claims, used as locks: held while a call looks and writes, and released whatever the result.

use std::time::Duration;

use capmesh_sdk::{Call, Result};
use chrono::TimeDelta;
use tokio::time::Instant;

use crate::policy::Span;

const COLLECTION: &str = "locks";
/// Longer than any call, so that a claim expires only under a child that died.
const LIFE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const CELL_SECONDS: i64 = 15 * 60;

#[must_use = "release it"]
pub struct Lock {
    keys: Vec<String>,
    /// Another call held it first.
    pub contended: bool,
}

/// When a call that begins now stops waiting for locks.
pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

impl Lock {
    /// Two slots that overlap, or are closer than the buffer, share a key.
    pub async fn on_slot(call: &Call, slot: Span, buffer: TimeDelta, deadline: Instant) -> Result<Option<Self>> {
        let cells = slot.start.timestamp() / CELL_SECONDS..=((slot.end + buffer).timestamp() - 1) / CELL_SECONDS;
        Self::take(call, cells.map(|cell| format!("time:{cell}")).collect(), deadline).await
    }

    pub async fn on_booking(call: &Call, record_id: &str) -> Result<Option<Self>> {
        Self::take(call, vec![format!("booking:{record_id}")], deadline()).await
    }

    /// Waits, since the holder may fail and leave the way free.
    async fn take(call: &Call, keys: Vec<String>, deadline: Instant) -> Result<Option<Self>> {
        let mut contended = false;
        while !call.host().collection(COLLECTION).claim(&keys, LIFE).await? {
            if call.is_cancelled() || Instant::now() >= deadline {
                return Ok(None);
            }
            contended = true;
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(Some(Self { keys, contended }))
    }

    pub async fn release(self, call: &Call) {
        if let Err(error) = call.host().collection(COLLECTION).release(&self.keys).await {
            eprintln!("a claim stays until it expires: {error}");
        }
    }
}
