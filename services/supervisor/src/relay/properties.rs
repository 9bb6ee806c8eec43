//! What holds however a child's bytes arrive. Each case follows from its seed, which a failure names.

use fastrand::Rng;

use super::*;

#[tokio::test]
async fn lines_and_their_offsets_do_not_depend_on_how_the_bytes_arrive() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = Vec::new();
        for _ in 0..rng.u8(..12) {
            let length = rng.choice([0, 1, 40, READ_BYTES - 1, READ_BYTES, 2 * READ_BYTES + 1]).unwrap();
            bytes.extend(std::iter::repeat_n(rng.u8(..), length));
            bytes.extend(rng.choice([&b"\n"[..], b"\n", b"\r\n", b""]).unwrap());
            // A run of line breaks would only make the case slow.
            bytes.dedup_by(|next, last| *next == b'\n' && *last == b'\n' && length > 40);
        }
        println!("seed {seed}");
        check_arrival(&bytes, &mut rng).await;
    }
}

#[test]
fn fuzz_host_op_lines() {
    let seeds: &[&[u8]] = &[b"{\"op\":\"a\"}\n\r\n\n{\"op\":\"b\"}\n", b"\xff\0\nno end"];
    capmesh_fuzz::Target { seeds, words: &["\n", "\r\n", "é"], cases: 500 }.run(|input| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(check_arrival(input, &mut Rng::with_seed(input.len() as u64)));
        input.ends_with(b"\n")
    });
}

/// Sends the bytes in pieces of any size.
async fn check_arrival(bytes: &[u8], rng: &mut Rng) {
    let (mut child, host) = UnixStream::pair().unwrap();
    let (reader, _writer) = host.into_split();
    let connection = Connection { reader, offsets: Mutex::default() };
    let buffer = Arc::new(Semaphore::new(BUFFER_BYTES));
    let write = async {
        let mut rest = bytes;
        while !rest.is_empty() {
            let most = rng.choice([1, 100, 3 * READ_BYTES]).unwrap();
            let piece;
            (piece, rest) = rest.split_at(rng.usize(1..=most.min(rest.len())));
            child.write_all(piece).await.unwrap();
            tokio::task::yield_now().await;
        }
        child.shutdown().await.unwrap();
    };
    let read = async {
        let mut lines = Lines { connection: &connection, pending: Vec::new(), start: 0, budget: None };
        let mut offset = 0;
        for expected in bytes.split_inclusive(|byte| *byte == b'\n') {
            assert!(lines.next(&buffer).await.unwrap() == Some((offset, expected.to_vec())));
            offset += expected.len();
        }
        assert_eq!(lines.next(&buffer).await.unwrap(), None);
    };
    tokio::join!(write, read);
    assert_eq!(buffer.available_permits(), BUFFER_BYTES, "the buffer is not given back");
}
