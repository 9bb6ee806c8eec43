//! The `items` ops, and `tools.requirements`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Host, HostError};

/// Named things of one tenant, which roles grant one by one. The prompt lists those that a session is granted.
#[derive(Clone, Copy)]
pub struct Items<'a>(&'a Host);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Item<M> {
    pub name: String,
    /// One line, for the prompt.
    pub description: String,
    /// An object.
    pub meta: M,
    /// Empty in a list.
    #[serde(default)]
    pub content: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Requirements {
    pub connectors: Vec<String>,
    /// Those of `connectors` that the tenant has yet to connect.
    pub unconnected: Vec<String>,
}

#[derive(Serialize)]
struct Put<'a, M> {
    #[serde(flatten)]
    item: &'a Item<M>,
    replace: bool,
}

impl Host {
    /// `items.*`
    pub fn items(&self) -> Items<'_> {
        Items(self)
    }

    /// `tools.requirements`: the connectors that these tools of the tenant need. Unknown names need none.
    pub async fn requirements(&self, tools: &[String]) -> Result<Requirements, HostError> {
        if tools.is_empty() {
            return Ok(Requirements::default());
        }
        self.op("tools.requirements", json!({"tools": tools})).await
    }
}

impl Items<'_> {
    /// Owner sessions only. Says whether it replaced other content, which without `replace` is a conflict.
    pub async fn put<M: Serialize>(self, item: &Item<M>, replace: bool) -> Result<bool, HostError> {
        self.0.op_field("items.put", Put { item, replace }, "replaced").await
    }

    /// Owner sessions only. Says whether it was there.
    pub async fn delete(self, name: &str) -> Result<bool, HostError> {
        self.0.op_field("items.delete", json!({"name": name}), "deleted").await
    }

    /// An item that the session is not granted is [`Code::NotFound`](crate::Code::NotFound) too.
    pub async fn get<M: DeserializeOwned>(self, name: &str) -> Result<Item<M>, HostError> {
        self.0.op("items.get", json!({"name": name})).await
    }

    /// Those that the session is granted, by name.
    pub async fn list<M: DeserializeOwned>(self) -> Result<Vec<Item<M>>, HostError> {
        self.0.op_field("items.list", json!({}), "items").await
    }
}
