//! `capmesh events`: show published events, and list and retry their deliveries.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{
    Delivery, ListDeliveriesRequest, PublishedEvent, RetryDeliveryRequest, StreamEventsRequest, delivery::Cause,
    event_service_client::EventServiceClient,
};

use crate::{
    client::{Connection, pages},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Only this tenant's
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT", global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print events, oldest first, one per line: cursor, time, tenant, source, type and payload
    List {
        /// Start after the event with this cursor
        #[arg(long, value_name = "CURSOR")]
        cursor: Option<String>,
        /// Wait for new events
        #[arg(long)]
        follow: bool,
        /// Only those that this capability published
        #[arg(long, value_name = "ID")]
        source: Option<String>,
        /// Only this type
        #[arg(long, value_name = "TYPE")]
        r#type: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the events and hooks that capabilities and webhooks have yet to take
    Deliveries {
        /// Only dead letters
        #[arg(long)]
        dead: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Try a dead letter again
    Retry {
        /// The delivery's id, from `events deliveries`
        id: String,
    },
}

pub async fn run(Args { action, tenant, connection }: Args) -> anyhow::Result<()> {
    let (mut events, tenant) = (client!(EventServiceClient, connection.registry()?), tenant.unwrap_or_default());
    match action {
        Action::List { cursor, follow, source, r#type, format } => {
            let [cursor, source, r#type] = [cursor, source, r#type].map(Option::unwrap_or_default);
            let request = StreamEventsRequest { tenant, cursor, follow, source, r#type };
            let mut stream = events.stream_events(request).await?.into_inner();
            while let Some(message) = stream.message().await? {
                if format.json {
                    output::json_line(&message)?;
                } else {
                    let PublishedEvent { time, tenant, source, r#type, payload_json, .. } =
                        message.event.unwrap_or_default();
                    output::line(
                        [message.cursor, output::time(time), tenant, source, r#type, payload_json].join("  "),
                    )?;
                }
            }
            Ok(())
        }
        Action::Deliveries { dead, format } => {
            let filter = ListDeliveriesRequest { tenant, dead, ..Default::default() };
            let request = |page_token| ListDeliveriesRequest { page_token, ..filter.clone() };
            let fetch = async |token| events.list_deliveries(request(token)).await;
            let list = pages(usize::MAX, fetch, |page| (&mut page.deliveries, &mut page.next_page_token)).await?;
            let header = ["ID", "TENANT", "CAPABILITY", "WHAT", "ATTEMPTS", "NEXT", "PROBLEM"];
            format.print(list, |list| output::table(header, list.deliveries.into_iter().map(row)))
        }
        Action::Retry { id } => {
            events.retry_delivery(RetryDeliveryRequest { tenant, delivery_id: id.clone() }).await?;
            Ok(output::line(format!("retrying {id}"))?)
        }
    }
}

fn row(delivery: Delivery) -> [String; 7] {
    let what = match delivery.cause {
        Some(Cause::Event(event)) => format!("{} of {}", event.r#type, event.source),
        Some(Cause::Hook(hook)) => hook,
        None => String::new(),
    };
    let next = match delivery.next_attempt_at {
        None if delivery.dead => "dead".into(),
        None => "running".into(),
        time => output::time(time),
    };
    let receiver =
        if delivery.webhook.is_empty() { delivery.capability_id } else { format!("webhook {}", delivery.webhook) };
    [delivery.id, delivery.tenant, receiver, what, delivery.attempts.to_string(), next, delivery.problem]
}
