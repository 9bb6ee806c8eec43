//! Random tokens, and encryption at rest (AES-256-GCM).

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use capmesh_proto::common::v1::ResealReport;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
    rand::{SecureRandom, SystemRandom},
};

use crate::keys::{Key, Keys};

/// Each sealed value starts with the format's number and a fingerprint of its key, so that both can change.
const FORMAT: u8 = 1;
const HEADER_LEN: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum CipherError {
    #[error("the value was encrypted with another key")]
    OtherKey,
    #[error("the value is damaged, or was given for another purpose")]
    Mismatch,
}

/// Seals with the first of its keys, and opens with any.
#[derive(Clone)]
pub struct Cipher(Keys);

impl Cipher {
    pub fn new(keys: Keys) -> Self {
        Self(keys)
    }

    /// `purpose` names where the value belongs, such as its tenant and key. It opens only with the same one.
    pub fn seal(&self, purpose: &[&str], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        let mut body = plain.to_vec();
        let key = &self.0.0.get()[0];
        aead(key)
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), aad(purpose), &mut body)
            .expect("AES-GCM seals up to 64 GiB");
        [&header(key)[..], &nonce, &body].concat()
    }

    pub fn open(&self, purpose: &[&str], sealed: &[u8]) -> Result<Vec<u8>, CipherError> {
        let keys = self.0.0.get();
        let found = keys.iter().find_map(|key| Some((key, sealed.strip_prefix(&header(key))?)));
        let (key, rest) = found.ok_or(CipherError::OtherKey)?;
        let (nonce, body) = rest.split_first_chunk().ok_or(CipherError::Mismatch)?;
        let mut body = body.to_vec();
        let plain = aead(key).open_in_place(Nonce::assume_unique_for_key(*nonce), aad(purpose), &mut body);
        plain.map(|plain| plain.to_vec()).map_err(|_| CipherError::Mismatch)
    }

    /// The value under the first key, if it is under another. Counts in `report` what it does not give back.
    pub fn reseal(&self, purpose: &[&str], sealed: &[u8], report: &mut ResealReport) -> Option<Vec<u8>> {
        match self.open(purpose, sealed) {
            Ok(_) if sealed.starts_with(&header(&self.0.0.get()[0])) => report.current += 1,
            Ok(plain) => return Some(self.seal(purpose, &plain)),
            Err(error) => {
                tracing::warn!(%error, ?purpose, "a secret cannot be resealed");
                report.unreadable += 1;
            }
        }
        None
    }

    /// An empty report, which names the first key by its fingerprint.
    pub fn report(&self, kind: &str) -> ResealReport {
        let key_fingerprint = hex::encode(&header(&self.0.0.get()[0])[1..]);
        ResealReport { kind: kind.into(), key_fingerprint, ..Default::default() }
    }
}

fn header(key: &Key) -> [u8; HEADER_LEN] {
    let mut header = [FORMAT; HEADER_LEN];
    header[1..].copy_from_slice(&digest(&SHA256, key.digest.as_ref()).as_ref()[..HEADER_LEN - 1]);
    header
}

fn aead(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key.digest.as_ref()).expect("SHA-256 gives 32 bytes"))
}

fn aad(purpose: &[&str]) -> Aad<String> {
    Aad::from(serde_json::Value::from(purpose).to_string())
}

/// 256 random bits as URL-safe text.
pub fn random_token() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_purpose() {
        let cipher = Cipher::new(Keys::random());
        let sealed = cipher.seal(&["acme", "token"], b"s3cret");
        assert_eq!(cipher.open(&["acme", "token"], &sealed).unwrap(), b"s3cret");
        assert!(matches!(cipher.open(&["acmet", "oken"], &sealed), Err(CipherError::Mismatch)));
        let other = Cipher::new(Keys::random());
        assert!(matches!(other.open(&["acme", "token"], &sealed), Err(CipherError::OtherKey)));
    }
}
