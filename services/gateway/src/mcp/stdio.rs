//! MCP on stdin and stdout, for one client.

use std::{sync::Arc, time::Duration};

use capmesh_platform::{Link, cipher::random_token};
use capmesh_proto::registry::v1::OpenSessionRequest;
use serde_json::{Value, json};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
    task::JoinSet,
};

use super::{
    BACKLOG, Peer,
    message::*,
    watch::{Watch, notification},
};
use crate::{MAX_REQUEST_BYTES, access::Access};

const SESSION_AGE: Duration = Duration::from_secs(10);
const MAX_IN_FLIGHT: usize = 256;

/// Serves `session` if there is one, or else sessions that `request` opens, all in one conversation.
/// Returns once stdin has ended and every request has its response.
pub async fn serve(
    registry: &Link,
    session: Option<String>,
    mut request: OpenSessionRequest,
    capability_id: String,
) -> anyhow::Result<()> {
    if request.conversation_id.is_empty() {
        request.conversation_id = format!("stdio-{}", random_token());
    }
    let access =
        session.map_or_else(|| Access::renewing(registry, request, SESSION_AGE), |id| Access::given(registry, id));
    // A desktop client shows why a server did not start, but seldom why a request failed.
    access.listing().await?;
    let peer = Peer {
        access,
        signals: Arc::default(),
        watches: Arc::default(),
        key_id: String::new(),
        scope: Some(String::new()),
        abilities: Abilities::default(),
        capability_id,
        turn_id: String::new(),
        idempotency_key: String::new(),
        param_headers: None,
    };
    let (out, messages) = mpsc::channel(BACKLOG);
    tokio::try_join!(read(peer, out), write(messages)).map(drop)
}

async fn read(mut peer: Peer, out: mpsc::Sender<Outgoing>) -> anyhow::Result<()> {
    let (mut stdin, mut running) = (BufReader::new(io::stdin()), JoinSet::new());
    let refuse = async |id: &Value, error| drop(out.send(Outgoing::response(id, Err(error))).await);
    let (mut overlong, mut watching) = (false, false);
    loop {
        let mut line = Vec::new();
        if (&mut stdin).take(MAX_REQUEST_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            peer.watches.closing.cancel();
            running.join_all().await;
            return Ok(());
        }
        let continued = std::mem::replace(&mut overlong, line.len() == MAX_REQUEST_BYTES && !line.ends_with(b"\n"));
        if continued || line.trim_ascii().is_empty() {
            continue;
        }
        let too_long =
            || Error::new(INVALID_REQUEST, format!("the message is over the limit of {MAX_REQUEST_BYTES} bytes"));
        while running.try_join_next().is_some() {}
        match if overlong { Err(too_long()) } else { Incoming::parse(&line) } {
            Ok(Incoming::Request(request)) if running.len() >= MAX_IN_FLIGHT => {
                let error = Error::new(INTERNAL_ERROR, format!("over the limit of {MAX_IN_FLIGHT} open requests"));
                refuse(&request.id, error.with("reason", "OVERLOADED")).await;
            }
            Ok(Incoming::Request(request)) => {
                if request.method == "initialize" {
                    peer.abilities = Abilities::of(&request.params.get("capabilities").unwrap_or_default());
                    // Before the response, so that no change after the client's first list is missed.
                    if !watching && let Ok(watch) = peer.watch().await {
                        watching = true;
                        running.spawn(notify(watch, out.clone()));
                    }
                }
                running.spawn(peer.clone().serve(request, None, out.clone()));
            }
            Ok(other) => peer.notice(other).await?,
            Err(error) => refuse(&Value::Null, error).await,
        }
    }
}

async fn notify(mut watch: Watch, out: mpsc::Sender<Outgoing>) {
    while let Some(lists) = watch.changes().await {
        for list in lists {
            let _ = out.send(notification(list, json!({}))).await;
        }
    }
}

async fn write(mut messages: mpsc::Receiver<Outgoing>) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    while let Some(message) = messages.recv().await {
        stdout.write_all((message.into_line() + "\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}
