//! OAuth access tokens: JWTs from the one issuer that the operator names.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use capmesh_platform::{
    cipher::sha256_hex,
    database::db_error,
    identity::{SHARED_TENANT, check_tenant},
    pool::Pool,
    subject,
    time::timestamp,
};
use capmesh_proto::registry::v1::{AccessToken, Key, KeyKind};
use chrono::{DateTime, Utc};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::{
    jwks::{Algorithm, KeySet, trusted_url},
    refused,
};
use crate::{Result, input};

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How far the issuer's clock may be ahead of ours. There is no such grace after `exp`.
const SKEW_SECONDS: f64 = 60.0;

#[derive(Clone, Debug, clap::Args)]
pub struct OAuthSettings {
    /// Accept OAuth access tokens whose `iss` is exactly this
    #[arg(long, env = "CAPMESH_OAUTH_ISSUER", value_name = "URL", requires = "oauth_audience")]
    oauth_issuer: Option<String>,
    /// A token's `aud` must hold one of these, such as the gateway's public URL
    #[arg(long, env = "CAPMESH_OAUTH_AUDIENCE", value_name = "AUD", value_delimiter = ',', requires = "oauth_issuer")]
    oauth_audience: Vec<String>,
    /// Where the issuer's keys are [default: the `jwks_uri` of its OpenID configuration]
    #[arg(long, env = "CAPMESH_OAUTH_JWKS_URL", value_name = "URL", value_parser = trusted_url)]
    oauth_jwks_url: Option<Url>,
    /// The algorithms that a token may be signed with
    #[arg(long, env = "CAPMESH_OAUTH_ALGORITHMS", value_name = "ALG", value_delimiter = ',')]
    #[arg(default_value = "RS256,ES256,EdDSA")]
    oauth_algorithms: Vec<Algorithm>,
    /// The claim that names the tenant. One that starts with / is a JSON pointer
    #[arg(long, env = "CAPMESH_OAUTH_TENANT_CLAIM", value_name = "CLAIM", default_value = "tenant")]
    oauth_tenant_claim: String,
    /// Every token is for this tenant, whatever it claims
    #[arg(long, env = "CAPMESH_OAUTH_TENANT", value_name = "TENANT")]
    oauth_tenant: Option<String>,
    /// The claim that a subject's `oauth_sub` is compared with
    #[arg(long, env = "CAPMESH_OAUTH_SUBJECT_CLAIM", value_name = "CLAIM", default_value = "sub")]
    oauth_subject_claim: String,
    /// The claim that names roles: a list, or text with spaces between them
    #[arg(long, env = "CAPMESH_OAUTH_ROLES_CLAIM", value_name = "CLAIM", default_value = "roles")]
    oauth_roles_claim: String,
}

pub struct Issuer {
    name: String,
    settings: OAuthSettings,
    keys: KeySet,
}

#[derive(Deserialize)]
struct Header {
    alg: Value,
    kid: Option<String>,
    crit: Option<Value>,
}

impl Issuer {
    pub fn new(settings: &OAuthSettings) -> anyhow::Result<Option<Self>> {
        let Some(name) = settings.oauth_issuer.clone() else { return Ok(None) };
        anyhow::ensure!(!settings.oauth_audience.contains(&String::new()), "--oauth-audience cannot be empty");
        if settings.oauth_jwks_url.is_none() {
            trusted_url(&name).map_err(|error| error.context("--oauth-issuer cannot be used"))?;
        }
        let keys = KeySet::new(&name, settings.oauth_jwks_url.clone())?;
        Ok(Some(Self { name, settings: settings.clone(), keys }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The subject key that a token stands in for. Its id is the same for all of one person's tokens.
    pub async fn key_for(&self, token: &str, pool: &Pool) -> Result<Key> {
        let (claims, settings) = (self.signed_claims(token).await?, &self.settings);
        let expires_at = self.check_validity(&claims)?;
        let text = |name: &str| {
            let value =
                claim(&claims, name).as_str().filter(|text| !text.is_empty() && input::names(&[("", text)]).is_ok());
            value.ok_or_else(|| refused(format!("the token has no usable claim `{name}`")))
        };
        let tenant = settings.oauth_tenant.as_deref().map_or_else(|| text(&settings.oauth_tenant_claim), Ok)?;
        let sub = text(&settings.oauth_subject_claim)?;
        let found: Option<Option<String>> = sqlx::query_scalar(
            "SELECT (SELECT subject FROM subjects WHERE tenant = $1 AND oauth_sub = $2) FROM tenants WHERE id = $1",
        )
        .bind(tenant)
        .bind(sub)
        .fetch_optional(pool)
        .await
        .map_err(db_error)?;
        let found = found.filter(|_| tenant != SHARED_TENANT && check_tenant(tenant).is_ok());
        let registered = found.ok_or_else(|| refused("the token names no tenant of this mesh"))?;
        let roles = match claim(&claims, &settings.oauth_roles_claim) {
            Value::String(roles) => roles.split_whitespace().map(Into::into).collect(),
            roles => roles.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect(),
        };
        let user_id = registered.as_deref().and_then(subject::user_id).unwrap_or_default().into();
        // A digest, so that no choice of `sub` can be a registered subject's id, and no child learns it.
        let id = format!("oauth-{}", &sha256_hex(json!([self.name, tenant, sub]).to_string())[..32]);
        // RFC 9068: where no person has signed in, `sub` is the client's own id.
        let kind = if ["client_id", "azp"].iter().any(|name| claims[name] == sub) { "api_key" } else { "user" };
        Ok(Key {
            kind: KeyKind::Subject.into(),
            tenant: tenant.into(),
            subject: registered.unwrap_or_else(|| format!("{kind}:{id}")),
            token: Some(AccessToken { roles, user_id, expires_at: timestamp(expires_at) }),
            id,
            ..Key::default()
        })
    }

    async fn signed_claims(&self, token: &str) -> Result<Value> {
        let malformed = || refused(format!("the token is not a signed JWT of at most {MAX_TOKEN_BYTES} bytes"));
        let (signed, signature) =
            token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES).ok_or_else(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or_else(malformed)?;
        let header: Header = decode(header).ok_or_else(malformed)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| malformed())?;
        let algorithm =
            Algorithm::deserialize(&header.alg).ok().filter(|alg| self.settings.oauth_algorithms.contains(alg));
        let algorithm =
            algorithm.ok_or_else(|| refused("the token's algorithm is not allowed (--oauth-algorithms)"))?;
        if header.crit.is_some() {
            return Err(refused("the token needs an extension (`crit`) that is not supported"));
        }
        let keys = self.keys.named(header.kid.as_deref()).await?;
        if !keys.iter().any(|key| algorithm.verifies(key, signed.as_bytes(), &signature)) {
            return Err(refused("the token's signature fits none of the issuer's keys"));
        }
        decode(claims).ok_or_else(malformed)
    }

    /// Gives the time at which the token expires.
    fn check_validity(&self, claims: &Value) -> Result<DateTime<Utc>> {
        if claims["iss"] != self.name {
            return Err(refused("the token is from another issuer"));
        }
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        if !audiences.iter().any(|audience| self.settings.oauth_audience.iter().any(|ours| audience == ours)) {
            return Err(refused("the token is for another audience"));
        }
        let now = Utc::now();
        if claims
            .get("nbf")
            .is_some_and(|start| start.as_f64().is_none_or(|start| start > now.timestamp() as f64 + SKEW_SECONDS))
        {
            return Err(refused("the token is not valid yet"));
        }
        match claims["exp"].as_f64().and_then(|end| DateTime::from_timestamp(end as i64, 0)) {
            Some(end) if end > now => Ok(end),
            Some(_) => Err(refused("the token has expired")),
            None => Err(refused("the token has no usable claim `exp`")),
        }
    }
}

fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.pointer(name).unwrap_or(&claims[name])
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
