//! Speaking to one provider. Whatever goes wrong with it stays with its own ops.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{client, json};
use capmesh_proto::{
    common::v1::CallContext,
    hostdesk::v1::{
        CheckConnectorRequest, CheckConnectorResponse, Connector, DescribeRequest, InvokeRequest, invoke_response,
        provider_service_client::ProviderServiceClient,
    },
};
use serde::de::IgnoredAny;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};
use tonic::{Request, Response, Status};

use crate::{
    Provider,
    ops::Call,
    request::{Failure, MAX_LINE_BYTES, Reply},
};

const MAX_IN_FLIGHT: usize = 1024;
/// For Describe and CheckConnector, which hold up listings.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const DESCRIPTION_LASTS: Duration = Duration::from_secs(60);
/// Those who queued behind a failed Describe share its answer, and do not each wait for their own.
const FAILURE_LASTS: Duration = Duration::from_secs(1);

type Description = Result<Arc<[Connector]>, String>;

pub struct Peer {
    pub listed: Provider,
    timeout: Duration,
    in_flight: Semaphore,
    /// With the time until which it holds.
    description: Mutex<Option<(Description, Instant)>>,
}

impl Peer {
    pub fn new(listed: Provider, timeout: Duration) -> Self {
        Self { listed, timeout, in_flight: Semaphore::new(MAX_IN_FLIGHT), description: Mutex::new(None) }
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::unavailable(format_args!("the provider `{}`", self.listed.name), cause)
    }

    pub async fn invoke(&self, call: &Call, op: &str, request_json: String, restricted: bool) -> Reply {
        // Providers may then count on the mesh's limit on depth.
        json::object("the request", &request_json, MAX_LINE_BYTES)?;
        let request = InvokeRequest {
            op: op.to_owned(),
            request_json,
            capability_id: call.declared.key.id.clone(),
            capability_origin: call.declared.key.origin.into(),
            context: Some(CallContext { lineage: None, ..call.context.clone() }),
            restricted,
        };
        let mut provider = client!(ProviderServiceClient, self.listed.link);
        let response = self.ask(self.timeout, request, |request| provider.invoke(request)).await;
        match response.map_err(|cause| self.unavailable(cause))?.reply {
            Some(invoke_response::Reply::ResultJson(result)) => one_line(&result).map_err(|why| self.unavailable(why)),
            Some(invoke_response::Reply::Error(error)) if !error.code.is_empty() => {
                let message = if error.message.is_empty() { &error.code } else { &error.message };
                Err(Failure::new(&error.code, message))
            }
            _ => Err(self.unavailable("its reply has neither a result nor an error code")),
        }
    }

    pub async fn check(&self, tenant: &str, connector: &str) -> Result<CheckConnectorResponse, String> {
        let request = CheckConnectorRequest { tenant: tenant.into(), connector: connector.into() };
        let mut provider = client!(ProviderServiceClient, self.listed.link);
        self.ask(CHECK_TIMEOUT.min(self.timeout), request, |request| provider.check_connector(request)).await
    }

    /// The connectors that it describes and the operator has listed for it.
    pub async fn connectors(&self) -> Description {
        let mut cached = self.description.lock().await;
        if let Some((description, _)) = cached.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return description.clone();
        }
        let mut provider = client!(ProviderServiceClient, self.listed.link);
        let wait = CHECK_TIMEOUT.min(self.timeout);
        let described = self.ask(wait, DescribeRequest {}, |request| provider.describe(request)).await;
        let listed = |connector: &Connector| self.listed.connectors.contains(&connector.name);
        let (description, lasts) = match (described, cached.take()) {
            (Ok(described), _) => (Ok(described.connectors.into_iter().filter(listed).collect()), DESCRIPTION_LASTS),
            // Its aliases stay known through an outage.
            (Err(_), Some((Ok(earlier), _))) => (Ok(earlier), DESCRIPTION_LASTS),
            (Err(cause), _) => (Err(cause), FAILURE_LASTS),
        };
        *cached = Some((description.clone(), Instant::now() + lasts));
        description
    }

    /// The link bounds only the wait for a response to begin; this bounds all of it.
    async fn ask<M, T, F>(&self, wait: Duration, message: M, send: impl FnOnce(Request<M>) -> F) -> Result<T, String>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let _slot = self.in_flight.try_acquire().map_err(|_| format!("it has {MAX_IN_FLIGHT} requests in flight"))?;
        let mut request = Request::new(message);
        request.set_timeout(wait);
        match timeout(wait, send(request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(format!("{:?}: {}", status.code(), status.message())),
            Err(_) => Err(format!("no answer within {wait:?}")),
        }
    }
}

/// In valid JSON a line break can only be white space. One that reached a child would pass for the next op's reply.
pub fn one_line(json: &str) -> Result<String, String> {
    if json.len() > MAX_LINE_BYTES {
        return Err(format!("its result is over the limit of {MAX_LINE_BYTES} bytes"));
    }
    serde_json::from_str::<IgnoredAny>(json).map_err(|error| format!("its result is not JSON: {error}"))?;
    Ok(json.replace(['\n', '\r'], " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_one_json_value_on_one_line() {
        assert_eq!(one_line("[1,\r\n\"a\\nb\"]\n").unwrap(), "[1,  \"a\\nb\"] ");
        for bad in ["", "{}\n{}", "\"a\nb\"", "<html>"] {
            assert!(one_line(bad).is_err(), "{bad}");
        }
    }
}
