//! `inference.generate` and the token budget.

use futures::future::{join, join_all};

use super::relay::*;
use crate::{harness::*, peers::*};

/// With `max_output_tokens: 859`, this reserves 1000 tokens.
fn hello() -> Value {
    json!({"op": "inference.generate", "messages": [{"role": "user", "content": "Hello"}]})
}

fn budgeted(model: &Model, tokens: i64) -> Value {
    json!({"inference": with(model.connector(), json!({"token_budget": tokens, "max_output_tokens": 859}))})
}

/// Used and reserved.
async fn usage(mesh: &Mesh, tenant: &str) -> (i64, i64) {
    let usage = mesh.cli(&["connectors", "usage", "--tenant", tenant, "--json"]).await.json();
    (usage["used_tokens"].as_i64().unwrap(), usage["reserved_tokens"].as_i64().unwrap())
}

#[tokio::test]
async fn a_call_is_charged_what_it_cost_or_all_that_it_may_have() {
    let (mesh, model) = (mesh(Shape::Up).start().await, Model::start("Grüß dich").await);
    let session = connect(&mesh, "acme", budgeted(&model, 10_000)).await;
    let request = with(hello(), json!({"system": "Be brief.", "model": "dearer", "max_tokens": 99_999}));
    assert_eq!(op(&session, request).await, json!({"output": "Grüß dich"}));
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]);
    assert_eq!(model.requests(), [json!({"model": "scripted", "messages": messages, "max_tokens": 859})]);
    assert_eq!(usage(&mesh, "acme").await, (Model::TOKENS, 0));

    for (status, code) in [(500, "unavailable"), (429, "unavailable"), (400, "not_configured"), (401, "not_configured")]
    {
        model.answer(status, json!({"error": {"message": format!("trouble {status} with {PASSWORD}")}}));
        let reply = op(&session, hello()).await;
        assert!(reply["code"] == code && !reply.to_string().contains("trouble"), "{reply}");
        assert!(mesh.logs().contains(&format!("trouble {status} with <api_key>")));
    }
    assert_eq!(op(&session, with(hello(), json!({"messages": []}))).await["code"], "invalid");
    assert_eq!(usage(&mesh, "acme").await, (Model::TOKENS, 0));

    model.answer(200, json!({"choices": [{"message": {"content": "Uncounted"}}]}));
    assert_eq!(op(&session, hello()).await["output"], "Uncounted");
    assert_eq!(usage(&mesh, "acme").await, (Model::TOKENS + 1000, 0));
    let parts = json!([{"type": "thinking", "text": "Hm."}, {"type": "text", "text": "In "}, {"type": "text", "text": "parts"}]);
    model.answer(200, json!({"choices": [{"message": {"content": parts}}]}));
    assert_eq!(op(&session, hello()).await["output"], "In parts");
}

#[tokio::test]
async fn parallel_anonymous_calls_never_pass_the_tenants_budget() {
    let mesh = mesh(Shape::Up).env("CAPMESH_POOL_SIZE", 12).start().await;
    let model = Model::start("").await;
    model.answer(200, json!({"choices": [{"message": {"content": "Dear"}}], "usage": {"total_tokens": 1000}}));
    mesh.apply(&tenant_file("acme", budgeted(&model, 3999))).await;
    let call = async |_| op(&visitor(&mesh, "acme").await, hello()).await;

    model.pause(true);
    let (replies, ()) = join(join_all((0..12).map(call)), async {
        eventually("three calls are in flight", async || model.requests().len() >= 3).await;
        assert_eq!(usage(&mesh, "acme").await, (0, 3000));
        model.pause(false);
    })
    .await;
    let count = |field: &str, value: &str| replies.iter().filter(|reply| reply[field] == value).count();
    assert_eq!((count("output", "Dear"), count("code", "quota_exhausted")), (3, 9), "{replies:?}");
    assert_eq!((model.requests().len(), usage(&mesh, "acme").await), (3, (3000, 0)));

    // Here only one reservation fits at a time, and the others wait for what it gives back.
    model.say("Cheap");
    let other = connect(&mesh, "globex", budgeted(&model, 1500)).await;
    let replies = join_all((0..8).map(|_| op(&other, hello()))).await;
    assert_eq!(replies.iter().filter(|reply| reply["output"] == "Cheap").count(), 6, "{replies:?}");
    assert_eq!(usage(&mesh, "globex").await, (600, 0));
}

#[tokio::test]
async fn a_day_budget_renews_and_a_crash_gives_nothing_back() {
    let (mut mesh, model) = (mesh(Shape::Up).start().await, Model::start("Hi").await);
    let session = connect(&mesh, "acme", budgeted(&model, 1000)).await;
    model.pause(true);
    let lost = tokio::spawn(async move { session.call("relay_op", hello()).await });
    eventually("the call is in flight", async || model.requests().len() == 1).await;
    mesh.kill(Service::Providers).await;
    assert!(lost.await.unwrap().is_err());
    model.pause(false);
    mesh.start().await;

    let (database, session) = (mesh.database().await, visitor(&mesh, "acme").await);
    let expire = "UPDATE capmesh_providers.inference_reservations SET expires_at = now()";
    sqlx::query(expire).execute(&database).await.unwrap();
    assert_eq!(usage(&mesh, "acme").await, (1000, 0));
    assert_eq!(op(&session, hello()).await["code"], "quota_exhausted");
    sqlx::query("UPDATE capmesh_providers.inference_reservations SET day = day - 1").execute(&database).await.unwrap();
    assert_eq!(op(&session, hello()).await["output"], "Hi");
}
