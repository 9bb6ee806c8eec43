//! `ConnectorService`.

use capmesh_platform::{Reply, database::db_error, identity::from_key, json, page::Page, time::timestamp};
use capmesh_proto::providers::v1::{
    Connector, DeleteConnectorRequest, DeleteConnectorResponse, ListConnectorsRequest, ListConnectorsResponse,
    SetConnectorsRequest, SetConnectorsResponse, TestConnectorRequest, TestConnectorResponse,
    connector_service_server::ConnectorService,
};
use serde_json::json;
use tonic::{Request, Response};

use super::{Service, not_shared};
use crate::connectors;

const MAX_SETTINGS_BYTES: usize = 256 << 10;

#[tonic::async_trait]
impl ConnectorService for Service {
    async fn set_connectors(&self, request: Request<SetConnectorsRequest>) -> Reply<SetConnectorsResponse> {
        let (key, request) = from_key(request)?;
        let tenant = key.manages(&request.tenant)?;
        not_shared(&tenant)?;
        let tenant = if request.validate_only { tenant } else { self.existing(tenant).await? };
        let wanted = json::object("connectors_json", &request.connectors_json, MAX_SETTINGS_BYTES)?;
        let plan = connectors::plan(&self.0, &tenant, wanted, request.prune).await?;
        let changed: Vec<_> = plan.changed.iter().map(|(connector, _)| connector.name.clone()).collect();
        if !request.validate_only && changed.len() + plan.deleted.len() > 0 {
            connectors::store(&self.0, &tenant, &plan).await?;
            self.audit(&key, &tenant, "connectors.set", json!({"changed": changed, "deleted": plan.deleted})).await?;
        }
        let named = plan.changed.into_iter().map(|(connector, _)| connector).chain(plan.unchanged);
        let mut connectors: Vec<_> = named.map(wire).collect();
        connectors.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(SetConnectorsResponse { connectors, changed, deleted: plan.deleted }))
    }

    async fn list_connectors(&self, request: Request<ListConnectorsRequest>) -> Reply<ListConnectorsResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.reads(&request.tenant)?).await?;
        let page = Page::new(request.page_size, &request.page_token, ("connectors", &tenant))?;
        let mut found = connectors::list(&self.0, &tenant, &page).await.map_err(db_error)?;
        let next_page_token = page.finish(&mut found, |connector| connector.name.clone());
        Ok(Response::new(ListConnectorsResponse { connectors: found.into_iter().map(wire).collect(), next_page_token }))
    }

    async fn test_connector(&self, request: Request<TestConnectorRequest>) -> Reply<TestConnectorResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.manages(&request.tenant)?).await?;
        let connector = connectors::retest(&self.0, &tenant, &request.name).await?;
        let passed = connector.test_error.is_empty();
        let detail = json!({"name": connector.name, "passed": passed, "operations": connector.operations});
        self.audit(&key, &tenant, "connectors.test", detail).await?;
        Ok(Response::new(TestConnectorResponse { connector: Some(wire(connector)) }))
    }

    async fn delete_connector(&self, request: Request<DeleteConnectorRequest>) -> Reply<DeleteConnectorResponse> {
        let (key, request) = from_key(request)?;
        let tenant = self.existing(key.manages(&request.tenant)?).await?;
        connectors::delete(&self.0, &tenant, &request.name).await?;
        self.audit(&key, &tenant, "connectors.delete", json!({"name": request.name})).await?;
        Ok(Response::new(DeleteConnectorResponse {}))
    }
}

fn wire(connector: connectors::Connector) -> Connector {
    Connector {
        name: connector.name,
        kind: connector.kind,
        settings_json: connector.shown_json,
        operations: connector.operations,
        tested_at: timestamp(connector.tested_at),
        test_error: connector.test_error,
    }
}
