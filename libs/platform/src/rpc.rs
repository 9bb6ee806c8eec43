//! Follows one RPC to the end of its response, for its span and its metric. The names are OpenTelemetry's.

use std::{
    collections::HashSet,
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status, body::Body};
use tracing::{Span, field::Empty, info_span};

use crate::{
    error::{reason_name, reason_of},
    heavy,
    load::Place,
    metrics::{self, Durations, OTHER},
    trace::{self, Traced},
};

static SERVED: Durations<3> = Durations::new(
    "rpc_server_call_duration_seconds",
    "RPCs that this process served",
    ["rpc_method", "rpc_response_status_code", "capmesh_reason"],
);

static METHODS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut methods = HashSet::new();
    for file in FileDescriptorSet::decode(capmesh_proto::DESCRIPTORS).unwrap_or_default().file {
        for service in &file.service {
            let names =
                service.method.iter().map(|each| format!("{}.{}/{}", file.package(), service.name(), each.name()));
            methods.extend(names);
        }
    }
    methods
});

/// The pipeline opens a span for the call.
const CALL_TOOL: &str = "/capmesh.registry.v1.SessionService/CallTool";

/// By number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];
/// The others are the caller's fault, and no error of the server's span.
const SERVER_FAULTS: [Code; 6] =
    [Code::Unknown, Code::DeadlineExceeded, Code::Unimplemented, Code::Internal, Code::Unavailable, Code::DataLoss];

/// Recorded when it is dropped.
pub(crate) struct Rpc {
    pub span: Span,
    /// A user's request keeps this until its response has been sent.
    pub place: Option<Arc<Place>>,
    /// For the server's metric.
    began: Option<(&'static str, Instant)>,
    is_client: bool,
    is_traced: bool,
    code: Code,
    reason: &'static str,
}

impl Rpc {
    pub fn unobserved() -> Self {
        Self {
            span: Span::none(),
            place: None,
            began: None,
            is_client: false,
            is_traced: false,
            code: Code::Cancelled,
            reason: "",
        }
    }

    /// Only a user's request starts a trace. The services' own polling would drown those.
    pub fn served(request: &Request<Body>, from_user: bool) -> Self {
        let (mut rpc, parent, path) = (Self::unobserved(), trace::in_headers(request.headers()), request.uri().path());
        rpc.is_traced = parent.is_some() || from_user && trace::is_on();
        rpc.span = match rpc.is_traced {
            true => info_span!("rpc", method = path, trace_id = Empty, otel.kind = "server", otel.name = name(request))
                .under(parent),
            // For the log alone, one span around a line is enough. Two cost a twentieth of a call.
            false if path == CALL_TOOL || !Span::current().is_none() => Span::none(),
            false => info_span!("rpc", method = path),
        };
        rpc.describe(request);
        rpc.began = metrics::are_served().then(|| (method(request), Instant::now()));
        rpc
    }

    /// Passes the trace on, if there is one.
    pub fn sent(request: &mut Request<Body>, address: &str) -> Self {
        let mut rpc = Self::unobserved();
        (rpc.is_client, rpc.is_traced) = (true, !trace::fields().is_empty());
        if rpc.is_traced {
            rpc.span = info_span!(target: trace::TARGET, "rpc", otel.kind = "client", otel.name = name(request));
            rpc.describe(request);
            let address = address.split_once("://").map_or(address, |(_, rest)| rest);
            match address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?))) {
                Some((host, port)) => {
                    rpc.span.set("server.address", host);
                    rpc.span.set_number("server.port", port);
                }
                None => rpc.span.set("server.address", address),
            }
            rpc.span.in_scope(|| trace::send(request.headers_mut()));
        }
        rpc
    }

    pub fn ended(&mut self, status: &Status) {
        (self.code, self.reason) = (status.code(), reason_of(status).map_or("", reason_name));
    }

    /// A stream that its reader leaves early counts as OK.
    pub fn follow(mut self, response: Response<Body>) -> Response<Body> {
        if self.place.is_none() && self.began.is_none() && !self.is_traced {
            return response;
        }
        self.code = Code::Ok;
        if self.read(response.headers()) {
            return response;
        }
        response
            .map(|body| Body::new(Followed { body, is_large: self.place.is_some() && heavy::is_on(), rpc: Some(self) }))
    }

    fn describe(&self, request: &Request<Body>) {
        if self.is_traced {
            self.span.set("rpc.system.name", "grpc");
            self.span.set("rpc.method", method(request));
        }
    }

    fn read(&mut self, headers: &HeaderMap) -> bool {
        Status::from_header_map(headers).inspect(|status| self.ended(status)).is_some()
    }
}

impl Drop for Rpc {
    fn drop(&mut self) {
        let code = CODES[self.code as usize];
        if let Some((method, began)) = self.began {
            SERVED.observe([method, code, self.reason], began.elapsed());
        }
        // An exported span ends when it was last left, and a response's body is sent outside it.
        let Some(_entered) = self.is_traced.then(|| self.span.enter()) else { return };
        self.span.set("rpc.response.status_code", code);
        if !self.reason.is_empty() {
            self.span.set("capmesh.reason", self.reason);
        }
        if SERVER_FAULTS.contains(&self.code) || self.is_client && self.code != Code::Ok {
            self.span.fail(code);
        }
    }
}

fn method(request: &Request<Body>) -> &'static str {
    METHODS.get(request.uri().path().trim_start_matches('/')).map_or(OTHER, String::as_str)
}

fn name(request: &Request<Body>) -> &'static str {
    Some(method(request)).filter(|method| *method != OTHER).unwrap_or("grpc")
}

struct Followed {
    body: Body,
    /// A message is encoded when the body is first read, which is outside its request's task.
    is_large: bool,
    rpc: Option<Rpc>,
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let is_large = std::mem::take(&mut self.is_large);
        let mut poll = || Pin::new(&mut self.body).poll_frame(context);
        let next = ready!(if is_large { heavy::off_worker(poll) } else { poll() });
        if !matches!(&next, Some(Ok(frame)) if frame.is_data())
            && let Some(mut rpc) = self.rpc.take()
        {
            match &next {
                Some(Ok(frame)) => _ = frame.trailers_ref().map(|trailers| rpc.read(trailers)),
                Some(Err(status)) => rpc.ended(status),
                None => {}
            }
        }
        Poll::Ready(match self.rpc.as_ref().and_then(|rpc| rpc.place.as_ref()) {
            Some(place) => next.map(|frame| frame.map(|frame| place.count_response(frame))),
            None => next,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
