//! SQL on the manifest's `tables`.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Host, HostError};

#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Rows<T> {
    pub rows: Vec<T>,
    pub rows_affected: u64,
}

/// A UUID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RowId(#[schemars(regex(pattern = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))] pub String);

/// The arguments of a tool that lists rows, for `LIMIT` and `OFFSET`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Paging {
    #[schemars(range(min = 1, max = 200))]
    pub limit: u32,
    /// How many to skip.
    pub offset: u32,
}

impl Default for Paging {
    fn default() -> Self {
        Self { limit: 50, offset: 0 }
    }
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

    /// As [`Self::sql`], for a statement that gives one row or none.
    pub async fn sql_row<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Serialize,
    ) -> Result<Option<T>, HostError> {
        Ok(self.sql(sql, params).await?.rows.into_iter().next())
    }
}
