//! Keeps what config has worked out from a tenant's settings: secrets, limits and hosts.

use std::{any::Any, sync::Arc, time::Duration};

use capmesh_platform::{error::internal, identity::Scope, ids::is_inherited};
use prost::Message;

use super::Catalogue;
use crate::{Result, cache::Cached};

/// No notice tells that config has been given other encryption keys.
const LONGEST_AGE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Answer {
    tenant: Scope,
    message: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    longest_age: Duration,
}

impl Cached for Answer {
    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn group(&self) -> &str {
        &self.tenant
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn longest_age(&self) -> Duration {
        self.longest_age
    }
}

impl Catalogue {
    /// `question` must name all that the answer depends on besides the stored settings, and hold no NUL.
    /// `fresh_for` is for an answer that runs out by itself.
    pub async fn by_settings<T: Message + 'static, F: Future<Output = Result<T>>>(
        &self,
        tenant: &Scope,
        question: &[&str],
        ask: impl FnOnce() -> F,
        fresh_for: fn(&T) -> Option<Duration>,
    ) -> Result<Arc<T>> {
        let read = |_| async {
            let message = ask().await?;
            let longest_age = fresh_for(&message).map_or(LONGEST_AGE, |fresh_for| fresh_for.min(LONGEST_AGE));
            Ok(Answer {
                tenant: tenant.clone(),
                bytes: 2 * message.encoded_len(),
                message: Arc::new(message),
                longest_age,
            })
        };
        let answer = self.settings.get(&key(tenant, question), read).await?;
        answer.message.downcast().map_err(|_| internal("two questions about settings have one name"))
    }

    pub fn invalidate_answer(&self, tenant: &Scope, question: &[&str]) {
        self.settings.invalidate(&key(tenant, question));
    }

    pub fn invalidate_settings(&self, tenant: &str) {
        if is_inherited(tenant) { self.settings.invalidate_all() } else { self.settings.invalidate_group(tenant) }
    }
}

fn key(tenant: &str, question: &[&str]) -> String {
    [&[tenant], question].concat().join("\0")
}
