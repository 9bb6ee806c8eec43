//! `EventService`.

use capmesh_platform::{identity::from_key, time::timestamp};
use capmesh_proto::registry::v1::{self as wire, delivery::Cause, event_service_server::EventService, *};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response};

use super::{
    Delivery, Event,
    stream::{Placed, Selection},
};
use crate::{Registry, Reply, Result, input, reader::Reader, view::id_in};

#[tonic::async_trait]
impl EventService for Registry {
    type StreamEventsStream = BoxStream<'static, Result<StreamEventsResponse>>;

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        let secret = crate::sign_in::shown(&request);
        let (bearer, StreamEventsRequest { tenant, cursor, follow, source, r#type }) = from_key(request)?;
        bearer.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend])?;
        let tenant = input::tenant_or_all(&bearer, &tenant)?;
        input::names(&[("source", &source), ("type", &r#type)])?;
        let selection = Selection { key_id: bearer.id().into(), secret, tenant, source, event_type: r#type, follow };
        let events = self.open_stream(selection, &cursor).await?.map_ok(|Placed { position, event }| {
            StreamEventsResponse { event: Some(event.into()), cursor: position.to_string() }
        });
        Ok(Response::new(events.boxed()))
    }

    async fn list_deliveries(&self, request: Request<ListDeliveriesRequest>) -> Reply<ListDeliveriesResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.reads_any(&request.tenant)?.unwrap_or_default();
        let page = input::short_page(request.page_size, &request.page_token, ("deliveries", &tenant, request.dead))?;
        let mut found = self.deliveries(&tenant, request.dead, &page).await?;
        let next_page_token = page.finish(&mut found, |delivery| delivery.serial.to_string());
        for delivery in &mut found {
            delivery.problem = Reader::of(&bearer).delivery_problem(&delivery.capability, &delivery.problem);
        }
        let deliveries = found.into_iter().map(Into::into).collect();
        Ok(Response::new(ListDeliveriesResponse { deliveries, next_page_token }))
    }

    async fn retry_delivery(&self, request: Request<RetryDeliveryRequest>) -> Reply<RetryDeliveryResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = input::tenant_or_all(bearer.one_of(&[KeyKind::Admin, KeyKind::Owner])?, &request.tenant)?;
        self.revive(&bearer, &tenant, &request.delivery_id).await?;
        Ok(Response::new(RetryDeliveryResponse {}))
    }
}

impl From<Event> for PublishedEvent {
    fn from(event: Event) -> Self {
        Self {
            id: event.id.into(),
            tenant: event.tenant,
            source: event.source,
            r#type: event.event_type,
            payload_json: event.payload,
            time: timestamp(event.time),
            call_id: event.call_id,
        }
    }
}

impl From<Delivery> for wire::Delivery {
    fn from(delivery: Delivery) -> Self {
        let waits = delivery.dead_at.is_none() && delivery.attempt_id.is_none();
        Self {
            id: delivery.id.into(),
            tenant: delivery.tenant,
            capability_id: id_in(&delivery.capability).into(),
            cause: delivery.event.map(|event| Cause::Event(event.0.into())).or(delivery.hook.map(Cause::Hook)),
            attempts: delivery.attempts.unsigned_abs(),
            dead: delivery.dead_at.is_some(),
            next_attempt_at: timestamp(delivery.due_at).filter(|_| waits),
            problem: delivery.problem,
        }
    }
}
