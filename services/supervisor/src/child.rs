//! One running server, local or remote, that has finished its handshake.

use std::{sync::Arc, time::Duration};

use capmesh_manifest::QuestionKind;
use capmesh_platform::account;
use capmesh_proto::supervisor::v1::{Listing, Offers};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{
    files::Files,
    mcp::{
        Agreed, Connection, Era, Fault,
        listing::{self, Tools},
    },
    relay::Relay,
};

/// A remote server can be replaced without a word, so its tool list is read again when it is older than this.
pub const REMOTE_LIST_AGE: Duration = Duration::from_secs(5);
/// How long a result, or a request for a list, waits for a list that has changed.
pub const RELIST_WAIT: Duration = Duration::from_secs(2);
/// The reading of resources and prompts goes on for this long after that.
const OFFERS_WAIT: Duration = Duration::from_secs(60);

/// The ends of a server that may not have said anything yet. Dropping this ends it.
pub struct Handle {
    pub connection: Arc<Connection>,
    pub relay: Option<Arc<Relay>>,
    pub files: Option<Files>,
    pub remote: bool,
}

impl Handle {
    pub async fn kill(&self, why: &str) {
        self.connection.close(Fault::crashed(why));
        self.connection.gone.cancelled().await;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.connection.close(Fault::crashed("the supervisor ended the server"));
    }
}

pub struct Child {
    pub handle: Handle,
    pub agreed: Agreed,
    /// With the time of its reading; `None` after a reading that failed.
    tools: Mutex<Option<(Arc<Tools>, Instant)>>,
    /// Its resources and prompts, with the time of their reading.
    offers: parking_lot::Mutex<Option<(Arc<Offers>, Instant)>>,
    reading_offers: Arc<Mutex<()>>,
}

pub struct NotStarted {
    pub cause: Fault,
    /// The era to try next, if the handshake may have failed for being in the wrong one.
    pub other_era: Option<Era>,
}

impl Child {
    pub async fn start(
        handle: Handle,
        era: Option<Era>,
        questions: &[QuestionKind],
        wait: Duration,
    ) -> Result<Self, NotStarted> {
        let connection = &handle.connection;
        let mut opened = false;
        let greet = async {
            let agreed = connection.open(era, questions).await?;
            opened = true;
            if !handle.remote {
                listing::subscribe(connection, &agreed);
            }
            Ok::<_, Fault>((listing::tools(connection, &agreed).await?, agreed))
        };
        let (cause, refused) = match timeout(wait, greet).await {
            Ok(Ok((tools, agreed))) => {
                let (tools, (offers, reading_offers)) = (Some((Arc::new(tools), Instant::now())), Default::default());
                return Ok(Self { handle, agreed, tools: Mutex::new(tools), offers, reading_offers });
            }
            Ok(Err(cause)) if connection.closed.is_cancelled() => (cause, false),
            Ok(Err(cause)) => (cause.reworded(|cause| connection.journal.with_last_words(cause)), true),
            Err(_) => {
                let silent = format!("the server did not answer within {wait:?} of its start");
                (connection.journal.with_last_words(&silent).into(), false)
            }
        };
        handle.kill("the server failed to start").await;
        // The probe kills or stalls some older servers. One that refuses `initialize` may have been too slow for it.
        let other_era = match era {
            _ if opened || cause.is_rejection() => None,
            None if refused => Some(Era::Discover),
            None => Some(Era::Initialize),
            Some(Era::Initialize) => refused.then_some(Era::Discover),
            Some(Era::Discover) => refused.then_some(Era::Initialize),
        };
        Err(NotStarted { cause: cause.reworded(|cause| connection.journal.redactor().text(cause)), other_era })
    }

    pub fn usable(&self) -> bool {
        !self.handle.connection.closed.is_cancelled() && !self.handle.connection.outdated.is_cancelled()
    }

    /// The whole listing, unless its digest is `known`.
    pub async fn listing_unless(&self, known: &str) -> Result<Option<Listing>, Fault> {
        let tools = self.tools().await?;
        if tools.digest == known {
            return Ok(None);
        }
        let offers = Box::pin(self.read_offers()).await;
        Ok(Some(listing::whole(&self.agreed, &tools, &offers)))
    }

    pub fn has_offers(&self) -> bool {
        ["resources", "prompts"].iter().any(|list| !self.agreed.capabilities[list].is_null())
    }

    /// As they were last read.
    pub fn offers(&self) -> Option<Arc<Offers>> {
        self.offers.lock().as_ref().map(|(offers, _)| offers.clone())
    }

    /// Reads the resources and prompts if they are unknown, announced as changed, or a remote server's and older than `age`.
    pub async fn refresh_offers(self: &Arc<Self>, age: Duration) {
        let refresh = async {
            let (child, turn) = (self.clone(), self.reading_offers.clone().lock_owned().await);
            let old = |(_, read): &(_, Instant)| self.handle.remote && read.elapsed() > age;
            if !listing::offers_changed(&self.handle.connection) && !self.offers.lock().as_ref().is_none_or(old) {
                return;
            }
            // In a task of its own, so that a busy server is not asked again by each who gives up waiting.
            let reading = tokio::spawn(account::inherit(async move {
                if timeout(OFFERS_WAIT, child.read_offers()).await.is_err() {
                    child.offers.lock().take();
                }
                drop(turn);
            }));
            let _ = reading.await;
        };
        let _ = timeout(RELIST_WAIT, refresh).await;
    }

    async fn read_offers(&self) -> Arc<Offers> {
        let offers = Arc::new(listing::offers(&self.handle.connection, &self.agreed).await);
        *self.offers.lock() = Some((offers.clone(), Instant::now()));
        offers
    }

    async fn tools(&self) -> Result<Arc<Tools>, Fault> {
        let connection = &self.handle.connection;
        let mut kept = self.tools.lock().await;
        let old = |read: &Instant| self.handle.remote && read.elapsed() > REMOTE_LIST_AGE;
        kept.take_if(|(_, read)| listing::changed(connection) || old(read));
        if let Some((tools, _)) = &*kept {
            return Ok(tools.clone());
        }
        let tools = Box::pin(listing::tools(connection, &self.agreed)).await;
        let tools = Arc::new(tools.map_err(|cause| cause.reworded(|cause| connection.journal.redactor().text(cause)))?);
        *kept = Some((tools.clone(), Instant::now()));
        Ok(tools)
    }
}
