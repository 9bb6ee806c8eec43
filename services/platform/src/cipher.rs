//! Random tokens, and encryption at rest (AES-256-GCM).

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
    rand::{SecureRandom, SystemRandom},
};

/// Each sealed value starts with the format's number and a fingerprint of its key, so that both can change.
const FORMAT: u8 = 1;
const HEADER_LEN: usize = 5;
const MIN_KEY_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum CipherError {
    #[error("the encryption key must be at least {MIN_KEY_BYTES} bytes of random text")]
    WeakKey,
    #[error("the value was encrypted with another key")]
    OtherKey,
    #[error("the value is damaged, or was given for another purpose")]
    Mismatch,
}

#[derive(Clone)]
pub struct Cipher {
    key: Arc<LessSafeKey>,
    header: [u8; HEADER_LEN],
}

impl Cipher {
    pub fn new(secret: &str) -> Result<Self, CipherError> {
        if secret.len() < MIN_KEY_BYTES {
            return Err(CipherError::WeakKey);
        }
        let key = digest(&SHA256, secret.as_bytes());
        let mut header = [FORMAT; HEADER_LEN];
        header[1..].copy_from_slice(&digest(&SHA256, key.as_ref()).as_ref()[..HEADER_LEN - 1]);
        let key = UnboundKey::new(&AES_256_GCM, key.as_ref()).map_err(|_| CipherError::WeakKey)?;
        Ok(Self { key: Arc::new(LessSafeKey::new(key)), header })
    }

    /// `purpose` names where the value belongs, such as its tenant and key. It opens only with the same one.
    pub fn seal(&self, purpose: &[&str], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        let mut body = plain.to_vec();
        self.key
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), aad(purpose), &mut body)
            .expect("AES-GCM seals up to 64 GiB");
        [&self.header[..], &nonce, &body].concat()
    }

    pub fn open(&self, purpose: &[&str], sealed: &[u8]) -> Result<Vec<u8>, CipherError> {
        let rest = sealed.strip_prefix(&self.header).ok_or(CipherError::OtherKey)?;
        let (nonce, body) = rest.split_first_chunk().ok_or(CipherError::Mismatch)?;
        let mut body = body.to_vec();
        let plain = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), aad(purpose), &mut body);
        plain.map(|plain| plain.to_vec()).map_err(|_| CipherError::Mismatch)
    }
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
        let cipher = Cipher::new(&random_token()).unwrap();
        let sealed = cipher.seal(&["acme", "token"], b"s3cret");
        assert_eq!(cipher.open(&["acme", "token"], &sealed).unwrap(), b"s3cret");
        assert!(matches!(cipher.open(&["acmet", "oken"], &sealed), Err(CipherError::Mismatch)));
        let other = Cipher::new(&random_token()).unwrap();
        assert!(matches!(other.open(&["acme", "token"], &sealed), Err(CipherError::OtherKey)));
    }
}
