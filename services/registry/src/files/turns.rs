//! Bounds on the uploads and downloads that run at once. A user can stall one, so users share no turns with the mesh itself.

use std::time::Duration;

use capmesh_platform::{
    error::{Reason, fail},
    shares::{Bounds, Share, Shares},
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{sync::mpsc, time::timeout};

use super::{Chunks, Folder};
use crate::Result;

const TURN_WAIT: Duration = Duration::from_secs(20);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
pub(super) const LONGEST_TRANSFER: Duration = Duration::from_secs(15 * 60);

/// Who sends or reads a file.
#[derive(Clone, Copy)]
pub enum Mover {
    User,
    /// For a tool, or for a stored result.
    Mesh,
}

/// For one direction.
pub(super) struct Turns {
    subjects: Shares,
    users: Shares,
    mesh: Shares,
}

impl Turns {
    /// A subject gets a quarter of its tenant's turns.
    pub fn new(bounds: Bounds) -> Self {
        let subjects = Shares::new(Bounds { per: "subject", each: bounds.each / 4, all: usize::MAX, ..bounds });
        Self { subjects, users: Shares::new(bounds), mesh: Shares::new(bounds) }
    }

    pub async fn wait(&self, Folder { tenant, holder, conversation_id }: &Folder, mover: Mover) -> Result<Vec<Share>> {
        let Mover::User = mover else { return Ok(vec![self.mesh.wait(tenant, TURN_WAIT).await?]) };
        let subject = format!("{tenant} {}", if holder.is_empty() { conversation_id } else { holder });
        Ok(vec![self.subjects.wait(&subject, TURN_WAIT).await?, self.users.wait(tenant, TURN_WAIT).await?])
    }
}

/// A stream that nobody reads is not polled, and so cannot time itself out. The future feeds it, and then frees the turn.
pub(super) fn timed(mut chunks: Chunks, turn: Vec<Share>) -> (impl Future<Output = ()>, Chunks) {
    let (sender, receiver) = mpsc::channel(1);
    let feed = async move {
        let _turn = turn;
        loop {
            let next = chunks.try_next().await;
            let is_last = !matches!(next, Ok(Some(_)));
            if sender.send_timeout(next, LONGEST_PAUSE).await.is_err() || is_last {
                return;
            }
        }
    };
    let fed = stream::try_unfold(receiver, async |mut receiver| {
        let late = || {
            let limits = format!("paused for over {LONGEST_PAUSE:?}, or took over {LONGEST_TRANSFER:?}");
            Err(fail(Reason::Timeout, format!("the download {limits}")))
        };
        Ok(receiver.recv().await.unwrap_or_else(late)?.map(|chunk| (chunk, receiver)))
    });
    (async move { timeout(LONGEST_TRANSFER, feed).await.unwrap_or_default() }, fed.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_download_that_nobody_reads_frees_its_turn_and_does_not_pass_for_whole() {
        let turns = Shares::new(Bounds::per_tenant("downloads", 1, 1));
        let (feed, chunks) = timed(stream::repeat(Ok(vec![1])).boxed(), vec![turns.take("acme", 1).unwrap()]);
        feed.await;
        assert_eq!(turns.total(), 0);
        assert!(chunks.try_concat().await.unwrap_err().message().contains("the download paused"));
    }
}
