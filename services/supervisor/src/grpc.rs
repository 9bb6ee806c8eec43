//! `SupervisorService`: parse, authorize, call, convert.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{
    Lifecycle,
    capability::CapabilityKey,
    error::{Reason, fail, fail_about, internal, invalid, reason_of},
    gather,
    identity::from_mesh,
    json,
    neighbours::{self, CallEvents},
    time::duration,
};
use capmesh_proto::{
    common::v1::Capability,
    supervisor::v1::{invoke_response::Event, supervisor_service_server::SupervisorService, *},
};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::{
    call::{self, Call, Stop},
    child::Handle,
    folders::Folders,
    logs::Logs,
    mcp::{Fault, MAX_MESSAGE_BYTES, Params, Reply},
    offers,
    pool::Pool,
    residents::Residents,
    rpc_error,
    spec::Spec,
    workshop::{Built, Workshops},
};

const RELAYED: [&str; 3] = ["resources/read", "prompts/get", "completion/complete"];
const RELAY_TIMEOUT: Duration = Duration::from_secs(15);
/// A description may need its package unpacked first. The caller's own deadline usually ends the wait.
const DESCRIBE_WAIT: Duration = Duration::from_secs(600);
/// Keeps deadlines within what a clock can hold.
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Supervisor {
    pub pool: Arc<Pool>,
    pub logs: Arc<Logs>,
    pub folders: Folders,
    workshops: Arc<Workshops>,
    lifecycle: Lifecycle,
    pub residents: Arc<Residents>,
    /// By call id.
    running: Arc<Mutex<HashMap<String, Stop>>>,
}

impl Supervisor {
    pub fn new(
        pool: Arc<Pool>,
        logs: Arc<Logs>,
        folders: Folders,
        workshops: Arc<Workshops>,
        lifecycle: Lifecycle,
    ) -> Self {
        let residents = Residents::new(pool.clone(), folders.clone(), lifecycle.clone());
        Self { pool, logs, folders, workshops, lifecycle, residents, running: Arc::default() }
    }

    fn start_call(&self, request: InvokeRequest) -> CallEvents {
        let (events, stream) = mpsc::channel(call::EVENT_QUEUE);
        match parse_call(request, events.clone(), &self.folders) {
            Ok(call) => {
                let (pool, running, id) = (self.pool.clone(), self.running.clone(), call.context.call_id.clone());
                let stop = call.stop.clone();
                running.lock().insert(id.clone(), stop.clone());
                self.lifecycle.spawn_work(async move {
                    let _counted = gather::in_flight();
                    call.run(&pool).await;
                    // The caller may have sent the same call again already.
                    let mut running = running.lock();
                    if running.get(&id) == Some(&stop) {
                        running.remove(&id);
                    }
                });
            }
            Err(status) => {
                let fault = Fault::new(reason_of(&status).unwrap_or(Reason::Internal), status.message());
                let _ = events.try_send(call::ended(fault, false));
            }
        }
        ReceiverStream::new(stream).map(|event| Ok(InvokeResponse { event: Some(event) })).boxed()
    }
}

#[tonic::async_trait]
impl neighbours::Invoker for Supervisor {
    async fn invoke(&self, _: &str, _: &str, request: InvokeRequest) -> Result<CallEvents, Status> {
        Ok(self.start_call(request))
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        if fault.scope.is_empty() {
            return fail(fault.reason, fault.message);
        }
        fail_about(fault.reason, fault.message, "scope", &fault.scope)
    }
}

#[tonic::async_trait]
impl SupervisorService for Supervisor {
    type InvokeStream = CallEvents;
    type BuildServerStream = Built;

    async fn describe(&self, request: Request<DescribeRequest>) -> Result<Response<DescribeResponse>, Status> {
        let request = from_mesh(request)?;
        let spec = Arc::new(Spec::describing(request.target, request.tenant)?);
        let lease = self.pool.lease(&spec, Instant::now() + DESCRIBE_WAIT).await?;
        let listing = timeout(self.pool.settings.start_timeout, lease.child.listing_unless("")).await;
        let listing =
            listing.map_err(|_| Fault::unavailable("the server did not list its resources and prompts in time"))?;
        Ok(Response::new(DescribeResponse { listing: listing? }))
    }

    async fn invoke(&self, request: Request<InvokeRequest>) -> Result<Response<Self::InvokeStream>, Status> {
        Ok(Response::new(self.start_call(from_mesh(request)?)))
    }

    async fn cancel_call(&self, request: Request<CancelCallRequest>) -> Result<Response<CancelCallResponse>, Status> {
        let request = from_mesh(request)?;
        if let Some(stop) = self.running.lock().get(&request.call_id) {
            if request.only_if_waiting { &stop.withdrawn } else { &stop.cancelled }.cancel();
        }
        Ok(Response::new(CancelCallResponse {}))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Result<Response<RelayResponse>, Status> {
        let request = from_mesh(request)?;
        if !RELAYED.contains(&request.method.as_str()) {
            return Err(invalid(format!("the method must be one of {}", RELAYED.join(", "))));
        }
        let params = json::Exact::object("params_json", &request.params_json, MAX_MESSAGE_BYTES)?.text();
        let mut verbatim: HashMap<Cow<str>, _> = serde_json::from_str(&params).map_err(internal)?;
        // A caller must not pass for the host by sending a session object of its own.
        verbatim.remove("_meta");
        let context = request.context.unwrap_or_default();
        let spec = Arc::new(Spec::serving(request.target, &context, &self.folders)?);
        let lease = self.pool.lease(&spec, Instant::now() + self.pool.settings.start_timeout).await?;
        let Handle { connection, remote, .. } = &lease.child.handle;
        let mut relayed = connection.request(&request.method, Params { verbatim, ..Params::default() }, None);
        // If this request is dropped, a child that is still busy with it must not get a call.
        let busy = (!remote && spec.one_call_at_a_time()).then(|| connection.outdated.drop_guard_ref());
        let Ok(reply) = timeout(RELAY_TIMEOUT, relayed.reply()).await else {
            relayed.cancel("timeout");
            lease.retire();
            return Err(fail(Reason::Timeout, format!("the server gave no answer within {RELAY_TIMEOUT:?}")));
        };
        busy.map(|guard| guard.disarm());
        match reply {
            Reply::Result(result) => {
                offers::note(&lease, &spec, &context, result.get()).await;
                Ok(Response::new(RelayResponse { result_json: Box::<str>::from(result).into() }))
            }
            Reply::Error(error) => Err(rpc_error::as_status(&error, &spec.redactor)),
            Reply::Lost(fault) => Err(fault.into()),
        }
    }

    async fn survey(&self, request: Request<SurveyRequest>) -> Result<Response<SurveyResponse>, Status> {
        let SurveyRequest { context, uri } = from_mesh(request)?;
        Ok(Response::new(offers::survey(&self.pool, &context.unwrap_or_default(), &uri)))
    }

    async fn read_lists(&self, request: Request<ReadListsRequest>) -> Result<Response<ReadListsResponse>, Status> {
        let ReadListsRequest { target, context, listing_digest, offers_digest, polling } = from_mesh(request)?;
        let spec = Spec::serving(target, &context.unwrap_or_default(), &self.folders)?;
        Ok(Response::new(offers::read(&self.pool, &spec, [&listing_digest, &offers_digest], polling).await))
    }

    async fn keep_resident(
        &self,
        request: Request<KeepResidentRequest>,
    ) -> Result<Response<KeepResidentResponse>, Status> {
        Ok(Response::new(KeepResidentResponse { known: self.residents.keep(from_mesh(request)?).await? }))
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Result<Response<InspectResponse>, Status> {
        let request = from_mesh(request)?;
        let capability = CapabilityKey::from(&named(request.capability)?);
        let (children, failing) = self.pool.inspect(&capability, &request.tenant);
        let lines = self.logs.tail(&capability, &request.tenant, request.lines as usize);
        let failing = failing.or_else(|| self.residents.problem(&capability, &request.tenant)).unwrap_or_default();
        Ok(Response::new(InspectResponse { lines, failing, children: children as u32 }))
    }

    async fn build_server(&self, request: Request<BuildServerRequest>) -> Result<Response<Built>, Status> {
        let BuildServerRequest { tenant, server } = from_mesh(request)?;
        let server = server.ok_or_else(|| invalid("the request has no server"))?;
        self.workshops.clone().build(tenant, server).await.map(Response::new)
    }

    async fn retire(&self, request: Request<RetireRequest>) -> Result<Response<RetireResponse>, Status> {
        let request = from_mesh(request)?;
        let wire = named(request.capability)?;
        let capability = CapabilityKey::from(&wire);
        if request.purge {
            let residents = self.residents.dismiss(|spec| spec.capability.key == capability);
            self.pool.remove(|spec| spec.capability.key == capability).await;
            residents.await;
            self.folders.purge(&capability).await.map_err(internal)?;
            self.logs.forget(&capability);
        } else {
            let spared = |spec: &Spec| request.keep_version && spec.capability.version() == wire.version;
            self.pool.retire(|spec| spec.capability.key == capability && !spared(spec));
        }
        Ok(Response::new(RetireResponse {}))
    }
}

fn named(capability: Option<Capability>) -> Result<Capability, Status> {
    capability.ok_or_else(|| invalid("the request names no capability"))
}

fn parse_call(request: InvokeRequest, events: mpsc::Sender<Event>, folders: &Folders) -> Result<Call, Status> {
    let context = request.context.unwrap_or_default();
    let responses = Some(request.input_responses_json).filter(|text| !text.is_empty());
    Ok(Call {
        spec: Arc::new(Spec::serving(request.target, &context, folders)?.in_background(request.background)),
        context,
        tool: request.tool,
        arguments: verbatim("arguments_json", request.arguments_json)?,
        input_responses: responses.map(|text| verbatim("input_responses_json", text)).transpose()?,
        request_state: request.request_state,
        client_capabilities: json::parse(&request.client_capabilities_json).ok(),
        wait: duration("wait", request.wait)?.min(LONGEST_TIME),
        timeout: duration("timeout", request.timeout)?.min(LONGEST_TIME),
        progress: request.progress,
        listing_digest: request.listing_digest,
        pinned: request.pinned,
        as_task: request.as_task,
        events,
        stop: Stop::default(),
    })
}

fn verbatim(what: &str, text: String) -> Result<Box<RawValue>, Status> {
    let text = if text.trim().is_empty() { "{}".to_owned() } else { text };
    RawValue::from_string(text).map_err(|error| invalid(format!("{what} is not JSON: {error}")))
}
