//! The ways in which a call comes about, and what each means for the steps.

use std::{sync::Arc, time::Duration};

use capmesh_dialect::Dialect;
use capmesh_manifest::{Manifest, TIMER_HOOK};
use capmesh_platform::identity::Bearer;
use capmesh_proto::common::v1::Lineage;
use tokio::time::Instant;

use crate::{approvals::Approved, audit, events::Delivery, reader::Reader};

/// How many `capability.invoke` calls may be nested in one call.
pub const MAX_DEPTH: usize = 4;

pub enum Via {
    /// With the dialect that its arguments are in.
    Client(Option<Dialect>),
    Invoke(Box<Nested>),
    Approval(Approved),
    Delivery(Arc<Delivery>),
}

pub struct Nested {
    /// Of the capability that asks.
    pub manifest: Arc<Manifest>,
    pub outer_call_id: String,
    /// The outer call's, with the capability that asks as the last of `callers`.
    pub lineage: Lineage,
    pub deadline: Instant,
    /// The outer call has only the permission data:read.
    pub read_only: bool,
}

/// What the way of a call means, resolved once. The steps ask this, and only [`find`](super::find) looks at `via`.
pub(super) struct Terms {
    pub via: Via,
    pub dialect: Option<Dialect>,
    /// A nested call runs on its outer call's slot, and background calls have places of their own.
    pub takes_slot: bool,
    /// For an approval or a delivery the idempotency key only informs the child: their own rows decide whether they run.
    pub heeds_key: bool,
    pub heeds_approval: bool,
    /// A delivery goes to an internal tool, which no rule covers and which costs nothing. Its nested calls are as any other.
    pub heeds_policy: bool,
    /// `on_enable` and `on_disable` tell of the switch, whichever way that stands by now.
    pub heeds_switch: bool,
    /// Whether the tool's questions can reach someone.
    pub can_ask_caller: bool,
    /// With an idempotency key, whether it runs on when its caller has gone, since that can ask for it again.
    pub outlives_caller: bool,
    /// Whether the response has the capability's state.
    pub reports_state: bool,
    /// It cannot write, whatever its own manifest declares.
    pub read_only: bool,
    /// Who gets its failure. A delivery's is stored whole, and cut for whoever lists it.
    pub reader: Reader,
    /// A field for the audit entry.
    pub cause: Option<(&'static str, String)>,
    pub lineage: Lineage,
    deadline: Option<Instant>,
}

impl Via {
    pub(super) fn terms(self, call: &audit::Entry, bearer: &Bearer, turn_id: &str) -> Terms {
        let (session_id, key_id, chain) = (call.session_id.clone(), call.key_id.clone(), call.id.to_string());
        let lineage = Lineage { session_id, key_id, chain, turn_id: turn_id.into(), ..Lineage::default() };
        let mut terms = Terms {
            via: Self::Client(None),
            dialect: None,
            takes_slot: true,
            heeds_key: false,
            heeds_approval: true,
            heeds_policy: true,
            heeds_switch: true,
            can_ask_caller: false,
            outlives_caller: false,
            reports_state: false,
            read_only: false,
            reader: Reader::Tenant,
            cause: None,
            lineage,
            deadline: None,
        };
        match &self {
            Self::Client(dialect) => {
                (terms.heeds_key, terms.can_ask_caller, terms.reader) = (true, true, Reader::of(bearer));
                (terms.outlives_caller, terms.reports_state, terms.dialect) = (true, true, *dialect);
            }
            Self::Invoke(nested) => {
                (terms.takes_slot, terms.heeds_key, terms.deadline) = (false, true, Some(nested.deadline));
                terms.read_only = nested.read_only;
                (terms.cause, terms.lineage) =
                    (Some(("invoked_by", nested.outer_call_id.clone())), nested.lineage.clone());
            }
            Self::Approval(approved) => {
                (terms.heeds_approval, terms.can_ask_caller) = (false, true);
                terms.cause = Some(("approval_of", approved.call_id.to_string()));
            }
            Self::Delivery(delivery) => {
                (terms.heeds_switch, terms.reader) =
                    (delivery.hook.as_deref().is_none_or(|hook| hook == TIMER_HOOK), Reader::Operator);
                (terms.heeds_policy, terms.cause) = (false, Some(("delivery", delivery.id.to_string())));
                if delivery.hook.is_none() {
                    (terms.lineage.chain, terms.lineage.event_depth) =
                        (delivery.chain.clone(), delivery.depth.unsigned_abs());
                }
            }
        }
        Terms { via: self, ..terms }
    }
}

impl Terms {
    /// Cuts a wait to the outer call's deadline.
    pub fn at_most(&self, wait: Duration) -> Duration {
        self.deadline.map_or(wait, |deadline| wait.min(deadline.saturating_duration_since(Instant::now())))
    }
}
