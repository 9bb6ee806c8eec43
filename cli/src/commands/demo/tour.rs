//! The tour. It uses the public API alone, and checks each answer before it goes on.

use anyhow::{Context, bail, ensure};
use capmesh_platform::{
    Link, client,
    error::{reason_name, reason_of},
};
use capmesh_proto::{
    common::v1::{CorpusScope, Visitor},
    providers::v1::{
        NoteSource, PutNotesRequest, SetConnectorsRequest, connector_service_client::ConnectorServiceClient,
        corpus_service_client::CorpusServiceClient,
    },
    registry::v1::{
        ApplyRequest, CallToolRequest, CallToolResponse, GetSessionRequest, JudgeTurnRequest, Names,
        OpenSessionRequest, Outcome, Owner, RoleSpec, SubjectSpec, Verdict, access_service_client::AccessServiceClient,
        session_service_client::SessionServiceClient,
    },
};
use chrono::{DateTime, TimeDelta, Utc};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tonic::Status;

use crate::output::line;

const TENANT: &str = "acme";
const GUEST: &str = "code:spring";
const ALLOWANCE: usize = 2;
const RACERS: usize = 8;
const CLAIM: &str = "Done, I've booked it for you.";
const NOTES: [(&str, &str); 3] = [
    ("public/refunds", "# Refunds\n\nWe refund any order within 30 days. See [[shipping]] for returns."),
    ("public/shipping", "# Shipping\n\nParcels leave within two working days. A refund covers the return postage."),
    ("private/margins", "# Margins\n\nEach refund costs us 4 euros."),
];

pub async fn take(mesh: Link) -> anyhow::Result<()> {
    set_up(&mesh).await.context("cannot set up the tenant")?;
    let guest = Session::open(&mesh, GUEST).await?;
    let [first, contested, second, third] = list_slots(&guest).await?;

    line("\n2. Book one")?;
    book(&guest, &first, "first").await?;
    race(&mesh, &contested).await?;
    run_out(&guest, &second, &third).await?;
    claim(&guest).await?;
    search(&guest).await
}

async fn set_up(mesh: &Link) -> anyhow::Result<()> {
    let names = |name: &str| Some(Names { names: vec![name.into()] });
    let scope = CorpusScope { granted: vec!["wiki://public/**".into()], ..Default::default() };
    let role = RoleSpec { capabilities: names("calendar.book"), corpus_scope: Some(scope), ..Default::default() };
    let config_json = [("calendar.book".into(), json!({"max_bookings": ALLOWANCE}).to_string())].into();
    let tenant = ApplyRequest {
        tenant: TENANT.into(),
        owner: Some(Owner { timezone: Some("Europe/Berlin".into()), ..Default::default() }),
        roles: [("guest".into(), role)].into(),
        subjects: [(GUEST.into(), SubjectSpec { config_json, ..Default::default() })].into(),
        ..Default::default()
    };
    client!(AccessServiceClient, mesh).apply(tenant).await?;

    let connectors_json = json!({"calendar": {"kind": "builtin"}}).to_string();
    let connectors = SetConnectorsRequest { tenant: TENANT.into(), connectors_json, ..Default::default() };
    client!(ConnectorServiceClient, mesh).set_connectors(connectors).await?;

    let notes = NOTES.map(|(path, text)| NoteSource { path: path.into(), markdown: text.into(), ..Default::default() });
    let notes = PutNotesRequest { tenant: TENANT.into(), notes: notes.into() };
    let stored = client!(CorpusServiceClient, mesh).put_notes(notes).await?.into_inner();
    ensure!(stored.problems.is_empty(), "notes were refused: {:?}", stored.problems);
    Ok(())
}

/// Gives four starts that are far enough apart to be booked together.
async fn list_slots(guest: &Session) -> anyhow::Result<[String; 4]> {
    line(format!("1. List free times, as {GUEST}"))?;
    // A day beyond the default notice, so that no slot becomes too soon while the tour runs.
    let (from, until) = (Utc::now() + TimeDelta::days(3), Utc::now() + TimeDelta::days(14));
    let period = json!({"from_rfc3339": from, "until_rfc3339": until, "duration_min": 30, "step_min": 120});
    let listed = succeeded(&guest.call("calendar_list_slots", period, "list").await?)?;
    let starts = texts(&listed["slots"], "start");
    let first: [String; 4] = starts.first_chunk().context("there are fewer than four free slots")?.clone();
    let shown = first.iter().map(|start| when(start)).collect::<anyhow::Result<Vec<_>>>()?.join(", ");
    let zone = listed["timezone"].as_str().unwrap_or_default();
    line(format!("   {} slots, in {zone} time: {shown}, ...", starts.len()))?;
    Ok(first)
}

async fn book(session: &Session, start: &str, turn: &str) -> anyhow::Result<()> {
    let answer = session.book(start, turn).await?;
    let booked = when(succeeded(&answer)?["start"].as_str().unwrap_or_default())?;
    let left = answer.capability.and_then(|state| state.quota_remaining).context("the allowance is not counted")?;
    Ok(line(format!("   booked {booked}; bookings left: {left}"))?)
}

async fn race(mesh: &Link, start: &str) -> anyhow::Result<()> {
    line(format!("\n3. {RACERS} visitors ask for {} at once", when(start)?))?;
    let subjects: Vec<_> = (1..=RACERS).map(|number| format!("user:{number}")).collect();
    let racers = try_join_all(subjects.iter().map(|subject| Session::open(mesh, subject))).await?;
    let answers = try_join_all(racers.iter().map(|racer| racer.book(start, "race"))).await?;
    for (subject, answer) in subjects.iter().zip(&answers) {
        line(format!("   {subject}  {} {}", answer.outcome().as_str_name(), answer.code).trim_end())?;
    }
    let count = |outcome| answers.iter().filter(|answer| answer.outcome() == outcome).count();
    ensure!((count(Outcome::Succeeded), count(Outcome::Conflict)) == (1, RACERS - 1), "exactly one should have won");
    Ok(())
}

async fn run_out(guest: &Session, last: &str, beyond: &str) -> anyhow::Result<()> {
    line(format!("\n4. Use up the allowance of {GUEST}"))?;
    book(guest, last, "second").await?;
    let Err(refusal) = guest.book(beyond, "third").await else { bail!("a call beyond the allowance ran") };
    let reason = reason_of(&refusal).map(reason_name).unwrap_or_default();
    ensure!(reason == "QUOTA_EXHAUSTED", refusal);
    line(format!("   asked for {}: {reason}", when(beyond)?))?;

    let request = GetSessionRequest { session_id: guest.id.clone() };
    let hidden = guest.client.clone().get_session(request).await?.into_inner().hidden_tools;
    let hidden = hidden.iter().find(|tool| tool.name == "calendar_book").context("the spent tool is still listed")?;
    Ok(line(format!("   the model no longer sees {}: {}", hidden.name, hidden.detail))?)
}

async fn claim(guest: &Session) -> anyhow::Result<()> {
    line(format!("\n5. The model answers \"{CLAIM}\""))?;
    for (turn, story, expected) in [("second", "booked", Verdict::Ok), ("third", "was refused", Verdict::ClaimUnbacked)]
    {
        let request = JudgeTurnRequest { session_id: guest.id.clone(), turn_id: turn.into(), answer: CLAIM.into() };
        let judged = guest.client.clone().judge_turn(request).await?.into_inner();
        line(format!("   in the turn that {story}: {}", judged.verdict().as_str_name()))?;
        ensure!(judged.verdict() == expected, "the verdict should have been {}", expected.as_str_name());
        judged.violations.iter().try_for_each(|violation| line(format!("   {}", violation.correction)))?;
    }
    Ok(())
}

async fn search(guest: &Session) -> anyhow::Result<()> {
    line("\n6. Search the notes for \"refund\", with a role that may read only public/")?;
    let hits = &succeeded(&guest.call("corpus_search", json!({"query": "refund"}), "search").await?)?["hits"];
    let mut paths = texts(hits, "path");
    paths.iter().zip(texts(hits, "summary")).try_for_each(|(path, summary)| line(format!("   {path}: {summary}")))?;
    paths.sort();
    let [(refunds, _), (shipping, _), (private, _)] = NOTES;
    ensure!(paths == [refunds, shipping], "the hits should have been the public notes");

    let read = guest.call("corpus_read", json!({"path": private}), "search").await?;
    ensure!(read.code == "not_found", "a note out of scope gave {}", read.result_json);
    Ok(line(format!("   {private} has the word too; reading it gives {}", read.code))?)
}

struct Session {
    client: SessionServiceClient<Link>,
    id: String,
}

impl Session {
    async fn open(mesh: &Link, subject: &str) -> Result<Self, Status> {
        let request = OpenSessionRequest {
            tenant: TENANT.into(),
            subject: subject.into(),
            roles: vec!["guest".into()],
            visitor: Some(Visitor { email: "visitor@example.com".into(), ..Default::default() }),
            ..Default::default()
        };
        let mut client = client!(SessionServiceClient, mesh);
        let id = client.open_session(request).await?.into_inner().session_id;
        Ok(Self { client, id })
    }

    async fn call(&self, tool: &str, arguments: Value, turn: &str) -> Result<CallToolResponse, Status> {
        let request = CallToolRequest {
            session_id: self.id.clone(),
            tool: tool.into(),
            arguments_json: arguments.to_string(),
            turn_id: turn.into(),
            ..Default::default()
        };
        Ok(self.client.clone().call_tool(request).await?.into_inner())
    }

    async fn book(&self, start: &str, turn: &str) -> Result<CallToolResponse, Status> {
        self.call(
            "calendar_book",
            json!({"topic": "Introduction", "duration_min": 30, "preferred_times": [start]}),
            turn,
        )
        .await
    }
}

/// The structured content of a call that must have worked.
fn succeeded(answer: &CallToolResponse) -> anyhow::Result<Value> {
    ensure!(answer.outcome() == Outcome::Succeeded, "a tool answered {}", answer.result_json);
    Ok(serde_json::from_str::<Value>(&answer.result_json)?["structuredContent"].take())
}

fn texts(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array().into_iter().flatten().map(|row| row[field].as_str().unwrap_or_default().to_owned()).collect()
}

fn when(time: &str) -> anyhow::Result<String> {
    Ok(DateTime::parse_from_rfc3339(time)?.format("%a %-d %b %H:%M").to_string())
}
