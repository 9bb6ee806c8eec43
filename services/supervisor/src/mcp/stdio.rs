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
/// Messages that wait together leave in one write, until it has this size.
const WRITE_BYTES: usize = 4 << 10;

pub async fn write(mut queue: mpsc::Receiver<Outgoing>, mut stdin: ChildStdin) {
    while let Some(first) = queue.recv().await {
        let (mut lines, mut tickets) = (String::new(), Vec::new());
        for Outgoing { text, ticket } in [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            if ticket.depart() {
                tickets.push((lines.len(), ticket));
                lines.extend([&text, "\n"]);
            }
            if lines.len() >= WRITE_BYTES {
                break;
            }
        }
        let mut rest = lines.as_bytes();
        if stdin.write_all_buf(&mut rest).await.is_err() {
            let written = lines.len() - rest.len();
            tickets.iter().filter(|(start, _)| *start >= written).for_each(|(_, ticket)| ticket.turn_back());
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
        // Checking valid text is many times faster than mending it.
        let text = String::from_utf8(line).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned());
        if !connection.receive(&text).await {
            pace.after(read).await;
        }
    }
}
