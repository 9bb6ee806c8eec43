//! Keeps connections that a tenant or a child asks for away from the operator's own network.
//!
//! Connect only to the addresses that [`NetGuard::resolve`] returns: a second look-up could give others.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use ipnet::IpNet;
use tokio::{net::lookup_host, time::timeout};

const LOOKUP_WAIT: Duration = Duration::from_secs(10);

/// The first match names the class. IPv6 outside 2000::/3 is refused as a whole.
static NOT_PUBLIC: LazyLock<Vec<(IpNet, &str)>> = LazyLock::new(|| {
    let classes = [
        ("loopback", "127.0.0.0/8 ::1/128"),
        ("link-local", "169.254.0.0/16 fe80::/10"),
        ("private", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7"),
        ("reserved", "0.0.0.0/8 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24"),
        ("reserved", "203.0.113.0/24 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16"),
    ];
    let ranges = |(class, ranges): (&'static str, &'static str)| {
        ranges.split(' ').map(move |range| (range.parse().expect("a literal range"), class))
    };
    classes.into_iter().flat_map(ranges).collect()
});

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NetGuard {
    /// Private, loopback or link-local addresses that children's egress and tenants' URLs may reach all the same,
    /// such as 10.1.0.0/16 or 127.0.0.1
    #[arg(long, env = "CAPMESH_ALLOW_PRIVATE", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub allow_private: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("cannot resolve {host}: {cause}")]
    Lookup { host: String, cause: io::Error },
    #[error("{host} is a {class} address, which the operator has not allowed (--allow-private)")]
    Refused { host: String, class: &'static str },
}

impl NetGuard {
    /// The class of an address that may not be reached.
    pub fn refusal(&self, address: IpAddr) -> Option<&'static str> {
        let address = embedded_v4(address);
        if self.allow_private.iter().any(|allowed| allowed.contains(&address)) {
            return None;
        }
        NOT_PUBLIC.iter().find(|(range, _)| range.contains(&address)).map(|(_, class)| *class)
    }

    /// The addresses of a name or literal that may be reached; never none.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, GuardError> {
        let failed = |cause| GuardError::Lookup { host: host.to_owned(), cause };
        let found = timeout(LOOKUP_WAIT, lookup_host((host.trim_matches(['[', ']']), port))).await;
        let found = found.map_err(|late| failed(late.into()))?.map_err(failed)?;
        let (allowed, refused): (Vec<_>, Vec<_>) = found.partition(|address| self.refusal(address.ip()).is_none());
        match refused.iter().find_map(|address| self.refusal(address.ip())) {
            _ if !allowed.is_empty() => Ok(allowed),
            Some(class) => Err(GuardError::Refused { host: host.to_owned(), class }),
            None => Err(failed(io::ErrorKind::NotFound.into())),
        }
    }

    /// An HTTP client that reaches only `url`'s host, at its checked addresses, and follows no redirect or proxy.
    pub async fn http_client(&self, url: &url::Url) -> Result<reqwest::ClientBuilder, GuardError> {
        let host = url.host_str().unwrap_or_default();
        let addresses = self.resolve(host, url.port_or_known_default().unwrap_or_default()).await?;
        Ok(http_client().no_proxy().resolve_to_addrs(host, &addresses))
    }
}

/// An unguarded HTTP client, for URLs that the operator gives. It follows no redirect.
pub fn http_client() -> reqwest::ClientBuilder {
    // An error means that it is installed already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the one crypto library we build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().http1_only().no_gzip().no_deflate();
    client.redirect(reqwest::redirect::Policy::none()).connect_timeout(LOOKUP_WAIT)
}

/// Whether nobody on the way can read or change a request to this URL.
pub fn is_confidential(url: &url::Url) -> bool {
    let is_loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

/// IPv4-mapped and NAT64 addresses lead to the IPv4 address in their last four bytes.
fn embedded_v4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

fn range(text: &str) -> Result<IpNet, String> {
    let single = |_| text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(single).map_err(|_| "write an address, or a range such as 10.1.0.0/16".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_classed_in_every_spelling() {
        let cases = [
            (Some("loopback"), "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (Some("link-local"), "169.254.169.254 fe80::1 ::ffff:169.254.169.254"),
            (Some("private"), "10.0.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254"),
            (Some("reserved"), "0.0.0.0 :: 224.0.0.1 255.255.255.255 ff02::1 2002:7f00:1:: ::127.0.0.1 fec0::1"),
            (None, "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1111 64:ff9b::101:101"),
        ];
        for (class, addresses) in cases {
            for address in addresses.split(' ') {
                assert_eq!(NetGuard::default().refusal(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    #[test]
    fn the_operator_allows_only_the_named_range() {
        let guard = NetGuard { allow_private: vec![range("10.1.0.0/16").unwrap(), range("127.0.0.1").unwrap()] };
        let refusal = |address: &str| guard.refusal(address.parse().unwrap());
        assert_eq!([refusal("10.1.2.3"), refusal("127.0.0.1")], [None, None]);
        assert_eq!([refusal("10.2.0.1"), refusal("127.0.0.2")], [Some("private"), Some("loopback")]);
    }
}
