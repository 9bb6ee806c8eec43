//! OAuth access tokens: JWTs from the one issuer that the operator names.

use capmesh_manifest::is_id;
use capmesh_platform::{cipher::sha256_hex, ids::TenantId, subject, time::timestamp};
use capmesh_proto::registry::v1::{AccessToken, Key, KeyKind};
use chrono::{DateTime, Utc};
use jsonwebtoken::{
    DecodingKey, Validation, decode, decode_header,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use serde_json::{Value, json};
use url::Url;

use super::{
    jwks::{KeySet, trusted_url},
    refused,
    signatures::{ALGORITHMS, RING},
};
use crate::{Result, input, tenants::Tenants};

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How far the issuer's clock may be ahead of ours. There is no such grace after `exp`.
const SKEW_SECONDS: u64 = 60;

#[derive(Clone, Debug, clap::Args)]
pub struct OAuthSettings {
    /// Accept OAuth access tokens whose `iss` is exactly this
    #[arg(long, env = "CAPMESH_OAUTH_ISSUER", value_name = "URL", requires = "oauth_audience")]
    oauth_issuer: Option<String>,
    /// A token's `aud` must hold one of these, such as the gateway's public URL. An origin also stands for its /mcp URLs
    #[arg(long, env = "CAPMESH_OAUTH_AUDIENCE", value_name = "AUD", value_delimiter = ',', requires = "oauth_issuer")]
    oauth_audience: Vec<String>,
    /// The scopes that clients should ask the issuer for. Entra ID gives no token without one
    #[arg(long, env = "CAPMESH_OAUTH_SCOPES", value_name = "SCOPE", value_delimiter = ',', requires = "oauth_issuer")]
    oauth_scopes: Vec<String>,
    /// Where the issuer's keys are [default: the `jwks_uri` of its metadata]
    #[arg(long, env = "CAPMESH_OAUTH_JWKS_URL", value_name = "URL", value_parser = trusted_url)]
    oauth_jwks_url: Option<Url>,
    /// The algorithms that a token may be signed with
    #[arg(long, env = "CAPMESH_OAUTH_ALGORITHMS", value_name = "ALG", value_delimiter = ',')]
    #[arg(default_value = "RS256,ES256,EdDSA", value_parser = ALGORITHMS)]
    oauth_algorithms: Vec<String>,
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

impl Issuer {
    pub fn new(settings: &OAuthSettings) -> anyhow::Result<Option<Self>> {
        let Some(name) = settings.oauth_issuer.clone() else { return Ok(None) };
        anyhow::ensure!(!settings.oauth_audience.contains(&String::new()), "--oauth-audience cannot be empty");
        if settings.oauth_jwks_url.is_none() {
            trusted_url(&name).map_err(|error| error.context("--oauth-issuer cannot be used"))?;
        }
        let _ = RING.install_default();
        let keys = KeySet::new(&name, settings.oauth_jwks_url.clone())?;
        Ok(Some(Self { name, settings: settings.clone(), keys }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn scopes(&self) -> &[String] {
        &self.settings.oauth_scopes
    }

    /// The subject key that a token stands in for. Its id is the same for all of one person's tokens.
    pub async fn key_for(&self, token: &str, tenants: &Tenants) -> Result<Key> {
        let (claims, settings) = (self.signed_claims(token).await?, &self.settings);
        let expires_at = claims["exp"].as_f64().and_then(|end| DateTime::from_timestamp(end as i64, 0));
        let expires_at = expires_at.filter(|end| *end > Utc::now()).ok_or_else(|| refused("the token has expired"))?;
        let text = |name: &str| {
            let value =
                claim(&claims, name).as_str().filter(|text| !text.is_empty() && input::names(&[("", text)]).is_ok());
            value.ok_or_else(|| refused(format!("the token has no usable claim `{name}`")))
        };
        let tenant = settings.oauth_tenant.as_deref().map_or_else(|| text(&settings.oauth_tenant_claim), Ok)?;
        let sub = text(&settings.oauth_subject_claim)?;
        let found = match TenantId::parse(tenant) {
            Ok(tenant) if !tenant.is_shared() => tenants.oauth_subject(&tenant, sub).await?,
            _ => None,
        };
        let registered = found.ok_or_else(|| refused("the token names no tenant of this mesh"))?;
        let roles = match claim(&claims, &settings.oauth_roles_claim) {
            Value::String(roles) => roles.split_whitespace().map(Into::into).collect(),
            roles => roles.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect(),
        };
        let user_id = registered.as_deref().and_then(subject::user_id).unwrap_or_default().into();
        // A digest, so that no choice of `sub` can be a registered subject's id, and no child learns it.
        let id = format!("oauth-{}", &sha256_hex(json!([self.name, tenant, sub]).to_string())[..32]);
        let kind = if is_machine(&claims, sub) { "api_key" } else { "user" };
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
        let malformed = || {
            refused(format!("the token is no JWT of at most {MAX_TOKEN_BYTES} bytes, or its algorithm is not allowed"))
        };
        let header = Some(token)
            .filter(|_| token.len() <= MAX_TOKEN_BYTES)
            .and_then(|token| decode_header(token).ok())
            .ok_or_else(malformed)?;
        let name = format!("{:?}", header.alg);
        if !self.settings.oauth_algorithms.contains(&name) {
            return Err(refused("the token's algorithm is not allowed (--oauth-algorithms)"));
        }
        if header.crit.is_some() {
            return Err(refused("the token needs an extension (`crit`) that is not supported"));
        }
        let mut rules =
            Validation { leeway: SKEW_SECONDS, validate_nbf: true, validate_aud: false, ..Validation::new(header.alg) };
        rules.set_issuer(&[&self.name]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        let may_sign = |Jwk { common, .. }: &&Jwk| {
            common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
                && common.key_algorithm.as_ref().is_none_or(|only| only.to_string() == name)
        };
        for key in self.keys.named(header.kid.as_deref()).await?.iter().filter(may_sign).flat_map(DecodingKey::from_jwk)
        {
            return Err(match decode::<Value>(token, &key, &rules).map_err(|error| error.into_kind()) {
                // The library also takes a list of issuers.
                Ok(token) if token.claims["iss"] != self.name => refused("the token is from another issuer"),
                Ok(token) if token.claims.get("nbf").is_some_and(Value::is_null) => malformed(),
                Ok(token) if !self.is_for_us(&token.claims["aud"]) => refused("the token is for another audience"),
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidSignature) => continue,
                Err(ErrorKind::InvalidIssuer) => refused("the token is from another issuer"),
                Err(ErrorKind::ImmatureSignature) => refused("the token is not valid yet"),
                Err(ErrorKind::ExpiredSignature) => refused("the token has expired"),
                Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                    refused(format!("the token has no usable claim `{claim}`"))
                }
                Err(_) => malformed(),
            });
        }
        Err(refused("the token's signature fits none of the issuer's keys"))
    }

    /// A client asks for a token for the URL that it calls, so all of one gateway's count as one audience.
    fn is_for_us(&self, aud: &Value) -> bool {
        let named = aud.as_array().map_or(std::slice::from_ref(aud), Vec::as_slice);
        named.iter().filter_map(Value::as_str).any(|named| {
            let gateway = gateway_origin(named);
            self.settings
                .oauth_audience
                .iter()
                .any(|ours| ours == named || gateway.is_some() && gateway_origin(ours) == gateway)
        })
    }
}

/// For an origin, its `/mcp`, or `/mcp/<capability>`.
fn gateway_origin(audience: &str) -> Option<String> {
    let origin = Url::parse(audience).ok().map(|url| url.origin()).filter(url::Origin::is_tuple)?.ascii_serialization();
    let path = audience.strip_prefix(&origin)?;
    let path = path.strip_suffix('/').unwrap_or(path);
    (["", "/mcp"].contains(&path) || path.strip_prefix("/mcp/").is_some_and(is_id)).then_some(origin)
}

/// Whether a client has asked for the token for itself, with no person signed in.
fn is_machine(claims: &Value, subject: &str) -> bool {
    let text = |name: &str| claims[name].as_str().unwrap_or_default();
    let (sub, clients) = (text("sub"), ["client_id", "azp", "cid"].map(text));
    let is_client = |name: &str| !name.is_empty() && clients.contains(&name);
    let standard = is_client(sub) || is_client(subject);
    let auth0 = sub.ends_with("@clients") || ["client-credentials", "client_credentials"].contains(&text("gty"));
    let keycloak = text("preferred_username").strip_prefix("service-account-").is_some_and(|name| {
        clients.iter().any(|client| !client.is_empty() && client.to_lowercase() == name.to_lowercase())
    });
    // `idtyp` is optional. A person's `sub` differs for each application, and so is never the `oid`.
    let entra = text("idtyp") == "app" || !sub.is_empty() && sub == text("oid") && claims["scp"].is_null();
    standard || auth0 || keycloak || entra
}

fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.pointer(name).unwrap_or(&claims[name])
}
