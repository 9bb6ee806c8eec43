//! Sends a request about a resource or prompt to the server that has it.

use std::time::Duration;

use capmesh_platform::{
    error::{about, fail_about, invalid, invalid_fields, not_found, reason_of},
    identity::Bearer,
    json::Exact,
    patient,
};
use capmesh_proto::supervisor::v1::RelayRequest;
use capmesh_rules::Redactor;
use serde_json::{Value, json};
use tonic::Status;

use super::{
    Gate, Kind, Session, Sessions,
    offers::{Survey, card},
    redacted, redacted_failure,
};
use crate::{
    Result,
    catalogue::{Entry, Offered, View},
    input,
    outcome::reason,
    reader::Reader,
};

const RELAY_WAIT: Duration = Duration::from_secs(120);
const MAX_URI_BYTES: usize = 4096;

/// What makes a capability the one for a request.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// The request names it, or it has given out a link to the resource.
    Given,
    Listed,
    ListedOrTemplate,
}

impl Sessions {
    /// Gives the capability's id and the result.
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
            let survey = match capability_id {
                "" => self.survey(session, uri.unwrap_or_default()).await,
                _ => Survey::default(),
            };
            for (entry, claim) in candidates(&view, capability_id, &survey) {
                let gate = self.gate(session, entry);
                if !has(&gate, &survey, (kind, name), claim).await {
                    continue;
                }
                if let Err(status) = gate.allow(uri).await {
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
                let response = response.map_err(|it| masked(&redactor, Reader::of(bearer).refusal(origin, it)))?;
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

/// A link wins over other capabilities' templates. It cannot take a URI away from one that lists it, unless its own does too.
fn candidates<'v>(view: &'v View, capability_id: &str, survey: &Survey) -> Vec<(&'v Entry, Claim)> {
    let all = |claim| view.entries.iter().map(move |entry| (entry, claim));
    match (capability_id, view.entry(&survey.linked_by)) {
        ("", None) => all(Claim::ListedOrTemplate).collect(),
        ("", Some(linker)) => {
            let first = [(linker, Claim::Listed)].into_iter();
            first.chain(all(Claim::Listed)).chain([(linker, Claim::Given)]).collect()
        }
        (id, _) => view.entry(id).map(|entry| (entry, Claim::Given)).into_iter().collect(),
    }
}

async fn has(gate: &Gate<'_>, survey: &Survey, (kind, name): (Kind, &str), claim: Claim) -> bool {
    if claim == Claim::Given || kind != Kind::Prompt && gate.tools().iter().any(|tool| card(tool) == Some(name)) {
        return true;
    }
    let Some(offers) = gate.offers(survey).await else { return false };
    let lists = |all: &[Offered]| all.iter().any(|offered| offered.key == name);
    if kind == Kind::Prompt {
        return lists(&offers.prompts);
    }
    let mut stems = offers.templates.iter().filter_map(|template| template.key.split('{').next());
    lists(&offers.resources) || claim != Claim::Listed && stems.any(|stem| !stem.is_empty() && name.starts_with(stem))
}

/// Also masks the `data` of the server's error.
fn masked(redactor: &Redactor<'_>, failure: Status) -> Status {
    let failure = redacted_failure(redactor, failure);
    match reason_of(&failure).zip(about(&failure, "data")) {
        Some((reason, data)) => {
            fail_about(reason, failure.message(), "data", &redactor.text(&data).unwrap_or_default())
        }
        None => failure,
    }
}
