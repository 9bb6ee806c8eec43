//! Keeps cancellations from rmcp, which would drop the cancelled call's answer. The host waits for that answer, and
//! without it kills the child, along with every other call in it.

use std::collections::HashMap;

use rmcp::RoleServer;
use rmcp::model::{ClientNotification, ClientRequest, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio_util::sync::CancellationToken;

/// Puts a [`CancellationToken`] of its own in each tool call's extensions.
pub(crate) struct AnswerCancelled<T> {
    inner: T,
    running: HashMap<RequestId, CancellationToken>,
}

impl<T> AnswerCancelled<T> {
    pub(crate) fn new(inner: T) -> Self {
        Self { inner, running: HashMap::new() }
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for AnswerCancelled<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        match &item {
            JsonRpcMessage::Response(response) => self.running.remove(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref().and_then(|id| self.running.remove(id)),
            _ => None,
        };
        self.inner.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            let Some(mut message) = self.inner.receive().await else {
                self.running.values().for_each(CancellationToken::cancel);
                return None;
            };
            if let JsonRpcMessage::Request(request) = &mut message
                && let ClientRequest::CallToolRequest(call) = &mut request.request
            {
                call.extensions.insert(self.running.entry(request.id.clone()).or_default().clone());
            } else if let JsonRpcMessage::Notification(notification) = &message
                && let ClientNotification::CancelledNotification(cancelled) = &notification.notification
                && let Some(token) = cancelled.params.request_id.as_ref().and_then(|id| self.running.get(id))
            {
                token.cancel();
                continue;
            }
            return Some(message);
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
