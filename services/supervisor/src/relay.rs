//! A child's socket for host ops. Each line goes to hostdesk with the context of the call in flight.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::PermissionsExt, net::UnixListener},
    },
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use capmesh_platform::{Lifecycle, Link, Reply, account, capability::Declared, client, patient, time::wire_duration};
use capmesh_proto::{
    common::v1::CallContext,
    hostdesk::v1::{DispatchRequest, DispatchResponse, hostdesk_service_client::HostdeskServiceClient},
};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{json, value::RawValue};
use tempfile::TempDir;
use tokio::{
    io::{AsyncWriteExt, unix::AsyncFd},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinError,
    time::Instant,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{AbortOnDropHandle, TaskTracker, task_tracker::TaskTrackerToken},
};
use tracing::{Instrument, Span};

use crate::{
    call::OVERTIME,
    logs::Pace,
    mcp::MAX_MESSAGE_BYTES,
    once::{Job, NotRun, Runner},
    sandbox::{pollable, unread_bytes},
    spec::Spec,
};

const SOCKET: &str = "host.sock";
/// The op that makes a call of its own.
const INVOKE: &str = "capability.invoke";
/// The op that is served here.
const RUN: &str = "sandbox.run";
const MAX_CONNECTIONS: usize = 256;
/// For the lines of all of a child's connections, from their first byte to their reply.
const BUFFER_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
const READ_BYTES: usize = 16 << 10;
const RESIDENT_OP_TIME: Duration = Duration::from_secs(120);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Relay {
    dir: TempDir,
    /// Keeps the sweep away from `dir`.
    _lock: File,
    listener: UnixListener,
    /// Accepting must not wait for the runtime to notice, so readiness comes from a second descriptor.
    incoming: AsyncFd<OwnedFd>,
    capability: Declared,
    resident: Option<Resident>,
    hostdesk: Link,
    lifecycle: Lifecycle,
    runner: Arc<Runner>,
    buffer: Arc<Semaphore>,
    state: Mutex<State>,
    closed: CancellationToken,
}

/// What a resident's ops outside any call have in place of one.
struct Resident {
    context: watch::Receiver<CallContext>,
    place: Arc<Semaphore>,
}

impl Resident {
    /// Each op has a deadline of its own, and begins a chain of events of its own.
    /// It is over at that deadline, or when the guard is dropped.
    fn call(&self, closed: &CancellationToken) -> (Arc<Call>, DropGuard) {
        let mut context = self.context.borrow().clone();
        context.lineage.get_or_insert_default().chain = uuid::Uuid::now_v7().to_string();
        let (deadline, place) = (Instant::now() + RESIDENT_OP_TIME, self.place.clone());
        let over = closed.child_token();
        let (timer, guard) = (over.clone(), over.clone().drop_guard());
        tokio::spawn(async move {
            timer.run_until_cancelled(tokio::time::sleep_until(deadline)).await;
            timer.cancel();
        });
        (Arc::new(Call { context, deadline, ops: TaskTracker::new(), over, place, trace: Span::none() }), guard)
    }
}

#[derive(Default)]
struct State {
    /// By call token.
    calls: HashMap<String, Arc<Call>>,
    connections: Vec<Weak<Connection>>,
}

struct Call {
    context: CallContext,
    deadline: Instant,
    ops: TaskTracker,
    over: CancellationToken,
    /// A nested call runs on this call's place within the tenant's limits, so it makes one at a time.
    place: Arc<Semaphore>,
    /// The host's own word, as the context is.
    trace: Span,
}

struct Connection {
    reader: OwnedReadHalf,
    offsets: Mutex<Offsets>,
}

#[derive(Default)]
struct Offsets {
    read: usize,
    /// A line that starts before this was written before the current call began.
    fence: usize,
}

/// While this lives, the child's ops are served as its call's.
pub struct Binding {
    relay: Arc<Relay>,
    pub token: String,
    /// Cancel it once the call has its answer, has timed out or is cancelled. That ends its nested calls.
    pub over: CancellationToken,
    ops: TaskTracker,
}

impl Binding {
    /// Refuses further ops, and waits for those in flight.
    pub async fn release(self) {
        let ops = self.ops.clone();
        drop(self);
        ops.close();
        ops.wait().await;
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.over.cancel();
        self.relay.state.lock().calls.remove(&self.token);
    }
}

impl Relay {
    /// Serves until `closed` is cancelled.
    pub fn open(
        dir: TempDir,
        spec: &Spec,
        hostdesk: Link,
        lifecycle: Lifecycle,
        runner: Runner,
        closed: CancellationToken,
    ) -> io::Result<Arc<Self>> {
        // A socket's address holds 107 bytes, and the directory's own path may be longer.
        let lock = File::open(dir.path())?;
        lock.try_lock()?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", lock.as_raw_fd()))?;
        fs::set_permissions(dir.path().join(SOCKET), Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        let relay = Arc::new(Self {
            dir,
            _lock: lock,
            incoming: pollable(listener.try_clone()?.into())?,
            listener,
            capability: spec.capability.clone(),
            resident: spec.keeper.clone().map(|context| Resident { context, place: Arc::new(Semaphore::new(1)) }),
            hostdesk,
            lifecycle,
            runner: Arc::new(runner),
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES)),
            state: Mutex::default(),
            closed: closed.clone(),
        });
        tokio::spawn(closed.run_until_cancelled_owned(relay.clone().listen()));
        Ok(relay)
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join(SOCKET)
    }

    /// Call this before the child is told of the call.
    pub fn bind(self: &Arc<Self>, context: CallContext, deadline: Instant) -> io::Result<Binding> {
        self.bind_as(uuid::Uuid::new_v4().simple().to_string(), context, deadline)
    }

    /// For a call that goes on after a question, with the token that the child has for it.
    pub fn bind_as(self: &Arc<Self>, token: String, context: CallContext, deadline: Instant) -> io::Result<Binding> {
        let mut state = self.state.lock();
        if !self.capability.manifest.transport.multiplex {
            // What the child has written so far may still lie in the kernel, even on a connection not yet accepted.
            self.accept_waiting(&mut state)?;
            for connection in state.connections.iter().filter_map(Weak::upgrade) {
                let mut offsets = connection.offsets.lock();
                offsets.fence = offsets.read + unread_bytes(connection.reader.as_ref())?;
            }
        }
        let ops = TaskTracker::new();
        let (over, place) = (CancellationToken::new(), Arc::new(Semaphore::new(1)));
        let call = Call { context, deadline, ops: ops.clone(), over: over.clone(), place, trace: Span::current() };
        state.calls.insert(token.clone(), Arc::new(call));
        Ok(Binding { relay: self.clone(), token, over, ops })
    }

    async fn listen(self: Arc<Self>) {
        let mut pace = Pace::default();
        while let Ok(mut ready) = self.incoming.readable().await {
            let accepted = self.accept_waiting(&mut self.state.lock());
            match accepted {
                Ok(()) => ready.clear_ready(),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
            pace.after(0).await;
        }
    }

    fn accept_waiting(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        state.connections.retain(|connection| connection.strong_count() > 0);
        for _ in 0..2 * MAX_CONNECTIONS {
            let stream = match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            if state.connections.len() < MAX_CONNECTIONS {
                stream.set_nonblocking(true)?;
                let (reader, writer) = UnixStream::from_std(stream)?.into_split();
                let connection = Arc::new(Connection { reader, offsets: Mutex::default() });
                state.connections.push(Arc::downgrade(&connection));
                tokio::spawn(self.closed.clone().run_until_cancelled_owned(self.clone().serve(connection, writer)));
            }
        }
        Err(io::Error::other("the child opens connections to its socket without end"))
    }

    async fn serve(self: Arc<Self>, connection: Arc<Connection>, mut writer: OwnedWriteHalf) -> io::Result<()> {
        let mut lines = Lines { connection: &connection, pending: Vec::new(), start: 0, budget: None };
        loop {
            let mut reply = match lines.next(&self.buffer).await {
                Ok(Some((start, line))) => {
                    self.runner.journal.charged(line.len(), self.answer(&connection, start, line)).await
                }
                Ok(None) => return Ok(()),
                Err(error) => return writer.write_all((refusal("invalid", error) + "\n").as_bytes()).await,
            };
            reply.push('\n');
            writer.write_all(reply.as_bytes()).await?;
        }
    }

    async fn answer(&self, connection: &Connection, start: usize, line: Vec<u8>) -> String {
        let mut fields: BTreeMap<String, &RawValue> = match serde_json::from_slice(&line) {
            Ok(fields) => fields,
            Err(error) => return refusal("invalid", format!("a request is one JSON object on one line: {error}")),
        };
        let token = fields.remove("call_token").and_then(|token| serde_json::from_str::<String>(token.get()).ok());
        let request_json = serde_json::to_string(&fields).unwrap_or_default();
        let op: String = fields.get("op").and_then(|op| serde_json::from_str(op.get()).ok()).unwrap_or_default();
        let token = token.filter(|token| !token.is_empty());
        let own = self.resident.as_ref().filter(|_| token.is_none()).map(|resident| resident.call(&self.closed));
        let (call, in_flight) = {
            let state = self.state.lock();
            let call = match token {
                Some(token) => state.calls.get(&token).cloned(),
                None if let Some((call, _)) = &own => Some(call.clone()),
                None if self.capability.manifest.transport.multiplex => {
                    return refusal("no_call", "with `transport.multiplex`, each op needs its call's `call_token`");
                }
                None => state.calls.values().next().filter(|_| start >= connection.offsets.lock().fence).cloned(),
            };
            let Some(call) = call else { return refusal("no_call", "host ops are served only during a tool call") };
            (call.clone(), call.ops.token())
        };
        if op == RUN {
            return self.run(call, request_json, in_flight).await;
        }
        if op != INVOKE {
            return self.dispatch(&call, request_json, in_flight).await.reply_json;
        }
        let nested = async {
            let _place = call.place.acquire().await;
            let mut context = call.context.clone();
            let time_left = call.deadline.saturating_duration_since(Instant::now());
            context.lineage.get_or_insert_default().time_left = wire_duration(time_left);
            let sent = tokio::spawn(self.send(&call, context, request_json));
            self.reply(AbortOnDropHandle::new(sent).await).reply_json
        };
        // Dropping the request is what cancels the nested call, on whichever replica it runs.
        call.over.run_until_cancelled(nested).await.unwrap_or_else(|| match Instant::now() < call.deadline {
            true => refusal("cancelled", "the call that asked for this one has ended"),
            false => refusal("timeout", "the call that asked for this one is past its deadline"),
        })
    }

    /// hostdesk decides whether the child may, as it does for every op.
    async fn run(&self, call: Arc<Call>, request_json: String, in_flight: TaskTrackerToken) -> String {
        let allowed = self.dispatch(&call, json!({"op": RUN}).to_string(), in_flight.clone()).await;
        match allowed.succeeded {
            Some(true) => {}
            Some(false) => return allowed.reply_json,
            None => return refusal("unavailable", "hostdesk is older than the supervisor, and must be upgraded"),
        }
        let job: Job = match serde_json::from_str(&request_json) {
            Ok(job) => job,
            Err(error) => return refusal("invalid", error),
        };
        drop(request_json);
        let runner = self.runner.clone();
        let running = tokio::spawn(async move {
            let _in_flight = in_flight;
            runner.run(job, &call.context, &call.over).await
        });
        match running.await.unwrap_or_else(|panic| Err(NotRun::Failed(panic.into()))) {
            Ok(ran) => json!(ran).to_string(),
            Err(NotRun::Invalid(why)) => refusal("invalid", why),
            Err(NotRun::Cancelled) => refusal("cancelled", "the call that asked for the command has ended"),
            Err(NotRun::Failed(cause)) => {
                tracing::warn!(capability = self.capability.key.id, "a command could not run: {cause:#}");
                refusal("unavailable", "the host could not run the command")
            }
        }
    }

    async fn dispatch(&self, call: &Call, request_json: String, in_flight: TaskTrackerToken) -> DispatchResponse {
        let sent = self.send(call, call.context.clone(), request_json);
        // A task of its own, so that the op counts as in flight even if the child dies meanwhile.
        // Shutdown waits for it too, since a resident's op belongs to no call.
        self.reply(self.lifecycle.spawn_background(sent.inspect(move |_| drop(in_flight))).await)
    }

    /// For a task of its own, in which hostdesk may do all the work of the op.
    fn send(
        &self,
        call: &Call,
        context: CallContext,
        request_json: String,
    ) -> impl Future<Output = Reply<DispatchResponse>> + use<> {
        let (capability, context) = (self.capability.wire(), Some(context));
        let wait = (call.deadline + OVERTIME).saturating_duration_since(Instant::now());
        let request = patient(DispatchRequest { capability, context, request_json }, wait);
        let mut hostdesk = client!(HostdeskServiceClient, self.hostdesk);
        account::inherit(async move { hostdesk.dispatch(request).await }).instrument(call.trace.clone())
    }

    fn reply(&self, dispatched: Result<Reply<DispatchResponse>, JoinError>) -> DispatchResponse {
        match dispatched {
            Ok(Ok(response)) => response.into_inner(),
            failed => {
                let cause = failed.map(|answer| answer.err().map(|status| status.message().to_owned()));
                tracing::warn!(capability = self.capability.key.id, ?cause, "a host op got no answer");
                DispatchResponse {
                    reply_json: refusal("unavailable", "the host could not serve the op"),
                    succeeded: Some(false),
                }
            }
        }
    }
}

/// Splits a connection into lines, and knows where each began.
struct Lines<'a> {
    connection: &'a Connection,
    pending: Vec<u8>,
    /// The offset of `pending`.
    start: usize,
    budget: Option<OwnedSemaphorePermit>,
}

impl Lines<'_> {
    async fn next(&mut self, buffer: &Arc<Semaphore>) -> io::Result<Option<(usize, Vec<u8>)>> {
        let mut searched = 0;
        let length = loop {
            let found = self.pending[searched..].iter().position(|byte| *byte == b'\n').map(|at| searched + at);
            if found.unwrap_or(self.pending.len()) > MAX_MESSAGE_BYTES {
                return Err(io::Error::other(format!("a request is over the limit of {MAX_MESSAGE_BYTES} bytes")));
            }
            self.budget = None;
            let full =
                |_| io::Error::other(format!("the requests in flight are over the limit of {BUFFER_BYTES} bytes"));
            self.budget = Some(buffer.clone().try_acquire_many_owned(self.pending.len() as u32).map_err(full)?);
            searched = self.pending.len();
            match found {
                Some(newline) => break newline + 1,
                None if self.fill().await? > 0 => {}
                None if self.pending.is_empty() => return Ok(None),
                None => break self.pending.len(),
            }
        };
        let rest = self.pending.split_off(length);
        self.start += length;
        Ok(Some((self.start - length, std::mem::replace(&mut self.pending, rest))))
    }

    async fn fill(&mut self) -> io::Result<usize> {
        loop {
            self.connection.reader.readable().await?;
            // Reading and counting are one step, or a fence could miss the bytes in between.
            let mut offsets = self.connection.offsets.lock();
            self.pending.reserve(READ_BYTES);
            match self.connection.reader.try_read_buf(&mut self.pending) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.inspect(|bytes| offsets.read += bytes),
            }
        }
    }
}

fn refusal(code: &str, error: impl ToString) -> String {
    json!({"error": error.to_string(), "code": code}).to_string()
}

#[cfg(test)]
mod properties;
