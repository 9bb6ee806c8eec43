//! Bounds on users' requests, over gRPC and HTTP together. The mesh's own follow from those, and are never shed.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use capmesh_proto::registry::v1::{Key, KeyKind};
use http_body::Frame;
use parking_lot::Mutex;
use tonic::{Status, body::Body};

use crate::{
    MAX_MESSAGE_BYTES,
    account::{Account, Purpose},
    connections::{Connection, Connections},
    heavy::{self, LARGE_BYTES},
    metrics,
    shares::{Bounds, Party, Share, Shares},
};

const ANONYMOUS_REQUESTS: Bounds =
    Bounds { per: "address", ..Bounds::per_tenant("open requests without a credential", 256, 4096) };
const ANONYMOUS_BYTES: Bounds =
    Bounds { per: "address", ..Bounds::per_tenant("bytes in requests without a credential", 32 << 20, 128 << 20) };
/// Apart from the tenant's other requests, so that a flood of those cannot lock out whoever would stop it.
const MANAGING_REQUESTS: Bounds = Bounds::per_tenant("open management requests", 512, 2048);
const MANAGING_BYTES: Bounds = Bounds::per_tenant("bytes in management requests", 64 << 20, 128 << 20);
const REFUSAL_GAP: Duration = Duration::from_millis(2);
const LONGEST_REFUSAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "load")]
pub struct Limits {
    /// The most users' requests that this process works on at once. Further ones are refused with OVERLOADED
    #[arg(long, env = "CAPMESH_MAX_REQUESTS", value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_requests: u32,
    /// The most MiB in those requests together, and in large responses that have yet to be read
    #[arg(long, env = "CAPMESH_MAX_REQUESTS_MB", value_name = "MIB", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u32).range(MAX_MESSAGE_BYTES as i64 >> 20..=1 << 20))]
    max_requests_mb: u32,
    /// One tenant's share of --max-requests
    #[arg(long, env = "CAPMESH_TENANT_REQUESTS", value_name = "N", default_value_t = 1536)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    tenant_requests: u32,
    /// One tenant's share of --max-requests-mb
    #[arg(long, env = "CAPMESH_TENANT_REQUESTS_MB", value_name = "MIB", default_value_t = 96)]
    #[arg(value_parser = clap::value_parser!(u32).range(MAX_MESSAGE_BYTES as i64 >> 20..=1 << 20))]
    tenant_requests_mb: u32,
}

/// One for each process. Clones count together.
#[derive(Clone)]
pub struct Load(Arc<Budgets>);

struct Budgets {
    connections: Connections,
    /// Requests, and their bytes.
    signed_in: [Shares; 2],
    managing: [Shares; 2],
    anonymous: [Shares; 2],
    refusals: Shares,
}

/// What one request holds.
pub struct Place {
    request: Mutex<Share>,
    bytes: Mutex<Share>,
}

impl Load {
    pub(crate) fn new(limits: &Limits) -> Self {
        let budget = |name, what, each: usize, all: usize| {
            let shares = Shares::new(Bounds::per_tenant(what, each, all));
            let counted = shares.clone();
            metrics::gauge(name, &format!("Users' {what}"), move || counted.total());
            shares
        };
        let [each, all, each_mb, all_mb] =
            [limits.tenant_requests, limits.max_requests, limits.tenant_requests_mb, limits.max_requests_mb]
                .map(|it| it as usize);
        Self(Arc::new(Budgets {
            connections: Connections::default(),
            signed_in: [
                budget("capmesh_open_requests", "open requests", each, all),
                budget("capmesh_open_request_bytes", "bytes in open requests", each_mb << 20, all_mb << 20),
            ],
            managing: [MANAGING_REQUESTS, MANAGING_BYTES].map(Shares::new),
            anonymous: [ANONYMOUS_REQUESTS, ANONYMOUS_BYTES].map(Shares::new),
            refusals: Shares::new(Bounds::one_at_a_time("refusals", "caller")),
        }))
    }

    pub fn connections(&self) -> &Connections {
        &self.0.connections
    }

    /// Counts the current request for the tenant of its key, and makes that the current account. Never waits.
    ///
    /// A request that the gateway hands on within one process has its place already.
    pub fn admit(&self, key: &Key, purpose: Purpose, connection: Option<&Connection>) -> Result<Arc<Place>, Status> {
        let (tenant, party) = (&key.tenant, Party::from(&*key.tenant));
        let is_managing = purpose == Purpose::Management && matches!(key.kind(), KeyKind::Admin | KeyKind::Owner);
        let budget = if is_managing { &self.0.managing } else { &self.0.signed_in };
        let place = Account::current().place.map_or_else(|| Place::take(budget, tenant), Ok);
        Account { party, purpose, place: place.as_ref().ok().cloned() }.enter();
        connection.map_or(Ok(()), |connection| connection.sign_in(tenant)).and(place)
    }

    /// Counts a request that has no credential, or whose body must be read to check that, for the caller's address.
    pub fn admit_anonymous(&self) -> Result<Arc<Place>, Status> {
        Place::take(&self.0.anonymous, &Account::current().party)
    }

    /// Spaces out the refusals to the current account, so that clients which try again at once cannot keep a core busy.
    pub async fn pace_refusal(&self) {
        if let Ok(_turn) = self.0.refusals.wait(&Account::current().party, LONGEST_REFUSAL).await {
            tokio::time::sleep(REFUSAL_GAP).await;
        }
    }
}

/// OVERLOADED while the current request's tenant has more responses waiting to be read than its share allows.
pub fn check_unread_responses() -> Result<(), Status> {
    Place::current().map_or(Ok(()), |place| place.bytes.lock().grow(0))
}

impl Place {
    fn take([requests, bytes]: &[Shares; 2], party: &str) -> Result<Arc<Self>, Status> {
        Ok(Arc::new(Self { request: requests.take(party, 1)?.into(), bytes: bytes.take(party, 0)?.into() }))
    }

    pub fn current() -> Option<Arc<Self>> {
        Account::current().place
    }

    pub(crate) fn move_to(&self, party: &Party) -> Result<(), Status> {
        [&self.request, &self.bytes].into_iter().try_for_each(|share| match &mut *share.lock() {
            share if share.party().is_empty() => share.move_to(party),
            _ => Ok(()),
        })
    }

    /// Counts more of the request's body. A stream is read one message at a time, so no request counts for more than
    /// the largest message.
    pub fn count_request(&self, bytes: usize) -> Result<(), Status> {
        let mut held = self.bytes.lock();
        let more = bytes.min(MAX_MESSAGE_BYTES - held.amount());
        held.grow(more)
    }

    /// For a long stream, whose messages so far have been dealt with.
    pub fn release_request(&self) {
        let mut held = self.bytes.lock();
        *held = held.shares().overdraw(held.party(), 0);
    }

    /// Counts a large part of a response for as long as its bytes are kept, which is until the caller has read them.
    pub fn count_response(&self, frame: Frame<Bytes>) -> Frame<Bytes> {
        struct Unread {
            bytes: Bytes,
            _share: Share,
        }
        impl AsRef<[u8]> for Unread {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        frame.map_data(|bytes| {
            if bytes.len() <= LARGE_BYTES {
                return bytes;
            }
            let held = self.bytes.lock();
            Bytes::from_owner(Unread { _share: held.shares().overdraw(held.party(), bytes.len()), bytes })
        })
    }

    /// From here on the body fails where it would pass the budget, and makes its task heavy once it is large.
    pub(crate) fn count_body(self: &Arc<Self>, body: &mut Body) {
        *body = Body::new(Counted { body: std::mem::take(body), place: Arc::downgrade(self), read: 0 });
    }
}

struct Counted {
    body: Body,
    place: Weak<Place>,
    read: usize,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.read > LARGE_BYTES {
            ready!(heavy::poll_begin(context));
        }
        let next = ready!(Pin::new(&mut self.body).poll_frame(context));
        let counted = |frame: Frame<Bytes>| {
            let bytes = frame.data_ref().map_or(0, Bytes::len);
            self.read += bytes;
            self.place.upgrade().map_or(Ok(()), |place| place.count_request(bytes)).map(|()| frame)
        };
        Poll::Ready(next.map(|frame| frame.and_then(counted)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
