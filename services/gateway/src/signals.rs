//! Brings a client's cancellation or answer to the request that waits for it, whichever replica each came to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use capmesh_platform::{Lifecycle, Link};
use capmesh_proto::registry::v1::{SendSignalRequest, WatchSignalsRequest, mesh_service_client::MeshServiceClient};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use crate::Result;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// The default reaches only this process.
#[derive(Default)]
pub struct Signals {
    waiting: Mutex<HashMap<String, watch::Sender<String>>>,
    registry: Option<MeshServiceClient<Link>>,
}

pub struct Waiter {
    signals: Arc<Signals>,
    tag: String,
    body: watch::Receiver<String>,
}

impl Signals {
    pub fn shared(registry: MeshServiceClient<Link>, lifecycle: &Lifecycle) -> Arc<Self> {
        let signals = Arc::new(Self { registry: Some(registry.clone()), ..Self::default() });
        let (receiver, mut starting) = (signals.clone(), Some(lifecycle.not_ready()));
        lifecycle.spawn_until_stopped(async move {
            loop {
                if let Ok(stream) = registry.clone().watch_signals(WatchSignalsRequest {}).await {
                    drop(starting.take());
                    let mut stream = stream.into_inner();
                    while let Ok(Some(signal)) = stream.message().await {
                        receiver.deliver(&signal.tag, &signal.body);
                    }
                }
                sleep(RETRY_AFTER).await;
            }
        });
        signals
    }

    /// Catches what is sent from now on.
    pub fn expect(self: &Arc<Self>, tag: String) -> Waiter {
        let body = self.waiting.lock().entry(tag.clone()).or_default().subscribe();
        Waiter { signals: self.clone(), tag, body }
    }

    /// A signal that nobody waits for is dropped.
    pub async fn send(&self, tag: String, body: String) -> Result<()> {
        match self.registry.clone() {
            _ if self.deliver(&tag, &body) => Ok(()),
            Some(mut registry) => registry.send_signal(SendSignalRequest { tag, body }).await.map(drop),
            None => Ok(()),
        }
    }

    fn deliver(&self, tag: &str, body: &str) -> bool {
        self.waiting.lock().get(tag).is_some_and(|waiters| waiters.send(body.into()).is_ok())
    }
}

impl Waiter {
    pub async fn arrived(&mut self) -> String {
        // The sender stays in the map for as long as this receiver lives.
        let _ = self.body.changed().await;
        self.body.borrow().clone()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiting = self.signals.waiting.lock();
        // Unsubscribes under the lock, so that the last of two waiters sees that it is the last.
        self.body = watch::channel(String::new()).1;
        if waiting.get(&self.tag).is_some_and(watch::Sender::is_closed) {
            waiting.remove(&self.tag);
        }
    }
}
