//! Bounds on a process's TCP connections: by address until one shows a credential, and from then on by tenant.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::Status;

use crate::shares::{Bounds, Party, Share, Shares};

const ANONYMOUS: Bounds =
    Bounds { per: "address", ..Bounds::per_tenant("connections without a credential", 1024, 8192) };
const SIGNED_IN: Bounds = Bounds::per_tenant("connections", 2048, 8192);
/// After an error such as having no descriptor left.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Connections {
    anonymous: Shares,
    signed_in: Shares,
}

/// Counts until it is dropped. Each request on the connection has it among its extensions.
pub struct Connection {
    /// An IPv4 address, or the /64 of an IPv6 one, since one machine has all of those. No tenant has such a name.
    pub address: Party,
    share: Mutex<Share>,
    signed_in: Shares,
    has_signed_in: AtomicBool,
    /// It came without a service's certificate, where the mesh uses those.
    pub(crate) uncertified: AtomicBool,
}

impl Default for Connections {
    fn default() -> Self {
        Self { anonymous: Shares::new(ANONYMOUS), signed_in: Shares::new(SIGNED_IN) }
    }
}

impl Connections {
    /// The next connection that is within the bounds. The others are closed.
    pub async fn accept(&self, listener: &TcpListener) -> (TcpStream, Arc<Connection>) {
        loop {
            let (stream, peer) = keep_accepting(|| listener.accept()).await;
            match self.count(peer.ip()) {
                Ok(connection) => {
                    let _ = stream.set_nodelay(true);
                    return (stream, Arc::new(connection));
                }
                Err(refusal) => tracing::debug!(%peer, cause = refusal.message(), "closed a connection"),
            }
        }
    }

    fn count(&self, peer: IpAddr) -> Result<Connection, Status> {
        let address = match peer.to_canonical() {
            IpAddr::V4(address) => format!("{address}/32"),
            IpAddr::V6(address) => format!("{}/64", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64)),
        };
        Ok(Connection {
            share: self.anonymous.take(&address, 1)?.into(),
            address: address.into(),
            signed_in: self.signed_in.clone(),
            has_signed_in: false.into(),
            uncertified: false.into(),
        })
    }
}

impl Connection {
    /// Counts it for the tenant of its first credential. A proxy's connection may carry others' requests later.
    pub(crate) fn sign_in(&self, tenant: &str) -> Result<(), Status> {
        if !self.has_signed_in.load(Relaxed) {
            *self.share.lock() = self.signed_in.take(tenant, 1)?;
            self.has_signed_in.store(true, Relaxed);
        }
        Ok(())
    }
}

/// Tries again after each error.
pub(crate) async fn keep_accepting<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(ACCEPT_RETRY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_bounded_until_its_connections_sign_in() {
        let connections = Connections::default();
        let count = |address: &str| connections.count(address.parse().unwrap());
        let idle: Vec<_> = (0..ANONYMOUS.each).map(|host| count(&format!("2001:db8::{host:x}")).unwrap()).collect();
        assert!(count("2001:db8::ffff").is_err());
        assert!(count("2001:db8:0:1::1").is_ok() && count("192.0.2.1").is_ok());
        idle[0].sign_in("acme").unwrap();
        assert!(count("2001:db8::ffff").is_ok());
    }

    #[test]
    fn a_tenant_is_bounded_over_all_its_addresses() {
        let connections = Connections::default();
        let sign_in = |host: usize, tenant: &str| {
            let connection = connections.count(std::net::Ipv4Addr::from_bits(host as u32).into()).unwrap();
            connection.sign_in(tenant).map(|()| connection)
        };
        let _open: Vec<_> = (0..SIGNED_IN.each).map(|host| sign_in(host, "loud").unwrap()).collect();
        assert!(sign_in(0, "loud").is_err() && sign_in(0, "quiet").is_ok());
    }
}
