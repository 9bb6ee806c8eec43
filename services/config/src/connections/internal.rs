//! `AuthorizationService`: what the gateway, the registry and the providers ask for.

use capmesh_oauth::Client;
use capmesh_platform::{
    Reply,
    error::{denied, internal, invalid},
    identity::{from_mesh, from_peer},
};
use capmesh_proto::config::v1::{authorization_service_server::AuthorizationService, *};
use tonic::{Request, Response};

use super::{
    authorize::{Asker, Attempt, Link, Unconfirmed},
    connection::{Connection, row_name},
    need::{CONNECTOR_PREFIX, Connector, Need, origin_of},
};
use crate::Config;

#[tonic::async_trait]
impl AuthorizationService for Config {
    async fn start_for_session(&self, request: Request<StartForSessionRequest>) -> Reply<StartForSessionResponse> {
        let StartForSessionRequest { tenant, subject, capability_id, key_id } = from_mesh(request)?;
        let need = self.need(&tenant, &capability_id).await?;
        let url = self
            .start(&need, Asker { capability_id, subject, key_id, return_url: String::new() }, Link::MayBeRecent)
            .await?;
        Ok(Response::new(StartForSessionResponse { url }))
    }

    async fn finish_authorization(
        &self,
        request: Request<FinishAuthorizationRequest>,
    ) -> Reply<FinishAuthorizationResponse> {
        self.finish(&from_mesh(request)?.query).await.map(Response::new)
    }

    async fn answer_page(&self, request: Request<AnswerPageRequest>) -> Reply<AnswerPageResponse> {
        let AnswerPageRequest { confirmation, accepted } = from_mesh(request)?;
        if accepted {
            let has_no_backend = |_: &str, waiting: &Unconfirmed| waiting.asker.return_url.is_empty();
            self.confirm(&confirmation, has_no_backend, None).await?;
        } else {
            self.decline(&confirmation).await?;
        }
        Ok(Response::new(AnswerPageResponse {}))
    }

    async fn get_client_document(
        &self,
        request: Request<GetClientDocumentRequest>,
    ) -> Reply<GetClientDocumentResponse> {
        let (peer, request) = from_peer(request)?;
        // Also for a tenant that does not exist, so that nobody learns which ones do.
        let document_json = self.oauth.document(&peer.scope(&request.tenant)?)?.to_string();
        Ok(Response::new(GetClientDocumentResponse { document_json }))
    }

    async fn disconnect_subjects(
        &self,
        request: Request<DisconnectSubjectsRequest>,
    ) -> Reply<DisconnectSubjectsResponse> {
        let DisconnectSubjectsRequest { tenant, subjects } = from_mesh(request)?;
        // In the order in which each becomes the next.
        self.remove_held::<Attempt>(&tenant, &subjects).await?;
        self.remove_held::<Unconfirmed>(&tenant, &subjects).await?;
        let names = self.held_by::<Connection>(&tenant, &subjects).await?.into_iter().map(|slot| slot.row.name);
        self.disconnect(&tenant, names.collect()).await?;
        Ok(Response::new(DisconnectSubjectsResponse {}))
    }

    async fn declare_connector(&self, request: Request<DeclareConnectorRequest>) -> Reply<DeclareConnectorResponse> {
        let DeclareConnectorRequest { tenant, name, url, auth_json, client_id, client_secret } = from_mesh(request)?;
        let id = format!("{CONNECTOR_PREFIX}{name}");
        let slot = self.slot::<Connector>(&tenant, &id).await?.of(&id, "");
        if let Some(origin) = origin_of(&url) {
            let client = Client { id: client_id, secret: client_secret, ..Client::default() };
            let auth = serde_json::from_str(&auth_json).map_err(internal)?;
            self.replace(slot, Some(&Connector { origin, auth, client })).await?;
        } else if slot.exists() {
            self.disconnect(&tenant, vec![row_name(&id, "")]).await?;
            self.replace(slot, None).await?;
        }
        Ok(Response::new(DeclareConnectorResponse {}))
    }

    async fn get_connector_token(
        &self,
        request: Request<GetConnectorTokenRequest>,
    ) -> Reply<GetConnectorTokenResponse> {
        let GetConnectorTokenRequest { tenant, name, url, refusal } = from_mesh(request)?;
        let id = format!("{CONNECTOR_PREFIX}{name}");
        let declared = self.slot::<Connector>(&tenant, &id).await?.value;
        let declared = declared.ok_or_else(|| invalid(format!("set the {name} connector again")))?;
        if origin_of(&url).as_ref() != Some(&declared.origin) {
            return Err(denied(format!("the token of the {name} connector goes only to {}", declared.origin)));
        }
        let need = Need::of_connector(&tenant, &id, declared);
        let (token, access) = self.token(need, String::new(), refusal.unwrap_or_default()).await?;
        Ok(Response::new(GetConnectorTokenResponse { token, access: Some(access) }))
    }
}
