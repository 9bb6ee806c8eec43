//! What PostgreSQL keeps of a password (RFC 5802). Made here, so that no statement holds the password itself.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::cipher::random_token;
use ring::{digest, hmac, pbkdf2};

/// PostgreSQL's default.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not 0");

/// `password` must be printable ASCII, which SASLprep leaves as it is.
pub fn verifier(password: &str) -> String {
    let (salt, mut salted) = (random_token(), [0; digest::SHA256_OUTPUT_LEN]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt.as_bytes(), password.as_bytes(), &mut salted);
    let key = |name: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name.as_bytes());
    let (stored, server) = (digest::digest(&digest::SHA256, key("Client Key").as_ref()), key("Server Key"));
    let [salt, stored, server] =
        [salt.as_bytes(), stored.as_ref(), server.as_ref()].map(|part| BASE64_STANDARD.encode(part));
    format!("SCRAM-SHA-256${ITERATIONS}:{salt}${stored}:{server}")
}
