//! Speaking to one provider. Whatever goes wrong with it stays with its own ops.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::Duration,
};

use capmesh_platform::{
    account::{self, Account},
    client, heavy, json,
    shares::{Bounds, Shares},
};
use capmesh_proto::hostdesk::v1::{
    CheckConnectorRequest, CheckConnectorResponse, Connector, DescribeRequest, InvokeRequest, invoke_response,
    provider_service_client::ProviderServiceClient,
};
use serde::de::IgnoredAny;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tonic::{Request, Response, Status};
use tracing::Instrument;

use crate::{
    Provider,
    request::{Failure, MAX_LINE_BYTES, Reply},
};

const IN_FLIGHT: Bounds = Bounds::per_tenant("requests to one provider", 256, 1024);
/// For Describe and CheckConnector, which hold up listings.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a listing waits for a provider that has hung on an earlier Describe or CheckConnector.
const SHORT_WAIT: Duration = Duration::from_millis(200);
const DESCRIPTION_LASTS: Duration = Duration::from_secs(60);
/// Those who queued behind a failed Describe share its answer, and do not each wait for their own.
const FAILURE_LASTS: Duration = Duration::from_secs(1);

type Description = Result<Arc<[Connector]>, String>;

/// What a listing asks a provider, as bits.
#[derive(Clone, Copy)]
enum Question {
    Describe = 1,
    Check = 2,
}

pub struct Peer {
    pub listed: Provider,
    timeout: Duration,
    in_flight: Shares,
    /// The questions that it has not answered since it last hung.
    silent: Arc<AtomicU8>,
    /// With the time until which it holds.
    description: Mutex<Option<(Description, Instant)>>,
}

impl Peer {
    pub fn new(listed: Provider, timeout: Duration) -> Self {
        Self {
            listed,
            timeout,
            in_flight: Shares::new(IN_FLIGHT),
            silent: Arc::default(),
            description: Mutex::new(None),
        }
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::unavailable(format_args!("the provider `{}`", self.listed.name), cause)
    }

    /// For a child's request.
    pub async fn invoke(&self, request: InvokeRequest) -> Reply {
        // Providers may then count on the mesh's limit on depth.
        json::object("the request", &request.request_json, MAX_LINE_BYTES)?;
        self.send(request).await
    }

    pub async fn send(&self, request: InvokeRequest) -> Reply {
        let mut provider = client!(ProviderServiceClient, self.listed.link);
        let response = ask(&self.in_flight, self.timeout, request, |request| provider.invoke(request)).await;
        match response.map_err(|cause| self.unavailable(cause))?.reply {
            Some(invoke_response::Reply::ResultJson(result)) => {
                heavy::begin_if_large(result.len()).await;
                one_line(&result).map_err(|why| self.unavailable(why))
            }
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
        self.question(Question::Check, request, |request| async move { provider.check_connector(request).await }).await
    }

    /// The connectors that it describes and the operator has listed for it.
    pub async fn connectors(&self) -> Description {
        let mut cached = self.description.lock().await;
        if let Some((description, _)) = cached.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return description.clone();
        }
        let mut provider = client!(ProviderServiceClient, self.listed.link);
        let described = self
            .question(Question::Describe, DescribeRequest {}, |request| async move { provider.describe(request).await })
            .await;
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

    /// A provider that hangs must not hold up every listing, so the caller then waits only briefly. The request runs
    /// on without it, since a slow answer also shows that the provider is back.
    async fn question<M, T, F>(
        &self,
        question: Question,
        message: M,
        send: impl FnOnce(Request<M>) -> F + Send + 'static,
    ) -> Result<T, String>
    where
        M: Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<Response<T>, Status>> + Send + 'static,
    {
        let (in_flight, silent, wait) = (self.in_flight.clone(), self.silent.clone(), CHECK_TIMEOUT.min(self.timeout));
        let has_hung = silent.load(Relaxed) & question as u8 != 0;
        let asking = async move {
            let asked = Instant::now();
            let answer = ask(&in_flight, wait, message, send).await;
            if answer.is_ok() {
                silent.fetch_and(!(question as u8), Relaxed);
            } else if asked.elapsed() > wait / 4 {
                silent.store(u8::MAX, Relaxed);
            }
            answer
        };
        let asking = tokio::spawn(account::inherit(asking.in_current_span()));
        let still_hangs = |_| format!("it has hung before, and gave no answer within {SHORT_WAIT:?}");
        let ended = if has_hung { timeout(SHORT_WAIT, asking).await.map_err(still_hangs)? } else { asking.await };
        ended.map_err(|error| error.to_string())?
    }
}

/// The link bounds only the wait for a response to begin; this bounds all of it.
async fn ask<M, T, F>(
    in_flight: &Shares,
    wait: Duration,
    message: M,
    send: impl FnOnce(Request<M>) -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let _slot = in_flight.take(&Account::current().party, 1).map_err(|refusal| refusal.message().to_owned())?;
    let mut request = Request::new(message);
    request.set_timeout(wait);
    match timeout(wait, send(request)).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(format!("{:?}: {}", status.code(), status.message())),
        Err(_) => Err(format!("no answer within {wait:?}")),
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
