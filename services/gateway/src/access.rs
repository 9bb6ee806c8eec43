//! One credential's way to its tools: a client that shows that credential, and a short-lived session.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{
    Link,
    cache::Cache,
    cipher::sha256_hex,
    client,
    error::{Reason, exceeded, fail, reason_named, reason_of},
    heavy,
    time::wire_duration,
};
use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, CancelCallRequest, CheckListingRequest, GetCallRequest, GetCallResponse,
    GetSessionRequest, GetSessionResponse, Key, ListHashes, OpenSessionRequest, Outcome, RequestConnectionRequest,
    StartCallRequest, file_service_client::FileServiceClient, session_service_client::SessionServiceClient,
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
const CHECK_WAIT: Duration = Duration::from_secs(30);
const CACHE_BYTES: usize = 128 << 20;
/// What a [`Kept`] takes in memory.
const KEPT_BYTES: usize = 1024;
/// As in the registry.
const MAX_CONVERSATION_BYTES: usize = 256;

#[derive(Clone)]
pub struct Access {
    link: Link,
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
        Ok(Access { link: link.clone(), session: Session::Kept(kept.clone()) })
    }
}

impl Kept {
    fn new(request: OpenSessionRequest, age: Duration) -> Arc<Self> {
        let request = OpenSessionRequest { ttl: wire_duration(age + SPARE), ..request };
        Arc::new(Self { request, age, current: tokio::sync::Mutex::default() })
    }

    /// A session other than `ended`, and younger than `age`.
    async fn id(&self, mut client: Client, ended: &str, age: Duration) -> Result<String> {
        let mut current = self.current.lock().await;
        if let Some((id, _)) = current.as_ref().filter(|(id, opened)| id != ended && opened.elapsed() < age) {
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
        Self { link: link.clone(), session: Session::Given(session_id) }
    }

    pub fn renewing(link: &Link, request: OpenSessionRequest, age: Duration) -> Self {
        Self { link: link.clone(), session: Session::Kept(Kept::new(request, age)) }
    }

    fn client(&self) -> Client {
        client!(SessionServiceClient, self.link)
    }

    /// Runs an RPC in the session; again in a new one if that has ended, which the registry says before anything runs.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, rpc: impl Fn(Client, String) -> F) -> Result<T> {
        self.run_within(Duration::ZERO, rpc).await
    }

    /// `beyond` is how much older than usual the session may be.
    async fn run_within<T, F: Future<Output = Result<T>>>(
        &self,
        beyond: Duration,
        rpc: impl Fn(Client, String) -> F,
    ) -> Result<T> {
        let kept = match &self.session {
            Session::Given(id) => return rpc(self.client(), id.clone()).await,
            Session::Kept(kept) => kept,
        };
        let id = kept.id(self.client(), "", kept.age + beyond).await?;
        match rpc(self.client(), id.clone()).await {
            Err(status) if reason_of(&status) == Some(Reason::SessionExpired) => {
                Box::pin(rpc(self.client(), kept.id(self.client(), &id, kept.age).await?)).await
            }
            answer => answer,
        }
    }

    /// How long a changed role may take to show.
    pub fn session_age(&self) -> Duration {
        match &self.session {
            Session::Given(_) => Duration::ZERO,
            Session::Kept(kept) => kept.age,
        }
    }

    /// Unless `renew` is set, an old session will do, so that a client which only waits fills no table with new ones.
    pub async fn list_hashes(&self, capability_id: &str, renew: bool) -> Result<ListHashes> {
        let check = |mut client: Client, session_id| async move {
            let request = CheckListingRequest {
                session_id,
                with_lists: true,
                capability_id: capability_id.into(),
                ..Default::default()
            };
            client.check_listing(capmesh_platform::patient(request, CHECK_WAIT)).await
        };
        let checked = self.run_within(if renew { Duration::ZERO } else { SPARE }, check).await?;
        Ok(checked.into_inner().lists.unwrap_or_default())
    }

    /// False also for a session that somebody else has opened.
    pub fn keeps_spent_tools(&self) -> bool {
        matches!(&self.session, Session::Kept(kept) if kept.request.options.as_ref().is_some_and(|it| it.keep_spent_tools))
    }

    pub fn files(&self) -> FileServiceClient<Link> {
        client!(FileServiceClient, self.link)
    }

    /// Waits up to `wait` for an outcome. A success becomes a receipt in the turn.
    pub async fn call(&self, call_id: &str, turn_id: &str, wait: Duration) -> Result<GetCallResponse> {
        let get = |mut client: Client, session_id| async move {
            let (call_id, turn_id, wait) = (call_id.into(), turn_id.into(), wire_duration(wait));
            client.get_call(patient(GetCallRequest { call_id, session_id, turn_id, wait })).await
        };
        let call = self.run(get).await?.into_inner();
        heavy::begin_if_large(call.result_json.len()).await;
        Ok(call)
    }

    pub async fn cancel(&self, call_id: &str) -> Result<()> {
        let cancel = |mut client: Client, session_id| async move {
            client.cancel_call(CancelCallRequest { call_id: call_id.into(), session_id }).await
        };
        self.run(cancel).await.map(drop)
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

/// Starts the call in the background.
pub async fn start_call(mut client: Client, call: CallToolRequest) -> Result<CallToolResponse> {
    let CallToolRequest { session_id, tool, arguments_json, turn_id, idempotency_key, capability_id, .. } = call;
    let request = StartCallRequest {
        session_id,
        tool,
        arguments_json,
        turn_id,
        idempotency_key,
        capability_id,
        timeout: None,
        client_capabilities_json: call.client_capabilities_json,
    };
    Ok(client.start_call(patient(request)).await?.into_inner().call.unwrap_or_default())
}

/// What the call itself would have given, had it waited.
pub fn as_response(call: GetCallResponse) -> Result<CallToolResponse> {
    let GetCallResponse { call_id, outcome, result_json, code, message, stored_result_id, .. } = call;
    match reason_named(&call.reason) {
        Some(reason) if outcome == i32::from(Outcome::Unspecified) => Err(fail(reason, message)),
        _ => Ok(CallToolResponse {
            call_id,
            outcome,
            result_json,
            code,
            message,
            stored_result_id,
            ..Default::default()
        }),
    }
}
