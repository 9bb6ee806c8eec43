//! What commands print: lines, tables, JSON and errors.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    sync::LazyLock,
    time::SystemTime,
};

use anyhow::Context;
use capmesh_platform::error::{reason_name, reason_of};
use prost::Message;
use prost_reflect::{DescriptorError, DescriptorPool, DynamicMessage, SerializeOptions};
use prost_types::Timestamp;
use tonic::Status;

#[derive(clap::Args)]
pub struct Format {
    /// Print the response as JSON, with the field names of the protos
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a response as JSON if that was asked for, and otherwise with `plain`.
    pub fn print<M: Message>(&self, response: M, plain: impl FnOnce(M) -> io::Result<()>) -> anyhow::Result<()> {
        if self.json { json(&response) } else { Ok(plain(response)?) }
    }
}

/// Prints a line. Much of the text comes from children and tenants, so it cannot carry terminal escapes.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

/// As [`line`], on stderr.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Prints rows in aligned columns, one line each.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    columns([header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from))
}

/// As [`table`], for rows of one length of which the first is the header.
pub fn columns(rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.iter().map(|cell| cell.replace(['\n', '\t'], " ")))));
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    rows.iter().try_for_each(|row| {
        let pad = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()));
        line(row.iter().zip(widths.iter().copied()).map(pad).collect::<String>().trim_end())
    })
}

/// Prints a generated message as JSON.
pub fn json<M: Message>(message: &M) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{:#}", to_json(message)?)?)
}

/// As [`json`], on one line, for the messages of a stream.
pub fn json_line<M: Message>(message: &M) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", to_json(message)?)?)
}

fn to_json<M: Message>(message: &M) -> anyhow::Result<serde_json::Value> {
    static POOL: LazyLock<Result<DescriptorPool, DescriptorError>> =
        LazyLock::new(|| DescriptorPool::decode(capmesh_proto::DESCRIPTORS));
    // `capmesh_proto::generated::capmesh::registry::v1::Key` is `capmesh.registry.v1.Key`.
    let path = std::any::type_name::<M>().replace("::", ".");
    let pool = POOL.as_ref()?;
    let descriptor = pool.all_messages().find(|each| path.ends_with(&format!(".{}", each.full_name())));
    let mut dynamic = DynamicMessage::new(descriptor.with_context(|| format!("{path} has no descriptor"))?);
    dynamic.transcode_from(message)?;
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// RFC 3339 to the second, or nothing.
pub fn time(timestamp: Option<Timestamp>) -> String {
    let time = timestamp.and_then(|timestamp| SystemTime::try_from(timestamp).ok());
    time.map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default()
}

/// An enum value's name as a word: `OUTCOME_INPUT_REQUIRED` is "input required".
pub fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase().replace('_', " ")
}

/// Prints an error with its causes; a refusal shows its reason.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // The reader, such as `head`, has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::FAILURE;
    }
    let mut causes: Vec<String> = Vec::new();
    for cause in error.chain() {
        let text = cause.downcast_ref().map_or_else(|| cause.to_string(), refusal);
        // Some libraries' errors quote their own source.
        if !causes.last().is_some_and(|last| last.ends_with(&text)) {
            causes.push(text);
        }
    }
    match causes.join(": ") {
        text if crate::logging::is_json() => tracing::error!("{text}"),
        text => note(format!("error: {text}")),
    }
    ExitCode::FAILURE
}

fn refusal(status: &Status) -> String {
    match reason_of(status) {
        Some(reason) => format!("{}: {}", reason_name(reason), status.message()),
        None => format!("{:?}: {}", status.code(), status.message()),
    }
}

fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
