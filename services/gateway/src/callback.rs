//! `/oauth`: where an issuer sends a person back, and where it reads who the client is. Config decides everything.

use std::sync::Arc;

use axum::{
    Router,
    extract::{RawQuery, Request, State},
    http::{StatusCode, header::*},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use capmesh_platform::error::{Reason, invalid, not_found, reason_of};
use capmesh_proto::config::v1::{
    AnswerPageRequest, FinishAuthorizationRequest, FinishAuthorizationResponse, GetClientDocumentRequest,
};
use html_escape::encode_safe;
use tonic::Status;
use url::form_urlencoded;

use crate::{Gateway, load::BODY_WAIT, path::Path, problem::Problem};

const MAX_FORM_BYTES: usize = 1024;
/// No other page may frame this one, and so trick a person into the click.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const STYLE: &str = ":root{color-scheme:light dark;font:1rem/1.5 system-ui,sans-serif}\
    main{max-width:34rem;margin:12vh auto;padding:0 1rem;overflow-wrap:anywhere}\
    dl{display:grid;grid-template-columns:auto 1fr;gap:.25rem 1rem}dd{margin:0;font-weight:600}\
    button{font:inherit;padding:.4rem 1.2rem;margin-right:.5rem}";

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/oauth/callback", get(callback))
        .route("/oauth/confirm", post(confirm))
        .route("/oauth/clients/{file}", get(document))
}

async fn callback(State(gateway): State<Arc<Gateway>>, RawQuery(query): RawQuery) -> Result<Response, Failure> {
    let _place = gateway.load.admit_anonymous()?;
    let request = FinishAuthorizationRequest { query: query.unwrap_or_default() };
    let finished = gateway.authorization.clone().finish_authorization(request).await?.into_inner();
    Ok(if !finished.redirect.is_empty() {
        Redirect::to(&finished.redirect).into_response()
    } else if finished.confirmation.is_empty() {
        page(StatusCode::BAD_REQUEST, "Nothing was connected", &paragraph(&finished.problem))
    } else {
        page(StatusCode::OK, "Connect your account?", &question(&finished))
    })
}

fn question(finished: &FinishAuthorizationResponse) -> String {
    let FinishAuthorizationResponse { tenant, subject, capability_id, issuer, scopes, confirmation, .. } = finished;
    let user = match subject.as_str() {
        _ if finished.tenant_held => "everyone who uses this tenant's tools",
        "" => "the tenant's owner",
        subject => subject,
    };
    let facts = [
        ("Tenant", &**tenant),
        ("Used by", user),
        ("Tool", capability_id),
        ("Account at", issuer),
        ("Access", &scopes.join(" ")),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let facts: String =
        facts.map(|(name, value)| ["<dt>", name, "</dt><dd>", &encode_safe(value), "</dd>"].concat()).collect();
    format!(
        r#"<dl>{facts}</dl>
<p>Connect only if you have asked for this yourself. If somebody sent you the link, they would act in your account.</p>
<form method="post" action="confirm"><input type="hidden" name="confirmation" value="{}">
<button name="answer" value="connect">Connect</button><button name="answer" value="cancel">Cancel</button></form>"#,
        encode_safe(confirmation)
    )
}

async fn confirm(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Failure> {
    let _place = gateway.load.admit_anonymous()?;
    let body = tokio::time::timeout(BODY_WAIT, axum::body::to_bytes(request.into_body(), MAX_FORM_BYTES)).await;
    let body = body.ok().and_then(Result::ok).ok_or_else(|| invalid("the body is not the page's form"))?;
    let field = |wanted: &str| form_urlencoded::parse(&body).find(|(name, _)| name == wanted).unwrap_or_default().1;
    let accepted = field("answer") == "connect";
    let request = AnswerPageRequest { confirmation: field("confirmation").into(), accepted };
    gateway.authorization.clone().answer_page(request).await?;
    let title = if accepted { "Your account is connected" } else { "Nothing was connected" };
    Ok(page(StatusCode::OK, title, &paragraph("You can close this page.")))
}

async fn document(State(gateway): State<Arc<Gateway>>, Path(file): Path<String>) -> Result<Response, Problem> {
    let _place = gateway.load.admit_anonymous()?;
    let tenant = file.strip_suffix(".json").ok_or_else(|| not_found("a client's document is <tenant>.json"))?.into();
    let found = gateway.authorization.clone().get_client_document(GetClientDocumentRequest { tenant }).await?;
    Ok(([(CONTENT_TYPE, "application/json")], found.into_inner().document_json).into_response())
}

/// A refusal, for a person to read.
struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // Any other message may name an address inside the mesh.
        let text = match reason_of(&self.0) {
            Some(Reason::NotFound | Reason::PermissionDenied | Reason::InvalidInput) => self.0.message(),
            _ => "Something has failed on our side. Please start again.",
        };
        let text = paragraph(text);
        page(Problem::from(self.0).into_response().status(), "Nothing was connected", &text)
    }
}

fn paragraph(text: &str) -> String {
    format!("<p>{}</p>", encode_safe(text))
}

fn page(status: StatusCode, title: &str, body: &str) -> Response {
    let html = format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLE}</style><main><h1>{title}</h1>{body}</main></html>"#
    );
    (status, [(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "same-origin")], Html(html)).into_response()
}
