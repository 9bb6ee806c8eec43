//! Sigv1: an Ed25519 signature over a key's id, a time and a nonce, and with `v=2` over the request too.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{
    cipher::{random_token, sha256_hex},
    database::Sql,
};
use capmesh_proto::registry::v1::{Key, SignInRequest};
use chrono::Utc;
use ring::signature::{ED25519, UnparsedPublicKey};

use super::{Identity, refused};
use crate::Result;

const CONTEXT: &str = "standmeet-sigv1";
const WINDOW_SECONDS: u64 = 300;
const MAX_FIELD_BYTES: usize = 128;

impl Identity {
    /// Uses up the nonce. Gives the key, and a ticket: a bearer token for the RPCs that serve this one request.
    pub(super) async fn redeem_signature(&self, fields: &str, request: &SignInRequest) -> Result<(Key, String)> {
        let fields = parse(fields)?;
        let field = |name| fields.get(name).copied().ok_or_else(|| refused(format!("the signature lacks `{name}`")));
        let (key_id, time, nonce) = (field("keyId")?, field("ts")?, field("nonce")?);
        let signature = BASE64_STANDARD.decode(field("sig")?).map_err(|_| refused("`sig` is not base64"))?;
        let seconds: i64 = time.parse().map_err(|_| refused("`ts` is not a Unix time in seconds"))?;
        if seconds.abs_diff(Utc::now().timestamp()) > WINDOW_SECONDS {
            return Err(refused(format!("`ts` is more than {WINDOW_SECONDS} seconds from now")));
        }
        let mut signed = vec![CONTEXT, key_id, time, nonce];
        let bound = match fields.get("v").copied() {
            None | Some("1") => false,
            Some("2") => true,
            Some(_) => return Err(refused("`v` is 1 or 2")),
        };
        if bound {
            signed.extend([&*request.method, &request.path_and_query, &request.body_sha256]);
        }
        let signed = signed.join("\n");
        let fits =
            |key: &Key| UnparsedPublicKey::new(&ED25519, &key.public_key).verify(signed.as_bytes(), &signature).is_ok();
        let key = self.signing_key(key_id).await?.filter(fits);
        let key =
            key.ok_or_else(|| refused("the signature is wrong, or its key is unknown or revoked, or has expired"))?;
        if !bound && !key.allow_unbound {
            return Err(refused("this key must sign the method, path and body too (v=2)"));
        }
        let ticket = random_token();
        let first = sqlx::query(
            "INSERT INTO signatures (key_id, nonce, ticket_hash) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        );
        let first = first.run(&self.pool, (key_id, nonce, sha256_hex(&ticket))).await?;
        if first == 0 { Err(refused("the nonce has been used")) } else { Ok((key, ticket)) }
    }
}

/// No value holds a line break, so none can pass for the lines that follow it in the signed text.
fn parse(text: &str) -> Result<HashMap<&str, &str>> {
    let mut fields = HashMap::new();
    for field in text.split(',') {
        let (name, value) = field.trim().split_once('=').unwrap_or_default();
        let printable =
            (1..=MAX_FIELD_BYTES).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_graphic());
        if !printable || fields.insert(name, value).is_some() {
            return Err(refused(format!(
                "write `Sigv1 keyId=ID,ts=TIME,nonce=NONCE,v=2,sig=BASE64`: each once, in 1 to {MAX_FIELD_BYTES} printable bytes"
            )));
        }
    }
    Ok(fields)
}
