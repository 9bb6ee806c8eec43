//! What MCP and REST clients get while an account is not connected.

use super::desk;
use crate::{accounts::*, harness::*};

in_one_process!(each_kind_of_client_gets_a_link);

async fn connect_at(mesh: &Mesh, link: &Value, person: &str) {
    let page = sign_in(link.as_str().unwrap(), person).await;
    assert_eq!(answer_page(mesh, confirmation_on(&page), "connect").await.status, 200);
}

async fn each_kind_of_client_gets_a_link(shape: Shape) {
    let (_accounts, mesh) = desk(shape).await;
    let client = async |subject| mesh.http(&mesh.key(KeyKind::Subject, "acme", subject).await);
    let (whoami, links) = (json!({"name": "desk_whoami"}), json!({"elicitation": {"url": {}}}));
    let text = |answer: Answer| answer.json()["result"]["content"][0]["text"].as_str().unwrap().to_owned();

    let plain = client("user:a").await;
    assert_eq!(plain.tools("/mcp").await, ["capmesh_connect"]);
    let connect = json!({"name": "capmesh_connect", "arguments": {"capability": "desk"}});
    let told = text(plain.mcp("/mcp", "tools/call", connect.clone()).await);
    connect_at(&mesh, &told.rsplit(' ').next().unwrap().into(), "A").await;
    assert!(text(plain.mcp("/mcp", "tools/call", connect).await).contains("can be used"));
    assert_eq!(plain.tools("/mcp").await, ["desk_whoami", "desk_write"]);

    let asking = client("user:b").await.initialized(links.clone()).await;
    let error = asking.mcp("/mcp", "tools/call", whoami.clone()).await.json()["error"].take();
    assert_eq!((&error["code"], &error["data"]["elicitations"][0]["mode"]), (&json!(-32042), &json!("url")));
    connect_at(&mesh, &error["data"]["elicitations"][0]["url"], "B").await;
    assert_eq!(text(asking.mcp("/mcp", "tools/call", whoami.clone()).await), "B");

    let stateless = client("user:c").await.with("mcp-protocol-version", "2026-07-28");
    let stateless = stateless.with("mcp-method", "tools/call").with("mcp-name", "desk_whoami");
    let mut call = whoami;
    call["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": links});
    let asked = stateless.mcp("/mcp", "tools/call", call.clone()).await.json()["result"].take();
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({"connect": {"action": "decline"}});
    assert!(text(stateless.mcp("/mcp", "tools/call", call.clone()).await).contains("chosen not to"));
    call["inputResponses"] = json!({"connect": {"action": "accept"}});
    let person = connect_at(&mesh, &asked["inputRequests"]["connect"]["params"]["url"], "C");
    assert_eq!(text(tokio::join!(stateless.mcp("/mcp", "tools/call", call), person).0), "C");

    let rest = client("user:d").await;
    let refused = rest.rest("desk", "whoami", "{}").await;
    assert_eq!((refused.status, &refused.json()["reason"]), (424, &json!("AUTH_REQUIRED")));
    assert_eq!(rest.rest("desk", "whoami", "{}").await.json()["connect_url"], refused.json()["connect_url"]);
    connect_at(&mesh, &refused.json()["connect_url"], "D").await;
    assert_eq!(rest.rest("desk", "whoami", "{}").await.json()["content"][0]["text"], "D");
}

#[tokio::test]
async fn a_tenants_client_document_names_itself_and_the_callback() {
    let mesh = Mesh::builder(Shape::Up).gateway().env("CAPMESH_PUBLIC_URL", "https://tools.example").start().await;
    let document = mesh.http("").get("/oauth/clients/acme.json").await.json();
    assert_eq!(document["client_id"], "https://tools.example/oauth/clients/acme.json");
    assert_eq!(document["redirect_uris"], json!(["https://tools.example/oauth/callback"]));
    assert_eq!(
        (&document["client_name"], &document["token_endpoint_auth_method"]),
        (&json!("capmesh (acme)"), &json!("none"))
    );
}
