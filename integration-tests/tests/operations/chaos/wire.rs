//! The network between some replicas and PostgreSQL, which can be cut.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

const SOCKET: &str = ".s.PGSQL.5432";

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Whole,
    /// Nothing passes in either direction, and neither end is told. What was sent arrives when the cut is over.
    Silent,
    /// The same, but each connection that has sent something meanwhile loses it, and ends when the cut is over.
    Lossy,
}

pub struct Wire {
    pub state: watch::Sender<State>,
    _listening: AbortOnDropHandle<()>,
}

impl Wire {
    /// Both are directories of PostgreSQL's sockets.
    pub fn lay(near: &Path, far: &Path) -> Self {
        fs::create_dir(near).unwrap();
        let (listener, far) = (UnixListener::bind(near.join(SOCKET)).unwrap(), far.join(SOCKET));
        let (state, watched) = watch::channel(State::Whole);
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(connect(client, far.clone(), watched.clone()));
            }
        });
        Self { state, _listening: AbortOnDropHandle::new(listening) }
    }
}

async fn connect(mut client: UnixStream, far: PathBuf, state: watch::Receiver<State>) -> io::Result<()> {
    let mut server = UnixStream::connect(far).await?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = carry(from_client, to_server, state.clone()) => ended,
        ended = carry(from_server, to_client, state) => ended,
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let is_lost = *state.borrow() == State::Lossy;
        state.wait_for(|state| *state == State::Whole).await.map(drop).map_err(io::Error::other)?;
        if length == 0 || is_lost {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
