//! The client for host ops: one JSON line out, one in.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::{Code, Collection, HostError};

/// The host, as one call sees it. Each op carries the call's token, so the manifest may say `multiplex: true`.
/// The host ends an op that outlasts its call.
pub struct Host {
    socket: Option<PathBuf>,
    call_token: String,
    /// Empty while in use, so that an op that is dropped halfway leaves no answer for the next one to read.
    idle: Mutex<Option<BufReader<UnixStream>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OwnerField {
    Timezone,
    FullName,
    Email,
}

#[derive(Serialize)]
struct Request<'a, F> {
    op: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    call_token: &'a str,
    #[serde(flatten)]
    fields: F,
}

impl Host {
    pub(crate) fn new(socket: Option<PathBuf>, call_token: String) -> Self {
        Self { socket, call_token, idle: Mutex::default() }
    }

    /// For the ops that a resident makes outside any call. `None` in a process that is not the resident one, such as
    /// the one that the host starts to list the tools.
    pub fn resident() -> Option<Self> {
        std::env::var_os("CAPMESH_RESIDENT")?;
        Some(Self::new(std::env::var_os("CAPMESH_HOST_SOCKET").map(PathBuf::from), String::new()))
    }

    /// Any op by name. `fields` must serialize to an object.
    pub async fn op<T: DeserializeOwned>(&self, op: &str, fields: impl Serialize) -> Result<T, HostError> {
        read(op, self.reply(op, fields).await?)
    }

    /// `capstore.*`
    pub fn collection<'a>(&'a self, name: &'a str) -> Collection<'a> {
        Collection::new(self, name)
    }

    /// `capconfig.get`: the keys of `config`, with the manifest's defaults filled in.
    pub async fn settings<T: DeserializeOwned>(&self) -> Result<T, HostError> {
        self.op("capconfig.get", json!({})).await
    }

    /// One key of [`Self::settings`].
    pub async fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<T, HostError> {
        self.op_field("capconfig.get", json!({}), key).await
    }

    /// `owner.meta`. `None` where the tenant has not set the field.
    pub async fn owner(&self, field: OwnerField) -> Result<Option<String>, HostError> {
        let value: Option<String> = self.op_field("owner.meta", json!({"field": field}), "value").await?;
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// `connector.invoke`
    pub fn connector<'a>(&'a self, name: &'a str) -> Connector<'a> {
        Connector { host: self, name }
    }

    /// For the ops that wrap their answer in an object with one field.
    pub(crate) async fn op_field<T: DeserializeOwned>(
        &self,
        op: &str,
        fields: impl Serialize,
        name: &str,
    ) -> Result<T, HostError> {
        let value = self.reply(op, fields).await?.get_mut(name).map(Value::take).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| {
            HostError::new(Code::Unavailable, format!("cannot read `{name}` in the answer to `{op}`: {error}"))
        })
    }

    pub(crate) async fn reply(&self, op: &str, fields: impl Serialize) -> Result<Value, HostError> {
        let Some(socket) = &self.socket else {
            return Err(HostError::new(Code::NotDeclared, format!("add `{op}` to the manifest's `host_ops`")));
        };
        let mut line = serde_json::to_vec(&Request { op, call_token: &self.call_token, fields })
            .map_err(|error| HostError::new(Code::Invalid, format!("cannot write the fields of `{op}`: {error}")))?;
        line.push(b'\n');
        let reply = self.exchange(socket, &line).await;
        let reply =
            reply.map_err(|error| HostError::new(Code::Unavailable, format!("no answer to `{op}`: {error}")))?;
        match reply.as_object().map(HostError::deserialize) {
            Some(Ok(error)) => Err(error),
            _ => Ok(reply),
        }
    }

    async fn exchange(&self, socket: &Path, line: &[u8]) -> io::Result<Value> {
        let idle = self.idle.lock().await.take();
        let mut stream = match idle {
            Some(stream) => stream,
            None => BufReader::new(UnixStream::connect(socket).await?),
        };
        stream.write_all(line).await?;
        let mut reply = Vec::new();
        if stream.read_until(b'\n', &mut reply).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let reply = serde_json::from_slice(&reply)?;
        *self.idle.lock().await = Some(stream);
        Ok(reply)
    }
}

fn read<T: DeserializeOwned>(op: &str, reply: Value) -> Result<T, HostError> {
    serde_json::from_value(reply)
        .map_err(|error| HostError::new(Code::Unavailable, format!("cannot read the answer to `{op}`: {error}")))
}

/// A tenant's outside account. Its credentials stay with the host.
#[derive(Clone, Copy)]
pub struct Connector<'a> {
    host: &'a Host,
    name: &'a str,
}

#[derive(Serialize)]
struct Invocation<'a, A> {
    category: &'a str,
    verb: &'a str,
    args: A,
    background: bool,
}

impl Connector<'_> {
    const OP: &'static str = "connector.invoke";

    pub async fn invoke<T: DeserializeOwned>(&self, verb: &str, args: impl Serialize) -> Result<T, HostError> {
        self.host.op(Self::OP, self.invocation(verb, args, false)).await
    }

    /// Returns once the host has stored the request, which it then retries.
    pub async fn invoke_in_background(&self, verb: &str, args: impl Serialize) -> Result<(), HostError> {
        self.host.reply(Self::OP, self.invocation(verb, args, true)).await.map(drop)
    }

    pub async fn connected(&self) -> Result<bool, HostError> {
        self.host.op_field(Self::OP, self.invocation("connected", json!({}), false), "connected").await
    }

    /// `operation` is what `requires` names after the colon.
    pub async fn can_perform(&self, operation: &str) -> Result<bool, HostError> {
        let args = json!({"operation": operation});
        self.host.op_field(Self::OP, self.invocation("can_perform", args, false), "can").await
    }

    fn invocation<'a, A>(&'a self, verb: &'a str, args: A, background: bool) -> Invocation<'a, A> {
        Invocation { category: self.name, verb, args, background }
    }
}
