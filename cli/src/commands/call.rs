//! `capmesh call`: one tool call, through the same pipeline as an agent's.

use std::{io, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use capmesh_platform::{Link, patient, time::wire_duration};
use capmesh_proto::registry::v1::{
    CallToolResponse, CloseSessionRequest, OpenSessionRequest, Outcome, StreamToolCallRequest, ToolProgress,
    session_service_client::SessionServiceClient, stream_tool_call_response::Event,
};
use serde_json::{Value, value::RawValue};

use super::{audience::AudienceQuery, tools::allowance};
use crate::output;

/// The most that the mesh lets a request take. The tool's own timeout usually comes long before.
pub const LONGEST_CALL: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 succeeded, 1 refused or no result, 2 bad usage, 3 failed, 4 conflict, \
                        5 unknown, 6 input required, 7 pending approval.")]
pub struct Args {
    /// The tool's exposed or declared name
    tool: String,
    /// A JSON object, or - to read it from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Run the tool at most once for this key; a repeat gets the first result
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// The turn that a success is a receipt for
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// The conversation, and so the workspace, to call in [default: a new one]
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    conversation: Option<String>,
    #[command(flatten)]
    query: AudienceQuery,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let arguments_json = match args.arguments.as_str() {
        "-" => io::read_to_string(io::stdin()).context("cannot read the arguments from stdin")?,
        _ => args.arguments,
    };
    let AudienceQuery { format, audience, connection } = args.query;
    let mut sessions = connection.sessions()?;
    let session_id = match &audience.session {
        Some(id) => id.clone(),
        None => {
            let request = OpenSessionRequest {
                tenant: audience.tenant.unwrap_or_default(),
                subject: audience.subject.unwrap_or_default(),
                roles: audience.roles,
                owner: audience.owner,
                conversation_id: args.conversation.unwrap_or_default(),
                ttl: wire_duration(LONGEST_CALL),
                ..Default::default()
            };
            sessions.open_session(request).await?.into_inner().session_id
        }
    };
    let request = StreamToolCallRequest {
        session_id: session_id.clone(),
        tool: args.tool,
        arguments_json,
        turn_id: args.turn.unwrap_or_default(),
        idempotency_key: args.idempotency_key.unwrap_or_default(),
        ..Default::default()
    };
    let response = call(&mut sessions, request).await;
    if audience.session.is_none() {
        // It expires by itself, and a failure here must not hide the call's result.
        let _ = sessions.close_session(CloseSessionRequest { session_id }).await;
    }
    let response = response?;
    let outcome = response.outcome();
    format.print(response, print).map(|()| exit_code(outcome))
}

pub fn exit_code(outcome: Outcome) -> ExitCode {
    ExitCode::from(match outcome {
        Outcome::Succeeded => 0,
        Outcome::Failed => 3,
        Outcome::Conflict => 4,
        Outcome::Unknown | Outcome::Unspecified => 5,
        Outcome::InputRequired => 6,
        Outcome::Pending | Outcome::Running => 7,
    })
}

pub async fn call(
    sessions: &mut SessionServiceClient<Link>,
    call: StreamToolCallRequest,
) -> anyhow::Result<CallToolResponse> {
    let mut events = sessions.stream_tool_call(patient(call, LONGEST_CALL)).await?.into_inner();
    while let Some(message) = events.message().await? {
        match message.event {
            Some(Event::Progress(ToolProgress { progress, total, message })) => {
                let total = total.map(|total| format!("/{total}")).unwrap_or_default();
                output::note(format!("[{progress}{total}] {message}").trim_end());
            }
            Some(Event::Result(response)) => return Ok(response),
            None => {}
        }
    }
    bail!("the call ended without a result")
}

/// The structured content stays raw text, so that no number is rounded.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct McpResult<'a> {
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    content: Option<Vec<Value>>,
}

/// The tool's answer goes to stdout, and what the mesh has to say about it to stderr.
pub fn print(response: CallToolResponse) -> io::Result<()> {
    match serde_json::from_str(&response.result_json) {
        Ok(McpResult { structured_content: Some(content), .. }) => output::line(content)?,
        Ok(McpResult { content: Some(blocks), .. }) => {
            for block in blocks {
                output::line(block["text"].as_str().map_or_else(|| block.to_string(), str::to_owned))?;
            }
        }
        _ if response.result_json.is_empty() => {}
        _ => output::line(&response.result_json)?,
    }
    let mut remarks = vec![output::word(response.outcome().as_str_name(), "OUTCOME_")];
    remarks.extend(Some(response.code.clone()).filter(|code| !code.is_empty()));
    remarks.extend(response.replayed.then(|| "replayed".to_owned()));
    let quotas = response.capability.iter().flat_map(|capability| &capability.quotas);
    remarks.extend(quotas.map(|quota| format!("{}: {}", quota.name, allowance(quota))));
    output::note(format!("call {}: {}", response.call_id, remarks.join(", ")));
    Ok(())
}
