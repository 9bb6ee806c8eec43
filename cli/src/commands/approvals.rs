//! `capmesh approvals`: list, approve and deny the calls that wait for a person.

use std::process::ExitCode;

use capmesh_platform::{client, patient};
use capmesh_proto::{
    common::v1::Caller,
    registry::v1::{
        Approval, ApprovalState, ApproveCallRequest, CallToolResponse, DenyCallRequest, GetApprovalRequest,
        ListApprovalsRequest, approval_service_client::ApprovalServiceClient,
    },
};

use super::call;
use crate::{
    client::{Actions, pages},
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the pending calls with their arguments, newest first
    List {
        /// Only this tenant's
        #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
        tenant: Option<String>,
        /// Only this subject's
        #[arg(long, value_name = "SUBJECT")]
        subject: Option<String>,
        /// Also those that are decided or have expired
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show one call
    Show {
        /// The call's id
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Run a pending call, and print its result. The exit status is as for `capmesh call`
    Approve(Decision),
    /// Refuse a pending call
    Deny(Decision),
}

#[derive(clap::Args)]
#[command(after_help = "The key that made the call cannot decide it. Give another one in CAPMESH_KEY.")]
pub struct Decision {
    /// The call's id
    id: String,
    /// The tenant's own id for the person who decides; a backend key must give it
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// Why. Whoever made the call reads the note of a denial
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Actions { action, via: connection }: Actions<Action>) -> anyhow::Result<ExitCode> {
    let mut approvals = client!(ApprovalServiceClient, connection.registry()?);
    let person = |user: Option<String>| user.map(|user_id| Caller { kind: "user".into(), user_id });
    match action {
        Action::List { tenant, subject, all, format } => {
            let (tenant, subject) = (tenant.unwrap_or_default(), subject.unwrap_or_default());
            let filter = ListApprovalsRequest { tenant, subject, all, ..Default::default() };
            let request = |page_token| ListApprovalsRequest { page_token, ..filter.clone() };
            let fetch = async |token| approvals.list_approvals(request(token)).await;
            let list = pages(usize::MAX, fetch, |page| (&mut page.approvals, &mut page.next_page_token)).await?;
            format.print(list, |list| table(list.approvals))?;
        }
        Action::Show { id, format } => {
            let shown = approvals.get_approval(GetApprovalRequest { call_id: id }).await?.into_inner();
            format.print(shown, |shown| table(shown.approval))?;
        }
        Action::Approve(Decision { id, user, note, format }) => {
            let (decider, note) = (person(user), note.unwrap_or_default());
            let request = patient(ApproveCallRequest { call_id: id.clone(), decider, note }, call::LONGEST_CALL);
            let approved = approvals.approve_call(request).await?.into_inner();
            if approved.approval.as_ref().is_some_and(|approval| approval.state() == ApprovalState::Running) {
                format.print(approved, |_| output::line(format!("approved {id}, which runs in the background")))?;
                return Ok(ExitCode::SUCCESS);
            }
            let outcome = approved.approval.as_ref().map(Approval::outcome).unwrap_or_default();
            let shown = CallToolResponse { call_id: id, outcome: outcome.into(), ..Default::default() };
            format.print(approved, |ran| call::print(CallToolResponse { result_json: ran.result_json, ..shown }))?;
            return Ok(call::exit_code(outcome));
        }
        Action::Deny(Decision { id, user, note, format }) => {
            let request =
                DenyCallRequest { call_id: id.clone(), decider: person(user), note: note.unwrap_or_default() };
            let denied = approvals.deny_call(request).await?.into_inner();
            format.print(denied, |_| output::line(format!("denied {id}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn table(approvals: impl IntoIterator<Item = Approval>) -> std::io::Result<()> {
    let row = |approval: Approval| {
        let state = match approval.state() {
            ApprovalState::Done => output::word(approval.outcome().as_str_name(), "OUTCOME_"),
            state => output::word(state.as_str_name(), "APPROVAL_STATE_"),
        };
        let who = if approval.owner { "owner".into() } else { approval.subject };
        let tool = format!("{}/{}", approval.capability_id, approval.tool);
        let given = format!("{} {}", approval.arguments_json, approval.input_responses_json);
        [approval.call_id, approval.tenant, who, tool, state, output::time(approval.expires_at), given]
    };
    output::table(["ID", "TENANT", "SUBJECT", "TOOL", "STATE", "EXPIRES", "ARGUMENTS"], approvals.into_iter().map(row))
}
