//! Lets `jsonwebtoken` check signatures with ring, which is the one crypto library here.

use jsonwebtoken::{
    Algorithm, DecodingKey, DecodingKeyKind,
    crypto::{CryptoProvider, JwtVerifier, KeyUtils},
    errors::ErrorKind,
    signature::{Error, Verifier},
};
use ring::{
    signature as scheme,
    signature::{RsaPublicKeyComponents, UnparsedPublicKey},
};

use crate::Result;

/// Only algorithms with a public key: no HMAC, and no `none`.
pub const ALGORITHMS: [&str; 7] = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"];

pub static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |algorithm, key| Ok(Box::new(PublicKey(*algorithm, key.clone()))),
    key_utils: KeyUtils::new_unimplemented(),
};

struct PublicKey(Algorithm, DecodingKey);

impl JwtVerifier for PublicKey {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for PublicKey {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let (n, e) = match self.1.kind() {
            _ if self.1.family() != self.0.family() => return Err(Error::new()),
            DecodingKeyKind::RsaModulusExponent { n, e } => (n, e),
            DecodingKeyKind::SecretOrDer(point) => (point, point),
        };
        let rsa = |padding| RsaPublicKeyComponents { n, e }.verify(padding, message, signature);
        let on = |curve| UnparsedPublicKey::new(curve, n).verify(message, signature);
        let checked = match self.0 {
            Algorithm::RS256 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&scheme::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&scheme::RSA_PSS_2048_8192_SHA256),
            Algorithm::ES256 => on(&scheme::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => on(&scheme::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => on(&scheme::ED25519),
            _ => return Err(Error::new()),
        };
        checked.map_err(|_| Error::new())
    }
}
