//! One call of a tool.

use std::path::PathBuf;

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::{Error, Host, Result, Session};

pub struct Call {
    session: Session,
    host: Host,
    peer: Peer<RoleServer>,
    progress_token: Option<ProgressToken>,
    cancellation: CancellationToken,
}

impl Call {
    pub(crate) fn new(context: RequestContext<RoleServer>, socket: Option<PathBuf>) -> Result<Self> {
        let session = context.meta.get("capmesh/session").map(Session::deserialize).transpose();
        let session = session
            .map_err(|error| Error::failed("internal", format!("cannot read the session object: {error}")))?
            .unwrap_or_default();
        Ok(Self {
            host: Host::new(socket, session.call_token.clone()),
            session,
            progress_token: context.meta.get_progress_token(),
            cancellation: context.extensions.get::<CancellationToken>().cloned().unwrap_or(context.ct),
            peer: context.peer,
        })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Host ops on behalf of this call.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Tells a caller that asked for progress how far the tool is. `done` must grow from one report to the next.
    pub async fn progress(&self, done: f64, total: Option<f64>, message: &str) {
        let Some(token) = self.progress_token.clone() else { return };
        let mut report = ProgressNotificationParam::new(token, done).with_message(message);
        report.total = total;
        // A caller that is gone needs no report.
        let _ = self.peer.notify_progress(report).await;
    }

    /// Whether the call timed out or its caller gave up. The tool is not interrupted: host ops work for a short grace,
    /// in which it should finish or undo its work, and return.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    /// Completes when [`Self::is_cancelled`] becomes true.
    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }

    /// Runs `work` until the call is cancelled, and then fails with the code `cancelled`.
    pub async fn unless_cancelled<T, E: Into<Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        match self.cancellation.run_until_cancelled(work).await {
            Some(result) => result.map_err(Into::into),
            None => Err(Error::failed("cancelled", "the call timed out or was cancelled")),
        }
    }
}
