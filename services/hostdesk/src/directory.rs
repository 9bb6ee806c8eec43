//! Which provider answers to which name.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use capmesh_proto::hostdesk::v1::Connector;
use futures::future::join_all;

use crate::{ops::is_reserved, provider::Peer};

pub struct Directory(Vec<Peer>);

pub enum Lookup<'a> {
    Served(&'a Peer, Connector),
    /// It is listed for this provider, which cannot describe it now, for this cause.
    Down(&'a Peer, String),
    Unserved,
}

impl Directory {
    pub fn new(peers: Vec<Peer>) -> anyhow::Result<Self> {
        let mut taken = BTreeMap::new();
        for (index, provider) in peers.iter().map(|peer| &peer.listed).enumerate() {
            let name = &provider.name;
            ensure!(peers[..index].iter().all(|peer| peer.listed.name != *name), "two providers are named `{name}`");
            if let Some(op) = provider.ops.iter().find(|op| is_reserved(op)) {
                bail!("the provider `{name}` cannot offer `{op}`, which is the host's own op");
            }
            let ops = provider.ops.iter().filter(|op| !provider.yielded_ops.contains(op)).map(|op| ("op", op));
            for offer @ (kind, what) in ops.chain(provider.connectors.iter().map(|each| ("connector", each))) {
                if let Some(other) = taken.insert(offer, name).filter(|other| *other != name) {
                    bail!("the providers `{other}` and `{name}` both offer the {kind} `{what}`");
                }
            }
        }
        Ok(Self(peers))
    }

    pub fn named(&self, name: &str) -> Option<&Peer> {
        self.0.iter().find(|peer| peer.listed.name == name)
    }

    /// There are two only for an op that is yielded: the shipped provider, and then an outside one.
    pub fn offering(&self, op: &str) -> impl DoubleEndedIterator<Item = &Peer> {
        self.0.iter().filter(move |peer| peer.listed.ops.iter().any(|offered| offered == op))
    }

    /// A listed name is its provider's alone. Any other may be an alias, if exactly one provider says so.
    pub async fn connector(&self, name: &str) -> Lookup<'_> {
        let named = |all: &[Connector]| all.iter().find(|connector| answers_to(connector, name)).cloned();
        if let Some(peer) = self.lister(name) {
            return match peer.connectors().await {
                Ok(all) => named(&all).map_or(Lookup::Unserved, |connector| self.served(peer, connector)),
                Err(cause) => Lookup::Down(peer, cause),
            };
        }
        let peers = self.0.iter().filter(|peer| !peer.listed.connectors.is_empty());
        let described = join_all(peers.map(|peer| async move { (peer, peer.connectors().await) })).await;
        let mut found = described.into_iter().filter_map(|(peer, all)| Some((peer, named(&all.ok()?)?)));
        match (found.next(), found.next()) {
            (Some((peer, connector)), None) => self.served(peer, connector),
            (Some((one, _)), Some((other, _))) => {
                let (one, other) = (&one.listed.name, &other.listed.name);
                tracing::warn!("the providers `{one}` and `{other}` both claim the alias `{name}`, so neither gets it");
                Lookup::Unserved
            }
            _ => Lookup::Unserved,
        }
    }

    fn lister(&self, connector: &str) -> Option<&Peer> {
        self.0.iter().find(|peer| peer.listed.connectors.iter().any(|listed| listed == connector))
    }

    /// Leaves out aliases that are another provider's names: a grant of those must not open this connector.
    fn served<'a>(&self, peer: &'a Peer, mut connector: Connector) -> Lookup<'a> {
        connector
            .aliases
            .retain(|alias| self.lister(alias).is_none_or(|lister| lister.listed.name == peer.listed.name));
        Lookup::Served(peer, connector)
    }
}

pub fn answers_to(connector: &Connector, name: &str) -> bool {
    connector.name == name || connector.aliases.iter().any(|alias| alias == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::listing::Listing;

    fn refusal(listings: &[&str]) -> Option<String> {
        let peer = |text: &&str| {
            let (provider, timeout) = Listing::from(format!("address=127.0.0.1:1 key=k {text}")).read().unwrap();
            Peer::new(provider, timeout)
        };
        Directory::new(listings.iter().map(peer).collect()).err().map(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_name_has_one_provider() {
        assert_eq!(refusal(&["name=a ops=x connectors=y", "name=b ops=y connectors=x"]), None);
        assert!(refusal(&["name=a ops=x", "name=b ops=x"]).unwrap().contains("both offer the op `x`"));
        assert!(refusal(&["name=a connectors=x", "name=b connectors=x"]).unwrap().contains("connector `x`"));
        assert!(refusal(&["name=a ops=x", "name=a ops=y"]).unwrap().contains("named `a`"));
    }

    #[tokio::test]
    async fn no_provider_takes_an_op_of_the_host() {
        for op in ["capstore.insert", "blockconfig.set", "supplier.invoke", "data.query"] {
            assert!(refusal(&[&format!("name=a ops={op}")]).unwrap().contains("host's own"));
        }
        assert_eq!(refusal(&["name=a ops=owner.update"]), None);
    }
}
