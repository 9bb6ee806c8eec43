//! One run of a background call, as the replica that runs it knows it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use capmesh_platform::shares::Share;
use capmesh_proto::registry::v1::{CallToolResponse, Outcome, StartCallRequest};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::outcome::host_result;

pub struct Job {
    /// By which its caller knows it, if that is not the id of this run.
    pub known_as: Option<Uuid>,
    /// The manifest's limit holds too.
    pub timeout: Duration,
    /// It has passed every check, and has its row.
    pub started: CancellationToken,
    pub cancelled: CancellationToken,
    pub(super) run: OnceLock<Run>,
}

pub(super) struct Run {
    pub id: Uuid,
    pub run_id: Uuid,
    /// What would go on with it after a question.
    pub request: StartCallRequest,
    pub _places: [Share; 2],
}

impl Job {
    pub fn new(known_as: Option<Uuid>, timeout: Duration) -> Arc<Self> {
        let (started, cancelled, run) = Default::default();
        Arc::new(Self { known_as, timeout, started, cancelled, run })
    }

    /// What its caller is told, once it has started.
    pub fn response(&self) -> Option<CallToolResponse> {
        self.run.get().map(|run| running(run.id))
    }
}

pub fn running(id: Uuid) -> CallToolResponse {
    let detail = "This call is running in the background. It has no result yet.";
    let result_json = host_result(json!({"status": "running", "call_id": id, "detail": detail}));
    CallToolResponse { call_id: id.to_string(), outcome: Outcome::Running.into(), result_json, ..Default::default() }
}
