//! A secret that can be rotated: a list of keys, of which the first is used and all are accepted.

use std::path::Path;

use http::HeaderValue;
use ring::digest::{Digest, SHA256, digest};

use crate::watched::Watched;

pub const MIN_KEY_BYTES: usize = 32;
pub const ADVICE: &str = "make one with `openssl rand -hex 32`";

#[derive(Clone)]
pub struct Keys(pub(crate) Watched<Vec<Key>>);

pub(crate) struct Key {
    /// Comparing digests tells nothing of a key by its timing.
    pub digest: Digest,
    pub bearer: HeaderValue,
}

impl Keys {
    /// White space separates the keys. `source` names them in an error.
    pub fn fixed(source: &str, text: &str, min_bytes: usize) -> Result<Self, String> {
        Ok(Self(Watched::fixed(parse(source, text, min_bytes)?)))
    }

    pub fn random() -> Self {
        Self::fixed("a random key", &crate::cipher::random_token(), MIN_KEY_BYTES)
            .expect("a token is long and printable")
    }

    /// Follows the file as it changes.
    pub fn file(path: &Path, min_bytes: usize) -> Result<Self, String> {
        let source = path.display().to_string();
        Watched::files([path.into()], move |[text]| parse(&source, text, min_bytes)).map(Self)
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.0.get().iter().any(|key| other.accept(&key.digest))
    }

    pub(crate) fn accept(&self, shown: &Digest) -> bool {
        self.0.get().iter().any(|key| key.digest.as_ref() == shown.as_ref())
    }

    pub(crate) fn bearer(&self) -> HeaderValue {
        self.0.get()[0].bearer.clone()
    }
}

/// Never empty.
fn parse(source: &str, text: &str, min_bytes: usize) -> Result<Vec<Key>, String> {
    let key = |word: &str| {
        let fits = word.len() >= min_bytes && word.bytes().all(|byte| byte.is_ascii_graphic());
        let mut bearer = HeaderValue::try_from(format!("Bearer {word}")).ok().filter(|_| fits)?;
        bearer.set_sensitive(true);
        Some(Key { digest: digest(&SHA256, word.as_bytes()), bearer })
    };
    let keys: Option<Vec<_>> = text.split_whitespace().map(key).collect();
    match keys {
        Some(keys) if !keys.is_empty() => Ok(keys),
        Some(_) => Err(format!("{source} is empty: {ADVICE}")),
        None => {
            Err(format!("each key in {source} must hold at least {min_bytes} printable ASCII characters: {ADVICE}"))
        }
    }
}
