//! The replicas behind a remote link: which of them gets a request, and when it may go to the next.
//!
//! A request moves on only while no byte of its message has been read for sending, so none is ever handled twice.

use std::{
    cmp::Reverse,
    error::Error,
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body::Frame;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::{
    net::lookup_host,
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Status, body::Body, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::ServiceExt;

use crate::{
    error::{Reason, fail, invalid},
    link::dial,
    rpc::Rpc,
    tls::Dial,
};

/// Marks a name each of whose IP addresses is a replica, as in gRPC's own naming.
const DNS: &str = "dns:///";
/// Between two health checks of a replica, and two lookups of a name.
const PERIOD: Duration = Duration::from_secs(1);
const CHECK_WAIT: Duration = Duration::from_secs(3);
const LOOKUP_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Replicas {
    /// As the operator wrote them.
    addresses: String,
    sources: Vec<Source>,
    way: Dial,
    /// Nothing is looked up or checked for a link that is never used.
    watching: Once,
    turn: AtomicUsize,
}

/// `None` until the first lookup has ended.
type Members = watch::Sender<Option<Vec<Arc<Replica>>>>;

struct Source {
    /// The address to look up, if it is written with [`DNS`].
    name: Option<String>,
    members: Arc<Members>,
}

pub(crate) struct Replica {
    /// The same in every process that dials it.
    name: String,
    channel: Channel,
    ready: AtomicBool,
}

impl Replicas {
    pub(crate) fn new(addresses: &str, way: &Dial) -> Result<Arc<Self>, Status> {
        let source = |address: &str| {
            let Some(name) = address.strip_prefix(DNS) else {
                let members = Some(vec![Replica::new(way, address, None)?]);
                return Ok(Source { name: None, members: Arc::new(Members::new(members)) });
            };
            if host_and_port(name).is_none() {
                return Err(invalid(format!("`{address}` is not an address: write {DNS}name:port")));
            }
            Ok(Source { name: Some(name.to_owned()), members: Arc::new(Members::new(None)) })
        };
        let sources = addresses.split(',').map(str::trim).map(source).collect::<Result<_, Status>>()?;
        Ok(Arc::new(Self {
            addresses: addresses.into(),
            sources,
            way: way.clone(),
            watching: Once::new(),
            turn: AtomicUsize::new(0),
        }))
    }

    pub(crate) async fn members(&self) -> Result<Vec<Arc<Replica>>, Status> {
        self.watching.call_once(|| self.watch());
        let mut all = Vec::new();
        for source in &self.sources {
            if let Ok(members) = source.members.subscribe().wait_for(Option::is_some).await {
                all.extend(members.iter().flatten().cloned());
            }
        }
        if all.is_empty() {
            return Err(fail(Reason::ServiceUnavailable, format!("cannot reach {}: no such host", self.addresses)));
        }
        Ok(all)
    }

    /// Tries the ready replicas first: in turn, or in the order that `affinity` gives them.
    pub(crate) async fn send(&self, affinity: Option<&str>, request: Request<Body>) -> Result<Response<Body>, Status> {
        let mut members = self.members().await?;
        if members.len() > 1 {
            match affinity {
                Some(key) => members.sort_by_cached_key(|replica| Reverse(weight(key, &replica.name))),
                None => {
                    let first = self.turn.fetch_add(1, Relaxed) % members.len();
                    members.rotate_left(first);
                }
            }
            members.sort_by_cached_key(|replica| !replica.ready.load(Relaxed));
        }
        first_to_take(&members, request).await
    }

    fn watch(&self) {
        for source in &self.sources {
            match &source.name {
                Some(name) => {
                    drop(tokio::spawn(follow(name.clone(), self.way.clone(), Arc::downgrade(&source.members))))
                }
                None if self.sources.len() > 1 => source.members.borrow().iter().flatten().for_each(Replica::watch),
                None => {}
            }
        }
    }
}

/// Rendezvous hashing: a key goes to its heaviest replica, so a replica that comes or goes moves only its own keys.
/// Replicas of two releases must agree on it.
fn weight(key: &str, replica: &str) -> [u8; 8] {
    let hash = digest(&SHA256, format!("{replica}\n{key}").as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

fn host_and_port(name: &str) -> Option<(String, u16)> {
    let uri: Uri = name.parse().ok()?;
    Some((uri.host().filter(|host| !host.is_empty())?.to_owned(), uri.port_u16()?))
}

/// Keeps a name's replicas up to date. A lookup that fails leaves those that are known.
async fn follow(name: String, way: Dial, members: Weak<Members>) {
    let Some(target) = host_and_port(&name) else { return };
    loop {
        let found = timeout(LOOKUP_WAIT, lookup_host(target.clone())).await;
        let Some(members) = members.upgrade() else { return };
        members.send_modify(|members| {
            let known = members.get_or_insert_default();
            let Ok(Ok(found)) = found else { return };
            let mut found: Vec<_> = found.collect();
            found.sort();
            found.dedup();
            let replica = |at: SocketAddr| {
                let old = known.iter().find(|replica| replica.name == at.to_string()).cloned();
                old.or_else(|| Replica::new(&way, &name, Some(at)).inspect(Replica::watch).ok())
            };
            *known = found.into_iter().filter_map(replica).collect();
        });
        drop(members);
        sleep(PERIOD).await;
    }
}

impl Replica {
    fn new(way: &Dial, address: &str, at: Option<SocketAddr>) -> Result<Arc<Self>, Status> {
        let name = at.map_or_else(|| address.to_owned(), |at| at.to_string());
        Ok(Arc::new(Self { name, channel: dial(way, address, at)?, ready: AtomicBool::new(true) }))
    }

    /// Finds a replica that is starting, draining, frozen or cut off, which no refused connection would show.
    fn watch(self: &Arc<Self>) {
        let (replica, mut health) = (Arc::downgrade(self), HealthClient::new(self.channel.clone()));
        tokio::spawn(async move {
            loop {
                let answer = timeout(CHECK_WAIT, health.check(HealthCheckRequest::default())).await;
                let ready = matches!(answer, Ok(Ok(answer)) if answer.get_ref().status() == ServingStatus::Serving);
                let Some(replica) = replica.upgrade() else { return };
                if replica.ready.swap(ready, Relaxed) != ready {
                    tracing::info!(replica = replica.name, ready, "a replica's health has changed");
                }
                drop(replica);
                sleep(PERIOD).await;
            }
        });
    }
}

pub(crate) async fn first_to_take(replicas: &[Arc<Replica>], request: Request<Body>) -> Result<Response<Body>, Status> {
    let (head, mut body) = request.into_parts();
    let mut causes = Vec::new();
    for replica in replicas {
        let unread = Arc::new(Mutex::new(Some(body)));
        let lent = Body::new(Lent { unread: unread.clone(), taken: None });
        let mut request = Request::from_parts(head.clone(), lent);
        let mut rpc = Rpc::sent(&mut request, &replica.name);
        let error = match replica.channel.clone().oneshot(request).await {
            Ok(response) => return Ok(rpc.follow(response)),
            Err(error) => error,
        };
        rpc.ended(&Status::unavailable(""));
        let chain = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
        let Some(whole) = unread.lock().take() else {
            return Err(fail(Reason::Internal, format!("the connection to {} broke: {cause}", replica.name)));
        };
        body = whole;
        replica.ready.store(false, Relaxed);
        causes.push(format!("{}: {cause}", replica.name));
    }
    Err(fail(Reason::ServiceUnavailable, format!("cannot reach {}", causes.join("; "))))
}

/// A request's body, which its sender can take back until a connection begins to read it.
struct Lent {
    unread: Arc<Mutex<Option<Body>>>,
    taken: Option<Body>,
}

impl http_body::Body for Lent {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.taken.is_none() {
            let body = self.unread.lock().take();
            self.taken = body;
        }
        match &mut self.taken {
            Some(body) => Pin::new(body).poll_frame(context),
            None => Poll::Ready(Some(Err(Status::cancelled("the request went to another replica")))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_spread_evenly_and_a_new_replica_takes_only_its_share() {
        let home = |key: usize, replicas: usize| {
            (0..replicas).max_by_key(|replica| weight(&format!("tenant{key}"), &format!("10.0.0.{replica}:7415")))
        };
        let mut shares = [0; 4];
        for key in 0..4000 {
            let (before, after) = (home(key, 3).unwrap(), home(key, 4).unwrap());
            assert!(after == before || after == 3, "key {key} moved from {before} to {after}");
            shares[after] += 1;
        }
        assert!(shares.iter().all(|share| (900..1100).contains(share)), "{shares:?}");
    }

    #[tokio::test]
    async fn a_bad_address_in_a_list_is_named() {
        for (list, bad) in [("a:1,dns:///b", "`dns:///b`"), ("a:1,,b:2", "``"), ("a:1,b c:2", "`b c:2`")] {
            let status = Replicas::new(list, &Dial::default()).err().unwrap();
            assert!(status.message().starts_with(bad), "{}", status.message());
        }
    }
}
