//! Messages as lines on a child's stdin and stdout.

use std::sync::Arc;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};

use super::{Connection, Fault, MAX_MESSAGE_BYTES, Outgoing};
use crate::logs::Pace;

const READ_BYTES: usize = 64 << 10;

pub async fn write(mut queue: mpsc::Receiver<Outgoing>, mut stdin: ChildStdin) {
    while let Some(Outgoing { mut text, ticket }) = queue.recv().await {
        text.push('\n');
        if ticket.depart() && stdin.write_all(text.as_bytes()).await.is_err() {
            ticket.turn_back();
        }
    }
}

pub async fn read(connection: Arc<Connection>, stdout: ChildStdout) {
    let (mut stdout, mut pace) = (BufReader::with_capacity(READ_BYTES, stdout), Pace::default());
    loop {
        let mut line = Vec::new();
        let Ok(read @ 1..) = (&mut stdout).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await else {
            return;
        };
        if read > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
            return connection.close(Fault::oversized());
        }
        if !connection.receive(&String::from_utf8_lossy(&line)).await {
            pace.after(read).await;
        }
    }
}
