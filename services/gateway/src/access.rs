//! One credential's way to its tools: a client that shows that credential, and a short-lived session.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{
    Link,
    cache::Cache,
    cipher::sha256_hex,
    client,
    error::{Reason, exceeded, fail, reason_of},
    heavy,
    time::wire_duration,
};
use capmesh_proto::registry::v1::{
    GetSessionRequest, GetSessionResponse, Key, OpenSessionRequest, RequestConnectionRequest,
    session_service_client::SessionServiceClient,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tonic::Request;

use crate::Result;

pub type Client = SessionServiceClient<Link>;

/// The registry bounds each step of a request more tightly. This is for when it does not answer at all.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// How long a session stays open after the last request that may start in it.
const SPARE: Duration = Duration::from_secs(15 * 60);
const CACHE_BYTES: usize = 128 << 20;
/// What a [`Kept`] takes in memory.
const KEPT_BYTES: usize = 1024;
/// As in the registry.
const MAX_CONVERSATION_BYTES: usize = 256;

#[derive(Clone)]
pub struct Access {
    client: Client,
    session: Session,
}

#[derive(Clone)]
enum Session {
    Given(String),
    Kept(Arc<Kept>),
}

struct Kept {
    request: OpenSessionRequest,
    age: Duration,
    /// Locked while a session opens, so that parallel requests share it.
    current: tokio::sync::Mutex<Option<(String, Instant)>>,
}

/// One credential's sessions, with the time of each one's last use.
type Held = Mutex<HashMap<String, (Arc<Kept>, Instant)>>;

/// Only a cache: any replica opens a session of its own for the same request.
pub struct Sessions {
    by_key: Cache<Arc<Held>>,
    age: Duration,
    per_key: usize,
}

impl Sessions {
    pub fn new(age: Duration, per_key: usize) -> Self {
        Self { by_key: Cache::new(CACHE_BYTES), age, per_key }
    }

    pub fn access(&self, link: &Link, key: &Key, request: OpenSessionRequest) -> Result<Access> {
        if request.conversation_id.len() > MAX_CONVERSATION_BYTES {
            return Err(exceeded(format!("conversation_id is over the limit of {MAX_CONVERSATION_BYTES} bytes")));
        }
        // The whole key, since another token of the same person may claim other roles.
        let name = sha256_hex([key.encode_length_delimited_to_vec(), request.encode_to_vec()].concat());
        let all = self.by_key.get(&key.id).unwrap_or_default();
        let mut held = all.lock();
        if !held.contains_key(&name) {
            held.retain(|_, (_, used)| used.elapsed() < self.age);
            if held.len() >= self.per_key {
                return Err(fail(
                    Reason::Overloaded,
                    format!("over the limit of {} sessions for one key", self.per_key),
                ));
            }
            let bytes = (held.len() + 1) * KEPT_BYTES;
            self.by_key.insert(&key.id, all.clone(), &key.tenant, bytes);
        }
        let (kept, used) = held.entry(name).or_insert_with(|| (Kept::new(request, self.age), Instant::now()));
        *used = Instant::now();
        Ok(Access { client: client!(SessionServiceClient, link), session: Session::Kept(kept.clone()) })
    }
}

impl Kept {
    fn new(request: OpenSessionRequest, age: Duration) -> Arc<Self> {
        let request = OpenSessionRequest { ttl: wire_duration(age + SPARE), ..request };
        Arc::new(Self { request, age, current: tokio::sync::Mutex::default() })
    }

    /// A session other than `ended`.
    async fn id(&self, mut client: Client, ended: &str) -> Result<String> {
        let mut current = self.current.lock().await;
        if let Some((id, _)) = current.as_ref().filter(|(id, opened)| id != ended && opened.elapsed() < self.age) {
            return Ok(id.clone());
        }
        let id = Box::pin(client.open_session(patient(self.request.clone()))).await?.into_inner().session_id;
        *current = Some((id.clone(), Instant::now()));
        Ok(id)
    }
}

impl Access {
    /// For a session that somebody else has opened.
    pub fn given(link: &Link, session_id: String) -> Self {
        Self { client: client!(SessionServiceClient, link), session: Session::Given(session_id) }
    }

    pub fn renewing(link: &Link, request: OpenSessionRequest, age: Duration) -> Self {
        Self { client: client!(SessionServiceClient, link), session: Session::Kept(Kept::new(request, age)) }
    }

    /// Runs an RPC in the session; again in a new one if that has ended, which the registry says before anything runs.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, rpc: impl Fn(Client, String) -> F) -> Result<T> {
        let kept = match &self.session {
            Session::Given(id) => return rpc(self.client.clone(), id.clone()).await,
            Session::Kept(kept) => kept,
        };
        let id = kept.id(self.client.clone(), "").await?;
        match rpc(self.client.clone(), id.clone()).await {
            Err(status) if reason_of(&status) == Some(Reason::SessionExpired) => {
                Box::pin(rpc(self.client.clone(), kept.id(self.client.clone(), &id).await?)).await
            }
            answer => answer,
        }
    }

    pub async fn listing(&self) -> Result<GetSessionResponse> {
        let get = |mut client: Client, session_id| async move {
            client.get_session(patient(GetSessionRequest { session_id })).await
        };
        let listing = self.run(get).await?.into_inner();
        heavy::begin_if_large(listing.encoded_len()).await;
        Ok(listing)
    }

    pub async fn connection_link(&self, capability_id: &str) -> Result<String> {
        let request = |mut client: Client, session_id| async move {
            let request = RequestConnectionRequest { session_id, capability_id: capability_id.into() };
            client.request_connection(patient(request)).await
        };
        Ok(self.run(request).await?.into_inner().url)
    }
}

pub fn patient<T>(message: T) -> Request<T> {
    capmesh_platform::patient(message, LONGEST_WAIT)
}
