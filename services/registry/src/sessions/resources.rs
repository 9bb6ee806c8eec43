//! A server's resources and prompts, for the sessions that may use the server.
//!
//! They can show anything that the server knows, so they need a grant of the whole capability. A grant of single
//! tools reaches only those tools' cards. A spent quota hides neither, since the last result still has a card to show.

use std::time::Duration;

use capmesh_platform::{
    error::{invalid, invalid_fields, not_found},
    identity::Bearer,
    json::Exact,
    patient,
};
use capmesh_proto::{registry::v1 as wire, supervisor::v1::RelayRequest};
use serde_json::{Value, json};

use super::{Gate, Session, Sessions, redacted, redacted_failure};
use crate::{
    Result,
    catalogue::{Offer, Offered, Tool},
    input,
    outcome::reason,
    reader::Reader,
};

const RELAY_WAIT: Duration = Duration::from_secs(120);
const MAX_URI_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub enum Kind {
    Resource,
    Template,
    Prompt,
}

impl Kind {
    fn of(self, offer: &Offer) -> &[Offered] {
        match self {
            Self::Resource => &offer.resources,
            Self::Template => &offer.templates,
            Self::Prompt => &offer.prompts,
        }
    }
}

/// `uri` is `None` for anything but a resource.
async fn allow(gate: &Gate<'_>, uri: Option<&str>) -> Result<()> {
    let has_card = |tool: &&Tool| uri.is_some() && tool.live.as_ref().and_then(|live| live.card.as_deref()) == uri;
    let tool = gate.tools().iter().filter(has_card).find(|tool| gate.admit(Some(tool)).is_ok());
    gate.admit(tool)?;
    gate.dependencies(None).await?;
    gate.available(None).await
}

impl Sessions {
    pub async fn offers(&self, session: &Session, kind: Kind) -> Result<Vec<wire::Offer>> {
        let view = self.view_for(session).await?;
        let mut offers = Vec::new();
        for entry in &view.entries {
            let gate = self.gate(session, entry);
            let Some(offer) = gate.offer().await else { continue };
            for offered in kind.of(&offer) {
                if allow(&gate, offered.key.as_deref().filter(|_| kind == Kind::Resource)).await.is_ok() {
                    offers
                        .push(wire::Offer { capability_id: entry.id().into(), definition_json: offered.json.clone() });
                }
            }
        }
        Ok(offers)
    }

    /// Sends a request about a resource or prompt to the server that offers it. Gives the capability's id and the result.
    pub async fn relay(
        &self,
        bearer: &Bearer,
        session: &Session,
        capability_id: &str,
        method: &str,
        params: Exact,
    ) -> Result<(String, String)> {
        let (action, kind, at) = match (method, params.value["ref"]["type"].as_str()) {
            ("resources/read", _) => ("resource.read", Kind::Resource, "/uri"),
            ("prompts/get", _) => ("prompt.get", Kind::Prompt, "/name"),
            ("completion/complete", Some("ref/prompt")) => ("completion", Kind::Prompt, "/ref/name"),
            ("completion/complete", _) => ("completion", Kind::Template, "/ref/uri"),
            _ => return Err(invalid("method is resources/read, prompts/get or completion/complete")),
        };
        let name = params.value.pointer(at).and_then(Value::as_str);
        let name = name.ok_or_else(|| invalid_fields([(at.into(), "must be a string".into())]))?;
        input::names(&[("capability_id", capability_id)])?;
        match kind {
            Kind::Prompt => input::names(&[("name", name)])?,
            _ => input::at_most("uri", name.len(), MAX_URI_BYTES, "bytes")?,
        }
        let uri = Some(name).filter(|_| kind == Kind::Resource);
        self.lifecycle.check_database()?;
        let place = self.audit.place_for(bearer, &session.tenant).await?;
        let mut record = session.audit_entry(action, bearer, json!({"name": name}));
        let relayed = async {
            let view = self.view_for(session).await?;
            let mut refusal = None;
            for entry in &view.entries {
                let gate = self.gate(session, entry);
                let wanted = match capability_id {
                    "" => gate.offer().await.is_some_and(|offer| serves(&offer, kind, name)),
                    id => entry.id() == id,
                };
                if !wanted {
                    continue;
                }
                if let Err(status) = allow(&gate, uri).await {
                    refusal.get_or_insert(status);
                    continue;
                }
                record.capability_id = entry.id().into();
                let relay = || async {
                    let request = RelayRequest {
                        target: Some(gate.target().await?),
                        context: Some(gate.context()),
                        method: method.into(),
                        params_json: params.text(),
                    };
                    self.peers.supervisor(&session.tenant, entry.id()).relay(patient(request, RELAY_WAIT)).await
                };
                let (response, rules) = (gate.with_token(relay).await, gate.rules(None));
                rules.begin_heavy_if_costly(0).await;
                let (redactor, origin) = (rules.redactor(None), entry.declared.key.origin);
                let response =
                    response.map_err(|it| redacted_failure(&redactor, Reader::of(bearer).refusal(origin, it)))?;
                let result_json = redacted(&redactor, &response.get_ref().result_json).await?;
                return Ok((entry.id().to_owned(), result_json));
            }
            Err(refusal.unwrap_or_else(|| not_found(format!("no capability offers `{name}`"))))
        };
        let relayed = relayed.await;
        record.result = relayed.as_ref().err().map_or("SUCCEEDED", reason).into();
        place.queue(record);
        relayed
    }
}

fn serves(offer: &Offer, kind: Kind, name: &str) -> bool {
    if kind == Kind::Prompt {
        return offer.prompts.iter().any(|prompt| prompt.key.as_deref() == Some(name));
    }
    let mut stems = offer.templates.iter().filter_map(|template| template.key.as_ref()?.split('{').next());
    offer.resources.iter().any(|resource| resource.key.as_deref() == Some(name))
        || offer.tools.iter().any(|tool| tool.card.as_deref() == Some(name))
        || stems.any(|stem| !stem.is_empty() && name.starts_with(stem))
}
