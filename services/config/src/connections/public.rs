//! `ConnectionService`: what backends, owners and subjects ask for.

use std::collections::HashMap;

use capmesh_manifest::is_id;
use capmesh_platform::{
    Reply,
    error::{Reason, denied, internal, invalid, not_found, reason_of},
    identity::{Bearer, from_key},
    ids::SubjectId,
    page::Page,
    time::timestamp,
};
use capmesh_proto::{
    config::{
        v1 as wire,
        v1::{connection_service_server::ConnectionService, *},
    },
    registry::v1::{KeyKind, RecordChangeRequest},
    store::v1::ReadSealedRowsRequest,
};
use chrono::Utc;
use serde_json::json;
use tonic::{Request, Response, Status};
use url::Url;

use super::{
    authorize::{Asker, LIFE, Link, Unconfirmed},
    connection::{Connection, row_name},
    need::CONNECTOR_PREFIX,
};
use crate::Config;

const MAX_URL_BYTES: usize = 2048;
const WRITERS: [KeyKind; 4] = [KeyKind::Admin, KeyKind::Owner, KeyKind::Backend, KeyKind::Subject];

#[tonic::async_trait]
impl ConnectionService for Config {
    async fn start_connection(&self, request: Request<StartConnectionRequest>) -> Reply<StartConnectionResponse> {
        let (bearer, StartConnectionRequest { tenant, subject, capability_id, return_url }) = from_key(request)?;
        let (tenant, subject) = reach(bearer.one_of(&WRITERS)?, &tenant, &subject)?;
        if !return_url.is_empty() {
            check_return_url(&bearer, &return_url)?;
        }
        let need = self.need(&tenant, checked_id(&capability_id)?).await?;
        may_change(&bearer, &subject, need.auth.tenant_held)?;
        let url = self
            .start(&need, Asker { capability_id, subject, key_id: bearer.id().into(), return_url }, Link::New)
            .await?;
        Ok(Response::new(StartConnectionResponse { url, expires_at: timestamp(Utc::now() + LIFE) }))
    }

    async fn confirm_connection(&self, request: Request<ConfirmConnectionRequest>) -> Reply<ConfirmConnectionResponse> {
        let (bearer, request) = from_key(request)?;
        let (tenant, subject) = reach(bearer.one_of(&WRITERS)?, &request.tenant, &request.subject)?;
        let is_theirs = |started_in: &str, waiting: &Unconfirmed| {
            let allowed = may_change(&bearer, &subject, waiting.connection.grant.tenant_held).is_ok();
            allowed && started_in == tenant && waiting.asker.subject == subject
        };
        let (asker, connection) = self.confirm(request.confirmation.trim(), is_theirs, Some(bearer.id())).await?;
        let shown = show(&asker.capability_id, &asker.subject, Some(&connection), None);
        Ok(Response::new(ConfirmConnectionResponse { connection: Some(shown) }))
    }

    async fn list_connections(&self, request: Request<ListConnectionsRequest>) -> Reply<ListConnectionsResponse> {
        let (bearer, request) = from_key(request)?;
        let (tenant, subject) = reach(&bearer, &request.tenant, &request.subject)?;
        let id = Some(&request.capability_id).filter(|id| !id.is_empty()).map(|id| checked_id(id)).transpose()?;
        let page = Page::new(request.page_size, &request.page_token, ("connections", &tenant, &subject, id))?;
        let wanted = ReadSealedRowsRequest {
            tenant: tenant.clone(),
            name_prefix: id.map(|id| row_name(id, "")).unwrap_or_default(),
            holders: Some(subject).into_iter().filter(|subject| !subject.is_empty()).collect(),
            after_name: page.after.clone(),
            ..Default::default()
        };
        let mut found = self.pages::<Connection>(wanted, page.size + 1).await?;
        let next_page_token = page.finish(&mut found, |slot| slot.row.name.clone());
        let (mut connections, mut destinations) = (Vec::new(), HashMap::new());
        for slot in &found {
            let (id, holder) = slot.row.name.split_once(' ').unwrap_or_default();
            if !destinations.contains_key(id) {
                destinations.insert(id, self.destination(&tenant, id).await?);
            }
            connections.push(show(id, holder, slot.value.as_ref(), Some(&destinations[id])));
        }
        Ok(Response::new(ListConnectionsResponse { connections, next_page_token }))
    }

    async fn delete_connection(&self, request: Request<DeleteConnectionRequest>) -> Reply<DeleteConnectionResponse> {
        let (bearer, request) = from_key(request)?;
        let (tenant, subject) = reach(bearer.one_of(&WRITERS)?, &request.tenant, &request.subject)?;
        let name = row_name(checked_id(&request.capability_id)?, &subject);
        let slot = self.slot::<Connection>(&tenant, &name).await?;
        if !slot.exists() {
            let whose = if subject.is_empty() { "the tenant" } else { &subject };
            return Err(not_found(format!("{whose} has no connection for `{}`", request.capability_id)));
        }
        may_change(&bearer, &subject, slot.value.is_some_and(|connection| connection.grant.tenant_held))?;
        let change = RecordChangeRequest {
            tenant: tenant.clone(),
            key_id: bearer.id().into(),
            action: "connection.delete".into(),
            capability_id: request.capability_id,
            detail_json: json!({"subject": subject}).to_string(),
            subject,
            announce: false,
        };
        let this = self.clone();
        // A caller that hangs up stops none of the three.
        let delete = async move {
            let removed = this.remove(&tenant, &name).await?;
            let audited = this.mesh.audit(change, "the connection was removed").await;
            let problem = match removed {
                Some(connection) => this.revoke(&tenant, &connection).await.err(),
                None => Some("its tokens could not be read".into()),
            };
            audited
                .map(|()| DeleteConnectionResponse { revoked: problem.is_none(), problem: problem.unwrap_or_default() })
        };
        self.mesh.lifecycle.spawn_work(delete).await.map_err(internal)?.map(Response::new)
    }
}

impl Config {
    /// Empty for a capability that is gone, or has no `auth` any more.
    async fn destination(&self, tenant: &str, id: &str) -> Result<String, Status> {
        match self.need(tenant, id).await {
            Err(status) if matches!(reason_of(&status), Some(Reason::NotFound | Reason::InvalidInput)) => {
                Ok(String::new())
            }
            need => Ok(need?.destination),
        }
    }
}

/// The tenant and the subject that a request is about.
fn reach(bearer: &Bearer, tenant: &str, subject: &str) -> Result<(String, String), Status> {
    let (tenant, own) = (bearer.tenant(tenant)?, &bearer.key().subject);
    if tenant.is_shared() {
        return Err(invalid("an account is connected for one tenant, not for \"*\""));
    }
    let subject = match bearer.kind() {
        KeyKind::Subject if subject.is_empty() || subject == own => own,
        KeyKind::Subject => return Err(denied("this key belongs to another subject")),
        _ => subject,
    };
    Ok((tenant.to_string(), SubjectId::parse(subject)?.to_string()))
}

fn may_change(bearer: &Bearer, subject: &str, tenant_held: bool) -> Result<(), Status> {
    match bearer.kind() {
        KeyKind::Subject if tenant_held => {
            Err(denied("the tenant holds this connection, so its owner must connect it"))
        }
        KeyKind::Backend if !tenant_held && subject.is_empty() => Err(invalid("name the subject whose account it is")),
        _ => Ok(()),
    }
}

fn check_return_url(bearer: &Bearer, text: &str) -> Result<(), Status> {
    // It could pass the link on, collect the confirmation at an address of its own, and confirm a stranger's account.
    if bearer.kind() == KeyKind::Subject {
        return Err(denied("a subject's key cannot give a return_url; without one, the gateway asks the person"));
    }
    let url =
        Url::parse(text).ok().filter(|url| text.len() <= MAX_URL_BYTES && matches!(url.scheme(), "http" | "https"));
    url.map(drop)
        .ok_or_else(|| invalid(format!("return_url must be an http or https URL of at most {MAX_URL_BYTES} bytes")))
}

fn checked_id(id: &str) -> Result<&str, Status> {
    let is_valid = is_id(id.strip_prefix(CONNECTOR_PREFIX).unwrap_or(id));
    is_valid.then_some(id).ok_or_else(|| invalid("capability_id must be a capability's id, or connector:<name>"))
}

/// `destination` is the capability's present one, if that is to be compared.
fn show(id: &str, holder: &str, connection: Option<&Connection>, destination: Option<&str>) -> wire::Connection {
    let named = wire::Connection { capability_id: id.into(), subject: holder.into(), ..Default::default() };
    let Some(connection @ Connection { grant, scopes, .. }) = connection else {
        return wire::Connection { problem: "it was encrypted with a key that is gone".into(), ..named };
    };
    let trouble = connection.trouble.as_ref().map(|trouble| trouble.problem.as_str());
    let (usable, problem) = match destination {
        Some("") => (false, "the capability is gone, or has no `auth`"),
        Some(now) if now != grant.destination && !grant.machine => (false, "it was connected for another destination"),
        _ if connection.has_live_token() || connection.is_renewable() => (true, trouble.unwrap_or_default()),
        _ => (false, trouble.unwrap_or("its token has ended")),
    };
    wire::Connection {
        usable,
        problem: problem.into(),
        issuer: grant.issuer.label(),
        scopes: scopes.clone(),
        missing_scopes: connection.missing_scopes.iter().filter(|scope| !scopes.contains(scope)).cloned().collect(),
        connected_at: timestamp(connection.connected_at),
        tenant_held: grant.tenant_held,
        ..named
    }
}
