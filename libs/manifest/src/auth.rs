//! `transport.auth`: how the host gets an access token for the server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An address that is empty is discovered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Auth {
    pub grant: OAuthGrant,
    /// `holder: tenant`: all of a tenant's sessions act in one account.
    pub tenant_held: bool,
    pub issuer: String,
    pub authorization_url: String,
    pub token_url: String,
    pub revocation_url: String,
    /// Empty for those that the server asks for.
    pub scopes: Vec<String>,
    /// RFC 8707's name for the API.
    pub resource: String,
    /// Further parameters of the authorization request, or of the token request for client credentials.
    pub params: BTreeMap<String, String>,
    pub client_auth: Option<ClientAuth>,
}

impl Auth {
    /// Stands for the access token in a template.
    pub const TOKEN: &str = "access_token";
    /// The tenant settings that supply a client. They never reach the server.
    pub const CLIENT_ID: &str = "oauth_client_id";
    pub const CLIENT_SECRET: &str = "oauth_client_secret";
    pub const PRIVATE_KEY: &str = "oauth_private_key";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OAuthGrant {
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

/// How a client proves itself at the token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    ClientSecretBasic,
    ClientSecretPost,
    PrivateKeyJwt,
    None,
}
