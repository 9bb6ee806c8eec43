//! Messages as lines on a child's stdin and stdout.

use std::sync::Arc;

use capmesh_platform::{gather::gather, heavy::LARGE_BYTES};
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
        gather().await;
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
        let Ok(1..) = (&mut stdout).take(LARGE_BYTES as u64).read_until(b'\n', &mut line).await else { return };
        let taken = match line.len() {
            // Its length is not known yet, and may be up to the limit.
            LARGE_BYTES => {
                connection.journal.charged(MAX_MESSAGE_BYTES, read_large(&connection, &mut stdout, line)).await
            }
            _ => Some(take(&connection, line).await),
        };
        match taken {
            Some(Taken::Reply) => {}
            Some(Taken::Other(bytes)) => pace.after(bytes).await,
            None => return,
        }
    }
}

enum Taken {
    Reply,
    Other(usize),
}

/// Reads the rest of a large line. `None` if the connection has ended.
async fn read_large(
    connection: &Arc<Connection>,
    stdout: &mut BufReader<ChildStdout>,
    mut line: Vec<u8>,
) -> Option<Taken> {
    if !line.ends_with(b"\n") {
        stdout.take((MAX_MESSAGE_BYTES + 1 - line.len()) as u64).read_until(b'\n', &mut line).await.ok()?;
    }
    if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
        connection.close(Fault::oversized());
        return None;
    }
    Some(take(connection, line).await)
}

async fn take(connection: &Arc<Connection>, line: Vec<u8>) -> Taken {
    // Checking valid text is many times faster than mending it.
    let text = String::from_utf8(line).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned());
    if connection.receive(&text).await { Taken::Reply } else { Taken::Other(text.len()) }
}
