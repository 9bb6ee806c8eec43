//! Which connectors a capability may reach, and whether a tenant has them.

use std::collections::{BTreeMap, BTreeSet};

use capmesh_manifest::Manifest;
use capmesh_platform::{
    error::{Reason, fail},
    json,
};
use capmesh_proto::hostdesk::v1::InvokeRequest;
use capmesh_proto::hostdesk::v1::{CheckConnectorResponse, Connector};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tonic::Status;

use crate::{
    Desk,
    directory::{Lookup, answers_to},
    ops::{CONNECTOR_INVOKE, Call},
    request::{Failure, Fields, Reply},
};

/// The verbs that every connector has, and that hostdesk answers itself.
const CONNECTED: &str = "connected";
const CAN_PERFORM: &str = "can_perform";

#[derive(Debug, PartialEq)]
enum Access {
    Full,
    Restricted,
}

#[derive(Deserialize)]
struct CanPerform {
    operation: String,
}

impl Desk {
    pub async fn connector_op(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let name = match fields.optional::<String>("seam", "text")? {
            Some(seam) if fields.raw("category").is_none() => seam,
            _ => fields.required("category", "a connector's name")?,
        };
        let verb: String = fields.required("verb", "text")?;
        let (peer, connector) = match self.directory.connector(&name).await {
            Lookup::Served(peer, connector) => (Some(peer), connector),
            Lookup::Down(peer, cause) => return Err(peer.unavailable(cause)),
            Lookup::Unserved => (None, Connector { name, ..Connector::default() }),
        };
        let category = connector.name.as_str();
        let access = access(&call.declared.manifest, &connector, &verb).ok_or_else(|| {
            Failure::not_declared(format!("the manifest does not allow `{category:.128}:{verb:.128}`"))
        })?;
        if [CONNECTED, CAN_PERFORM].contains(&verb.as_str()) {
            let state = match peer {
                Some(peer) => peer.check(&call.context.tenant, category).await.map_err(|why| peer.unavailable(why))?,
                None => CheckConnectorResponse::default(),
            };
            if verb == CONNECTED {
                return Ok(json!({"connected": state.connected}).to_string());
            }
            let CanPerform { operation } = fields.required("args", "an object with an `operation`")?;
            return Ok(json!({"can": state.connected && state.operations.contains(&operation)}).to_string());
        }
        let peer = peer.ok_or_else(|| Failure::new("not_configured", unserved(category)))?;
        let args = fields.raw("args").map_or("{}", RawValue::get);
        let background: bool = fields.optional("background", "true or false")?.unwrap_or_default();
        let request =
            json::with_field(&json!({"category": category, "verb": verb, "background": background}), "args", args);
        peer.invoke(InvokeRequest {
            restricted: access == Access::Restricted,
            ..call.to_provider(CONNECTOR_INVOKE, request)
        })
        .await
    }

    /// Each requirement that is not met, with the reason.
    pub async fn unmet(&self, tenant: &str, requirements: &[String]) -> Result<BTreeMap<String, String>, Status> {
        let names: BTreeSet<_> = requirements.iter().map(|requirement| split(requirement).0).collect();
        let states = names.into_iter().map(|name| async move { self.state(tenant, name).await.map(|it| (name, it)) });
        let states: BTreeMap<_, _> = try_join_all(states).await?.into_iter().collect();
        let reason = |requirement: &str| {
            let (name, operation) = split(requirement);
            let Some(state) = &states[name] else { return Some(unserved(name)) };
            if !state.connected {
                return Some(format!("the connector `{name}` is not connected"));
            }
            let lacking = operation.filter(|wanted| !state.operations.iter().any(|each| each == wanted))?;
            Some(format!("the connected `{name}` account cannot do `{lacking}`"))
        };
        Ok(requirements.iter().filter_map(|each| Some((each.clone(), reason(each)?))).collect())
    }

    /// `None` where nobody serves the connector.
    async fn state(&self, tenant: &str, name: &str) -> Result<Option<CheckConnectorResponse>, Status> {
        let (peer, state) = match self.directory.connector(name).await {
            Lookup::Served(peer, connector) => (peer, peer.check(tenant, &connector.name).await),
            Lookup::Down(peer, cause) => (peer, Err(cause)),
            Lookup::Unserved => return Ok(None),
        };
        state.map(Some).map_err(|cause| {
            let message = format!("cannot check the connector `{name}`: {}", peer.unavailable(cause).message);
            fail(Reason::CheckFailed, message)
        })
    }
}

fn unserved(connector: &str) -> String {
    format!("no provider serves the connector `{connector}`")
}

/// `<connector>` or `<connector>:<verb or operation>`.
fn split(entry: &str) -> (&str, Option<&str>) {
    entry.split_once(':').map_or((entry, None), |(connector, rest)| (connector, Some(rest)))
}

/// A capability may ask about the state of any connector in which it may use some verb.
fn access(manifest: &Manifest, connector: &Connector, verb: &str) -> Option<Access> {
    let asks_state = [CONNECTED, CAN_PERFORM].contains(&verb);
    if let Some(allowed) = &manifest.connectors {
        let mut verbs = allowed.iter().map(|entry| split(entry)).filter(|(name, _)| answers_to(connector, name));
        return verbs.any(|(_, allowed)| asks_state || allowed == Some(verb)).then_some(Access::Full);
    }
    let visitor_rules = manifest.visitor_tools.iter().map(|tool| &tool.rules);
    let rules = visitor_rules.chain(manifest.owner_tools.iter().map(|tool| &tool.rules));
    let mut required = manifest.requires.iter().chain(rules.flat_map(|rules| &rules.requires));
    if required.any(|requirement| answers_to(connector, split(requirement).0)) {
        return Some(Access::Full);
    }
    connector.restricted_verbs.iter().any(|open| asks_state || open == verb).then_some(Access::Restricted)
}

#[cfg(test)]
mod tests {
    use capmesh_manifest::{ToolRules, VisitorTool};

    use super::*;

    fn pager() -> Connector {
        Connector { name: "pager".into(), aliases: vec!["beeper".into()], restricted_verbs: vec!["ping".into()] }
    }

    #[test]
    fn without_a_list_required_connectors_are_open_and_others_restricted() {
        let rules = ToolRules { requires: vec!["beeper:ring".into()], ..ToolRules::default() };
        let requiring =
            Manifest { visitor_tools: vec![VisitorTool { name: "t".into(), rules }], ..Manifest::default() };
        assert_eq!(access(&requiring, &pager(), "wipe"), Some(Access::Full));
        let silent = Manifest::default();
        assert_eq!(access(&silent, &pager(), "ping"), Some(Access::Restricted));
        assert_eq!(access(&silent, &pager(), "wipe"), None);
        assert!(access(&silent, &pager(), CONNECTED).is_some());
        assert_eq!(access(&silent, &Connector { restricted_verbs: vec![], ..pager() }, CONNECTED), None);
    }

    #[test]
    fn a_list_is_all_that_a_capability_reaches() {
        let listing = |entries: &[&str]| Manifest {
            requires: vec!["pager".into()],
            connectors: Some(entries.iter().map(ToString::to_string).collect()),
            ..Manifest::default()
        };
        assert_eq!(access(&listing(&["beeper:ring"]), &pager(), "ring"), Some(Access::Full));
        assert_eq!(access(&listing(&["beeper:ring"]), &pager(), CAN_PERFORM), Some(Access::Full));
        assert_eq!(access(&listing(&["beeper:ring"]), &pager(), "ping"), None);
        assert_eq!(access(&listing(&[]), &pager(), CONNECTED), None);
    }
}
