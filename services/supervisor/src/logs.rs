//! The kept tail of what children write, with their secrets taken out.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use capmesh_platform::{account::Account, capability::CapabilityKey, heavy};
use capmesh_proto::supervisor::v1::LogLine;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    sync::watch,
};

use crate::{redact::Redactor, spec::Spec};

const LINE_BYTES: usize = 2048;
/// For one capability and tenant.
const KEPT_BYTES: usize = 64 << 10;
/// What a line costs beside its text, so that empty lines are bounded too.
const LINE_OVERHEAD: usize = 64;
const KEPT_LOGS: usize = 2048;
/// How much of stderr an error message quotes.
const QUOTED_BYTES: usize = 700;
/// A child that writes without end waits after each burst, so it cannot keep the supervisor busy.
const BURST_BYTES: usize = 1 << 20;
const BURST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Ring {
    lines: VecDeque<(SystemTime, LogLine)>,
    bytes: usize,
}

#[derive(Default)]
pub struct Logs(Mutex<HashMap<(CapabilityKey, String), Ring>>);

impl Logs {
    /// The newest `count` lines, oldest first. An empty tenant stands for all. A tenant without any lines gets those of
    /// the children that had no tenant, which say why the server does not start.
    pub fn tail(&self, capability: &CapabilityKey, tenant: &str, count: usize) -> Vec<LogLine> {
        let rings = self.0.lock();
        let shown = if rings.contains_key(&(capability.clone(), tenant.into())) { tenant } else { "" };
        let is_shown = |whose: &str| tenant.is_empty() || whose == shown;
        let wanted = rings.iter().filter(|((key, whose), _)| key == capability && is_shown(whose));
        let mut lines: Vec<_> = wanted.flat_map(|(_, ring)| &ring.lines).collect();
        lines.sort_by_key(|(time, _)| *time);
        lines[lines.len().saturating_sub(count)..].iter().map(|(_, line)| line.clone()).collect()
    }

    pub fn forget(&self, capability: &CapabilityKey) {
        self.0.lock().retain(|(key, _), _| key != capability);
    }

    pub fn forget_tenant(&self, tenant: &str) {
        self.0.lock().retain(|(_, whose), _| whose != tenant);
    }

    fn push(&self, capability: &CapabilityKey, time: SystemTime, line: LogLine) {
        let mut rings = self.0.lock();
        let key = (capability.clone(), line.tenant.clone());
        if rings.len() >= KEPT_LOGS && !rings.contains_key(&key) {
            let oldest = rings.values().filter_map(|ring| Some(ring.lines.back()?.0)).min();
            rings.retain(|_, ring| ring.lines.back().map(|(time, _)| *time) > oldest);
        }
        let ring = rings.entry(key).or_default();
        ring.bytes += line.text.len() + LINE_OVERHEAD;
        ring.lines.push_back((time, line));
        while ring.bytes > KEPT_BYTES
            && let Some((_, old)) = ring.lines.pop_front()
        {
            ring.bytes -= old.text.len() + LINE_OVERHEAD;
        }
    }
}

/// One child's way into the log.
pub struct Journal {
    logs: Arc<Logs>,
    spec: Arc<Spec>,
    tenant: watch::Sender<String>,
    last_words: Mutex<String>,
}

impl Journal {
    pub fn new(logs: Arc<Logs>, spec: Arc<Spec>) -> Arc<Self> {
        Arc::new(Self { logs, tenant: watch::Sender::new(spec.tenant.clone()), spec, last_words: Mutex::default() })
    }

    /// From now on a spare's lines are this tenant's.
    pub fn give_to(&self, tenant: &str) {
        self.tenant.send_replace(tenant.to_owned());
    }

    /// The child's tenant, which is empty for a spare.
    pub fn tenant(&self) -> watch::Receiver<String> {
        self.tenant.subscribe()
    }

    /// Runs `work` on the account of the child's tenant, and on a [`heavy`] thread if `bytes` is large.
    pub fn charged<F: Future>(&self, bytes: usize, work: F) -> impl Future<Output = F::Output> + use<F> {
        Account::of_calls(&self.tenant.borrow()).scope(heavy::task(heavy::begin_if_large(bytes).then(|()| work)))
    }

    pub fn redactor(&self) -> &Redactor {
        &self.spec.redactor
    }

    pub fn write(&self, stream: &'static str, text: &str) {
        self.keep(stream, &self.redactor().text(text));
    }

    /// `cause`, and the end of what this child wrote to stderr.
    pub fn with_last_words(&self, cause: &str) -> String {
        match self.last_words.lock().trim() {
            "" => cause.to_owned(),
            words => format!("{cause}; its stderr ends: {words}"),
        }
    }

    pub async fn follow_stderr(self: Arc<Self>, stderr: impl AsyncRead + Unpin) {
        let (mut stderr, mut line, mut pace) = (BufReader::new(stderr), Vec::new(), Pace::default());
        while let Ok(read @ 1..) = (&mut stderr).take(LINE_BYTES as u64).read_until(b'\n', &mut line).await {
            let text = self.redactor().text(&String::from_utf8_lossy(&line));
            // A long line is kept in pieces. The end of a piece may be the start of a secret, so it waits for the next.
            let held = if text.ends_with('\n') || read < LINE_BYTES { 0 } else { self.redactor().longest() };
            let (piece, rest) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(held)));
            self.keep("stderr", piece);
            line = rest.into();
            pace.after(read).await;
        }
        self.write("stderr", &String::from_utf8_lossy(&line));
    }

    fn keep(&self, stream: &'static str, text: &str) {
        let text = text.trim_end();
        if text.is_empty() {
            return;
        }
        // Whoever reads the log must not have their terminal driven by a child.
        let text = text[..text.floor_char_boundary(2 * LINE_BYTES)].replace(|c: char| c.is_control() && c != '\t', " ");
        if stream == "stderr" {
            let mut words = self.last_words.lock();
            words.extend([text.as_str(), "\n"]);
            let excess = words.ceil_char_boundary(words.len().saturating_sub(QUOTED_BYTES));
            words.drain(..excess);
        }
        let (time, tenant) = (SystemTime::now(), self.tenant.borrow().clone());
        let line = LogLine { time: Some(time.into()), tenant, stream: stream.into(), text };
        self.logs.push(&self.spec.capability.key, time, line);
    }
}

#[derive(Default)]
pub struct Pace(usize);

impl Pace {
    pub async fn after(&mut self, line_bytes: usize) {
        self.0 += line_bytes + LINE_OVERHEAD;
        if self.0 >= BURST_BYTES {
            self.0 = 0;
            tokio::time::sleep(BURST_PAUSE).await;
        }
    }
}
