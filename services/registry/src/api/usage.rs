//! `UsageService`.

use std::sync::Arc;

use capmesh_platform::{
    Reply,
    error::invalid,
    identity::{Bearer, from_key},
    ids::SubjectId,
};
use capmesh_proto::registry::v1::{usage_service_server::UsageService, *};
use tonic::{Request, Response};

use super::Registry;
use crate::{
    Result, input,
    sessions::{Need, Session},
    stored::Kind,
};

const READERS: [KeyKind; 4] = [KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner, KeyKind::Backend];
const MAX_CREDITS: i64 = 1_000_000_000;
const MAX_LABEL_BYTES: usize = 64;

#[tonic::async_trait]
impl UsageService for Registry {
    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<GetUsageResponse> {
        let (bearer, request) = from_key(request)?;
        let tenant = bearer.one_of(&READERS)?.tenant_or_all(&request.tenant)?;
        if let Some(tenant) = &tenant {
            self.tenants.owner(tenant).await?;
        }
        self.base.audit.flush().await?;
        self.usage.report(tenant.as_ref().filter(|tenant| !tenant.is_shared()), &request).await.map(Response::new)
    }

    async fn get_budgets(&self, request: Request<GetBudgetsRequest>) -> Reply<GetBudgetsResponse> {
        let (bearer, GetBudgetsRequest { session_id, tenant, subject, conversation_id }) = from_key(request)?;
        let session =
            self.spending(bearer.one_of(&READERS)?, [&session_id, &tenant, &subject, &conversation_id]).await?;
        let view = self.catalogue.view(&session.tenant).await?;
        Ok(Response::new(GetBudgetsResponse { budgets: self.usage.budgets(&view.policy, &session.spender()).await? }))
    }

    async fn charge_credits(&self, request: Request<ChargeCreditsRequest>) -> Reply<ChargeCreditsResponse> {
        let (bearer, request) = from_key(request)?;
        let ChargeCreditsRequest {
            session_id, tenant, subject, conversation_id, idempotency_key, label, budget, ..
        } = &request;
        bearer.one_of(&[KeyKind::Admin, KeyKind::Backend])?;
        let session = self.spending(&bearer, [session_id, tenant, subject, conversation_id]).await?;
        input::names(&[("idempotency_key", idempotency_key), ("label", label), ("budget", budget)])?;
        input::at_most("label", label.len(), MAX_LABEL_BYTES, "bytes")?;
        if !(1..=MAX_CREDITS).contains(&request.credits) {
            return Err(invalid(format!("credits must be 1 to {MAX_CREDITS}")));
        }
        if idempotency_key.is_empty() {
            return Err(invalid("idempotency_key is required, so that a repeated request charges once"));
        }
        let view = self.catalogue.view(&session.tenant).await?;
        self.base.stored.check(Kind::Results, &session.tenant, &bearer)?;
        let charged = self.usage.charge_for_backend(&view.policy, &session.spender(), &request).await?;
        self.base.stored.add(Kind::Results, &session.tenant, bearer.id(), 0, self.usage.key_life);
        Ok(Response::new(charged))
    }
}

impl Registry {
    /// The named session, which may have ended, or else one that only says who spends.
    async fn spending(
        &self,
        bearer: &Bearer,
        [id, tenant, subject, conversation_id]: [&str; 4],
    ) -> Result<Arc<Session>> {
        if !id.is_empty() {
            return self.sessions.session_even_if_ended(bearer, id, Need::Read).await;
        }
        input::names(&[("conversation_id", conversation_id)])?;
        let mut session = Session::default();
        (session.tenant, session.subject) = (bearer.tenant(tenant)?, SubjectId::parse(subject)?);
        session.conversation_id = conversation_id.into();
        if session.tenant.is_shared() {
            Err(invalid("\"*\" spends nothing; name a tenant"))
        } else {
            Ok(session.into())
        }
    }
}
