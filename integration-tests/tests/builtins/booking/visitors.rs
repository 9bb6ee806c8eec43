//! Whose a booking is.

use super::*;

#[tokio::test]
async fn people_who_share_a_code_reach_only_their_own_bookings() {
    let office = Office::open(Shape::Up).await;
    let visit = async |email| office.visitor("code:x", "guest", email).await;
    let (ann, nameless) = (visit("ann@example.com").await, visit("").await);
    let anns = ann.ok("calendar_book", half_hour("09:00")).await["event_id"].take();
    let unsigned = nameless.ok("calendar_book", half_hour("10:00")).await["event_id"].take();
    for other in [visit("bob@example.com").await, visit("").await] {
        for arguments in [json!({}), json!({"event_id": anns}), json!({"event_id": "guess"})] {
            let answer = ending(&other, "calendar_cancel", arguments, Outcome::Failed).await;
            assert!(answer.code == "not_found" && !answer.result_json.contains("Pricing"), "{}", answer.result_json);
        }
        assert_eq!(failure(&other, "calendar_reschedule", move_to("16:00")).await, "not_found");
    }
    office.holds(&["09:00", "10:00"]).await;

    visit("Ann@example.com").await.ok("calendar_reschedule", move_to("14:00")).await;
    visit("").await.ok("calendar_cancel", json!({"event_id": unsigned})).await;
    nameless.ok("calendar_book", half_hour("11:00")).await;
    nameless.ok("calendar_cancel", json!({})).await;
    // A user is one person, whatever the address.
    office.visitor("user:1", "guest", "old@example.com").await.ok("calendar_book", half_hour("12:00")).await;
    office.visitor("user:1", "guest", "new@example.com").await.ok("calendar_cancel", json!({})).await;
    office.holds(&["14:00"]).await;
}

#[tokio::test]
async fn an_address_may_come_with_a_name_and_a_wrong_one_is_refused_at_once() {
    let office = Office::open(Shape::Up).await;
    let bob = office.visitor("code:x", "guest", " Bob <b@example.com> ").await;
    assert_eq!(bob.ok("calendar_book", half_hour("09:00")).await["invited_email"], "b@example.com");
    for email in ["bob", "b@example.com, c@example.com", "A <a@example.com>, B <b@example.com>", "b@example..com"] {
        let visitor = Some(Visitor { email: email.into(), ..Default::default() });
        let request = OpenSessionRequest { tenant: "acme".into(), visitor, ..Default::default() };
        let refusal = office.mesh.open(&office.mesh.admin_key(), request).await.err().unwrap();
        assert!(refusal.message().contains("visitor.email must be one address"), "{email}: {refusal}");
    }
    let refusal = office.mesh.try_apply("{tenant: acme, owner: {email: 'Acme <a@acme.example>'}}", &[]).await.failure();
    assert!(refusal.contains("one bare address"), "{refusal}");
}
