//! The resources and prompts that a session is shown: those of its running child, or else those that are stored.
//!
//! They can show anything that the server knows, so they need a grant of the whole capability. A grant of single
//! tools reaches only those tools' cards. A spent quota hides neither, since the last result still has a card to show.

use std::{collections::HashSet, sync::Arc, time::Duration};

use capmesh_platform::{cipher::sha256_hex, heavy, patient};
use capmesh_proto::{common::v1::CallContext, registry::v1 as wire, supervisor::v1::SurveyRequest};
use futures::future::join_all;

use super::{Gate, Session, Sessions};
use crate::{
    Result,
    catalogue::{Offered, Offers, Tool, View},
};

const SURVEY_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub enum Kind {
    Resource,
    Template,
    Prompt,
}

impl Kind {
    fn of(self, offers: &Offers) -> &[Offered] {
        match self {
            Self::Resource => &offers.resources,
            Self::Template => &offers.templates,
            Self::Prompt => &offers.prompts,
        }
    }
}

/// What the supervisors know that answer.
#[derive(Default)]
pub(super) struct Survey {
    /// The capabilities whose children have lists to tell of.
    running: HashSet<String>,
    /// The last capability that gave the session's subject a link to the URI.
    pub linked_by: String,
    /// Nobody has asked for a list, so no child is started for one.
    polling: bool,
}

impl Sessions {
    pub async fn offers(&self, session: &Session, kind: Kind) -> Result<Vec<wire::Offer>> {
        let (view, survey) = (self.view_for(session).await?, self.survey(session, "").await);
        let gates = Vec::from_iter(view.entries.iter().map(|entry| self.gate(session, entry)));
        let mut shown = Vec::new();
        for (gate, offers) in gates.iter().zip(join_all(gates.iter().map(|gate| gate.offers(&survey))).await) {
            let Some(offers) = offers else { continue };
            heavy::begin_if_large(offers.bytes).await;
            let wired = |offered: &Offered| wire::Offer {
                capability_id: gate.entry.id().into(),
                definition_json: offered.json.clone(),
            };
            match gate.allow(None).await {
                Ok(()) => shown.extend(kind.of(&offers).iter().map(wired)),
                Err(_) if kind == Kind::Resource => shown.extend(gate.cards(&offers).await.into_iter().map(wired)),
                Err(_) => {}
            }
        }
        Ok(shown)
    }

    /// Of the resources with the templates, and of the prompts.
    pub(super) async fn offer_hashes(&self, session: &Session, view: &View) -> [String; 2] {
        let survey = &Survey { polling: true, ..self.survey(session, "").await };
        let gates = view.entries.iter().map(|entry| self.gate(session, entry)).filter(Gate::may_be_granted);
        let parts = join_all(gates.map(|gate| async move {
            let id = gate.entry.id();
            match (gate.allow(None).await, gate.offers(survey).await) {
                (Ok(()), Some(offers)) => {
                    let has_none =
                        [offers.resources.is_empty() && offers.templates.is_empty(), offers.prompts.is_empty()];
                    [0, 1].map(|list| if has_none[list] { String::new() } else { offers.hashes[list].clone() })
                }
                (Ok(()), None) => [id.into(), id.into()],
                (Err(_), Some(offers)) => {
                    [gate.cards(&offers).await.iter().map(|it| &*it.json).collect(), String::new()]
                }
                (Err(_), None) => Default::default(),
            }
        }));
        let parts = parts.await;
        [0, 1].map(|list| sha256_hex(String::from_iter(parts.iter().map(|part| part[list].as_str()))))
    }

    pub(super) async fn survey(&self, session: &Session, uri: &str) -> Survey {
        let context = CallContext {
            tenant: session.tenant.to_string(),
            subject: session.subject.to_string(),
            owner: session.owner,
            conversation_id: session.conversation_id.clone(),
            ..Default::default()
        };
        let request = SurveyRequest { context: Some(context), uri: uri.into() };
        let answers = self.peers.each_supervisor(&request, |mut each, request| async move {
            each.survey(patient(request, SURVEY_WAIT)).await
        });
        let answers = Vec::from_iter(answers.await.into_iter().flatten());
        let latest = answers.iter().max_by_key(|answer| answer.linked_at.map(|time| (time.seconds, time.nanos)));
        let linked_by = latest.map(|answer| answer.linked_by.clone()).unwrap_or_default();
        Survey {
            running: answers.into_iter().flat_map(|answer| answer.capability_ids).collect(),
            linked_by,
            polling: false,
        }
    }
}

impl Gate<'_> {
    /// `uri` is `None` for anything but a resource.
    pub(super) async fn allow(&self, uri: Option<&str>) -> Result<()> {
        let has_card = |tool: &&Tool| uri.is_some() && card(tool) == uri;
        let tool = self.tools().iter().filter(has_card).find(|tool| self.admit(Some(tool)).is_ok());
        self.admit(tool)?;
        self.dependencies(None).await?;
        self.available(None).await
    }

    /// What the session's server has, whether or not the session may see it.
    pub(super) async fn offers(&self, survey: &Survey) -> Option<Arc<Offers>> {
        let (entry, tenant, catalogue) = (self.entry, &self.session.tenant, &self.sessions.catalogue);
        let (stored, runs) = (entry.listed.as_ref()?.accepted.offers.clone(), survey.running.contains(entry.id()));
        let may_differ = runs || !entry.manifest().transport.secrets.is_empty();
        let usable = may_differ && self.granted() && self.dependencies(None).await.is_ok();
        let Some(target) = (if usable { self.target().await.ok() } else { None }) else { return Some(stored) };
        if runs
            && let Some(live) =
                catalogue.live_offers((entry, tenant), target.clone(), self.context(), survey.polling).await
        {
            return Some(live);
        }
        if !target.personal || self.admit(None).is_err() {
            return Some(stored);
        }
        Some(catalogue.personal_offer(entry, tenant, target, survey.polling).await?.offers.clone())
    }

    /// The resources that a grant of single tools reaches.
    async fn cards<'o>(&self, offers: &'o Offers) -> Vec<&'o Offered> {
        let uris: HashSet<_> = self.tools().iter().filter_map(card).collect();
        let mut allowed = Vec::new();
        for resource in offers.resources.iter().filter(|resource| uris.contains(&*resource.key)) {
            allowed.extend(self.allow(Some(&resource.key)).await.ok().map(|()| resource));
        }
        allowed
    }
}

pub(super) fn card(tool: &Tool) -> Option<&str> {
    tool.live.as_ref()?.card.as_deref()
}
