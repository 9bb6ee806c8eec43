//! SQL on the manifest's `tables`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Host, HostError};

#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Rows<T> {
    pub rows: Vec<T>,
    pub rows_affected: u64,
}

#[derive(Serialize)]
struct Statement<'a, P> {
    sql: &'a str,
    params: P,
}

impl Host {
    /// `data.query`: one statement on the tenant's rows. `params` is a tuple or list for `$1`, `$2` and so on, or `()`.
    /// A unique violation is [`Code::Conflict`](crate::Code::Conflict).
    pub async fn sql<T: DeserializeOwned>(&self, sql: &str, params: impl Serialize) -> Result<Rows<T>, HostError> {
        self.op("data.query", Statement { sql, params }).await
    }
}
