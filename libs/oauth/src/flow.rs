//! The requests of the authorization code and client credentials flows. The `oauth2` crate words them.

use std::{collections::BTreeMap, pin::Pin, time::Duration};

use capmesh_manifest::ClientAuth;
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RefreshToken, RequestTokenError, RevocationUrl, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{Client, Error, Issuer, Result, Web, assertion, excerpt};

const MAX_TOKEN_BYTES: usize = 16 << 10;

type Configured = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// One client before one issuer.
pub struct Party<'a> {
    pub web: &'a Web,
    pub issuer: &'a Issuer,
    pub client: &'a Client,
    /// Empty for none.
    pub resource: &'a str,
}

/// A token response. Some issuers give `expires_in` as text or `scope` as a list, and some leave `token_type` out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tokens {
    access_token: AccessToken,
    refresh_token: Option<RefreshToken>,
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    scope: Value,
}

impl Tokens {
    pub fn access(&self) -> &str {
        self.access_token.secret()
    }

    pub fn refresh(&self) -> Option<&str> {
        self.refresh_token.as_ref().map(|token| token.secret().as_str()).filter(|token| !token.is_empty())
    }

    /// `None` if the issuer names no end.
    pub fn life(&self) -> Option<Duration> {
        let seconds = self.expires_in.as_f64().or_else(|| self.expires_in.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds).ok().filter(|life| !life.is_zero())
    }

    /// `None` if they are those that were asked for.
    pub fn granted(&self) -> Option<Vec<String>> {
        let texts = self.scope.as_array().map_or(std::slice::from_ref(&self.scope), Vec::as_slice);
        // GitHub and Slack put commas between them.
        let scopes = texts.iter().filter_map(Value::as_str).flat_map(|text| text.split([' ', ',']));
        Some(Vec::from_iter(scopes.filter(|scope| !scope.is_empty()).map(Into::into))).filter(|all| !all.is_empty())
    }
}

impl TokenResponse for Tokens {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        self.life()
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        self.refresh_token.as_ref()
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// Adds the client's assertion and further parameters to one of the crate's requests, and sends it.
macro_rules! send {
    ($party:ident, $request:expr, $params:expr, $to:expr) => {{
        let mut request = $request;
        for (name, value) in $party.assertion()?.into_iter().chain($params) {
            request = request.add_extra_param(name, value);
        }
        request.request_async(&Endpoint { web: $party.web, url: $party.web.parse($to)? }).await
    }};
}

impl Party<'_> {
    /// Where the person signs in, and the PKCE verifier that belongs to it.
    pub fn authorization(
        &self,
        redirect_url: &Url,
        state: String,
        scopes: &[String],
        params: &BTreeMap<String, String>,
    ) -> Result<(Url, String)> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let client = self.configured()?.set_redirect_uri(RedirectUrl::from_url(redirect_url.clone()));
        let client = client.set_auth_uri(AuthUrl::from_url(self.web.parse(&self.issuer.authorization_url)?));
        let request = client.authorize_url(|| CsrfToken::new(state)).set_pkce_challenge(challenge);
        let request = request.add_scopes(scopes.iter().cloned().map(Scope::new));
        let params = self.resource_param().into_iter().chain(params.clone());
        let request = params.fold(request, |request, (name, value)| request.add_extra_param(name, value));
        Ok((request.url().0, verifier.into_secret()))
    }

    pub async fn exchange_code(&self, code: &str, verifier: &str, redirect_url: &Url) -> Result<Tokens> {
        let client = self.configured()?.set_redirect_uri(RedirectUrl::from_url(redirect_url.clone()));
        let request = client.exchange_code(AuthorizationCode::new(code.into()));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(verifier.into()));
        self.tokens(send!(self, request, self.resource_param(), &self.issuer.token_url))
    }

    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens> {
        let (client, token) = (self.configured()?, RefreshToken::new(refresh_token.into()));
        self.tokens(send!(self, client.exchange_refresh_token(&token), self.resource_param(), &self.issuer.token_url))
    }

    pub async fn client_credentials(&self, scopes: &[String], params: &BTreeMap<String, String>) -> Result<Tokens> {
        let client = self.configured()?;
        let request = client.exchange_client_credentials().add_scopes(scopes.iter().cloned().map(Scope::new));
        self.tokens(send!(
            self,
            request,
            self.resource_param().into_iter().chain(params.clone()),
            &self.issuer.token_url
        ))
    }

    /// RFC 7009.
    pub async fn revoke(&self, token: &str, is_refresh_token: bool) -> Result<()> {
        if self.issuer.revocation_url.is_empty() {
            return Err(Error::Refused(format!("{} has no endpoint for revocation", self.issuer.label())));
        }
        // The crate insists on https even on loopback. The request goes to the real address, which `Web` judges.
        let nominal = RevocationUrl::new("https://revocation.invalid".into()).expect("a literal URL");
        let client = self.configured()?.set_revocation_url(nominal);
        let token = match is_refresh_token {
            true => RefreshToken::new(token.into()).into(),
            false => AccessToken::new(token.into()).into(),
        };
        let request = client.revoke_token(token).map_err(|error| Error::Refused(error.to_string()))?;
        send!(self, request, None, &self.issuer.revocation_url).map_err(|error| self.refusal(error))
    }

    fn configured(&self) -> Result<Configured> {
        let client = oauth2::Client::new(ClientId::new(self.client.id.clone()));
        let client = client.set_token_uri(TokenUrl::from_url(self.web.parse(&self.issuer.token_url)?));
        let secret = ClientSecret::new(self.client.secret.clone());
        Ok(match self.client.method_at(self.issuer) {
            _ if self.client.secret.is_empty() => client,
            ClientAuth::ClientSecretBasic => client.set_client_secret(secret),
            ClientAuth::ClientSecretPost => client.set_client_secret(secret).set_auth_type(AuthType::RequestBody),
            ClientAuth::PrivateKeyJwt | ClientAuth::None => client,
        })
    }

    fn assertion(&self) -> Result<Vec<(String, String)>> {
        if self.client.method_at(self.issuer) != ClientAuth::PrivateKeyJwt {
            return Ok(Vec::new());
        }
        let audience = if self.issuer.name.is_empty() { &self.issuer.token_url } else { &self.issuer.name };
        let jwt = assertion::sign(self.client, audience)?;
        Ok(vec![("client_assertion_type".into(), assertion::TYPE.into()), ("client_assertion".into(), jwt)])
    }

    fn resource_param(&self) -> Option<(String, String)> {
        (!self.resource.is_empty()).then(|| ("resource".into(), self.resource.into()))
    }

    fn tokens(&self, answer: std::result::Result<Tokens, Failure>) -> Result<Tokens> {
        let tokens = answer.map_err(|error| self.refusal(error))?;
        // It goes into a header or a variable.
        let is_plain = !tokens.access().is_empty() && tokens.access().bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if !is_plain || tokens.access().len().max(tokens.refresh().map_or(0, str::len)) > MAX_TOKEN_BYTES {
            let limit = format!("1 to {MAX_TOKEN_BYTES} printable characters");
            return Err(Error::Refused(format!("{} gave a token that is not {limit}", self.issuer.label())));
        }
        Ok(tokens)
    }

    /// Keeps only the error's code, since issuers quote tokens and secrets in their descriptions.
    fn refusal(&self, error: Failure) -> Error {
        let issuer = self.issuer.label();
        let answer = match error {
            RequestTokenError::Request(error) => return error,
            RequestTokenError::ServerResponse(answer) => Some(answer),
            // GitHub and Slack answer an error with status 200.
            RequestTokenError::Parse(_, body) => serde_json::from_slice::<BasicErrorResponse>(&body).ok(),
            RequestTokenError::Other(_) => None,
        };
        let code = answer.map(|answer| answer.error().to_string());
        let Some(code) = code.filter(|code| code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')) else {
            return Error::Outage(format!(
                "the token endpoint of {issuer} did not answer with the JSON that OAuth describes"
            ));
        };
        let message = format!("{issuer} answered `{}`", excerpt(&code));
        match code.as_str() {
            "invalid_grant" | "bad_refresh_token" | "invalid_refresh_token" => Error::InvalidGrant(message),
            "invalid_client" | "incorrect_client_credentials" => Error::InvalidClient(message),
            "server_error" | "temporarily_unavailable" => Error::Outage(message),
            _ => Error::Refused(message),
        }
    }
}

type Failure = RequestTokenError<Error, BasicErrorResponse>;

/// Carries the crate's requests.
struct Endpoint<'a> {
    web: &'a Web,
    url: Url,
}

impl<'c> AsyncHttpClient<'c> for Endpoint<'_> {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse>> + Send + 'c>>;

    fn call(&'c self, mut request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            *request.uri_mut() =
                self.url.as_str().parse().map_err(|_| Error::Refused("an endpoint is no URL".into()))?;
            let mut response = self.web.send(request).await?;
            // The crate takes no other success, and some issuers answer 201 or 204.
            if response.status().is_success() {
                *response.status_mut() = http::StatusCode::OK;
            }
            Ok(response)
        })
    }
}
