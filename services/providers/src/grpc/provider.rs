//! `ProviderService`, for hostdesk.

use capmesh_platform::{Reply, identity::from_hostdesk, json};
use capmesh_proto::hostdesk::v1::{
    CheckConnectorRequest, CheckConnectorResponse, Connector, DescribeRequest, DescribeResponse, InvokeRequest,
    InvokeResponse, invoke_response, provider_service_server::ProviderService,
};
use serde_json::{Value, json};
use tonic::{Request, Response};

use super::Service;
use crate::{
    OPS,
    connectors::{self, CALENDAR, INFERENCE, MAIL, MAIL_ALIAS},
    conversations, corpus, embeddings,
    fault::{Fault, arguments},
    inference, mail, reports,
    verbs::{self, Call},
};

const MAX_REQUEST_BYTES: usize = 16 << 20;

#[tonic::async_trait]
impl ProviderService for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        from_hostdesk(request)?;
        let plain = |name: &str| Connector { name: name.to_owned(), ..Connector::default() };
        let mail =
            Connector { aliases: vec![MAIL_ALIAS.into()], restricted_verbs: vec![mail::SEND.into()], ..plain(MAIL) };
        Ok(Response::new(DescribeResponse {
            ops: OPS.iter().map(ToString::to_string).collect(),
            connectors: vec![plain(CALENDAR), mail, plain(INFERENCE)],
        }))
    }

    async fn invoke(&self, request: Request<InvokeRequest>) -> Reply<InvokeResponse> {
        let (peer, InvokeRequest { op, request_json, capability_id, context, restricted, older_conventions, .. }) =
            from_hostdesk(request)?;
        let context = context.unwrap_or_default();
        let call = Call { tenant: peer.scope(&context.tenant)?, capability_id, context, restricted, older_conventions };
        let mut what = op.clone();
        let outcome = async {
            let fields = json::object("the request", &request_json, MAX_REQUEST_BYTES)?;
            if let ("connector.invoke", Some(Value::String(connector))) = (op.as_str(), fields.get("category")) {
                what = format!("the {connector} connector");
            }
            self.dispatch(&op, &call, fields.into()).await
        };
        let reply = match outcome.await {
            Ok(result) => invoke_response::Reply::ResultJson(result.to_string()),
            Err(cause) => {
                if cause.is_environmental() {
                    let (tenant, call_id) = (&**call.tenant, &call.context.call_id);
                    tracing::warn!(tenant, capability = call.capability_id, call_id, %cause, "{what} failed");
                }
                invoke_response::Reply::Error(cause.for_child(&what))
            }
        };
        Ok(Response::new(InvokeResponse { reply: Some(reply) }))
    }

    async fn check_connector(&self, request: Request<CheckConnectorRequest>) -> Reply<CheckConnectorResponse> {
        let (peer, request) = from_hostdesk(request)?;
        let found = connectors::usable_operations(&self.0, &peer.scope(&request.tenant)?, &request.connector).await?;
        Ok(Response::new(CheckConnectorResponse { connected: found.is_some(), operations: found.unwrap_or_default() }))
    }
}

impl Service {
    async fn dispatch(&self, op: &str, call: &Call, mut fields: Value) -> Result<Value, Fault> {
        match op {
            "connector.invoke" => verbs::invoke(&self.0, call, arguments(fields)?).await,
            "conversation.read" => conversations::read(&self.0, call).await,
            "inference.generate" => inference::generate(&self.0, &call.tenant, arguments(fields)?).await,
            // It is not among `OPS`, so no capability can ask for it.
            "embeddings.embed" => embeddings::embed(&self.0, &call.tenant, arguments(fields)?).await,
            "report.store" => reports::store(&self.0, call, arguments(fields)?).await,
            "corpus_put" | "corpus_delete" => self.change_note(op, call, fields["args"].take()).await,
            _ => corpus::invoke(&self.0, call, op, fields["args"].take()).await,
        }
    }

    async fn change_note(&self, op: &str, call: &Call, args: Value) -> Result<Value, Fault> {
        let (action, reply) = match op {
            "corpus_put" => ("corpus.put", corpus::edit::put(&self.0, call, arguments(args)?).await?),
            _ => ("corpus.delete", corpus::edit::delete(&self.0, call, arguments(args)?).await?),
        };
        let detail = json!({"call_id": call.context.call_id, "path": reply["path"]});
        self.record("", &call.tenant, action, detail).await?;
        Ok(reply)
    }
}
