//! `tcp://` rules, for clients that know no proxy.
//!
//! Each rule gets a listener in the child's network namespace, at the address that the host's name has in the child's
//! /etc/hosts. A connection to it is relayed to that rule's host and port, so the child has no say in where it goes.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::ensure;
use capmesh_manifest::EgressRule;
use tokio::{net::TcpStream, sync::OwnedSemaphorePermit};

use super::Proxy;
use crate::sandbox::{Door, PROXY_ADDRESS};

/// Names get addresses from here on. The range is reserved for benchmarks, and no client takes it for its own machine.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub fn doors(rules: &[EgressRule]) -> anyhow::Result<Vec<Door>> {
    let rules: Vec<_> =
        rules.iter().filter(|rule| rule.tcp).filter_map(|rule| Some((&rule.host, rule.port?))).collect();
    ensure!(rules.len() <= EgressRule::MAX_TCP, "`egress` has more than {} items with tcp://", EgressRule::MAX_TCP);
    let spare = (FIRST_ADDRESS.to_bits()..).map(Ipv4Addr::from_bits);
    let mut spare = spare.filter(|address| rules.iter().all(|(host, _)| **host != address.to_string()));
    let mut doors: Vec<Door> = Vec::new();
    for &(host, port) in &rules {
        let known = doors.iter().find(|door| door.host == *host).map(|door| door.address.ip());
        let own = (host == "localhost").then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
        let ip = host.parse().ok().or(known).or(own).or_else(|| spare.next().map(IpAddr::from));
        let address = SocketAddr::new(ip.unwrap_or(FIRST_ADDRESS.into()), port);
        ensure!(address != PROXY_ADDRESS, "tcp://{host}:{port} is where the sandbox has its HTTP proxy");
        if doors.iter().all(|door| door.address != address) {
            doors.push(Door { host: host.clone(), address });
        }
    }
    Ok(doors)
}

impl Proxy {
    pub(super) async fn relay(self: Arc<Self>, door: Door, mut child: TcpStream, _place: OwnedSemaphorePermit) {
        match self.dial(&door.host, door.address.port()).await {
            Ok(mut upstream) => drop(tokio::io::copy_bidirectional(&mut child, &mut upstream).await),
            Err((_, why)) => self.log(&why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(rules: &str) -> anyhow::Result<String> {
        let rules: Vec<_> = rules.split(' ').map(|rule| EgressRule::parse(rule).unwrap()).collect();
        Ok(doors(&rules)?.iter().map(|door| door.address.to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_host_has_an_address_of_its_own() {
        let rules = "tcp://a.test:1 web.test:9 tcp://b.test:1 tcp://A.test:2 tcp://198.18.0.2:1 tcp://a.test:1";
        assert_eq!(addresses(rules).unwrap(), "198.18.0.1:1 198.18.0.3:1 198.18.0.1:2 198.18.0.2:1");
        assert_eq!(addresses("tcp://localhost:1 tcp://127.0.0.1:1 tcp://[::1]:1").unwrap(), "127.0.0.1:1 [::1]:1");
        assert!(addresses("tcp://localhost:3128").is_err());
        assert!(addresses(&["tcp://a.test:1"; EgressRule::MAX_TCP + 1].join(" ")).is_err());
    }
}
