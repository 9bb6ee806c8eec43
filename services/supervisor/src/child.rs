//! One running server, local or remote, that has finished its handshake.

use std::{sync::Arc, time::Duration};

use capmesh_proto::supervisor::v1::Listing;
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
const REMOTE_LIST_AGE: Duration = Duration::from_secs(5);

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
}

pub struct NotStarted {
    pub cause: Fault,
    /// The era to try next, if the handshake may have failed for being in the wrong one.
    pub other_era: Option<Era>,
}

impl Child {
    pub async fn start(handle: Handle, era: Option<Era>, wait: Duration) -> Result<Self, NotStarted> {
        let connection = &handle.connection;
        let mut opened = false;
        let greet = async {
            let agreed = connection.open(era).await?;
            opened = true;
            if !handle.remote {
                listing::subscribe(connection, &agreed);
            }
            Ok::<_, Fault>((listing::tools(connection, &agreed).await?, agreed))
        };
        let (cause, refused) = match timeout(wait, greet).await {
            Ok(Ok((tools, agreed))) => {
                return Ok(Self { handle, agreed, tools: Mutex::new(Some((Arc::new(tools), Instant::now()))) });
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
        Ok(Some(Box::pin(listing::whole(&self.handle.connection, &self.agreed, &tools)).await))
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
