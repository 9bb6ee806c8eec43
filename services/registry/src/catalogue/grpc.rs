//! `CatalogueService`.

use capmesh_platform::{
    error::{denied, invalid, not_found},
    identity::{Bearer, SHARED_TENANT, from_key},
    page::Page,
};
use capmesh_proto::{
    common::v1::{Capability, Origin},
    registry::v1::{catalogue_service_server::CatalogueService, *},
    supervisor::v1::InspectRequest,
};
use futures::future::join_all;
use serde_json::json;
use tonic::{Request, Response, Streaming};

use super::listings::change_digest;
use crate::{
    Registry, Reply, Result, audit, input,
    reader::Reader,
    view::{Entry, View, drift},
};

const DEFAULT_LINES: u32 = 200;
const MAX_LINES: usize = 1000;

#[tonic::async_trait]
impl CatalogueService for Registry {
    async fn list_capabilities(&self, request: Request<ListCapabilitiesRequest>) -> Reply<ListCapabilitiesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or(SHARED_TENANT.into());
        let page = Page::new(request.page_size, &request.page_token, ("capabilities", &tenant))?;
        let (capabilities, next_page_token) = page.of(self.infos(&tenant, None, Reader::of(&bearer)).await?);
        Ok(Response::new(ListCapabilitiesResponse { capabilities, next_page_token }))
    }

    async fn get_capability(&self, request: Request<GetCapabilityRequest>) -> Reply<GetCapabilityResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or(SHARED_TENANT.into());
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
        let record = audit::Entry::new("capabilities.reload", SHARED_TENANT, bearer.id(), json!({}));
        self.audit.place().await?.commit(record).await?;
        self.catalogue.reload().await?;
        let mut capabilities = self.infos(SHARED_TENANT, None, Reader::of(&bearer)).await?;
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
        let id = self.install(&bearer, &tenant, first.chunk, messages).await?;
        Ok(Response::new(InstallCapabilityResponse { capability: Some(self.info(&bearer, &tenant, &id).await?) }))
    }

    async fn delete_capability(&self, request: Request<DeleteCapabilityRequest>) -> Reply<DeleteCapabilityResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.manages(&request.tenant)?;
        self.to_the_end(|registry| async move {
            registry.uninstall(&bearer, &tenant, &request.capability_id, request.purge).await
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
        let view = self.view(&tenant).await?;
        self.accept(&bearer, &tenant, view.require(&request.capability_id)?, &request.change_digest).await?;
        Ok(Response::new(AcceptToolChangesResponse {
            capability: Some(self.info(&bearer, &tenant, &request.capability_id).await?),
        }))
    }

    async fn get_logs(&self, request: Request<GetLogsRequest>) -> Reply<GetLogsResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.filter(|tenant| tenant != SHARED_TENANT);
        input::at_most("lines", request.lines as usize, MAX_LINES, "lines")?;
        let view = self.view(tenant.as_deref().unwrap_or(SHARED_TENANT)).await?;
        let key = &view.require(&request.capability_id)?.declared.key;
        // The operator's servers may log the operator's own tokens, which no tenant has given and none may read.
        if !bearer.0.tenant.is_empty() && key.origin != Origin::Owner {
            return Err(denied("a tenant's key reads only the logs of that tenant's own capabilities"));
        }
        let inspect = InspectRequest {
            capability: Some(Capability {
                origin: key.origin.into(),
                tenant: key.tenant.clone(),
                id: key.id.clone(),
                ..Default::default()
            }),
            tenant: tenant.unwrap_or_default(),
            lines: if request.lines == 0 { DEFAULT_LINES } else { request.lines },
        };
        let lines = self.peers.log_lines(inspect).await?.into_iter();
        let lines =
            lines.map(|line| LogEntry { time: line.time, tenant: line.tenant, stream: line.stream, text: line.text });
        Ok(Response::new(GetLogsResponse { lines: lines.collect() }))
    }
}

impl Registry {
    async fn info(&self, bearer: &Bearer, tenant: &str, id: &str) -> Result<CapabilityInfo> {
        match self.infos(tenant, Some(id), Reader::of(bearer)).await?.into_iter().next() {
            Some(info) => Ok(info),
            None => Err(not_found(self.view(tenant).await?.why_absent(id))),
        }
    }

    /// By origin, then id. Of two with one id, the one that serves comes first.
    async fn infos(&self, tenant: &str, only: Option<&str>, reader: Reader) -> Result<Vec<CapabilityInfo>> {
        let view = self.view(tenant).await?;
        let wanted = |id: &str| only.is_none_or(|only| only == id);
        let entries = view.entries.iter().filter(|entry| wanted(entry.id()));
        let mut infos = join_all(entries.map(|entry| self.entry_info(&view, entry, reader))).await;
        infos.extend(view.refused.iter().filter(|refused| wanted(&refused.id)).map(|refused| CapabilityInfo {
            id: refused.id.clone(),
            origin: refused.origin.into(),
            status: CapabilityStatus::Refused.into(),
            problem: refused.problem.clone(),
            ..CapabilityInfo::default()
        }));
        infos.sort_by(|one, other| (one.origin, &one.id).cmp(&(other.origin, &other.id)));
        Ok(infos)
    }

    async fn entry_info(&self, view: &View, entry: &Entry, reader: Reader) -> CapabilityInfo {
        let (children, failing) =
            self.children(entry, if view.tenant == SHARED_TENANT { "" } else { &view.tenant }).await;
        let listed = entry.listed.as_ref();
        let (status, problem) = match failing {
            _ if !entry.resolved => (CapabilityStatus::Loading, String::new()),
            _ if listed.is_none() && !entry.problem.is_empty() => {
                (CapabilityStatus::Unavailable, entry.problem.clone())
            }
            Some(cause) if listed.is_some() && entry.problem.is_empty() => (CapabilityStatus::Unavailable, cause),
            _ => (CapabilityStatus::Ready, entry.problem.clone()),
        };
        CapabilityInfo {
            id: entry.id().into(),
            origin: entry.declared.key.origin.into(),
            tenant: entry.declared.key.tenant.clone(),
            title: entry.manifest().title.clone(),
            version: entry.declared.version().into(),
            status: status.into(),
            problem: reader.problem(entry.declared.key.origin, &problem),
            warnings: entry.warnings.clone(),
            tools: listed.iter().flat_map(|listed| &listed.offered.tools).map(|tool| tool.name.clone()).collect(),
            drift: listed.map(|listed| drift(entry.manifest(), &listed.offered)).unwrap_or_default(),
            enabled: entry.enabled,
            withheld: listed.map(|listed| listed.changes()).unwrap_or_default(),
            change_digest: listed.map(change_digest).unwrap_or_default(),
            reach: Some(super::reach::of(entry.manifest())),
            children,
        }
    }
}
