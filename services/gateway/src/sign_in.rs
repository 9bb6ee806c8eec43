//! Has the registry check a request's credential, reads the body, and finds the session to serve it in.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::Body,
    extract::{Request, State},
    http::{Extensions, HeaderMap, StatusCode, Uri},
};
use capmesh_platform::{
    Link,
    account::Purpose,
    cipher::sha256_hex,
    connections::Connection,
    error::{denied, invalid},
    load::Place,
};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{
        GetIssuerRequest, GetIssuerResponse, Key, KeyKind, OpenSessionRequest, SignInRequest, SignInResponse,
    },
};
use futures::future::Either;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Gateway, Result, access::Access, edge::Base, load::read, options, problem::Problem};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// This only chooses the session. The registry checks the credential again in each RPC, so a revocation does not wait.
const KNOWN_FOR: Duration = Duration::from_millis(500);
/// What a [`Known`] takes in memory beside its token.
const KNOWN_BYTES: usize = 1024;

/// A credential that the registry has accepted.
pub struct Known {
    pub key: Key,
    user_id: String,
    /// Shows that credential.
    link: Link,
    since: Instant,
}

#[derive(Clone, Copy)]
pub enum Surface<'a> {
    /// With the one capability that the path names, if any.
    Mcp(Option<&'a str>),
    Rest,
}

pub struct SignedIn<B = Vec<u8>> {
    pub key_id: String,
    pub access: Access,
    pub headers: HeaderMap,
    pub body: B,
}

impl Gateway {
    pub async fn sign_in(&self, request: Request, surface: Surface<'_>) -> Result<SignedIn, Problem> {
        let (SignedIn { key_id, access, headers, body }, place) = self.admitted(request, surface).await?;
        let body = match body {
            Either::Left(signed) => signed,
            Either::Right(unread) => read(&place, unread).await?,
        };
        Ok(SignedIn { key_id, access, headers, body })
    }

    /// For a body of any size. A signed one has been read whole, and so has the usual limit.
    pub async fn sign_in_to_stream(&self, request: Request) -> Result<SignedIn<Body>, Problem> {
        let (SignedIn { key_id, access, headers, body }, _) = self.admitted(request, Surface::Rest).await?;
        let body = match body {
            Either::Left(signed) => signed.into(),
            Either::Right(unread) => unread,
        };
        Ok(SignedIn { key_id, access, headers, body })
    }

    async fn admitted(
        &self,
        request: Request,
        surface: Surface<'_>,
    ) -> Result<(SignedIn<Either<Vec<u8>, Body>>, Arc<Place>), Problem> {
        let (request, body) = request.into_parts();
        let headers = request.headers;
        let authorization = header(&headers, "authorization").unwrap_or_default();
        // Only a signature needs the body of someone who is still unknown.
        let (known, place, body) = if authorization.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("sigv1 "))
        {
            let anonymous = self.load.admit_anonymous()?;
            let body = read(&anonymous, body).await?;
            let signed = SignInRequest {
                authorization,
                method: request.method.to_string(),
                path_and_query: request.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
                body_sha256: sha256_hex(&body),
            };
            let known = self.check(signed).await?;
            let place = self.admit(&known, Purpose::Calls, &request.extensions)?;
            place.count_request(body.len())?;
            (known, place, Either::Left(body))
        } else {
            let known = self.check_bearer(authorization).await?;
            let place = self.admit(&known, Purpose::Calls, &request.extensions)?;
            (known, place, Either::Right(body))
        };
        let Known { key, user_id, link, .. } = &*known;
        let mut options = options::from_query(request.uri.query().unwrap_or_default())?;
        if let (Some(options), Surface::Mcp(Some(only))) = (&mut options, surface) {
            options.capabilities = vec![only.into()];
        }
        let access = match header(&headers, "capmesh-session")? {
            id if id.is_empty() => {
                let session = session_for(key, user_id.clone(), surface, header(&headers, "capmesh-conversation")?)?;
                self.sessions.access(link, key, OpenSessionRequest { options, ..session })?
            }
            _ if options.is_some() => {
                return Err(invalid("a Capmesh-Session has the options that it was opened with").into());
            }
            id => Access::given(link, id),
        };
        Ok((SignedIn { key_id: key.id.clone(), access, headers, body }, place))
    }

    async fn check(&self, request: SignInRequest) -> Result<Arc<Known>> {
        let since = Instant::now();
        let SignInResponse { key, token, user_id } = Box::pin(self.mesh.clone().sign_in(request)).await?.into_inner();
        Ok(Arc::new(Known { key: key.unwrap_or_default(), user_id, link: self.registry.with_key(&token)?, since }))
    }

    pub async fn check_bearer(&self, authorization: String) -> Result<Arc<Known>> {
        let name = sha256_hex(&authorization);
        if let Some(known) = self.bearers.get(&name).filter(|known| known.since.elapsed() < KNOWN_FOR) {
            return Ok(known);
        }
        let bytes = KNOWN_BYTES + 2 * authorization.len();
        let known = self.check(SignInRequest { authorization, ..Default::default() }).await?;
        self.bearers.insert(&name, known.clone(), &known.key.tenant, bytes);
        Ok(known)
    }

    /// Counts the request for the key's tenant.
    pub fn admit(&self, known: &Known, purpose: Purpose, extensions: &Extensions) -> Result<Arc<Place>> {
        self.load.admit(&known.key, purpose, extensions.get::<Arc<Connection>>().map(Arc::as_ref))
    }
}

/// Empty if absent.
pub fn header(headers: &HeaderMap, name: &str) -> Result<String> {
    let value = headers.get(name).map_or(Ok(""), |value| str::from_utf8(value.as_bytes()));
    value.map(Into::into).map_err(|_| invalid(format!("the header {name} is not UTF-8")))
}

fn session_for(key: &Key, user_id: String, surface: Surface, conversation: String) -> Result<OpenSessionRequest> {
    let owner = key.kind() == KeyKind::Owner;
    if !owner && key.kind() != KeyKind::Subject {
        return Err(denied("this key stands for nobody: use a subject's or an owner's, or name a Capmesh-Session"));
    }
    // The registry makes a machine of an `api_key:` subject's key, whatever this says.
    let kind = match surface {
        Surface::Mcp(_) => "ai",
        Surface::Rest if owner => "operator",
        Surface::Rest => "user",
    };
    // The same on every replica and in every session, so that a workspace outlasts both.
    let own = || format!("http-{}", &sha256_hex(format!("{}\n{}", key.id, key.subject))[..32]);
    Ok(OpenSessionRequest {
        owner,
        conversation_id: if conversation.is_empty() { own() } else { conversation },
        caller: Some(Caller { kind: kind.into(), user_id }),
        ..Default::default()
    })
}

/// RFC 9728. What follows the well-known path is the resource's own path.
pub async fn metadata(
    State(gateway): State<Arc<Gateway>>,
    Extension(Base(base)): Extension<Base>,
    uri: Uri,
) -> Result<Json<Value>, Problem> {
    let GetIssuerResponse { issuer, scopes } = gateway.mesh.clone().get_issuer(GetIssuerRequest {}).await?.into_inner();
    if issuer.is_empty() {
        return Err(Problem::new(StatusCode::NOT_FOUND, "not found")
            .with("detail", "this mesh takes keys, and no access tokens"));
    }
    let mut metadata = json!({
        "resource": format!("{base}{}", uri.path().trim_start_matches(METADATA_PATH)),
        "authorization_servers": [issuer],
        "bearer_methods_supported": ["header"],
    });
    if !scopes.is_empty() {
        metadata["scopes_supported"] = scopes.into();
    }
    Ok(Json(metadata))
}
