//! Bounds on users' requests. The mesh's own follow from those, and are never shed.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body};

use crate::{
    MAX_MESSAGE_BYTES,
    error::{Reason, fail},
    metrics,
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "load")]
pub struct Limits {
    /// The most users' requests that this process works on at once. Further ones are refused with OVERLOADED
    #[arg(long, env = "CAPMESH_MAX_REQUESTS", value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_requests: u32,
    /// The most MiB in those requests together
    #[arg(long, env = "CAPMESH_MAX_REQUESTS_MB", value_name = "MIB", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u32).range(MAX_MESSAGE_BYTES as i64 >> 20..=1 << 20))]
    max_requests_mb: u32,
}

pub(crate) struct Load {
    limits: Limits,
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// One request's share. It is free again once every clone is dropped.
#[derive(Clone)]
pub(crate) struct Place {
    _request: Arc<OwnedSemaphorePermit>,
    _bytes: Arc<Mutex<OwnedSemaphorePermit>>,
}

tokio::task_local! {
    /// Set while a handler runs, so that work which outlives the request can keep its share.
    pub(crate) static PLACE: Option<Place>;
}

impl Load {
    pub fn new(limits: Limits) -> Self {
        let budget = |name, help, size: usize| {
            let semaphore = Arc::new(Semaphore::new(size));
            let free = semaphore.clone();
            metrics::gauge(name, help, move || size - free.available_permits());
            semaphore
        };
        Self {
            requests: budget("capmesh_open_requests", "Users' open requests", limits.max_requests as usize),
            bytes: budget("capmesh_open_request_bytes", "Their size", (limits.max_requests_mb as usize) << 20),
            limits,
        }
    }

    /// Never waits. From here on the body fails where it would pass the budget.
    pub fn admit(&self, body: &mut Body) -> Result<Place, Status> {
        let busy =
            |_| fail(Reason::Overloaded, format!("over the limit of {} open requests", self.limits.max_requests));
        let request = self.requests.clone().try_acquire_owned().map_err(busy)?;
        let bytes = Arc::new(Mutex::new(self.bytes.clone().try_acquire_many_owned(0).map_err(busy)?));
        *body = Body::new(Counted { body: std::mem::take(body), held: Arc::downgrade(&bytes) });
        Ok(Place { _request: Arc::new(request), _bytes: bytes })
    }
}

struct Counted {
    body: Body,
    held: Weak<Mutex<OwnedSemaphorePermit>>,
}

impl Counted {
    /// A stream is read one message at a time, so no request counts for more than the largest message.
    fn count(&self, bytes: usize) -> Result<(), Status> {
        let held = self.held.upgrade();
        let Some(Ok(mut held)) = held.as_deref().map(Mutex::lock) else { return Ok(()) };
        let more = bytes.min(MAX_MESSAGE_BYTES - held.num_permits());
        let more = held.semaphore().clone().try_acquire_many_owned(more as u32);
        held.merge(more.map_err(|_| fail(Reason::Overloaded, "the open requests are too large together"))?);
        Ok(())
    }
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(context));
        let counted = |frame: Frame<Bytes>| self.count(frame.data_ref().map_or(0, Bytes::len)).map(|()| frame);
        Poll::Ready(next.map(|frame| frame.and_then(counted)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
