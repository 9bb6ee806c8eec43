//! One value of `--provider`.

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use capmesh_platform::{Link, keys::Keys};

use crate::Provider;

const FIELDS: [&str; 7] = ["name", "address", "key", "key_file", "ops", "connectors", "timeout_s"];
/// Less than a call's default timeout, so that a child hears of a slow provider in time to answer.
const DEFAULT_TIMEOUT_S: u64 = 10;
const MAX_TIMEOUT_S: u64 = 900;

/// Kept as text until the service is built, since clap's errors would repeat the value with its key.
#[derive(Clone)]
pub struct Listing(String);

impl From<String> for Listing {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Listing(..)")
    }
}

impl Listing {
    pub(crate) fn is_blank(&self) -> bool {
        self.0.trim().is_empty()
    }

    /// The provider, and how long one of its ops may take.
    pub(crate) fn read(&self) -> anyhow::Result<(Provider, Duration)> {
        let mut fields = BTreeMap::new();
        for (position, word) in (1..).zip(self.0.split_whitespace()) {
            let Some((field, value)) = word.split_once('=').filter(|(field, _)| FIELDS.contains(field)) else {
                bail!("--provider: word {position} is not FIELD=VALUE, where FIELD is one of {}", FIELDS.join(", "));
            };
            ensure!(fields.insert(field, value).is_none(), "--provider has `{field}` twice");
        }
        fields.retain(|_, value| !value.is_empty());
        let name = *fields.get("name").context("--provider needs name=NAME")?;
        let address =
            fields.get("address").with_context(|| format!("the provider `{name}` needs address=HOST:PORT"))?;
        let keys = match (fields.get("key"), fields.get("key_file")) {
            (Some(key), None) => Keys::fixed("key=", key, 1),
            (None, Some(path)) => Keys::file(path.as_ref(), 1),
            _ => bail!("the provider `{name}` needs either key=KEY or key_file=PATH"),
        };
        let keys = keys.map_err(|cause| anyhow!("the key of the provider `{name}`: {cause}"))?;
        let names = |field| -> Vec<String> {
            let list = fields.get(field).into_iter().flat_map(|list| list.split(','));
            list.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        let (ops, connectors) = (names("ops"), names("connectors"));
        ensure!(!ops.is_empty() || !connectors.is_empty(), "the provider `{name}` needs ops=A,B or connectors=C,D");
        let seconds = fields.get("timeout_s").map_or(Some(DEFAULT_TIMEOUT_S), |text| text.parse().ok());
        let seconds = seconds
            .filter(|seconds| (1..=MAX_TIMEOUT_S).contains(seconds))
            .with_context(|| format!("the provider `{name}` needs a timeout_s from 1 to {MAX_TIMEOUT_S}"))?;
        let link = Link::remote(address, "")
            .map(|link| link.with_keys(&keys))
            .map_err(|status| anyhow!("the provider `{name}`: {}", status.message()))?;
        Ok((
            Provider { name: name.to_owned(), link, ops, yielded_ops: Vec::new(), connectors },
            Duration::from_secs(seconds),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listing_names_its_ops_and_connectors() {
        let listing = Listing("name=crm address=127.0.0.1:1 key=k= ops=a.b,a.c connectors=d timeout_s=3".into());
        let (provider, timeout) = listing.read().unwrap();
        assert_eq!((provider.ops, provider.connectors), (vec!["a.b".into(), "a.c".into()], vec!["d".into()]));
        assert_eq!(timeout, Duration::from_secs(3));
    }

    #[tokio::test]
    async fn a_bad_listing_is_explained_without_its_key() {
        for (text, wanted) in [
            ("name=crm address=a:1 kye=s3cret ops=a", "word 3"),
            ("name=crm address=a:1 key= s3cret ops=a", "word 4"),
            ("name=crm key=s3cret ops=a", "address="),
            ("name=crm address=a:1 key=s3cret", "ops="),
            ("name=crm address=a:1 ops=a", "key_file="),
            ("name=crm address=a:1 key=s3cret ops=a timeout_s=0", "timeout_s"),
        ] {
            let listing = Listing(text.into());
            let said = format!("{:#} {listing:?}", listing.read().err().unwrap());
            assert!(said.contains(wanted) && !said.contains("s3cret"), "{said}");
        }
    }
}
