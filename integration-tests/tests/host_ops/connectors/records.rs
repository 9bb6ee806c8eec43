//! Conversations and reports.

use capmesh_proto::providers::v1::{
    AppendTurnsRequest, DeleteConversationRequest, GetReportRequest, ListReportsRequest, Turn,
    conversation_service_client::ConversationServiceClient, report_service_client::ReportServiceClient,
};
use tonic::Status;

use super::relay::*;
use crate::harness::*;

fn turn(role: &str, content: &str, id: &str) -> Turn {
    Turn { role: role.into(), content: content.into(), id: id.into() }
}

async fn append(mesh: &Mesh, key: &str, session: &Session, turns: Vec<Turn>) -> Result<u32, Status> {
    let conversation_id = session.opened.conversation_id.clone();
    let request = AppendTurnsRequest { tenant: "acme".into(), conversation_id, turns };
    let mut client = ConversationServiceClient::new(mesh.link(Service::Providers, key));
    Ok(client.append_turns(request).await?.into_inner().turn_count)
}

async fn transcript(session: &Session) -> Value {
    op(session, json!({"op": "conversation.read"})).await["messages"].take()
}

#[tokio::test]
async fn a_tool_reads_the_turns_of_its_own_conversation_only() {
    let mesh = mesh(Shape::Up).start().await;
    let (ours, other) = (connect(&mesh, "acme", json!({})).await, visitor(&mesh, "acme").await);
    let key = mesh.key(KeyKind::Backend, "acme", "").await;
    let opening = || vec![turn("user", "你好", "1"), turn("assistant", "Hello", "2")];
    for _ in 0..2 {
        assert_eq!(append(&mesh, &key, &ours, opening()).await.unwrap(), 2);
    }
    assert_eq!(append(&mesh, &key, &ours, vec![turn("user", "Yes", ""), turn("user", "Yes", "")]).await.unwrap(), 4);

    let refused = [
        (vec![turn("user", "Lost", ""), turn("narrator", "Hm", "")], Reason::InvalidInput),
        (vec![turn("user", "\0", "")], Reason::InvalidInput),
        (vec![turn("user", &"x".repeat(256 << 10), ""); 8], Reason::LimitExceeded),
        (vec![turn("user", "x", ""); 1997], Reason::LimitExceeded),
    ];
    for (turns, expected) in refused {
        assert_eq!(reason(append(&mesh, &key, &ours, turns).await), expected);
    }
    let unseen = vec![turn("system", "Rules", ""), turn("tool", "Rows", "")];
    assert_eq!(append(&mesh, &key, &ours, unseen).await.unwrap(), 6);
    let said = |role, content| json!({"role": role, "content": content});
    let expected = [said("user", "你好"), said("assistant", "Hello"), said("user", "Yes"), said("user", "Yes")];
    assert_eq!(transcript(&ours).await, json!(expected));
    let lie = json!({"op": "conversation.read", "conversation_id": ours.opened.conversation_id});
    assert_eq!(op(&other, lie).await, json!({"messages": []}));
}

#[tokio::test]
async fn a_report_is_sanitised_listed_and_deleted_with_its_conversation() {
    let mesh = mesh(Shape::Up).start().await;
    let (session, other) = (connect(&mesh, "acme", json!({})).await, visitor(&mesh, "acme").await);
    mesh.apply("tenant: globex").await;
    let html = r#"<title>T</title><h1 class="lead big" onclick="x()" style="color:red">Größe</h1><script>x()</script>
<img src="https://leak.example/?q=1"><a href="javascript:x()">a</a><form><input></form><p>1 &lt; 2"#;
    let clean = "<h1 class=\"lead big\">Größe</h1>\n<a rel=\"noopener noreferrer\">a</a><p>1 &lt; 2</p>";
    let stored = op(&session, json!({"op": "report.store", "html": html})).await;
    assert_eq!(stored["html"], clean);
    let later = op(&other, json!({"op": "report.store", "html": "<p>Later</p>"})).await;
    let huge = op(&other, json!({"op": "report.store", "html": "<b>".repeat(20_001)})).await;
    assert_eq!(huge, json!({"error": "html is over the limit of 20000 tags", "code": "invalid"}));

    let link = mesh.link(Service::Providers, &mesh.admin_key());
    let get = async |tenant: &str| {
        let request = GetReportRequest { tenant: tenant.into(), id: stored["report_id"].as_str().unwrap().into() };
        ReportServiceClient::new(link.clone()).get_report(request).await.map(|found| found.into_inner().report.unwrap())
    };
    let report = get("acme").await.unwrap();
    assert_eq!((&*report.html, &*report.capability_id), (clean, "relay"));
    assert_eq!(reason(get("globex").await), Reason::NotFound);
    let mut request = ListReportsRequest { tenant: "acme".into(), page_size: 1, ..Default::default() };
    for expected in [&later, &stored] {
        let page = ReportServiceClient::new(link.clone()).list_reports(request.clone()).await.unwrap().into_inner();
        assert_eq!(page.reports[0].id, expected["report_id"]);
        request.page_token = page.next_page_token;
    }
    assert_eq!(request.page_token, "");

    append(&mesh, &mesh.admin_key(), &session, vec![turn("user", "Forget this", "")]).await.unwrap();
    let request = DeleteConversationRequest { tenant: "acme".into(), conversation_id: report.conversation_id };
    ConversationServiceClient::new(link.clone()).delete_conversation(request).await.unwrap();
    assert_eq!((reason(get("acme").await), transcript(&session).await), (Reason::NotFound, json!([])));
}

#[tokio::test]
async fn old_conversations_and_reports_are_removed() {
    let mut mesh = mesh(Shape::Up).start().await;
    let (old, fresh) = (connect(&mesh, "acme", json!({})).await, visitor(&mesh, "acme").await);
    let database = mesh.database().await;
    let age = "UPDATE capmesh_providers.conversations SET updated_at = updated_at - interval '89 days';
               UPDATE capmesh_providers.reports SET created_at = created_at - interval '89 days'";
    for session in [&old, &fresh] {
        append(&mesh, &mesh.admin_key(), session, vec![turn("user", "Hi", "")]).await.unwrap();
        op(session, json!({"op": "report.store", "html": "Hi"})).await;
        sqlx::raw_sql(age).execute(&database).await.unwrap();
    }
    mesh.restart().await;
    let left = "SELECT conversation_id FROM capmesh_providers.turns UNION ALL SELECT conversation_id FROM capmesh_providers.reports";
    eventually("only the fresh ones are left", async || {
        sqlx::query_scalar::<_, String>(left).fetch_all(&database).await.unwrap() == [&*fresh.opened.conversation_id; 2]
    })
    .await;
}
