//! `EventService`.

use capmesh_platform::{
    Reply,
    identity::{from_key, shown_secret},
};
use capmesh_proto::registry::v1::{event_service_server::EventService, *};
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response};

use super::Registry;
use crate::{
    Result,
    events::{Placed, Selection},
    input,
    reader::Reader,
};

#[tonic::async_trait]
impl EventService for Registry {
    type StreamEventsStream = BoxStream<'static, Result<StreamEventsResponse>>;

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        let secret = shown_secret(&request);
        let (bearer, StreamEventsRequest { tenant, cursor, follow, source, r#type }) = from_key(request)?;
        bearer.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend])?;
        let tenant = bearer.tenant_or_all(&tenant)?;
        input::names(&[("source", &source), ("type", &r#type)])?;
        let identity = self.identity.clone();
        let check_key = Box::new(move || {
            let (identity, secret) = (identity.clone(), secret.clone());
            async move { identity.key_for(&secret).await.map(drop) }.boxed()
        });
        let selection = Selection { key_id: bearer.id().into(), check_key, tenant, source, event_type: r#type, follow };
        let events = self.events.open_stream(selection, &cursor).await?.map_ok(|Placed { position, event }| {
            StreamEventsResponse { event: Some(event.into()), cursor: position.to_string() }
        });
        Ok(Response::new(events.boxed()))
    }

    async fn list_deliveries(&self, request: Request<ListDeliveriesRequest>) -> Reply<ListDeliveriesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?;
        let list = ("deliveries", tenant.clone().unwrap_or_default(), request.dead);
        let page = input::short_page(request.page_size, &request.page_token, list)?;
        let mut found = self.events.deliveries(tenant.as_ref(), request.dead, &page).await?;
        let next_page_token = page.finish(&mut found, |delivery| delivery.serial.to_string());
        for delivery in &mut found {
            delivery.problem = Reader::of(&bearer).delivery_problem(delivery.capability.origin(), &delivery.problem);
        }
        let deliveries = found.into_iter().map(Into::into).collect();
        Ok(Response::new(ListDeliveriesResponse { deliveries, next_page_token }))
    }

    async fn retry_delivery(&self, request: Request<RetryDeliveryRequest>) -> Reply<RetryDeliveryResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?.tenant_or_all(&request.tenant)?;
        self.events.revive(&bearer, tenant.as_ref(), &request.delivery_id).await?;
        Ok(Response::new(RetryDeliveryResponse {}))
    }
}
