//! Reading what a `resource_link` points to.

use super::*;
use crate::unruly::start;

in_both_shapes!(a_link_is_read_from_the_server_that_gave_it_under_the_usual_gate);

/// The name of the server that has answered, or the reason why none has.
async fn read(http: &Http, uri: &str) -> Value {
    let mut answer = http.mcp("/mcp", "resources/read", json!({"uri": uri})).await.json();
    if answer["error"].is_object() {
        answer["error"]["data"]["reason"].take()
    } else {
        answer["result"]["contents"][0]["text"].take()
    }
}

async fn a_link_is_read_from_the_server_that_gave_it_under_the_usual_gate(shape: Shape) {
    let lists = json!({
        "resources": [{"uri": "own://listed", "name": "listed"}],
        "resourceTemplates": [{"uriTemplate": "file:///{path}", "name": "files"}],
    });
    let builder = curious(Mesh::builder(shape).gateway(), "a", lists, json!({}));
    let mesh = start(curious(builder, "b", json!({"prompts": [{"name": "p"}]}), json!({"acl": "role_granted"}))).await;
    mesh.apply(
        "{tenant: acme, roles: {whole: {capabilities: [b]}, part: {capabilities: [b/link]}},
          subjects: {'user:ann': {role: whole}, 'user:bob': {role: whole}, 'user:cy': {role: part}}}",
    )
    .await;
    let [ann, bob, cy] =
        [client(&mesh, "user:ann").await, client(&mesh, "user:bob").await, client(&mesh, "user:cy").await];
    assert_eq!([read(&ann, "made://1").await, read(&ann, "file:///x").await], ["NOT_FOUND", "a"]);
    for uri in ["made://1", "file:///x", "own://listed"] {
        assert_eq!(call(&ann, "b_link", json!({"uri": uri})).await["result"]["content"][1]["uri"], uri);
    }
    assert_eq!([read(&ann, "made://1").await, read(&ann, "file:///x").await], ["b", "b"]);
    assert_eq!(read(&ann, "own://listed").await, "a", "a link takes no URI from the server that lists it");
    assert_eq!([read(&bob, "made://1").await, read(&bob, "file:///x").await], ["NOT_FOUND", "a"]);
    bob.mcp("/mcp", "prompts/get", json!({"name": "p"})).await;
    assert_eq!(read(&bob, "made://p").await, "b");

    assert!(call(&cy, "b_link", json!({"uri": "made://1"})).await["result"].is_object());
    assert_eq!(read(&cy, "made://1").await, "PERMISSION_DENIED");
    mesh.apply("{tenant: acme, capabilities: {b: {enabled: false}}}").await;
    assert_eq!(read(&ann, "made://1").await, "CAPABILITY_DISABLED");
}
