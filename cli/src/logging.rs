//! A server's log, on stderr.

use std::{
    io::{self, IsTerminal},
    panic,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use capmesh_platform::trace;
use tracing_subscriber::{EnvFilter, Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

static JSON: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Logging {
    /// What to log on stderr, written like RUST_LOG
    #[arg(long, env = "CAPMESH_LOG", value_name = "FILTER", default_value = "warn,capmesh=info,rmcp=off,sqlx=error")]
    log: String,
    /// How to write each line of the log
    #[arg(long, env = "CAPMESH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    /// Also starts to send traces, in which the process has this name.
    pub fn install(&self, name: &str) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(&self.log).with_context(|| format!("--log `{}` is not a filter", self.log))?;
        // Reporting a closed stderr on stderr would panic in whichever task was logging.
        let logs = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let logs = match self.log_format {
            LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => logs.json().flatten_event(true).with_current_span(false).boxed(),
        };
        let mut protocol = None;
        let (traces, failure) =
            trace::layer(name, &mut protocol).map_or_else(|why| (None, Some(why)), |layer| (layer, None));
        let layers = traces.into_iter().map(Layer::boxed).chain([logs.with_filter(filter).boxed()]);
        tracing_subscriber::registry().with(Vec::from_iter(layers)).init();
        if matches!(self.log_format, LogFormat::Json) && tracing::enabled!(tracing::Level::ERROR) {
            JSON.store(true, Ordering::Relaxed);
            panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
        protocol.inspect(|protocol| tracing::warn!(protocol, "no traces are sent: capmesh speaks OTLP only over gRPC"));
        failure.map_or(Ok(()), |why| Err(anyhow::Error::msg(why).context("cannot send traces")))
    }
}

/// Whether an error must go through the log, so that every line stays JSON.
pub fn is_json() -> bool {
    JSON.load(Ordering::Relaxed)
}
