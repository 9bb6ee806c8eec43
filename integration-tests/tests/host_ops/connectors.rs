//! Connectors: setting them, and what sandboxed children do with them.

mod calendar;
mod inference;
mod mail;
mod records;
pub mod relay;

use capmesh_proto::{common::v1::Visitor, registry::v1::OpenSessionRequest};
use relay::*;

use crate::{harness::*, peers::*};

in_both_shapes!(connectors_are_tested_stored_sealed_and_removed, a_server_in_standmeets_style_books_and_sends_mail);

async fn listed(mesh: &Mesh, tenant: &str) -> Vec<Value> {
    let listing = mesh.cli(&["connectors", "list", "--tenant", tenant, "--json"]).await.json();
    listing["connectors"].as_array().unwrap().clone()
}

async fn connectors_are_tested_stored_sealed_and_removed(shape: Shape) {
    let mesh = relay::mesh(shape).start().await;
    let (mut radicale, mailpit, model) = (Radicale::start().await, Mailpit::start().await, Model::start("hi").await);
    let all = json!({"calendar": radicale.connector(), "mail": mailpit.connector(), "inference": model.connector()});
    let file = tenant_file("acme", all);
    assert!(mesh.try_apply(&file, &["--dry-run"]).await.success().contains("connector calendar"));
    assert!(mesh.cli(&["connectors", "list", "--tenant", "acme"]).await.failure().contains("NOT_FOUND"));

    mesh.apply(&file).await;
    let connectors = listed(&mesh, "acme").await;
    let summary: Vec<_> =
        connectors.iter().map(|each| json!([each["name"], each["kind"], each["operations"]])).collect();
    let expected = json!([
        ["calendar", "caldav", ["events.insert", "events.delete"]],
        ["inference", "openai", ["generate"]],
        ["mail", "smtp", ["send"]],
    ]);
    assert_eq!(json!(summary), expected);

    radicale.stop();
    assert_eq!(mesh.try_apply(&file, &[]).await.success(), "acme: no changes\n");
    let tested = mesh.cli(&["connectors", "test", "calendar", "--tenant", "acme"]).await;
    assert!(tested.code == Some(1) && tested.stdout.contains("Connection refused"), "{tested:?}");
    radicale.resume().await;
    assert!(mesh.cli(&["connectors", "test", "calendar", "--tenant", "acme"]).await.success().contains("passed"));

    let audit = mesh.cli(&["audit", "--tenant", "acme", "--json"]).await.success();
    assert_eq!(audit.matches("connectors.set").count(), 1);
    let rows = "SELECT string_agg(c::text || encode(sealed, 'escape'), '') FROM capmesh_providers.connectors AS c";
    let rows: String = sqlx::query_scalar(rows).fetch_one(&mesh.database().await).await.unwrap();
    assert!(rows.contains("/owner/work/"));
    for text in [json!(connectors).to_string(), audit, rows, mesh.logs()] {
        assert!(!text.contains(PASSWORD), "{text}");
    }

    let (ours, theirs) = (visitor(&mesh, "acme").await, connect(&mesh, "globex", json!({})).await);
    assert_eq!(verb(&ours, "smtp", "connected", json!({})).await, json!({"connected": true}));
    assert_eq!(verb(&theirs, "smtp", "connected", json!({})).await, json!({"connected": false}));
    assert_eq!(verb(&theirs, "mail", "send", json!({"to": VISITOR})).await["code"], "not_configured");

    mesh.cli(&["connectors", "delete", "mail", "--tenant", "acme"]).await.success();
    assert_eq!(verb(&ours, "mail", "send", json!({"to": VISITOR})).await["code"], "not_configured");
    mesh.try_apply("tenant: acme", &["--prune"]).await.success();
    assert_eq!(listed(&mesh, "acme").await.len(), 2);
    mesh.try_apply(&tenant_file("acme", json!({"calendar": {"kind": "builtin"}})), &["--prune"]).await.success();
    assert_eq!(listed(&mesh, "acme").await.iter().map(|each| &each["kind"]).collect::<Vec<_>>(), ["builtin"]);
}

#[tokio::test]
async fn a_file_with_a_bad_connector_or_a_bad_role_applies_nothing() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let (radicale, mailpit, model) = (Radicale::start().await, Mailpit::start().await, Model::start("hi").await);
    mesh.apply("tenant: acme").await;
    let wrong = json!({"password": "wrong-4712"});
    let cases = [
        ("calendar", with(radicale.connector(), wrong.clone()), "password was refused"),
        ("mail", with(mailpit.connector(), wrong), "cannot sign in"),
        ("inference", with(model.connector(), json!({"api_key": "wrong-4712"})), "401 Unauthorized"),
        ("mail", with(mailpit.connector(), json!({"prot": 25})), "connectors.mail.prot: unknown field"),
        ("calender", json!({"kind": "builtin"}), "no such connector"),
    ];
    for (name, settings, cause) in cases {
        let (other, good) =
            if name == "inference" { ("mail", mailpit.connector()) } else { ("inference", model.connector()) };
        let file =
            format!("tenant: acme\nowner: {{email: {OWNER}}}\nconnectors:\n  {other}: {good}\n  {name}: {settings}\n");
        let error = mesh.try_apply(&file, &[]).await.failure();
        assert!(error.contains(".yaml:5: error") && error.contains(cause) && !error.contains("4712"), "{error}");
    }
    let bad_role =
        tenant_file("acme", json!({"calendar": {"kind": "builtin"}})) + "subjects: {'code:a': {role: nobody}}";
    mesh.try_apply(&bad_role, &[]).await.failure();
    assert_eq!(listed(&mesh, "acme").await, [] as [Value; 0]);
    let owner_only = mesh.try_apply(&format!("{{tenant: acme, owner: {{email: {OWNER}}}}}"), &["--dry-run"]).await;
    assert!(owner_only.success().contains("1 to change"));
    let shared = mesh.try_apply("{tenant: '*', connectors: {calendar: {kind: builtin}}}", &[]).await;
    assert!(shared.failure().contains("belong to one tenant"));
}

#[tokio::test]
async fn every_connection_passes_the_guard_not_only_the_first() {
    let mut mesh = relay::mesh(Shape::Up).start().await;
    let (radicale, mailpit, model) = (Radicale::start().await, Mailpit::start().await, Model::start("hi").await);
    let all = json!({"calendar": radicale.connector(), "mail": mailpit.connector(), "inference": model.connector()});
    let session = connect(&mesh, "acme", all.clone()).await;
    let requests = [
        invocation("calendar", "insert_event", json!({"start": "2030-01-07T10:00:00Z", "end": "2030-01-07T11:00:00Z"})),
        invocation("mail", "send", json!({"to": VISITOR})),
        json!({"op": "inference.generate", "messages": [{"role": "user", "content": "Hello"}]}),
    ];
    for request in &requests {
        assert_eq!(op(&session, request.clone()).await["code"], Value::Null, "{request}");
    }

    mesh.set_env(ALLOW_PRIVATE, "127.0.0.2");
    mesh.restart().await;
    let session = visitor(&mesh, "acme").await;
    for request in requests {
        assert_eq!(op(&session, request).await["code"], "not_configured");
    }
    assert_eq!(mesh.logs().matches("is a loopback address").count(), 3);
    assert_eq!((radicale.events().await.len(), mailpit.mails().await.len(), model.requests().len()), (1, 1, 1));
    let error = mesh.try_apply(&tenant_file("globex", all), &[]).await.failure();
    assert_eq!(error.matches("--allow-private").count(), 3, "{error}");
}

async fn a_server_in_standmeets_style_books_and_sends_mail(shape: Shape) {
    let mesh = Mesh::builder(shape).providers().env(ALLOW_PRIVATE, LOOPBACK).fixture("standmeet-booker").start().await;
    let (radicale, mailpit) = (Radicale::start().await, Mailpit::start().await);
    let access = "roles: {guest: {capabilities: [visit.book], config: {visit.book: {notify_owner: true}}}}\n\
                  subjects: {'code:a': {role: guest, config: {visit.book: {max_visits: 2}}}}";
    mesh.apply(&(tenant_file("acme", json!({"mail": mailpit.connector()})) + access)).await;
    let visitor = Some(Visitor { name: "Visitor".into(), email: VISITOR.into() });
    let request = OpenSessionRequest { tenant: "acme".into(), subject: "code:a".into(), visitor, ..Default::default() };
    let session = mesh.open(&mesh.admin_key(), request).await.unwrap();
    let visit = |start: &str| json!({"topic": "Tour", "start": format!("2030-01-07T{start}:00+01:00")});
    for calendar in [json!({}), json!({"calendar": radicale.read_only_connector()})] {
        mesh.apply(&tenant_file("acme", calendar)).await;
        assert_eq!(session.refused("visit_book", visit("10:00")).await, Reason::DependencyUnmet);
    }

    mesh.apply(&tenant_file("acme", json!({"calendar": radicale.connector()}))).await;
    let booked = session.ok("visit_book", visit("10:00")).await;
    let events = radicale.events().await;
    let uid = format!("UID:{}", booked["event_id"].as_str().unwrap());
    for line in [&uid, "DTSTART:20300107T090000Z", "DTEND:20300107T093000Z", "SUMMARY:Tour"] {
        assert!(events.len() == 1 && events[0].lines().any(|each| each == line), "{line}: {events:?}");
    }
    let mails: Vec<_> = mailpit.wait_for(2).await.into_iter().map(|mail| (mail.to.join(","), mail.subject)).collect();
    assert_eq!(mails, [(VISITOR.into(), "Booked: Tour".into()), (OWNER.into(), "Visitor booked".into())]);

    assert_eq!(structured(&session.call("visit_book", visit("10:15")).await.unwrap())["conflict"], "all_busy");
    session.ok("visit_book", visit("10:30")).await;
    assert_eq!(session.refused("visit_book", visit("12:00")).await, Reason::QuotaExhausted);
    assert_eq!(radicale.events().await.len(), 2);
}
