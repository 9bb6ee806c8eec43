//! Traces, metrics and JSON logs.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use capmesh_proto::registry::v1::CallToolResponse;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::{Span, span::SpanKind},
};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, Response, Status, transport::Server};

use crate::harness::*;

const TENANT: &str = "{tenant: acme, roles: {guest: {capabilities: [diary]}}, subjects: {'code:a': {role: guest}}}";
const CALLER: &str = "00f067aa0ba902b7";
const PRIVATE: &str = "dear diary";

in_both_shapes!(a_call_with_a_host_op_is_one_connected_trace);

/// Keeps each span with its `service.name`.
#[derive(Clone, Default)]
struct Collector {
    spans: Arc<Mutex<Vec<(String, Span)>>>,
    never_answers: bool,
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let service = text(&batch.resource.unwrap().attributes, "service.name").to_owned();
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        if self.never_answers {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    async fn listen(&self, port: &Port) {
        let incoming = TcpListenerStream::new(TcpListener::bind(port.address()).await.unwrap());
        tokio::spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(self.clone()), incoming));
    }

    fn trace(&self, number: u8) -> Vec<(String, Span)> {
        self.spans.lock().unwrap().iter().filter(|(_, span)| span.trace_id == [number; 16]).cloned().collect()
    }
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    match attributes.iter().find(|each| each.key == key).and_then(|each| each.value.as_ref()?.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => "",
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn traceparent(number: u8) -> String {
    format!("00-{}-{CALLER}-01", hex(&[number; 16]))
}

/// The names from the caller's span down to this one, without the RPCs' client spans. Panics where the chain breaks.
fn path(trace: &[(String, Span)], span: &Span) -> Vec<String> {
    let mut above = match trace.iter().find(|(_, parent)| parent.span_id == span.parent_span_id) {
        Some((_, parent)) => path(trace, parent),
        None if hex(&span.parent_span_id) == CALLER => Vec::new(),
        None => panic!("{} has no parent in the trace", span.name),
    };
    if span.kind() != SpanKind::Client || text(&span.attributes, "rpc.method").is_empty() {
        above.push(span.name.clone());
    }
    above
}

fn named<'a>(trace: &'a [(String, Span)], name: &str) -> &'a Span {
    let found = trace.iter().map(|(_, span)| span).filter(|span| span.name == name).min_by_key(|span| span.kind);
    found.unwrap_or_else(|| panic!("no {name} in {:?}", trace.iter().map(|(_, span)| &span.name).collect::<Vec<_>>()))
}

async fn traced(session: &Session, number: u8, tool: &str) -> CallToolResponse {
    let mut request = Request::new(session.request(tool, json!({"text": PRIVATE})));
    request.metadata_mut().insert("traceparent", traceparent(number).parse().unwrap());
    request.set_timeout(PATIENCE);
    session.client.clone().call_tool(request).await.unwrap().into_inner()
}

fn sending_to(shape: Shape, port: &Port) -> Builder {
    Mesh::builder(shape).fixture("diary").env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", port.address()))
}

async fn a_call_with_a_host_op_is_one_connected_trace(shape: Shape) {
    let (port, collector) = (Port::reserve(), Collector::default());
    collector.listen(&port).await;
    let mut mesh = sending_to(shape, &port).gateway().start().await;
    mesh.apply(TENANT).await;
    let session = mesh.session("acme", "code:a").await;
    let written = traced(&session, 1, "write").await;
    let seen_by_child = structured(&traced(&session, 2, "answer").await)["traceparent"].clone();
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    let rest = http.with("traceparent", &traceparent(3)).rest("diary", "write", json!({"text": PRIVATE})).await;
    let params = json!({"name": "write", "arguments": {"text": PRIVATE}, "_meta": {"traceparent": traceparent(4)}});
    let mcp = http.mcp("/mcp", "tools/call", params).await;
    let malformed = http.with("traceparent", "00-nonsense").rest("diary", "read", "{}").await;
    assert_eq!([rest.status, mcp.status, malformed.status], [200; 3]);
    // Stopping sends what is queued.
    mesh.stop().await;

    let call = "capmesh.registry.v1.SessionService/CallTool";
    let insert = "capmesh.store.v1.DocumentService/InsertDocument";
    let mut below = vec![
        "capmesh.call",
        "capmesh.supervisor.v1.SupervisorService/Invoke",
        "tools/call write",
        "capmesh.hostdesk.v1.HostdeskService/Dispatch",
        "host_op capstore.insert",
        insert,
    ];
    below.retain(|name| shape == Shape::Split || !name.ends_with("/Invoke"));
    for (number, top) in [
        (1, &[call][..]),
        (3, &["POST /api/plugins/{capability}/capabilities/{tool}", call]),
        (4, &["tools/call write", "capmesh.registry.v1.SessionService/CallTool"]),
    ] {
        let trace = collector.trace(number);
        assert_eq!(path(&trace, named(&trace, insert)), [top, &below[..]].concat());
        assert!(trace.iter().all(|(_, span)| !path(&trace, span).is_empty()), "every span hangs on the caller's");
    }

    let trace = collector.trace(1);
    for (span, key, value) in [
        (insert, "rpc.system.name", "grpc"),
        (insert, "rpc.method", insert),
        (insert, "rpc.response.status_code", "OK"),
        ("tools/call write", "mcp.method.name", "tools/call"),
        ("tools/call write", "gen_ai.tool.name", "write"),
        ("capmesh.call", "capmesh.call.id", &written.call_id),
        ("capmesh.call", "capmesh.result", "SUCCEEDED"),
    ] {
        assert_eq!(text(&named(&trace, span).attributes, key), value, "{span}");
    }
    let services: BTreeSet<_> = trace.iter().map(|(service, _)| service.as_str()).collect();
    let wanted = match shape {
        Shape::Up => &["capmesh"][..],
        Shape::Split => {
            &["capmesh-registry", "capmesh-quota", "capmesh-supervisor", "capmesh-hostdesk", "capmesh-store"]
        }
    };
    assert!(wanted.iter().all(|service| services.contains(service)), "{services:?}");
    let child = hex(&named(&collector.trace(2), "tools/call answer").span_id);
    assert_eq!(seen_by_child, format!("00-{}-{child}-01", hex(&[2; 16])));
    assert!(!format!("{:?}", collector.spans.lock().unwrap()).contains(PRIVATE));
}

/// An export waits 10 s for its answer. Calls that waited for even one each would run out of patience.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_call_waits_for_a_collector_that_is_absent_or_hangs() {
    let port = Port::reserve();
    let builder = sending_to(Shape::Up, &port).env("OTEL_BSP_SCHEDULE_DELAY", 10).env("OTEL_BSP_MAX_QUEUE_SIZE", 32);
    let mut mesh = builder.start().await;
    mesh.apply(TENANT).await;
    let session = mesh.session("acme", "code:a").await;
    eventually("the loss is logged", async || {
        traced(&session, 1, "write").await;
        mesh.logs().contains("the collector takes no traces")
    })
    .await;

    let collector = Collector { never_answers: true, ..Default::default() };
    collector.listen(&port).await;
    eventually("an export hangs", async || {
        traced(&session, 2, "write").await;
        !collector.spans.lock().unwrap().is_empty()
    })
    .await;
    let calls = async {
        for _ in 0..30 {
            assert_eq!(traced(&session, 3, "write").await.outcome(), Outcome::Succeeded);
        }
    };
    tokio::time::timeout(PATIENCE, calls).await.unwrap();
    mesh.stop().await;
    assert!(collector.trace(3).len() < 30 * 6, "what does not fit the queue is dropped");
    assert_eq!(mesh.logs().matches("the collector takes no traces").count(), 1);
}

#[tokio::test]
async fn metrics_count_calls_ops_and_requests_under_bounded_labels() {
    let metrics = Metrics::reserve();
    let builder = Mesh::builder(Shape::Up).fixture("diary").gateway();
    let mesh = builder.env("CAPMESH_METRICS", metrics.address()).start().await;
    mesh.apply(TENANT).await;
    let session = mesh.session("acme", "code:a").await;
    session.ok("write", json!({"text": "one"})).await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "code:a").await);
    assert_eq!(http.rest("diary", "write", json!({"text": "two"})).await.status, 200);
    assert_eq!(http.rest("made-up", "made-up", "{}").await.status, 404);

    let call = r#"rpc_method="capmesh.registry.v1.SessionService/CallTool""#;
    for (name, labels, value) in [
        ("capmesh_tool_call_duration_seconds_count", &[r#"capability="diary""#, r#"result="SUCCEEDED""#][..], 2.0),
        ("capmesh_tool_call_duration_seconds_count", &[r#"result="UNKNOWN_TOOL""#], 1.0),
        ("capmesh_host_op_duration_seconds_count", &[r#"op="capstore.insert""#, r#"result="ok""#], 2.0),
        ("rpc_server_call_duration_seconds_count", &[call, r#"rpc_response_status_code="OK""#], 2.0),
        ("rpc_server_call_duration_seconds_count", &[call, r#"capmesh_reason="UNKNOWN_TOOL""#], 1.0),
        ("http_server_request_duration_seconds_count", &[r#"http_response_status_code="404""#], 1.0),
        ("capmesh_children", &[], 1.0),
    ] {
        eventually(&format!("{name}{labels:?} is {value}"), async || metrics.value(name, labels).await == value).await;
    }
    let scraped = metrics.get("/metrics").await.text;
    assert!(!scraped.contains("made-up") && !scraped.contains("acme"), "{scraped}");
    let page = std::fs::read_to_string(repository("docs/telemetry.md")).unwrap();
    for name in scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.contains(&format!("`{name}`")), "docs/telemetry.md lacks {name}");
    }
    assert_eq!([metrics.get("/healthz").await.status, metrics.get("/readyz").await.status], [200; 2]);
}

#[tokio::test]
async fn every_line_of_a_json_log_is_an_object_and_a_calls_lines_name_its_trace() {
    let (port, collector) = (Port::reserve(), Collector::default());
    collector.listen(&port).await;
    let builder = sending_to(Shape::Up, &port).env("CAPMESH_LOG_FORMAT", "json").env("CAPMESH_LOG", "capmesh=debug");
    let mut mesh = builder.start().await;
    mesh.apply(TENANT).await;
    let call_id = traced(&mesh.session("acme", "code:a").await, 7, "write").await.call_id;
    mesh.stop().await;
    mesh.set_env("CAPMESH_ENCRYPTION_KEY", "short");
    mesh.spawn(Service::Registry);
    assert_eq!(mesh.exited(Service::Registry).await.code(), Some(1));

    let lines: Vec<Value> = mesh.logs().lines().skip(1).map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    let spans = &lines.iter().find(|line| line["message"] == "call ended").unwrap()["spans"];
    assert_eq!((&spans[0]["trace_id"], &spans[1]["id"]), (&json!(hex(&[7; 16])), &json!(call_id)), "{spans}");
    assert!(lines.last().unwrap()["message"].as_str().unwrap().contains("CAPMESH_ENCRYPTION_KEY"));
}
