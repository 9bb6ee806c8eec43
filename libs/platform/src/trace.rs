//! Traces, sent over OTLP. With no collector set, everything here is one check of a static, and allocates nothing.

use std::{
    collections::HashMap,
    env, fmt,
    ops::Deref,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::Either;
use http::{HeaderMap, HeaderValue};
pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{FutureExt, SpanBuilder, Status, TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};

use crate::tls::Dial;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// What W3C Trace Context asks every vendor to pass on. A longer one is dropped.
const MAX_STATE_BYTES: usize = 512;
/// Of a name that a caller chose.
const MAX_NAME_BYTES: usize = 128;
const EXPORT_WAIT: Duration = Duration::from_secs(10);
const FLUSH_WAIT: Duration = Duration::from_secs(2);

static TRACER: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Starts to export, if the standard `OTEL_*` variables name a collector.
pub fn install(service: &str) -> Result<(), String> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !off) else { return Ok(()) };
    if let Some(protocol) = otlp("PROTOCOL").filter(|protocol| protocol != "grpc") {
        tracing::warn!(protocol, "no traces are sent: capmesh speaks OTLP only over gRPC");
        return Ok(());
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
    let tracer = provider.tracer("capmesh");
    TRACER.set((provider, tracer)).map_err(|_| "tracing has started already".into())
}

pub(crate) fn is_on() -> bool {
    TRACER.get().is_some()
}

/// Sends what is still queued, unless the collector is slow.
pub async fn flush() {
    if let Some((provider, _)) = TRACER.get() {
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

/// A place in a trace, or none.
#[derive(Clone, Default)]
pub struct Parent(Option<Context>);

impl Parent {
    /// What [`Self::scope`] has set for this future.
    pub fn current() -> Self {
        Self(TRACER.get().map(|_| Context::current()).filter(TraceContextExt::has_active_span))
    }

    /// The caller's span. `field` is asked for [`TRACEPARENT`] and [`TRACESTATE`]; what is malformed is ignored.
    pub fn received(field: impl Fn(&str) -> Option<String>) -> Self {
        let context = TRACER.get().map(|_| {
            let fields = [TRACEPARENT, TRACESTATE].into_iter().filter_map(|name| Some((name.to_owned(), field(name)?)));
            let fields: HashMap<_, _> = fields.filter(|(_, value)| value.len() <= MAX_STATE_BYTES).collect();
            TraceContextPropagator::new().extract_with_context(&Context::new(), &fields)
        });
        Self(context.filter(TraceContextExt::has_active_span))
    }

    pub fn in_headers(headers: &HeaderMap) -> Self {
        Self::received(|name| Some(headers.get(name)?.to_str().ok()?.to_owned()))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// A span under this one, or else the first of a new trace.
    pub fn start(&self, kind: Kind, name: fmt::Arguments) -> Span {
        Span(Self(TRACER.get().map(|(_, tracer)| {
            let parent = self.0.clone().unwrap_or_default();
            parent
                .with_span(SpanBuilder::from_name(name.to_string()).with_kind(kind).start_with_context(tracer, &parent))
        })))
    }

    /// Makes this [`Self::current`] within `work`. A spawned task does not inherit it.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        match self.0.clone() {
            Some(context) => Either::Left(work.with_context(context)),
            None => Either::Right(work),
        }
    }

    pub fn trace_id(&self) -> Option<String> {
        Some(self.0.as_ref()?.span().span_context().trace_id().to_string())
    }

    pub fn traceparent(&self) -> Option<String> {
        self.fields()?.remove(TRACEPARENT)
    }

    pub(crate) fn send(&self, headers: &mut HeaderMap) {
        let Some(mut fields) = self.fields() else { return };
        for name in [TRACEPARENT, TRACESTATE] {
            if let Some(Ok(value)) = fields.remove(name).filter(|value| !value.is_empty()).map(HeaderValue::try_from) {
                headers.insert(name, value);
            }
        }
    }

    pub fn set(&self, key: &'static str, value: &str) {
        self.0.iter().for_each(|context| context.span().set_attribute(KeyValue::new(key, value.to_owned())));
    }

    pub fn set_number(&self, key: &'static str, value: i64) {
        self.0.iter().for_each(|context| context.span().set_attribute(KeyValue::new(key, value)));
    }

    /// Takes a kind of error and no message, which might quote a tenant's data.
    pub fn fail(&self, kind: &str) {
        self.set("error.type", kind);
        self.0.iter().for_each(|context| context.span().set_status(Status::error("")));
    }

    fn fields(&self) -> Option<HashMap<String, String>> {
        let context = self.0.as_ref()?;
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(context, &mut fields);
        Some(fields)
    }
}

/// Ends when it is dropped.
#[derive(Default)]
pub struct Span(Parent);

impl Span {
    /// The attributes of an MCP request. `tool` is empty unless it is a call.
    pub fn mcp(parent: &Parent, kind: Kind, method: &str, tool: &str) -> Self {
        let [method, tool] = [method, tool].map(|name| &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
        let span = parent.start(kind, format_args!("{method}{}{tool}", if tool.is_empty() { "" } else { " " }));
        span.set("mcp.method.name", method);
        if !tool.is_empty() {
            span.set("gen_ai.operation.name", "execute_tool");
            span.set("gen_ai.tool.name", tool);
        }
        span
    }
}

impl Deref for Span {
    type Target = Parent;

    fn deref(&self) -> &Parent {
        &self.0
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.0.0.iter().for_each(|context| context.span().end());
    }
}
