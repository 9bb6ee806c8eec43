//! `private_key_jwt`: a client proves itself with a JWT that it signs (RFC 7523).

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use capmesh_platform::cipher::random_token;
use chrono::Utc;
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use crate::{Client, Error, Result};

pub const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFE_SECONDS: i64 = 120;

pub fn sign(client: &Client, audience: &str) -> Result<String> {
    let now = Utc::now().timestamp();
    let claims = json!({
        "iss": client.id, "sub": client.id, "aud": audience, "jti": random_token(), "iat": now, "exp": now + LIFE_SECONDS,
    });
    let unfit = "the client's private key must be RSA, P-256 or Ed25519, in PEM that starts with BEGIN PRIVATE KEY";
    signed(&client.private_key, &claims).ok_or_else(|| Error::InvalidClient(unfit.into()))
}

/// The kind of the key decides the algorithm.
fn signed(pem: &str, claims: &Value) -> Option<String> {
    let (key, random) = (PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?, SystemRandom::new());
    let der = key.secret_der();
    let jwt = |algorithm: &str, sign: &dyn Fn(&[u8]) -> Option<Vec<u8>>| {
        let parts = [&json!({"alg": algorithm, "typ": "JWT"}), claims];
        let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(message.as_bytes())?)))
    };
    if let Ok(key) = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &random) {
        return jwt("ES256", &|message| Some(key.sign(&random, message).ok()?.as_ref().into()));
    }
    if let Ok(key) = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der) {
        return jwt("EdDSA", &|message| Some(key.sign(message).as_ref().into()));
    }
    let key = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?;
    jwt("RS256", &|message| {
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature).ok().map(|()| signature)
    })
}
