//! The `requestState` with which a caller takes up a server's task after its questions.
//!
//! The registry checks the tool and the arguments that a call names, while the server goes by the task's id alone. So the id
//! is signed together with those, and with whom the call is for.

use std::sync::LazyLock;

use capmesh_platform::{cipher::random_token, error::Reason, json};
use capmesh_proto::common::v1::CallContext;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde_json::Value;

use crate::{call::Call, mcp::Fault};

const PREFIX: &str = "capmesh/task:";
/// It ends with this process, as the tasks of its children do.
static KEY: LazyLock<Key> = LazyLock::new(|| Key::new(HMAC_SHA256, random_token().as_bytes()));

impl Call {
    pub fn state_of(&self, task_id: &str) -> String {
        format!("{PREFIX}{}:{task_id}", hex::encode(hmac::sign(&KEY, &self.signed_part(task_id))))
    }

    /// `None` if the call has no state, or one of its server's own.
    pub fn resumed_task(&self) -> Result<Option<&str>, Fault> {
        let Some(state) = self.request_state.as_ref().and_then(|state| state.strip_prefix(PREFIX)) else {
            return Ok(None);
        };
        let (signature, task_id) = state.split_once(':').unwrap_or_default();
        let problem = "request_state belongs to another tool, other arguments or another subject, or its task is lost";
        hmac::verify(&KEY, &self.signed_part(task_id), &hex::decode(signature).unwrap_or_default())
            .map_err(|_| Fault::new(Reason::InvalidInput, problem))?;
        Ok(Some(task_id))
    }

    pub fn signed_part(&self, id: &str) -> Vec<u8> {
        let mut arguments = json::parse(self.arguments.get()).unwrap_or_default();
        arguments.sort_all_objects();
        serde_json::json!([whose(&self.context), self.spec.capability.key.id, self.tool, arguments, id])
            .to_string()
            .into()
    }
}

/// Tells one caller from every other. Anonymous callers are told apart by their conversation.
pub fn whose(context: &CallContext) -> Value {
    let anonymous = (!context.owner && context.subject.is_empty()).then_some(&context.conversation_id);
    serde_json::json!([context.tenant, context.subject, anonymous])
}
