//! A server's log, on stderr.

use std::{
    io::{self, IsTerminal},
    panic,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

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
    pub fn install(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(&self.log).with_context(|| format!("--log `{}` is not a filter", self.log))?;
        // Reporting a closed stderr on stderr would panic in whichever task was logging.
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => {
                logs.json().flatten_event(true).with_current_span(false).init();
                if tracing::enabled!(tracing::Level::ERROR) {
                    JSON.store(true, Ordering::Relaxed);
                    panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
                }
            }
        }
        Ok(())
    }
}

/// Whether an error must go through the log, so that every line stays JSON.
pub fn is_json() -> bool {
    JSON.load(Ordering::Relaxed)
}
