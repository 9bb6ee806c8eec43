//! Recorded arguments and results.

use std::fs;

use capmesh_platform::cipher::random_token;
use capmesh_proto::registry::v1::{GetCallRequest, GetCallResponse};

use super::servers;
use crate::harness::*;

in_both_shapes!(a_recorded_call_is_encrypted_shown_exported_and_purged);

async fn get(mesh: &Mesh, key: &str, call_id: &str) -> GetCallResponse {
    mesh.sessions(key)
        .get_call(GetCallRequest { call_id: call_id.into(), ..Default::default() })
        .await
        .unwrap()
        .into_inner()
}

async fn a_recorded_call_is_encrypted_shown_exported_and_purged(shape: Shape) {
    let mut mesh = servers(shape).start().await;
    mesh.apply("tenant: acme").await;
    let (ann, admin) = (mesh.session("acme", "user:ann").await, mesh.admin_key());
    let unrecorded = ann.call("shop_list", json!({"word": "plover"})).await.unwrap().call_id;
    mesh.apply(
        "{tenant: acme, record: {arguments: true, results: true, ttl: 7d},
          rules: [{tool: crm, set: {account_id: subject.id}, redact: [email]}, {tool: shop/refund, when: 'args.amount > 9', then: deny}]}",
    )
    .await;
    let call = ann.call("crm_find", json!({"query": "plover ann@mail.example"})).await.unwrap();
    let shown = get(&mesh, &admin, &call.call_id).await;
    assert_eq!(
        (&*shown.arguments_json, &shown.result_json),
        (r#"{"query":"plover [redacted]","account_id":"ann"}"#, &call.result_json)
    );
    for (key, call_id) in [(&admin, &unrecorded), (&mesh.key(KeyKind::Viewer, "acme", "").await, &call.call_id)] {
        let bare = get(&mesh, key, call_id).await;
        assert_eq!((bare.outcome(), &*bare.arguments_json, &*bare.result_json), (Outcome::Succeeded, "", ""));
    }
    let dump = mesh.dump().await;
    assert!(!dump.contains("plover") && !dump.contains("706c6f766572"), "it is stored as it is");

    ann.refused("shop_refund", json!({"amount": 10})).await;
    let denied = mesh.cli(&["audit", "--result", "RULE_DENIED", "--json"]).await.json();
    assert_eq!(
        get(&mesh, &admin, denied["entries"][0]["id"].as_str().unwrap()).await.arguments_json,
        r#"{"amount":10}"#
    );
    let large =
        get(&mesh, &admin, &ann.call("shop_list", json!({"text": "é".repeat(300_000)})).await.unwrap().call_id).await;
    let cut: Value = serde_json::from_str(&large.arguments_json).unwrap();
    assert!(large.truncated && cut["truncated"] == 600_011 && large.result_json.len() < 600_000);

    if shape == Shape::Split {
        let (old, new) = (mesh.var("CAPMESH_ENCRYPTION_KEY").unwrap().to_owned(), random_token());
        let file = mesh.key_file("ENCRYPTION");
        for keys in [format!("{new} {old}"), new] {
            fs::write(&file, keys).unwrap();
            mesh.terminate(Service::Config).await;
            mesh.start().await;
            eventually("the data key is resealed", async || mesh.cli(&["reseal"]).await.code == Some(0)).await;
        }
    }
    let export = mesh.cli(&["tenants", "export", "acme"]).await.success();
    assert_eq!(export.lines().filter(|line| line.contains(r#""table":"call_records""#)).count(), 3);
    assert!(
        export.contains("plover [redacted]") && !export.contains("sealed") && export.contains(r#""table":"policies""#)
    );

    let expire = sqlx::query(
        "UPDATE capmesh_registry.call_records SET expires_at = expires_at - interval '7 days' WHERE call_id::text = $1",
    );
    expire.bind(&call.call_id).execute(&mesh.database().await).await.unwrap();
    assert_eq!(get(&mesh, &admin, &call.call_id).await.arguments_json, "");
    mesh.cli(&["tenants", "purge", "acme", "--yes"]).await.success();
    assert_eq!(mesh.dump().await.matches("acme").count(), 1, "only the purge's own audit entry names it");
}
