//! The names of ops, and who may use which.

use std::time::Instant;

use capmesh_platform::{
    capability::Declared,
    metrics::Durations,
    trace::{Kind, Parent},
};
use capmesh_proto::common::v1::Origin;

use crate::{
    Desk,
    item_ops::ItemOp,
    provider::Peer,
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

enum Op<'a> {
    Store(StoreOp),
    Sql,
    Settings,
    OwnerMeta,
    Audit,
    Publish,
    Invoke,
    Issue,
    Item(ItemOp),
    Requirements,
    Run,
    Connector,
    Provided(&'a Peer),
}

/// The call that an op is made for.
pub struct Call {
    pub declared: Declared,
    pub context: capmesh_proto::common::v1::CallContext,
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
    let single = [
        CONNECTOR_INVOKE,
        "owner.meta",
        "data.query",
        "audit.record",
        "events.publish",
        "capability.invoke",
        "subject.issue",
        "tools.requirements",
        "sandbox.run",
    ];
    ["capstore.", "capconfig.", "items."].iter().any(|family| name.starts_with(family))
        || single.contains(&name.as_str())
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
        let (began, span) = (Instant::now(), Parent::current().start(Kind::Internal, format_args!("host_op {wanted}")));
        span.set("capmesh.op", &wanted);
        let reply = span.scope(self.perform(call, op, name, fields)).await;
        if let Err(failure) = &reply {
            span.fail(&failure.code);
        }
        OPS.observe([&wanted, if reply.is_ok() { "ok" } else { "error" }], began.elapsed());
        reply
    }

    async fn perform(&self, call: &Call, op: Op<'_>, name: String, fields: Fields<'_>) -> Reply {
        match op {
            Op::Store(op) => self.store_op(call, op, &fields).await,
            Op::Sql => self.sql(call, &fields).await,
            Op::Settings => self.settings(call).await,
            Op::OwnerMeta => self.owner_meta(call, &fields).await,
            Op::Audit => self.record_action(call, &fields).await,
            Op::Publish => self.publish_event(call, &fields).await,
            Op::Invoke => self.invoke_tool(call, &fields).await,
            Op::Issue => self.issue_subject(call, &fields).await,
            Op::Item(op) => self.item_op(call, op, &fields).await,
            Op::Requirements => self.requirements(call, &fields).await,
            // The supervisor runs it, and asks here only whether the child may.
            Op::Run => Ok("{}".into()),
            Op::Connector => self.connector_op(call, &fields).await,
            Op::Provided(peer) => peer.invoke(call, &name, fields.to_json()?, false).await,
        }
    }

    pub fn problems(&self, declared: &Declared) -> Vec<String> {
        declared.manifest.host_ops().iter().filter_map(|name| self.op(declared.key.origin, name).err()).collect()
    }

    /// One decision for loading a manifest and for serving it.
    fn op(&self, origin: Origin, name: &str) -> Result<Op<'_>, String> {
        let wanted = canonical(name);
        let op = match wanted.as_str() {
            "capstore.insert" => Op::Store(StoreOp::Insert),
            "capstore.query" => Op::Store(StoreOp::Query),
            "capstore.query_records" => Op::Store(StoreOp::QueryRecords),
            "capstore.count" => Op::Store(StoreOp::Count),
            "capstore.update" => Op::Store(StoreOp::Update),
            "capstore.delete" => Op::Store(StoreOp::Delete),
            "capstore.delete_by_id" => Op::Store(StoreOp::DeleteById),
            "capstore.claim" => Op::Store(StoreOp::Claim),
            "capstore.release" => Op::Store(StoreOp::Release),
            "data.query" => Op::Sql,
            "capconfig.get" => Op::Settings,
            "owner.meta" => Op::OwnerMeta,
            "audit.record" => Op::Audit,
            "events.publish" => Op::Publish,
            "capability.invoke" => Op::Invoke,
            "subject.issue" => Op::Issue,
            "items.put" => Op::Item(ItemOp::Put),
            "items.delete" => Op::Item(ItemOp::Delete),
            "items.get" => Op::Item(ItemOp::Get),
            "items.list" => Op::Item(ItemOp::List),
            "tools.requirements" => Op::Requirements,
            "sandbox.run" => Op::Run,
            CONNECTOR_INVOKE => Op::Connector,
            _ => Op::Provided(self.directory.offering(name).ok_or(format!("nobody offers the host op `{name}`"))?),
        };
        let open_to_all = matches!(op, Op::Store(_) | Op::Settings);
        if origin == Origin::Owner && !open_to_all && !self.owner_host_ops.iter().any(|op| canonical(op) == wanted) {
            return Err(format!(
                "a capability that a tenant installs may use the host op `{name}` only if --owner-host-ops names it"
            ));
        }
        Ok(op)
    }
}
