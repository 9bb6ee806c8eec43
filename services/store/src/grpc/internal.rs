//! What the registry, quota and config services ask for.

use capmesh_meters::take::Take;
use capmesh_platform::{
    Reply,
    capability::Declared,
    error::{Reason, fail},
    identity::{from_mesh, from_peer},
    time::duration,
};
use capmesh_proto::store::v1::{
    meter_service_server::MeterService, schema_service_server::SchemaService,
    sealed_row_service_server::SealedRowService, setting_row_service_server::SettingRowService, *,
};
use tonic::{Request, Response};

use super::{Api, key};
use crate::{meters, setting_rows};

#[tonic::async_trait]
impl SchemaService for Api {
    async fn ensure_schema(&self, request: Request<EnsureSchemaRequest>) -> Reply<EnsureSchemaResponse> {
        let declared = Declared::from_wire(from_mesh(request)?.capability)?;
        self.store.ensure(&declared.key).await?;
        self.tables.ensure(&declared).await?;
        Ok(Response::new(EnsureSchemaResponse {}))
    }

    async fn purge_schema(&self, request: Request<PurgeSchemaRequest>) -> Reply<PurgeSchemaResponse> {
        let key = key(&from_mesh(request)?.capability)?;
        self.store.purge(&key).await?;
        self.tables.purge(&key).await?;
        Ok(Response::new(PurgeSchemaResponse {}))
    }
}

#[tonic::async_trait]
impl MeterService for Api {
    async fn read_meters(&self, request: Request<ReadMetersRequest>) -> Reply<ReadMetersResponse> {
        let (peer, request) = from_peer(request)?;
        let partition = self.store.partition(&key(&request.capability)?, &peer.scope(&request.tenant)?).await?;
        Ok(Response::new(ReadMetersResponse { used: partition.read_meters(request.meters).await? }))
    }

    async fn take_units(&self, request: Request<TakeUnitsRequest>) -> Reply<TakeUnitsResponse> {
        let (peer, request) = from_peer(request)?;
        let partition = self.store.partition(&key(&request.capability)?, &peer.scope(&request.tenant)?).await?;
        match partition.take_units(request).await? {
            taken if taken.ended => Err(fail(Reason::Cancelled, "the call has ended")),
            taken => Ok(Response::new(taken)),
        }
    }

    async fn take_units_together(
        &self,
        request: Request<TakeUnitsTogetherRequest>,
    ) -> Reply<TakeUnitsTogetherResponse> {
        let (peer, request) = from_peer(request)?;
        let (key, mut calls) = (key(&request.capability)?, Vec::new());
        for call in request.calls {
            calls.push(Take::new(&self.store.partition(&key, &peer.scope(&call.tenant)?).await?.tenant, call)?);
        }
        let calls = meters::take_together(&self.store.pool, &self.store.schema(&key).await?, &calls).await?;
        Ok(Response::new(TakeUnitsTogetherResponse { calls }))
    }

    async fn settle_units(&self, request: Request<SettleUnitsRequest>) -> Reply<SettleUnitsResponse> {
        let (peer, request) = from_peer(request)?;
        let partition = self.store.partition(&key(&request.capability)?, &peer.scope(&request.tenant)?).await?;
        Ok(Response::new(SettleUnitsResponse { used: partition.settle_units(request).await? }))
    }
}

#[tonic::async_trait]
impl SettingRowService for Api {
    async fn read_setting_rows(&self, request: Request<ReadSettingRowsRequest>) -> Reply<ReadSettingRowsResponse> {
        let (peer, request) = from_peer(request)?;
        let schema = self.store.schema(&key(&request.capability)?).await?;
        let after = request.after.unwrap_or_default();
        let tenants: Vec<_> = request.tenants.iter().map(|tenant| peer.scope(tenant)).collect::<Result<_, _>>()?;
        setting_rows::read(&self.store.pool, &schema, &tenants, &request.scopes, after).await.map(Response::new)
    }

    async fn write_setting_rows(&self, request: Request<WriteSettingRowsRequest>) -> Reply<WriteSettingRowsResponse> {
        let (peer, request) = from_peer(request)?;
        let (tenant, mut edits) = (peer.scope(&request.tenant)?, Vec::new());
        for each in request.edits {
            edits.push((self.store.partition(&key(&each.capability)?, &tenant).await?, each.rows));
        }
        setting_rows::write(&self.store.pool, edits).await?;
        Ok(Response::new(WriteSettingRowsResponse {}))
    }
}

#[tonic::async_trait]
impl SealedRowService for Api {
    async fn read_sealed_rows(&self, request: Request<ReadSealedRowsRequest>) -> Reply<ReadSealedRowsResponse> {
        let (peer, request) = from_peer(request)?;
        let rows = self.store.read_sealed(&peer.scope(&request.tenant)?, request).await?;
        Ok(Response::new(ReadSealedRowsResponse { rows }))
    }

    async fn swap_sealed_row(&self, request: Request<SwapSealedRowRequest>) -> Reply<SwapSealedRowResponse> {
        let (peer, SwapSealedRowRequest { row, expected, ttl, announce }) = from_peer(request)?;
        let (row, ttl) = (row.unwrap_or_default(), ttl.map(|ttl| duration("ttl", Some(ttl))).transpose()?);
        let swapped = self.store.swap_sealed(&peer.scope(&row.tenant)?, &row, &expected, ttl, announce).await?;
        Ok(Response::new(SwapSealedRowResponse { swapped }))
    }

    async fn scan_sealed_rows(&self, request: Request<ScanSealedRowsRequest>) -> Reply<ScanSealedRowsResponse> {
        let rows = self.store.scan_sealed(from_mesh(request)?.after.unwrap_or_default()).await?;
        Ok(Response::new(ScanSealedRowsResponse { rows }))
    }
}
