//! Traces. A `tracing` span that has the field `otel.kind` is also sent over OTLP, if a collector is set.
//!
//! Give a span that only traces need the target [`TARGET`]. The log leaves that out, so without a collector it is free.

use std::{
    collections::HashMap,
    env,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, Registry, filter::filter_fn};

use crate::tls::Dial;

pub const TARGET: &str = "otel";

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// What W3C Trace Context asks every vendor to pass on. A longer one is dropped.
const MAX_STATE_BYTES: usize = 512;
/// Of a name that a caller chose.
const MAX_NAME_BYTES: usize = 128;
const EXPORT_WAIT: Duration = Duration::from_secs(10);
const FLUSH_WAIT: Duration = Duration::from_secs(2);

static TRACER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// The layer that exports, if the standard `OTEL_*` variables name a collector. `unusable` gets a protocol that is not gRPC.
pub fn layer(service: &str, unusable: &mut Option<String>) -> Result<Option<impl Layer<Registry> + use<>>, String> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !off) else { return Ok(None) };
    *unusable = otlp("PROTOCOL").filter(|protocol| protocol != "grpc");
    if unusable.is_some() {
        return Ok(None);
    }
    let dial = otlp("CERTIFICATE").map_or(Ok(Dial::default()), |ca| Dial::secure(Some(ca.as_ref())))?;
    let channel =
        dial.channel(&endpoint, None, |endpoint| endpoint.connect_timeout(EXPORT_WAIT).timeout(EXPORT_WAIT))?;
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic().with_channel(channel).build();
    let exporter = Exporter { otlp: exporter.map_err(|error| error.to_string())?, failing: AtomicBool::new(false) };
    let resource = Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
    let layer = tracing_opentelemetry::layer().with_tracer(TRACER.get_or_init(|| provider).tracer("capmesh"));
    let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
    let exported = filter_fn(|span| span.fields().field("otel.kind").is_some());
    Ok(Some(layer.with_filter(exported.with_max_level_hint(tracing::Level::INFO))))
}

pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// Sends what is still queued, unless the collector is slow.
pub async fn flush() {
    if let Some(provider) = TRACER.get() {
        let _ = tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(FLUSH_WAIT)).await;
    }
}

/// Says once that spans are being lost, and once that they no longer are.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.otlp.export(batch).await;
        match (self.failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => tracing::warn!(%error, "the collector takes no traces; they are dropped"),
            (true, Ok(())) => tracing::info!("the collector takes traces again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// The caller's span. `field` is asked for [`TRACEPARENT`] and [`TRACESTATE`]; what is malformed is ignored.
pub fn received(field: impl Fn(&str) -> Option<String>) -> Option<Context> {
    TRACER.get()?;
    let fields = [TRACEPARENT, TRACESTATE].into_iter().filter_map(|name| Some((name.to_owned(), field(name)?)));
    let fields: HashMap<_, _> = fields.filter(|(_, value)| value.len() <= MAX_STATE_BYTES).collect();
    Some(TraceContextPropagator::new().extract_with_context(&Context::new(), &fields))
        .filter(TraceContextExt::has_active_span)
}

pub fn in_headers(headers: &HeaderMap) -> Option<Context> {
    received(|name| Some(headers.get(name)?.to_str().ok()?.to_owned()))
}

/// What names the current span to another process. Empty outside a trace.
pub fn fields() -> HashMap<String, String> {
    let mut fields = HashMap::new();
    if is_on() {
        TraceContextPropagator::new().inject_context(&Context::current(), &mut fields);
        fields.retain(|_, value| !value.is_empty());
    }
    fields
}

pub(crate) fn send(headers: &mut HeaderMap) {
    headers.extend(HeaderMap::try_from(&fields()).unwrap_or_default());
}

/// The span of an MCP request. `tool` is empty unless it is a call.
pub fn mcp_span(kind: &str, parent: Option<Context>, method: &str, tool: &str) -> Span {
    let [method, tool] = [method, tool].map(|name| &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
    let span = info_span!(target: TARGET, "mcp", otel.kind = kind, otel.name = format!("{method} {tool}").trim_end())
        .under(parent);
    span.set("mcp.method.name", method);
    if !tool.is_empty() {
        span.set("gen_ai.operation.name", "execute_tool");
        span.set("gen_ai.tool.name", tool);
    }
    span
}

/// What a span tells the collector, and not the log.
pub trait Traced {
    /// Continues the caller's trace, if it has one. Also fills the span's field `trace_id`.
    fn under(self, parent: Option<Context>) -> Self;
    fn set(&self, key: &'static str, value: &str);
    fn set_number(&self, key: &'static str, value: i64);
    /// Takes a kind of error and no message, which might quote a tenant's data.
    fn fail(&self, kind: &str);
}

impl Traced for Span {
    fn under(self, parent: Option<Context>) -> Self {
        if is_on() {
            parent.map(|parent| self.set_parent(parent));
            self.record("trace_id", self.context().span().span_context().trace_id().to_string());
        }
        self
    }

    fn set(&self, key: &'static str, value: &str) {
        is_on().then(|| self.set_attribute(key, value.to_owned()));
    }

    fn set_number(&self, key: &'static str, value: i64) {
        is_on().then(|| self.set_attribute(key, value));
    }

    fn fail(&self, kind: &str) {
        self.set("error.type", kind);
        is_on().then(|| self.set_status(Status::error("")));
    }
}
