//! The `capstore` ops.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Host, HostError};

/// JSON documents of one tenant, shared by all its subjects. A filter matches the documents that contain it.
#[derive(Clone, Copy)]
pub struct Collection<'a> {
    host: &'a Host,
    name: &'a str,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Record<T> {
    pub id: String,
    pub doc: T,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Page<T> {
    pub records: Vec<Record<T>>,
    /// Where more remain: the `after` of the next page.
    pub next: Option<String>,
}

/// How many documents an op touched, which some ops give as a flag.
#[derive(Deserialize)]
#[serde(untagged)]
enum Touched {
    Count(u64),
    Flag(bool),
}

impl Touched {
    fn any(self) -> bool {
        matches!(self, Self::Count(1..) | Self::Flag(true))
    }
}

impl<'a> Collection<'a> {
    pub(crate) fn new(host: &'a Host, name: &'a str) -> Self {
        Self { host, name }
    }

    /// Returns the new record's id. Fails with [`Code::QuotaExhausted`] beyond a quota on this collection.
    pub async fn insert(&self, doc: impl Serialize) -> Result<String, HostError> {
        self.host.op_field("capstore.insert", json!({"collection": self.name, "doc": document(doc)?}), "id").await
    }

    /// Oldest first. More documents than one answer holds is an error: use [`Self::page`].
    pub async fn query<T: DeserializeOwned>(&self, filter: Value) -> Result<Vec<T>, HostError> {
        self.host.op_field("capstore.query", self.matching(filter), "records").await
    }

    /// As [`Self::query`], with ids.
    pub async fn query_records<T: DeserializeOwned>(&self, filter: Value) -> Result<Vec<Record<T>>, HostError> {
        self.host.op_field("capstore.query_records", self.matching(filter), "records").await
    }

    /// `capstore.query_records`, a page at a time.
    pub async fn page<T: DeserializeOwned>(
        &self,
        filter: Value,
        limit: u32,
        after: Option<&str>,
    ) -> Result<Page<T>, HostError> {
        let mut fields = json!({"collection": self.name, "filter": filter, "limit": limit});
        if let Some(after) = after {
            fields["after"] = after.into();
        }
        self.host.op("capstore.query_records", fields).await
    }

    pub async fn count(&self, filter: Value) -> Result<u64, HostError> {
        self.host.op_field("capstore.count", self.matching(filter), "count").await
    }

    /// Replaces a document, and says whether it was there.
    pub async fn update(&self, id: &str, doc: impl Serialize) -> Result<bool, HostError> {
        let fields = json!({"collection": self.name, "record_id": id, "doc": document(doc)?});
        self.host.op_field("capstore.update", fields, "updated").await.map(Touched::any)
    }

    /// Returns how many documents it deleted.
    pub async fn delete(&self, filter: Value) -> Result<u64, HostError> {
        self.host.op_field("capstore.delete", self.matching(filter), "deleted").await
    }

    /// Says whether the document was there.
    pub async fn delete_by_id(&self, id: &str) -> Result<bool, HostError> {
        let fields = json!({"collection": self.name, "record_id": id});
        self.host.op_field("capstore.delete_by_id", fields, "deleted").await.map(Touched::any)
    }

    /// Takes all of the keys or none, for at most 300 seconds. Of parallel calls, one wins.
    pub async fn claim(&self, keys: &[String], ttl: Duration) -> Result<bool, HostError> {
        let fields = json!({"collection": self.name, "keys": keys, "ttl_seconds": ttl.as_secs()});
        self.host.op_field("capstore.claim", fields, "claimed").await
    }

    /// Gives back the keys that this call won, and says whether there were any.
    pub async fn release(&self, keys: &[String]) -> Result<bool, HostError> {
        let fields = json!({"collection": self.name, "keys": keys});
        self.host.op_field("capstore.release", fields, "released").await.map(Touched::any)
    }

    fn matching(&self, filter: Value) -> Value {
        json!({"collection": self.name, "filter": filter})
    }
}

fn document(doc: impl Serialize) -> Result<Value, HostError> {
    serde_json::to_value(doc)
        .map_err(|error| HostError::new(Code::Invalid, format!("the document is not JSON: {error}")))
}
