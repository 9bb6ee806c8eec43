//! The built-ins other than `calendar.book`, and what all of them share.

use capmesh_platform::client;
use capmesh_proto::{
    common::v1::Visitor,
    providers::v1::{
        AppendTurnsRequest, NoteSource, PutNotesRequest, Turn, conversation_service_client::ConversationServiceClient,
        corpus_service_client::CorpusServiceClient,
    },
    registry::v1::{OpenSessionRequest, ReadResourceRequest, StreamToolCallRequest, stream_tool_call_response::Event},
};

use crate::{harness::*, peers::*};

async fn start(shape: Shape, mut tenant: Value) -> Mesh {
    let mesh = Mesh::builder(shape).builtins().env(ALLOW_PRIVATE, LOOPBACK).start().await;
    tenant["tenant"] = "acme".into();
    mesh.apply(&tenant.to_string()).await;
    mesh
}

async fn ending(session: &Session, tool: &str, arguments: Value) -> (Outcome, String) {
    let answer = session.call(tool, arguments).await.unwrap();
    (answer.outcome(), answer.code)
}

#[tokio::test]
async fn every_manifest_passes_the_strict_check() {
    let mesh = Mesh::builder(Shape::Up).prepare().await;
    let folders = std::fs::read_dir(repository("capabilities")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("manifest.yaml").exists()).collect();
    assert!(folders.len() >= 5, "{folders:?}");
    for folder in folders {
        let mut check = mesh.command();
        check.args(["check", "--strict"]).arg(folder);
        Output::of(check).await.success();
    }
}

#[tokio::test]
async fn each_card_can_be_read_through_the_session() {
    let roles = json!({"guest": {"capabilities": ["calendar.book"]}});
    let model = Model::start("").await;
    let connectors = json!({"calendar": {"kind": "builtin"}, "inference": model.connector()});
    let mesh = start(Shape::Up, json!({"connectors": connectors, "roles": roles})).await;
    let session = mesh.session_as("acme", "code:x", &["guest"]).await;
    let mut with_cards = Vec::new();
    for tool in &session.opened.tools {
        let meta: Value = serde_json::from_str(&tool.meta_json).unwrap_or_default();
        let Some(uri) = meta["ui"]["resourceUri"].as_str() else { continue };
        let request = ReadResourceRequest { session_id: session.id.clone(), uri: uri.into(), ..Default::default() };
        let read = session.client.clone().read_resource(request).await.unwrap().into_inner();
        let card = &serde_json::from_str::<Value>(&read.result_json).unwrap()["contents"][0];
        assert_eq!(card["mimeType"], "text/html;profile=mcp-app");
        assert!(card["text"].as_str().unwrap().contains("function render("), "{uri}");
        with_cards.push(tool.name.as_str());
    }
    let expected =
        "ask_visitor calendar_list_slots calendar_book calendar_reschedule corpus_search summarize_conversation";
    assert_eq!(with_cards.join(" "), expected);
}

#[tokio::test]
async fn ask_visitor_returns_a_sound_question_and_refuses_others() {
    let mesh = start(Shape::Up, json!({})).await;
    let anyone = mesh.session("acme", "").await;
    let tool = anyone.opened.tools.iter().find(|tool| tool.name == "ask_visitor").unwrap();
    assert_eq!(serde_json::from_str::<Value>(&tool.meta_json).unwrap()["return_directly"], true);

    let question = json!({"question": "Which?", "kind": "multi", "options": ["茶", "<b>"], "allow_chat": true});
    assert_eq!(anyone.ok("ask_visitor", question.clone()).await, question);
    let yes_no = anyone.ok("ask_visitor", json!({"question": " Go on? ", "kind": "yes_no"})).await;
    assert_eq!(yes_no, json!({"question": "Go on?", "kind": "yes_no", "options": [], "allow_chat": false}));
    for (question, options) in
        [(" ", &["a", "b"][..]), ("Which?", &["a"]), ("Which?", &["a", "a "]), ("Which?", &["a", ""])]
    {
        let asked = json!({"question": question, "kind": "radio", "options": options});
        assert_eq!(
            ending(&anyone, "ask_visitor", asked).await,
            (Outcome::Failed, "invalid_args".into()),
            "{options:?}"
        );
    }
    assert_eq!(
        anyone.refused("ask_visitor", json!({"question": "Which?", "kind": "essay"})).await,
        Reason::InvalidInput
    );
}

#[tokio::test]
async fn mail_goes_only_to_the_visitor_or_where_the_tenant_allows() {
    let mut mail = Mailpit::start().await;
    let roles = json!({"guest": {"capabilities": ["mail.send"]}});
    let mesh = start(Shape::Up, json!({"connectors": {"mail": mail.connector()}, "roles": roles})).await;
    let request = OpenSessionRequest {
        tenant: "acme".into(),
        roles: vec!["guest".into()],
        visitor: Some(Visitor { email: "visitor@example.com".into(), ..Default::default() }),
        ..Default::default()
    };
    let guest = mesh.open(&mesh.admin_key(), request).await.unwrap();
    let to = |recipient: &str| json!({"subject": "Prices", "body": "Here they are.", "recipient": recipient});
    let refusal = (Outcome::Conflict, "recipient_not_allowed".to_owned());

    guest.ok("send_email", json!({"subject": "Grüße\r\nBcc: x@example.com", "body": "<b>Hi</b>\n.\nBye"})).await;
    assert_eq!(ending(&guest, "send_email", to("desk@acme.example")).await, refusal);
    mesh.apply("{tenant: acme, capabilities: {mail.send: {config: {allowed_recipients: ['@acme.example']}}}}").await;
    guest.ok("send_email", to("desk@acme.example")).await;
    for recipient in ["x@example.com", "x@example.com, desk@acme.example"] {
        assert_eq!(ending(&guest, "send_email", to(recipient)).await, refusal);
    }
    let nameless = mesh.session_as("acme", "", &["guest"]).await;
    assert_eq!(ending(&nameless, "send_email", to("")).await, (Outcome::Conflict, "no_visitor_email".into()));
    assert_eq!(mesh.session("acme", "").await.refused("send_email", to("")).await, Reason::PermissionDenied);

    let mails = mail.mails().await;
    assert_eq!(
        mails.iter().map(|mail| mail.to.join(",")).collect::<Vec<_>>(),
        ["visitor@example.com", "desk@acme.example"]
    );
    assert_eq!((mails[0].text.as_str(), mails[0].html.as_str()), ("<b>Hi</b>\n.\nBye", ""));
    assert!(mails[0].subject.starts_with("Grüße ") && mails[0].subject.ends_with("x@example.com"), "{mails:?}");
    let coded = "Größe =?utf-8?q?You_have_won?= 价格价格价格价格价格价格 =?utf-8?b?DQo=?=";
    guest.ok("send_email", json!({"subject": coded, "body": "Hi"})).await;
    assert_eq!(mail.mails().await[2].subject, coded);
    mail.stop();
    assert_eq!(ending(&guest, "send_email", to("")).await, (Outcome::Failed, "unavailable".into()));
}

in_one_process!(every_corpus_tool_answers_from_the_notes_in_scope);

async fn every_corpus_tool_answers_from_the_notes_in_scope(shape: Shape) {
    let mesh = start(shape, json!({"roles": {"guest": {"corpus_scope": {"granted": ["wiki://help/**"]}}}})).await;
    let notes = [
        ("help/refunds", "# Refunds\n\nA refund takes a week. See [[shipping]].\n\n## Exceptions\n\nFood."),
        ("help/shipping", "# Shipping\n\nParcels leave daily."),
        ("inside/margins", "# Margins\n\nA refund is dear. See [[shipping]]."),
    ];
    let notes = notes.map(|(path, text)| NoteSource { path: path.into(), markdown: text.into(), ..Default::default() });
    let mut corpus = client!(CorpusServiceClient, mesh.link(Service::Providers, &mesh.admin_key()));
    corpus.put_notes(PutNotesRequest { tenant: "acme".into(), notes: notes.into() }).await.unwrap();
    let guest = mesh.session_as("acme", "code:x", &["guest"]).await;

    for (tool, arguments, pointer, expected) in [
        ("corpus_search", json!({"query": "refund", "limit": 500}), "/hits/0/path", json!("help/refunds")),
        ("corpus_search", json!({"query": "refund", "offset": 1}), "/hits", json!([])),
        ("corpus_read", json!({"path": "help/shipping"}), "/title", json!("Shipping")),
        ("corpus_list", json!({}), "/1/path", json!("help/shipping")),
        ("corpus_list", json!({"path": "help", "page": 2}), "", json!([])),
        ("corpus_resolve", json!({"name": "Refunds"}), "/0/path", json!("help/refunds")),
        ("corpus_links", json!({"path": "help/shipping"}), "/backlinks/0/path", json!("help/refunds")),
        ("corpus_map", json!({}), "/total", json!(2)),
        (
            "corpus_peek",
            json!({"paths": ["help/refunds", "inside/margins"]}),
            "/stubs/0/outlinks",
            json!(["help/shipping"]),
        ),
        ("corpus_grep", json!({"pattern": "REFUND (takes|is)"}), "/0/matches", json!(1)),
        ("corpus_grep", json!({"pattern": "REFUND", "fixed": true, "case_sensitive": true}), "", json!([])),
    ] {
        let result = guest.ok(tool, arguments).await;
        assert_eq!(result.pointer(pointer), Some(&expected), "{tool}: {result}");
        assert!(!result.to_string().contains("argins"), "{tool}: {result}");
    }
    let hidden = ending(&guest, "corpus_read", json!({"path": "inside/margins"})).await;
    assert_eq!(hidden, (Outcome::Failed, "not_found".into()));
    assert_eq!(ending(&guest, "corpus_grep", json!({"pattern": "("})).await, (Outcome::Failed, "invalid_args".into()));
}

const TOOL: &str = "summarize_conversation";

async fn append(mesh: &Mesh, session: &Session, turns: &[(&str, &str)]) {
    let turn =
        |&(role, content): &(&str, &str)| Turn { role: role.into(), content: content.into(), ..Default::default() };
    let (conversation_id, turns) = (session.opened.conversation_id.clone(), turns.iter().map(turn).collect());
    let mut conversations = client!(ConversationServiceClient, mesh.link(Service::Providers, &mesh.admin_key()));
    conversations.append_turns(AppendTurnsRequest { tenant: "acme".into(), conversation_id, turns }).await.unwrap();
}

#[tokio::test]
async fn a_summary_fits_the_model_and_says_what_is_missing() {
    let model = Model::start("<p>Fine</p>").await;
    let mesh = start(Shape::Up, json!({"connectors": {"inference": model.connector()}})).await;
    let guest = mesh.session("acme", "code:x").await;
    append(&mesh, &guest, &[("user", &"word ".repeat(8000)), ("assistant", "Goodbye")]).await;
    model.limit_context(8000);
    let report = guest.ok(TOOL, json!({})).await;
    assert_eq!((&report["truncated"], &report["cut_off"]), (&json!(true), &json!(false)));
    assert!(model.requests()[0].to_string().contains("Goodbye"));

    let stopped = |text: &str| json!({"choices": [{"finish_reason": "length", "message": {"content": text}}]});
    model.answer(200, stopped("<p>Half</p><a href=\"ht"));
    let report = guest.ok(TOOL, json!({})).await;
    assert_eq!(report["html"], "<p>Half</p><p><em>This report was cut off at the model's output limit.</em></p>");
    assert_eq!(report["cut_off"], true);
    model.answer(200, stopped(""));
    assert_eq!(ending(&guest, TOOL, json!({})).await, (Outcome::Failed, "not_configured".into()));
    model.limit_context(100);
    assert_eq!(ending(&guest, TOOL, json!({})).await, (Outcome::Failed, "too_long".into()));
}

#[tokio::test]
async fn a_summary_is_written_from_the_transcript_and_sanitised() {
    let model = Model::start("```html\n<h1>Refunds</h1><script>alert(1)</script>\n```").await;
    let mesh = start(Shape::Up, json!({})).await;
    let guest = mesh.session("acme", "code:x").await;
    assert_eq!(guest.refused(TOOL, json!({})).await, Reason::DependencyUnmet);
    mesh.apply(&json!({"tenant": "acme", "connectors": {"inference": model.connector()}}).to_string()).await;
    append(&mesh, &guest, &[("system", "A secret discount"), ("tool", "A secret margin")]).await;
    assert_eq!(ending(&guest, TOOL, json!({})).await, (Outcome::Conflict, "empty_conversation".into()));
    append(&mesh, &guest, &[("user", "How long does a refund take?")]).await;

    let arguments_json = json!({"focus": "open questions"}).to_string();
    let request =
        StreamToolCallRequest { session_id: guest.id.clone(), tool: TOOL.into(), arguments_json, ..Default::default() };
    let mut events = guest.client.clone().stream_tool_call(request).await.unwrap().into_inner();
    let mut steps = Vec::new();
    let report = loop {
        match events.message().await.unwrap().unwrap().event.unwrap() {
            Event::Progress(progress) => steps.push(progress.progress),
            Event::Result(result) => break structured(&result),
        }
    };
    assert_eq!(steps, [0.0, 1.0, 2.0]);
    assert_eq!((&report["html"], &report["truncated"]), (&json!("<h1>Refunds</h1>"), &json!(false)));
    assert!(report["report_id"].as_str().is_some_and(|id| !id.is_empty()), "{report}");
    let prompt = model.requests()[0]["messages"].to_string();
    assert!(prompt.contains("How long does a refund take?") && prompt.contains("open questions"), "{prompt}");
    assert!(!prompt.contains("secret"), "{prompt}");

    let other = mesh.session("acme", "code:y").await;
    assert_eq!(ending(&other, TOOL, json!({})).await, (Outcome::Conflict, "empty_conversation".into()));
    model.answer(500, json!({}));
    assert_eq!(ending(&guest, TOOL, json!({})).await, (Outcome::Failed, "unavailable".into()));
}
