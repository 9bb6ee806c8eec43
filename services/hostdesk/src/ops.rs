//! The names of ops, and who may use which.

use std::time::Instant;

use capmesh_platform::{capability::Declared, metrics::Durations, trace, trace::Traced};
use capmesh_proto::{
    common::v1::{CallContext, Origin},
    hostdesk::v1::InvokeRequest,
};
use futures::{FutureExt, future::BoxFuture};
use tracing::Instrument;

use crate::{
    Desk,
    provider::Peer,
    registry_ops::ItemOp,
    request::{Failure, Fields, Reply},
};

pub const CONNECTOR_INVOKE: &str = "connector.invoke";

static OPS: Durations<2> =
    Durations::new("capmesh_host_op_duration_seconds", "Host ops that were served", ["op", "result"]);

#[derive(Clone, Copy)]
pub enum StoreOp {
    Insert,
    Query,
    QueryRecords,
    Count,
    Update,
    Delete,
    DeleteById,
    Claim,
    Release,
}

type Serve = for<'a> fn(&'a Desk, &'a Call, &'a Fields<'a>) -> BoxFuture<'a, Reply>;

/// The host's own ops. Any other name is a provider's.
const HOST_OPS: &[(&str, Serve)] = &[
    ("capstore.insert", |desk, call, fields| desk.store_op(call, StoreOp::Insert, fields).boxed()),
    ("capstore.query", |desk, call, fields| desk.store_op(call, StoreOp::Query, fields).boxed()),
    ("capstore.query_records", |desk, call, fields| desk.store_op(call, StoreOp::QueryRecords, fields).boxed()),
    ("capstore.count", |desk, call, fields| desk.store_op(call, StoreOp::Count, fields).boxed()),
    ("capstore.update", |desk, call, fields| desk.store_op(call, StoreOp::Update, fields).boxed()),
    ("capstore.delete", |desk, call, fields| desk.store_op(call, StoreOp::Delete, fields).boxed()),
    ("capstore.delete_by_id", |desk, call, fields| desk.store_op(call, StoreOp::DeleteById, fields).boxed()),
    ("capstore.claim", |desk, call, fields| desk.store_op(call, StoreOp::Claim, fields).boxed()),
    ("capstore.release", |desk, call, fields| desk.store_op(call, StoreOp::Release, fields).boxed()),
    ("data.query", |desk, call, fields| desk.sql(call, fields).boxed()),
    ("owner.meta", |desk, call, fields| desk.owner_meta(call, fields).boxed()),
    ("audit.record", |desk, call, fields| desk.record_action(call, fields).boxed()),
    ("events.publish", |desk, call, fields| desk.publish_event(call, fields).boxed()),
    ("capability.invoke", |desk, call, fields| desk.invoke_tool(call, fields).boxed()),
    ("subject.issue", |desk, call, fields| desk.issue_subject(call, fields).boxed()),
    ("subject.list", |desk, call, fields| desk.list_codes(call, fields).boxed()),
    ("subject.revoke", |desk, call, fields| desk.revoke_code(call, fields).boxed()),
    ("directory.withdraw", |desk, call, fields| desk.withdraw_user(call, fields).boxed()),
    ("owner.update", |desk, call, fields| desk.update_owner(call, fields).boxed()),
    ("timer.set", |desk, call, fields| desk.set_timer(call, fields).boxed()),
    ("tools.requirements", |desk, call, fields| desk.requirements(call, fields).boxed()),
    ("items.put", |desk, call, fields| desk.item_op(call, ItemOp::Put, fields).boxed()),
    ("items.delete", |desk, call, fields| desk.item_op(call, ItemOp::Delete, fields).boxed()),
    ("items.get", |desk, call, fields| desk.item_op(call, ItemOp::Get, fields).boxed()),
    ("items.list", |desk, call, fields| desk.item_op(call, ItemOp::List, fields).boxed()),
    (CONNECTOR_INVOKE, |desk, call, fields| desk.connector_op(call, fields).boxed()),
    ("capconfig.get", |desk, call, _| desk.settings(call).boxed()),
    // The supervisor runs it, and asks here only whether the child may.
    ("sandbox.run", |_, _, _| async { Ok("{}".into()) }.boxed()),
];
/// What a read-only call cannot do. The store judges SQL, and a provider its own ops.
const WRITES: [&str; 10] = [
    "capstore.insert",
    "capstore.update",
    "capstore.delete",
    "capstore.delete_by_id",
    "items.put",
    "items.delete",
    "subject.issue",
    "subject.revoke",
    "directory.withdraw",
    "owner.update",
];
/// The first release left these names to outside providers. One that has such a name keeps it, except for the built-ins.
const ONCE_FREE: [&str; 5] = ["subject.list", "subject.revoke", "directory.withdraw", "owner.update", "timer.set"];
/// No provider may take a name in these families either.
const FAMILIES: [&str; 3] = ["capstore.", "capconfig.", "items."];
/// The families that a capability may use even if a tenant has installed it.
const OPEN_TO_ALL: [&str; 2] = ["capstore.", "capconfig."];

enum Op<'a> {
    Own(Serve),
    Provided(&'a Peer),
}

/// The call that an op is made for.
pub struct Call {
    pub declared: Declared,
    pub context: CallContext,
}

impl Call {
    pub fn to_provider(&self, op: &str, request_json: String) -> InvokeRequest {
        InvokeRequest {
            op: op.to_owned(),
            request_json,
            capability_id: self.declared.key.id.clone(),
            capability_origin: self.declared.key.origin.into(),
            context: Some(CallContext { lineage: None, ..self.context.clone() }),
            ..Default::default()
        }
    }
}

/// The one spelling of an op that has two.
fn canonical(name: &str) -> String {
    match name.split_once('.') {
        Some(("blockstore", verb)) => format!("capstore.{verb}"),
        Some(("blockconfig", verb)) => format!("capconfig.{verb}"),
        Some(("supplier", "invoke")) => CONNECTOR_INVOKE.to_owned(),
        _ => name.to_owned(),
    }
}

/// Names that no provider can take, whether or not the host serves them yet.
pub fn is_reserved(name: &str) -> bool {
    let name = canonical(name);
    let is_own = HOST_OPS.iter().any(|(own, _)| *own == name) && !ONCE_FREE.contains(&name.as_str());
    is_own || FAMILIES.iter().any(|family| name.starts_with(family))
}

impl Desk {
    pub async fn serve(&self, call: &Call, line: &str) -> Reply {
        if call.context.call_id.is_empty() {
            return Err(Failure::new("no_call", "host ops are served only during a tool call"));
        }
        let (name, fields) = Fields::parse(line)?;
        let wanted = canonical(&name);
        if !call.declared.manifest.host_ops().iter().any(|declared| canonical(declared) == wanted) {
            return Err(Failure::not_declared(format!("the manifest's `host_ops` does not name `{name:.128}`")));
        }
        let op = self.op(call.declared.key.origin, &name).map_err(Failure::not_declared)?;
        if call.context.read_only && matches!(op, Op::Own(_)) && WRITES.contains(&wanted.as_str()) {
            let why = format!("the call has only the permission data:read, and so cannot use `{name}`");
            return Err(Failure::new("permission_denied", why));
        }
        let (capability, CallContext { tenant, call_id, .. }) = (&call.declared.key.id, &call.context);
        let (began, traced) =
            (Instant::now(), trace::is_on().then(|| ("internal", format!("host_op {wanted}"))).unzip());
        let span =
            tracing::info_span!("op", capability, tenant, call = call_id, otel.kind = traced.0, otel.name = traced.1);
        span.set("capmesh.op", &wanted);
        let reply = match op {
            Op::Own(serve) => serve(self, call, &fields).instrument(span.clone()).await,
            Op::Provided(peer) => {
                let request = InvokeRequest {
                    older_conventions: fields.older_conventions,
                    ..call.to_provider(&name, fields.to_json()?)
                };
                peer.invoke(request).instrument(span.clone()).await
            }
        };
        if let Err(failure) = &reply {
            span.fail(&failure.code);
        }
        OPS.observe([&wanted, if reply.is_ok() { "ok" } else { "error" }], began.elapsed());
        reply
    }

    pub fn problems(&self, declared: &Declared) -> Vec<String> {
        declared.manifest.host_ops().iter().filter_map(|name| self.op(declared.key.origin, name).err()).collect()
    }

    /// One decision for loading a manifest and for serving it.
    fn op(&self, origin: Origin, name: &str) -> Result<Op<'_>, String> {
        let wanted = canonical(name);
        let mut providers = self.directory.offering(name);
        let provider = if origin == Origin::Builtin { providers.next() } else { providers.next_back() };
        let op = match (HOST_OPS.iter().find(|(own, _)| *own == wanted), provider) {
            (Some((_, serve)), _) if origin == Origin::Builtin || provider.is_none() => Op::Own(*serve),
            (_, provider) => Op::Provided(provider.ok_or(format!("nobody offers the host op `{name}`"))?),
        };
        let open_to_all = OPEN_TO_ALL.iter().any(|family| wanted.starts_with(family));
        if origin == Origin::Owner && !open_to_all && !self.owner_host_ops.iter().any(|op| canonical(op) == wanted) {
            return Err(format!(
                "a capability that a tenant installs may use the host op `{name}` only if --owner-host-ops names it"
            ));
        }
        Ok(op)
    }
}
