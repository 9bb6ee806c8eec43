//! `CatalogueService`.

use capmesh_platform::{
    Reply,
    error::{Reason, denied, invalid, not_found, reason_of, reworded},
    identity::{Bearer, Scope, from_key},
    page::Page,
};
use capmesh_proto::{
    common::v1::Origin,
    registry::v1::{catalogue_service_server::CatalogueService, *},
    supervisor::v1::InspectRequest,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tonic::{Request, Response, Streaming};

use super::Registry;
use crate::{Result, audit, input, reader::Reader};

const DEFAULT_LINES: u32 = 200;
const MAX_LINES: usize = 1000;

impl Registry {
    async fn info(&self, bearer: &Bearer, tenant: &Scope, id: &str) -> Result<CapabilityInfo> {
        match self.sessions.infos(tenant, Some(id), Reader::of(bearer)).await?.into_iter().next() {
            Some(info) => Ok(info),
            None => Err(not_found(self.catalogue.view(tenant).await?.why_absent(id))),
        }
    }
}

#[tonic::async_trait]
impl CatalogueService for Registry {
    async fn list_capabilities(&self, request: Request<ListCapabilitiesRequest>) -> Reply<ListCapabilitiesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or_else(Scope::shared);
        let page = Page::new(request.page_size, &request.page_token, ("capabilities", &tenant))?;
        let (capabilities, next_page_token) = page.of(self.sessions.infos(&tenant, None, Reader::of(&bearer)).await?);
        Ok(Response::new(ListCapabilitiesResponse { capabilities, next_page_token }))
    }

    async fn get_capability(&self, request: Request<GetCapabilityRequest>) -> Reply<GetCapabilityResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or_else(Scope::shared);
        Ok(Response::new(GetCapabilityResponse {
            capability: Some(self.info(&bearer, &tenant, &request.capability_id).await?),
        }))
    }

    async fn reload_capabilities(
        &self,
        request: Request<ReloadCapabilitiesRequest>,
    ) -> Reply<ReloadCapabilitiesResponse> {
        let (bearer, _) = from_key(request)?;
        bearer.one_of(&[KeyKind::Admin])?;
        let record = audit::Entry::new("capabilities.reload", &Scope::shared(), bearer.id(), json!({}));
        self.base.audit.place().await?.commit(record).await?;
        self.catalogue.reload().await?;
        let mut capabilities = self.catalogue.infos(&Scope::shared(), None, Reader::of(&bearer)).await?;
        capabilities.retain(|capability| capability.origin() == Origin::Managed);
        Ok(Response::new(ReloadCapabilitiesResponse { capabilities }))
    }

    async fn install_capability(
        &self,
        request: Request<Streaming<InstallCapabilityRequest>>,
    ) -> Reply<InstallCapabilityResponse> {
        let (bearer, mut messages) = from_key(request)?;
        bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?;
        let first = messages.message().await?.ok_or_else(|| invalid("the request holds no package"))?;
        let tenant = bearer.manages(&first.tenant)?;
        let chunks = stream::iter([Ok(first)]).chain(messages).map_ok(|message| message.chunk);
        let id = self.catalogue.install(&bearer, &tenant, chunks, None).await?;
        Ok(Response::new(InstallCapabilityResponse { capability: Some(self.info(&bearer, &tenant, &id).await?) }))
    }

    async fn add_server(&self, request: Request<AddServerRequest>) -> Reply<AddServerResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        let server = request.server.ok_or_else(|| invalid("the request has no server"))?;
        let added = self.to_the_end(|registry| async move {
            let id = server.id.clone();
            let config_json = registry.catalogue.add_server(&bearer, &tenant, server).await?;
            let capabilities = [(id.clone(), CapabilitySpec { config_json, enabled: None })].into();
            let secrets = ApplyRequest { tenant: tenant.to_string(), capabilities, ..Default::default() };
            registry.tenants.apply_file(&bearer, secrets).await.map_err(|cause| {
                let message = format!("`{id}` was added, but its secrets were not stored: {}", cause.message());
                reworded(&cause, reason_of(&cause).unwrap_or(Reason::Internal), &message)
            })?;
            registry.info(&bearer, &tenant, &id).await
        });
        Ok(Response::new(AddServerResponse { capability: Some(added.await?) }))
    }

    async fn delete_capability(&self, request: Request<DeleteCapabilityRequest>) -> Reply<DeleteCapabilityResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        self.to_the_end(|registry| async move {
            registry.catalogue.uninstall(&bearer, &tenant, &request.capability_id, request.purge).await
        })
        .await?;
        Ok(Response::new(DeleteCapabilityResponse {}))
    }

    async fn accept_tool_changes(
        &self,
        request: Request<AcceptToolChangesRequest>,
    ) -> Reply<AcceptToolChangesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        let view = self.catalogue.view(&tenant).await?;
        self.catalogue.accept(&bearer, &tenant, view.require(&request.capability_id)?, &request.change_digest).await?;
        Ok(Response::new(AcceptToolChangesResponse {
            capability: Some(self.info(&bearer, &tenant, &request.capability_id).await?),
        }))
    }

    async fn get_logs(&self, request: Request<GetLogsRequest>) -> Reply<GetLogsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.filter(|tenant| !tenant.is_shared());
        input::at_most("lines", request.lines as usize, MAX_LINES, "lines")?;
        let view = self.catalogue.view(&tenant.clone().unwrap_or_else(Scope::shared)).await?;
        let key = &view.require(&request.capability_id)?.declared.key;
        // The operator's servers may log the operator's own tokens, which no tenant has given and none may read.
        if !bearer.key().tenant.is_empty() && key.origin != Origin::Owner {
            return Err(denied("a tenant's key reads only the logs of that tenant's own capabilities"));
        }
        let inspect = InspectRequest {
            capability: Some(key.clone().into()),
            tenant: tenant.unwrap_or_default().to_string(),
            lines: if request.lines == 0 { DEFAULT_LINES } else { request.lines },
        };
        let lines = self.base.peers.log_lines(inspect).await?.into_iter();
        let lines =
            lines.map(|line| LogEntry { time: line.time, tenant: line.tenant, stream: line.stream, text: line.text });
        Ok(Response::new(GetLogsResponse { lines: lines.collect() }))
    }
}
