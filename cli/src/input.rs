//! The files that commands are given.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::Context;

/// Reads a file, or stdin for `-`, and gives its name for messages. One byte past `limit` is read, so that the parser
/// can refuse the file by name.
pub fn read(path: &Path, limit: usize) -> anyhow::Result<(String, Vec<u8>)> {
    let is_stdin = path == "-";
    let name = if is_stdin { "<stdin>".into() } else { path.display().to_string() };
    let read = || {
        let source: Box<dyn Read> = if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}
