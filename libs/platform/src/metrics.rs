//! Prometheus metrics, and health over plain HTTP. Nothing is counted unless they are served.

use std::{
    collections::HashSet,
    fs, io,
    net::SocketAddr,
    sync::{LazyLock, Mutex, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus::{HistogramOpts, HistogramVec, PullingGauge, Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;

use crate::Lifecycle;

/// Stands for a label's value that is unknown, or one too many.
pub const OTHER: &str = "_OTHER";
const MAX_NAMES: usize = 256;
const BUCKETS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// Call this before the services are built. Gives the bound address.
pub async fn serve(address: &str, lifecycle: &Lifecycle) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await?;
    let (address, registry) = (listener.local_addr()?, REGISTRY.get_or_init(Registry::new));
    gauge("process_resident_memory_bytes", "Resident memory", || resident_bytes().unwrap_or_default());
    gauge("process_open_fds", "Open descriptors", || fs::read_dir("/proc/self/fd").map_or(0, Iterator::count));
    let metrics = async || {
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        text.map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let process = lifecycle.clone();
    let ready =
        move || std::future::ready(if process.is_serving() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/readyz", get(ready))
        .route("/healthz", get(async || StatusCode::OK));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

pub(crate) fn are_served() -> bool {
    REGISTRY.get().is_some()
}

/// A number that is read at each scrape.
pub fn gauge(name: &str, help: &str, read: impl Fn() -> usize + Send + Sync + 'static) {
    let Some(registry) = REGISTRY.get() else { return };
    let gauge = PullingGauge::new(name, help, Box::new(move || read() as f64));
    if let Err(error) = gauge.and_then(|gauge| registry.register(Box::new(gauge))) {
        tracing::error!(%error, name, "cannot add a metric");
    }
}

/// A histogram of seconds, to be kept in a static.
pub struct Durations<const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    histogram: OnceLock<Option<HistogramVec>>,
}

impl<const N: usize> Durations<N> {
    pub const fn new(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { name, help, labels, histogram: OnceLock::new() }
    }

    /// Each value must come from a small set, or through [`bounded`].
    pub fn observe(&self, values: [&str; N], took: Duration) {
        let Some(registry) = REGISTRY.get() else { return };
        let histogram = self.histogram.get_or_init(|| {
            HistogramVec::new(HistogramOpts::new(self.name, self.help).buckets(BUCKETS.into()), &self.labels)
                .and_then(|histogram| registry.register(Box::new(histogram.clone())).map(|()| histogram))
                .inspect_err(|error| tracing::error!(%error, name = self.name, "cannot add a metric"))
                .ok()
        });
        histogram.iter().for_each(|histogram| histogram.with_label_values(&values).observe(took.as_secs_f64()));
    }
}

/// For a label whose values users choose: the first [`MAX_NAMES`] that a process sees stand for themselves.
pub fn bounded(name: &str) -> &str {
    static SEEN: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
    let Some(Ok(mut seen)) = REGISTRY.get().map(|_| SEEN.lock()) else { return OTHER };
    if seen.contains(name) || seen.len() < MAX_NAMES && seen.insert(name.into()) { name } else { OTHER }
}

fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kib.parse::<usize>().ok()? << 10)
}
