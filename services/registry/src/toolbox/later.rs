//! Comes back to a call: one in the background, one that needs approval, or one that has ended.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{
    error::{conflict, internal},
    identity::Bearer,
    time::duration,
};
use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, CancelCallRequest, GetCallRequest, GetCallResponse, KeyKind, Outcome,
    ResumeCallRequest, StartCallRequest,
};
use tokio::time::{Instant, sleep_until};

use super::Toolbox;
use crate::{
    Result,
    background::Job,
    pipeline::Via,
    sessions::{Maker, Session},
};

const CALLERS: [KeyKind; 4] = [KeyKind::Admin, KeyKind::Owner, KeyKind::Backend, KeyKind::Subject];
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_millis(500);

impl Toolbox {
    pub async fn get_call(&self, bearer: &Bearer, request: &GetCallRequest) -> Result<GetCallResponse> {
        let wait = request.wait.map_or(Ok(Duration::ZERO), |wait| duration("wait", Some(wait)))?;
        let (deadline, mut pause) = (Instant::now() + wait.min(LONGEST_WAIT), FIRST_POLL);
        loop {
            let call = GetCallResponse { call_id: request.call_id.clone(), ..self.as_of_now(bearer, request).await? };
            if !matches!(call.outcome(), Outcome::Running | Outcome::Pending) || Instant::now() >= deadline {
                return Ok(call);
            }
            tokio::select! {
                () = sleep_until(deadline.min(Instant::now() + pause)) => pause = SLOWEST_POLL.min(2 * pause),
                () = self.lifecycle.draining() => return Ok(call),
            }
        }
    }

    pub async fn cancel(&self, bearer: &Bearer, request: &CancelCallRequest) -> Result<()> {
        let (background, id) =
            (&self.pipeline.background, self.pipeline.background.current_id(&request.call_id).await?);
        if let Some(held) = self.approvals.read(&id).await?.filter(|held| held.background_timeout().is_some()) {
            held.maker().check_key(bearer.one_of(&CALLERS)?)?;
            self.named_session(&held.maker(), bearer, &request.session_id).await?;
            if self.approvals.withdraw(held.id).await? {
                return Ok(());
            }
        }
        let call = background.require(bearer.one_of(&CALLERS)?, &id).await?;
        self.named_session(&call.maker(), bearer, &request.session_id).await?;
        background.cancel(&call).await
    }

    pub async fn resume(&self, bearer: Bearer, request: ResumeCallRequest) -> Result<CallToolResponse> {
        let (background, call_id) = (&self.pipeline.background, request.call_id);
        let call = background.require(bearer.one_of(&CALLERS)?, &background.current_id(&call_id).await?).await?;
        let session = self.sessions.session_of(&call.maker(), &bearer, &request.session_id).await?;
        let (first, request_state) = call.unanswered()?;
        let job = Job::new(Some(call.id), duration("timeout", first.timeout)?);
        let request =
            CallToolRequest { input_responses_json: request.input_responses_json, request_state, ..as_call(first) };
        let (caller, via) = ((bearer, session.clone()), Via::Client(None));
        let response = self.pipeline.start_in_background(caller, request, via, job, Duration::ZERO).await?;
        if response.outcome() == Outcome::Pending {
            let held = response.call_id.parse().map_err(internal)?;
            if !background.continue_as(&call, held).await? {
                self.approvals.withdraw(held).await?;
                return Err(conflict("the call has just got its answers, or has been cancelled"));
            }
        }
        Ok(CallToolResponse { call_id, ..self.within_limit(&session, response).await })
    }

    async fn as_of_now(&self, bearer: &Bearer, request: &GetCallRequest) -> Result<GetCallResponse> {
        let (session_id, id) = (&request.session_id, &self.pipeline.background.current_id(&request.call_id).await?);
        let (session, receipt, call) = if let Some(call) = self.pipeline.background.read(bearer, id).await? {
            (self.named_session(&call.maker(), bearer, session_id).await?, call.receipt, call.into())
        } else if let Some(held) = self.approvals.read(id).await? {
            held.maker().check_key(bearer)?;
            (self.named_session(&held.maker(), bearer, session_id).await?, held.receipt, held.into())
        } else {
            (None, false, self.pipeline.past_call(bearer, id).await?)
        };
        let mut call = self.pipeline.records.complete(bearer, call).await?;
        let Some(session) = session else { return Ok(call) };
        self.sessions.hand_over(bearer, &session, &request.turn_id, &call, receipt).await?;
        let (call_id, result_json) = (call.call_id.clone(), std::mem::take(&mut call.result_json));
        let whole = CallToolResponse { call_id, outcome: call.outcome, result_json, ..Default::default() };
        let CallToolResponse { result_json, stored_result_id, .. } = self.within_limit(&session, whole).await;
        Ok(GetCallResponse { result_json, stored_result_id, ..call })
    }

    /// `None` for an empty id.
    async fn named_session(&self, maker: &Maker<'_>, bearer: &Bearer, id: &str) -> Result<Option<Arc<Session>>> {
        if id.is_empty() { Ok(None) } else { self.sessions.session_of(maker, bearer, id).await.map(Some) }
    }
}

pub fn as_call(request: StartCallRequest) -> CallToolRequest {
    let StartCallRequest { session_id, tool, arguments_json, turn_id, idempotency_key, capability_id, .. } = request;
    let client_capabilities_json = request.client_capabilities_json;
    CallToolRequest {
        session_id,
        tool,
        arguments_json,
        turn_id,
        idempotency_key,
        capability_id,
        client_capabilities_json,
        ..Default::default()
    }
}
