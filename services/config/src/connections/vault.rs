//! Typed values in the store's sealed rows. Each opens only under its own tenant, kind and name.

use std::time::Duration;

use capmesh_platform::{Link, client, error::internal, time::wire_duration};
use capmesh_proto::{
    common::v1::ResealReport,
    store::v1::{
        ReadSealedRowsRequest, ScanSealedRowsRequest, SealedRow, SwapSealedRowRequest,
        sealed_row_service_client::SealedRowServiceClient,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use crate::Config;

/// Its JSON is a stored format: a new field needs a default.
pub trait Kind: Serialize + DeserializeOwned + Send + Sync {
    const NAME: &str;
    /// How long a new row lasts.
    const TTL: Option<Duration> = None;
}

/// One row as it was read, or the lack of one.
pub struct Slot<T> {
    pub row: SealedRow,
    /// Also `None` for a row that no key opens, which can then be replaced.
    pub value: Option<T>,
    /// Have registries forget the tokens that they keep for the tenant, when this is written.
    pub announce: bool,
}

impl<T> Slot<T> {
    pub fn exists(&self) -> bool {
        !self.row.sealed.is_empty()
    }

    /// Says with which capability and subject the row is removed.
    pub fn of(mut self, capability: &str, holder: &str) -> Self {
        (self.row.capability, self.row.holder) = (capability.into(), holder.into());
        self
    }
}

fn purpose(row: &SealedRow) -> [&str; 4] {
    ["oauth", &row.tenant, &row.kind, &row.name]
}

impl Config {
    fn sealed_rows(&self) -> SealedRowServiceClient<Link> {
        client!(SealedRowServiceClient, self.mesh.store)
    }

    pub(super) async fn slot<T: Kind>(&self, tenant: &str, name: &str) -> Result<Slot<T>, Status> {
        let wanted = ReadSealedRowsRequest { tenant: tenant.into(), name: name.into(), ..Default::default() };
        let found = self.slots(wanted).await?.pop();
        Ok(found.unwrap_or_else(|| {
            let row =
                SealedRow { tenant: tenant.into(), kind: T::NAME.into(), name: name.into(), ..Default::default() };
            Slot { row, value: None, announce: false }
        }))
    }

    /// Up to `limit` rows, over as many of the store's pages as that takes.
    pub(super) async fn pages<T: Kind>(
        &self,
        mut wanted: ReadSealedRowsRequest,
        limit: usize,
    ) -> Result<Vec<Slot<T>>, Status> {
        let mut found = Vec::new();
        while found.len() < limit {
            wanted.limit = (limit - found.len()).try_into().unwrap_or(u32::MAX);
            let page = self.slots::<T>(wanted.clone()).await?;
            let Some(last) = page.last() else { break };
            wanted.after_name.clone_from(&last.row.name);
            found.extend(page);
        }
        Ok(found)
    }

    pub(super) async fn held_by<T: Kind>(&self, tenant: &str, holders: &[String]) -> Result<Vec<Slot<T>>, Status> {
        let wanted = ReadSealedRowsRequest { tenant: tenant.into(), holders: holders.into(), ..Default::default() };
        // To the store, no holder means every one.
        self.pages(wanted, if holders.is_empty() { 0 } else { usize::MAX }).await
    }

    async fn slots<T: Kind>(&self, wanted: ReadSealedRowsRequest) -> Result<Vec<Slot<T>>, Status> {
        let found =
            self.sealed_rows().read_sealed_rows(ReadSealedRowsRequest { kind: T::NAME.into(), ..wanted }).await?;
        let open = |row: SealedRow| {
            let plain = self.cipher.open(&purpose(&row), &row.sealed).inspect_err(|error| {
                tracing::warn!(%error, tenant = row.tenant, kind = row.kind, "a sealed row does not open");
            });
            // serde's message could quote a token.
            let value = plain.ok().map(|plain| serde_json::from_slice(&plain)).transpose();
            let value = value.map_err(|_| internal(format!("a stored OAuth {} is unreadable", T::NAME)))?;
            Ok(Slot { row, value, announce: false })
        };
        found.into_inner().rows.into_iter().map(open).collect()
    }

    /// `None` removes the row. False if it has changed since it was read.
    pub(super) async fn swap<T: Kind>(&self, slot: &mut Slot<T>, value: Option<&T>) -> Result<bool, Status> {
        if value.is_none() && !slot.exists() {
            return Ok(true);
        }
        let plain = value.map(serde_json::to_vec).transpose().map_err(internal)?;
        let sealed = plain.map(|plain| self.cipher.seal(&purpose(&slot.row), &plain)).unwrap_or_default();
        let request = SwapSealedRowRequest {
            row: Some(SealedRow { sealed: sealed.clone(), ..slot.row.clone() }),
            expected: slot.row.sealed.clone(),
            ttl: T::TTL.and_then(wire_duration),
            announce: slot.announce,
        };
        let swapped = self.sealed_rows().swap_sealed_row(request).await?.into_inner().swapped;
        if swapped {
            slot.row.sealed = sealed;
        }
        Ok(swapped)
    }

    /// Writes over whatever is there, and gives that.
    pub(super) async fn replace<T: Kind>(&self, mut slot: Slot<T>, value: Option<&T>) -> Result<Option<T>, Status> {
        for _ in 0..8 {
            if self.swap(&mut slot, value).await? {
                return Ok(slot.value);
            }
            let Slot { row, value, .. } = self.slot(&slot.row.tenant, &slot.row.name).await?;
            (slot.row.sealed, slot.value) = (row.sealed, value);
        }
        Err(internal(format!("a stored OAuth {} keeps changing", T::NAME)))
    }

    pub(crate) async fn reseal_connections(&self) -> Result<ResealReport, Status> {
        let (mut report, mut after) = (self.cipher.report("connections"), None);
        loop {
            let rows = self.sealed_rows().scan_sealed_rows(ScanSealedRowsRequest { after }).await?.into_inner().rows;
            after = rows.last().cloned();
            for row in rows {
                let Some(sealed) = self.cipher.reseal(&purpose(&row), &row.sealed, &mut report) else { continue };
                let (expected, row) = (row.sealed.clone(), Some(SealedRow { sealed, ..row }));
                // Counted even if it was refreshed meanwhile: only another run can tell under which key.
                self.sealed_rows()
                    .swap_sealed_row(SwapSealedRowRequest { row, expected, ..Default::default() })
                    .await?;
                report.resealed += 1;
            }
            if after.is_none() {
                return Ok(report);
            }
        }
    }
}
