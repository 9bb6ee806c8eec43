//! Keeps what config has worked out from a tenant's settings: secrets, limits and hosts.

use std::{any::Any, sync::Arc, time::Duration};

use capmesh_platform::{
    error::internal,
    identity::{SHARED_TENANT, Scope},
};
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
        LONGEST_AGE
    }
}

impl Catalogue {
    /// `question` must name all that the answer depends on besides the stored settings, and hold no NUL.
    pub async fn by_settings<T: Message + 'static, F: Future<Output = Result<T>>>(
        &self,
        tenant: &Scope,
        question: &[&str],
        ask: impl FnOnce() -> F,
    ) -> Result<Arc<T>> {
        let read = |_| async {
            let message = ask().await?;
            Ok(Answer { tenant: tenant.clone(), bytes: 2 * message.encoded_len(), message: Arc::new(message) })
        };
        let answer = self.settings.get(&[&[&***tenant], question].concat().join("\0"), read).await?;
        answer.message.downcast().map_err(|_| internal("two questions about settings have one name"))
    }

    pub fn invalidate_settings(&self, tenant: &str) {
        if tenant == SHARED_TENANT { self.settings.invalidate_all() } else { self.settings.invalidate_group(tenant) }
    }
}
