//! Results over a session's limit.

use capmesh_proto::registry::v1::{CallToolRequest, GetFileRequest, SessionOptions};

use super::{ended, files, open, texts, worker};
use crate::harness::*;

in_one_process!(a_long_result_is_cut_and_can_be_paged_searched_and_fetched, a_result_that_cannot_be_stored_says_so);

const LIMIT: u32 = 2000;

fn limited() -> SessionOptions {
    SessionOptions { max_result_bytes: LIMIT, ..Default::default() }
}

async fn a_long_result_is_cut_and_can_be_paged_searched_and_fetched(shape: Shape) {
    let mesh = worker(Mesh::builder(shape).gateway(), "old", json!({})).start().await;
    mesh.apply("{tenant: acme, rules: [{tool: w, redact: [email]}]}").await;
    let session = open(&mesh, limited()).await.unwrap();
    let short = session.call("w_wait", json!({})).await.unwrap();
    assert!(short.stored_result_id.is_empty() && texts(&short.result_json) == ["done"]);

    let say = Vec::from_iter((0..400).map(|line| format!("\"größe\" {line}"))).join("\n") + " ann@example.com NEEDLE";
    let request = CallToolRequest { idempotency_key: "k".into(), ..session.request("w_wait", json!({"say": say})) };
    let cut = session.send(request.clone()).await.unwrap();
    let id = cut.stored_result_id.clone();
    assert!(cut.result_json.len() <= LIMIT as usize && cut.outcome() == Outcome::Succeeded);
    let [mut whole, note] = texts(&cut.result_json).try_into().unwrap();
    assert!(
        note.contains(&format!("capmesh_read_result with result_id \"{id}\" and offset {}", whole.len())),
        "{note}"
    );
    loop {
        let page = session.call("capmesh_read_result", json!({"result_id": id, "offset": whole.len()})).await.unwrap();
        let text = texts(&page.result_json).remove(0);
        let (content, last_line) = text.rsplit_once('\n').unwrap();
        assert!(page.result_json.len() <= LIMIT as usize);
        whole += content;
        if last_line.contains("the end") {
            break;
        }
    }
    assert!(whole.starts_with(&say[..say.len() - 23]) && whole.ends_with("NEEDLE") && !whole.contains("ann@"));
    let hit = session.ok("capmesh_read_result", json!({"result_id": id, "query": "needle"})).await;
    assert!(hit.as_str().unwrap().contains("399") && hit.as_str().unwrap().ends_with("no more.]"), "{hit}");
    assert_eq!(session.send(request).await.unwrap().result_json, cut.result_json);

    let fetch = |session: &Session| GetFileRequest {
        session_id: session.id.clone(),
        stored_result_id: id.clone(),
        ..Default::default()
    };
    assert_eq!(texts(str::from_utf8(&files::download(&mesh, fetch(&session)).await.unwrap()).unwrap()), [whole]);
    assert!(files::names(&mesh, &session).await.is_empty());
    assert_eq!(reason(files::download(&mesh, fetch(&mesh.session("acme", "user:bob").await)).await), Reason::NotFound);
    assert_eq!(session.refused("capmesh_read_result", json!({"result_id": "none"})).await, Reason::InvalidInput);

    let huge = json!({"say": "0123456789", "times": 500_000});
    let later = ended(&session, &session.start("w_wait", huge.clone()).await.unwrap().call_id).await;
    assert!(later.result_json.len() <= LIMIT as usize && !later.stored_result_id.is_empty());
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let over_mcp =
        http.mcp("/mcp?max_result_bytes=2000", "tools/call", json!({"name": "w_wait", "arguments": huge})).await.json();
    let id = over_mcp["result"]["_meta"]["capmesh/stored_result"]["id"].as_str().unwrap();
    assert_eq!(texts(&http.get(&format!("/api/results/{id}")).await.text)[0].len(), 5_000_000);
}

async fn a_result_that_cannot_be_stored_says_so(shape: Shape) {
    let mesh = worker(Mesh::builder(shape).env("CAPMESH_TENANT_FILES_MB", 1), "old", json!({})).start().await;
    mesh.apply("tenant: acme").await;
    let cut = open(&mesh, limited()).await.unwrap().call("w_wait", json!({"times": 500_000})).await.unwrap();
    assert!(cut.outcome() == Outcome::Succeeded && cut.stored_result_id.is_empty());
    assert!(
        texts(&cut.result_json)[1].contains("its rest is lost: this would take the tenant over the limit of 1 MiB")
    );
}
