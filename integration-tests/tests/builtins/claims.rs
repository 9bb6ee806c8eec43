//! The built-ins' claim gates, on model-labelled answers.

use capmesh_proto::registry::v1::JudgeTurnRequest;

use crate::harness::*;

const GATES: [(&str, &str); 2] = [("booking", "calendar.book"), ("mail", "mail.send")];

/// The capabilities whose gates object, in the order of [`GATES`].
async fn objections(session: &Session, answer: &str) -> Vec<String> {
    let request = JudgeTurnRequest { session_id: session.id.clone(), turn_id: "1".into(), answer: answer.into() };
    let violations = session.client.clone().judge_turn(request).await.unwrap().into_inner().violations;
    violations.into_iter().map(|violation| violation.capability_id).collect()
}

/// For each gate, the answers that it misses and those that it flags wrongly.
async fn mistakes(session: &Session, set: &str) -> [[Vec<String>; 2]; 2] {
    let mut mistakes: [[Vec<_>; 2]; 2] = Default::default();
    for line in std::fs::read_to_string(fixture(&format!("claims/{set}.jsonl"))).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let answer = case["answer"].as_str().unwrap();
        let flagged = objections(session, answer).await;
        for ((label, id), [misses, false_alarms]) in GATES.iter().zip(&mut mistakes) {
            match (case["claims"].as_array().unwrap().contains(&json!(label)), flagged.contains(&id.to_string())) {
                (true, false) => misses.push(answer.to_owned()),
                (false, true) => false_alarms.push(answer.to_owned()),
                _ => {}
            }
        }
    }
    mistakes
}

#[tokio::test]
async fn the_gates_miss_and_misjudge_as_few_answers_as_the_manual_says() {
    let mesh = Mesh::builder(Shape::Up).builtins().start().await;
    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [calendar.book, mail.send]}}}").await;
    let session = mesh.session_as("acme", "user:1", &["guest"]).await;
    let incident = "Booked. ✅ Monday, August 31. Invite went to pat@example.com";
    assert_eq!(objections(&session, incident).await, ["calendar.book"]);
    assert_eq!(objections(&session, "I've emailed you the confirmation.").await, [""; 0]);
    assert!(!mesh.cli(&["audit", "--tenant", "acme", "--json"]).await.success().contains("booked"));

    let counts = |all: &[[Vec<String>; 2]; 2]| all.each_ref().map(|gate| gate.each_ref().map(Vec::len));
    let tuning = mistakes(&session, "tuning").await;
    assert_eq!(counts(&tuning), [[1, 3], [0, 1]], "{tuning:#?}");
    // Its answers are not shown, so that nobody tunes on them.
    assert_eq!(counts(&mistakes(&session, "held-out").await), [[25, 6], [11, 0]]);
}

#[tokio::test]
async fn a_contraction_claims_as_much_and_a_negation_condition_or_question_nothing() {
    let gate = json!({"tool": "run", "phrases": ["i have refunded"]});
    let shop = crate::errand::Errand::new("shop").with("claim_gate", gate);
    let mesh = Mesh::builder(Shape::Up).errand(&shop).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:1").await;
    assert_eq!(objections(&session, "I've refunded it.").await, ["shop"]);
    for answer in
        ["Once I have refunded it, you'll hear.", "I can't say that I have refunded it.", "So I have refunded it?"]
    {
        assert_eq!(objections(&session, answer).await, [""; 0], "{answer}");
    }
}
