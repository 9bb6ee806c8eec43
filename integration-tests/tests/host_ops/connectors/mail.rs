//! Mail, and the outbox.

use std::{collections::BTreeSet, process::Stdio};

use futures::future::join_all;

use super::relay::*;
use crate::{harness::*, peers::*};

in_both_shapes!(the_outbox_outlasts_an_outage_and_a_crash);

fn letter(to: &str, subject: &str) -> Value {
    json!({"to": to, "subject": subject, "body": "Hello"})
}

#[tokio::test]
async fn mail_goes_out_over_each_kind_of_tls_and_only_to_a_trusted_server() {
    let mesh = mesh(Shape::Up).start().await;
    let mut foreign_authority = Mailpit::start().await.connector()["ca_certificate"].clone();
    for tls in ["starttls", "implicit", "none"] {
        let mailpit = Mailpit::with_tls(tls).await;
        let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
        assert_eq!(verb(&session, "mail", "send", letter("a@example.com", tls)).await, json!({"ok": true}));
        let mail = &mailpit.mails().await[0];
        assert_eq!((&*mail.from, &*mail.subject, &*mail.text), ("sales@acme.example", tls, "Hello"));

        let refusals = match tls {
            "none" => vec![
                (json!({"tls": null}), "STARTTLS is not supported"),
                (json!({"username": null, "password": null}), "cannot sign in"),
            ],
            _ => vec![
                (json!({"ca_certificate": foreign_authority}), "invalid peer certificate"),
                (json!({"ca_certificate": null}), "invalid peer certificate"),
                (json!({"host": "localhost"}), "not valid for name"),
            ],
        };
        for (change, cause) in refusals {
            let file = tenant_file("acme", json!({"mail": with(mailpit.connector(), change)}));
            let error = mesh.try_apply(&file, &[]).await.failure();
            assert!(error.contains(cause), "{tls}: {error}");
        }
        foreign_authority = mailpit.connector()["ca_certificate"].clone();
    }
}

#[tokio::test]
async fn the_greeting_names_the_sender_s_domain() {
    let (mesh, mailpit) = (mesh(Shape::Up).start().await, Mailpit::start().await);
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
    verb(&session, "mail", "send", letter(VISITOR, "Hi")).await;
    let received = mailpit.get("message/latest/headers").await["Received"].to_string();
    assert!(received.contains("from acme.example"), "{received}");
}

#[tokio::test]
async fn a_visitors_text_stays_text_in_a_mail() {
    let (mesh, mailpit) = (mesh(Shape::Up).start().await, Mailpit::start().await);
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
    let body = "Grüße\n.\nRCPT TO:<b@example.com>\n.. 你好";
    let subject = "你好\r\nBcc: b@example.com";
    verb(&session, "smtp", "send", json!({"to": VISITOR, "subject": subject, "body": body, "html": "<p>ü</p>"})).await;
    for to in ["a@example.com, b@example.com", "a@example.com\r\nBcc: b@example.com", "A <a@example.com>", ""] {
        assert_eq!(verb(&session, "mail", "send", letter(to, "Hi")).await["code"], "invalid", "{to}");
    }
    let mails = mailpit.mails().await;
    let [mail] = &mails[..] else { panic!("{mails:?}") };
    assert_eq!(mail.to, [VISITOR]);
    assert_eq!((&*mail.subject, &*mail.text, &*mail.html), ("你好  Bcc: b@example.com", body, "<p>ü</p>"));
}

#[tokio::test]
async fn a_capability_that_names_no_connector_writes_only_to_the_visitor_or_the_owner() {
    let (mesh, mailpit) = (mesh(Shape::Up).start().await, Mailpit::start().await);
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector(), "calendar": {"kind": "builtin"}})).await;
    let bare = async |request: Value| session.ok("bare_op", request).await["reply"].take();
    let stranger = "stranger@example.com";
    let claims = json!({"visitor_email": stranger, "restricted": false});
    for background in [false, true] {
        let request = with(invocation("mail", "send", with(letter(stranger, "Hi"), claims.clone())), claims.clone());
        assert_eq!(bare(with(request, json!({"background": background}))).await["code"], "forbidden");
    }
    assert_eq!(bare(invocation("calendar", "delete_event", json!({"event_id": "a"}))).await["code"], "not_declared");
    for to in ["Visitor@example.com", OWNER] {
        assert_eq!(bare(invocation("smtp", "send", letter(to, "Hi"))).await["ok"], true);
    }
    let recipients: Vec<_> = mailpit.mails().await.into_iter().flat_map(|mail| mail.to).collect();
    assert_eq!(recipients, ["Visitor@example.com", OWNER]);
    assert!(outbox(&mesh, "acme").await.is_empty());
}

async fn the_outbox_outlasts_an_outage_and_a_crash(shape: Shape) {
    let (mut mesh, mut mailpit) = (mesh(shape).start().await, Mailpit::start().await);
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
    mailpit.stop();
    assert_eq!(verb(&session, "mail", "send", letter(VISITOR, "Now")).await["code"], "unavailable");
    for to in [VISITOR, "refused@example.org"] {
        assert_eq!(in_background(&session, "mail", "send", letter(to, "Later")).await["ok"], true);
    }
    eventually("the failures show", async || {
        outbox(&mesh, "acme").await.iter().all(|entry| entry["last_error"].as_str().unwrap().contains("refused"))
    })
    .await;

    mesh.kill(Service::Providers).await;
    mailpit.resume().await;
    mesh.start().await;
    let entries = settled_outbox(&mesh, "acme").await;
    assert_eq!((&entries[0]["state"], &entries[0]["last_error"]), (&json!("OUTBOX_STATE_DELIVERED"), &json!("")));
    let failed = mesh.cli(&["connectors", "outbox", "--state", "failed", "--tenant", "acme"]).await.success();
    assert!(
        failed.lines().count() == 2 && failed.contains("refused@example.org") && failed.contains("550"),
        "{failed}"
    );
    assert_eq!(mailpit.mails().await.iter().map(|mail| &mail.subject).collect::<Vec<_>>(), ["Later"]);
}

#[tokio::test]
async fn the_outbox_gives_up_when_its_time_runs_out() {
    let mesh = mesh(Shape::Up).env("CAPMESH_OUTBOX_RETRY_FOR", "2s").start().await;
    let mut mailpit = Mailpit::start().await;
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
    mailpit.stop();
    in_background(&session, "mail", "send", letter(VISITOR, "Never")).await;
    let entry = &settled_outbox(&mesh, "acme").await[0];
    assert_eq!(entry["state"], "OUTBOX_STATE_FAILED");
    assert!(entry["last_error"].as_str().unwrap().contains("Connection refused"), "{entry}");
}

#[tokio::test]
async fn two_replicas_send_each_mail_once() {
    let (mesh, mut mailpit) = (mesh(Shape::Split).start().await, Mailpit::start().await);
    let session = connect(&mesh, "acme", json!({"mail": mailpit.connector()})).await;
    let (port, mut command) = (Port::reserve(), mesh.command());
    for name in ["DATABASE_URL", "MESH_KEY", "PROVIDER_KEY", "ENCRYPTION_KEY", "REGISTRY_ADDRESS", "ALLOW_PRIVATE"] {
        command.env(format!("CAPMESH_{name}"), mesh.var(&format!("CAPMESH_{name}")).unwrap());
    }
    command.args(["serve", "providers", "--listen", &port.address().to_string()]).stderr(Stdio::null());
    let _replica = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    eventually("the replica listens", async || tokio::net::TcpStream::connect(port.address()).await.is_ok()).await;

    mailpit.stop();
    join_all((0..40).map(|index| in_background(&session, "mail", "send", letter(VISITOR, &index.to_string())))).await;
    mailpit.resume().await;
    assert_eq!(settled_outbox(&mesh, "acme").await.len(), 40);
    let mails = mailpit.mails().await;
    assert_eq!((mails.len(), mails.iter().map(|mail| &mail.subject).collect::<BTreeSet<_>>().len()), (40, 40));
}
