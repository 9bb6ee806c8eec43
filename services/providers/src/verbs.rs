//! `connector.invoke`: which verb does what, now or through the outbox.

use std::time::Duration;

use capmesh_platform::identity::Scope;
use capmesh_proto::common::v1::CallContext;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    Providers,
    calendar::{self, Calendar, Event, EventId},
    connectors::{self, CALENDAR, MAIL, account::Account},
    fault::{Fault, arguments, within},
    mail::{self, Letter},
    outbox,
};

/// Short enough that a tool with the default timeout can still report the failure.
const FOREGROUND_WAIT: Duration = Duration::from_secs(10);

/// The host's word on who asks.
pub struct Call {
    pub capability_id: String,
    pub tenant: Scope,
    pub context: CallContext,
    pub restricted: bool,
    /// The server is written for `standmeet/session`.
    pub older_conventions: bool,
}

#[derive(Deserialize)]
pub struct Request {
    category: String,
    verb: String,
    #[serde(default)]
    args: Value,
    #[serde(default)]
    background: bool,
}

/// A checked change to a tenant's account. The outbox stores this, so its JSON must stay readable.
#[derive(Deserialize, Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Write {
    Send(Letter),
    InsertEvent(Event),
    DeleteEvent { event_id: EventId },
}

pub async fn invoke(providers: &Providers, call: &Call, request: Request) -> Result<Value, Fault> {
    let tenant = &call.tenant;
    if call.restricted && (request.category != MAIL || request.verb != mail::SEND) {
        return Err(Fault::Forbidden(format!("this capability may not use {}", request.category)));
    }
    let write = match (request.category.as_str(), request.verb.as_str()) {
        (CALENDAR, "free_busy") if request.background => {
            return Err(Fault::Invalid("free_busy only reads, so it cannot run in the background".into()));
        }
        (CALENDAR, "free_busy") => {
            let window = arguments(request.args)?;
            let calendar = Calendar::open(providers, tenant).await?;
            return Ok(json!(within(FOREGROUND_WAIT, calendar.busy(window)).await?));
        }
        (CALENDAR, "insert_event") => Write::InsertEvent(arguments::<Event>(request.args)?.checked()?),
        (CALENDAR, "delete_event") => Write::DeleteEvent { event_id: arguments::<Deletion>(request.args)?.event_id },
        (MAIL, mail::SEND) => Write::Send(arguments::<Letter>(request.args)?.checked()?),
        (connector, verb) => return Err(Fault::Invalid(format!("{connector} has no verb `{verb}`"))),
    };
    if call.restricted {
        check_recipient(providers, call, write.target()).await?;
    }
    let Names { connector, operation, .. } = write.names();
    let operations = connectors::operations(providers, tenant, connector).await?;
    if !operations.unwrap_or_default().iter().any(|offered| offered == operation) {
        return Err(Fault::NotConfigured(format!("the tenant has no {connector} connector that can {operation}")));
    }
    let mut reply = match &write {
        Write::InsertEvent(event) => json!({"event_id": event.event_id, "html_link": ""}),
        _ => json!({"ok": true}),
    };
    let must_follow = match &write {
        // A deletion that overtook the insert of its event would succeed, and the event would appear after all.
        Write::DeleteEvent { event_id } => {
            outbox::holds_earlier(providers, tenant, &write).await?
                || !calendar::attempts::open(&providers.pool, tenant, event_id).await?.is_empty()
        }
        // A pending deletion would take this event with it.
        Write::InsertEvent(_) if !request.background && outbox::holds_earlier(providers, tenant, &write).await? => {
            return Err(Fault::Conflict(format!("a write to the event {} is still pending", write.target())));
        }
        _ => false,
    };
    if request.background || must_follow {
        reply["outbox_id"] = json!(outbox::enqueue(providers, call, &write).await?);
    } else {
        within(FOREGROUND_WAIT, write.perform(providers, tenant, Uuid::now_v7())).await?;
    }
    Ok(reply)
}

#[derive(Deserialize)]
struct Deletion {
    event_id: EventId,
}

async fn check_recipient(providers: &Providers, call: &Call, to: &str) -> Result<(), Fault> {
    let is_recipient = |known: &str| known.trim().eq_ignore_ascii_case(to);
    if call.context.visitor.as_ref().is_some_and(|visitor| is_recipient(&visitor.email))
        || is_recipient(providers.owner(&call.tenant).await?.email())
    {
        return Ok(());
    }
    Err(Fault::Forbidden("this capability may write only to the session's visitor or the owner".into()))
}

pub struct Names {
    pub connector: &'static str,
    pub verb: &'static str,
    /// What the connector must be able to perform.
    operation: &'static str,
}

impl Write {
    pub fn names(&self) -> Names {
        match self {
            Self::Send(_) => Names { connector: MAIL, verb: mail::SEND, operation: mail::SEND },
            Self::InsertEvent(_) => Names { connector: CALENDAR, verb: "insert_event", operation: calendar::INSERT },
            Self::DeleteEvent { .. } => {
                Names { connector: CALENDAR, verb: "delete_event", operation: calendar::DELETE }
            }
        }
    }

    pub fn target(&self) -> &str {
        match self {
            Self::Send(letter) => &letter.to,
            Self::InsertEvent(Event { event_id, .. }) | Self::DeleteEvent { event_id } => event_id.as_str(),
        }
    }

    /// Writes with one key must happen in the order in which they were asked for.
    pub fn order_key(&self) -> Option<&str> {
        (!matches!(self, Self::Send(_))).then(|| self.target())
    }

    /// `id` is the same for every attempt at one write.
    pub async fn perform(&self, providers: &Providers, tenant: &Scope, id: Uuid) -> Result<(), Fault> {
        match self {
            Self::Send(letter) => match connectors::open(providers, tenant, MAIL).await?.0 {
                Account::Smtp(account) => mail::send(&providers.guard, &account, letter, id).await,
                _ => Err(Fault::NotConfigured("the mail connector is of another kind".into())),
            },
            Self::InsertEvent(event) => Calendar::open(providers, tenant).await?.insert(event).await,
            Self::DeleteEvent { event_id } => Calendar::open(providers, tenant).await?.delete(event_id).await,
        }
    }

    /// As [`Self::perform`], after an attempt that may have worked although its answer was lost.
    pub async fn repeat(&self, providers: &Providers, tenant: &Scope, id: Uuid) -> Result<(), Fault> {
        match (self.perform(providers, tenant, id).await, self) {
            (Err(Fault::Conflict(_)), Self::InsertEvent(event))
                if Calendar::open(providers, tenant).await?.adopt(event).await? =>
            {
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }
}
