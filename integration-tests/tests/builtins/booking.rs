//! `calendar.book`, against Radicale.

mod changes;
mod faults;
mod policy;
mod races;
mod visitors;

use capmesh_proto::{
    common::v1::Visitor,
    registry::v1::{CallToolResponse, JudgeTurnRequest, OpenSessionRequest, Verdict},
};

use crate::{harness::*, peers::*};

/// A Monday in winter, when Berlin is at UTC+1.
const DAY: &str = "2041-01-07";

struct Office {
    mesh: Mesh,
    calendar: Radicale,
}

impl Office {
    async fn open(shape: Shape) -> Self {
        let mesh = Mesh::builder(shape).builtins().env(ALLOW_PRIVATE, LOOPBACK).start();
        let (mesh, calendar) = tokio::join!(mesh, Radicale::start());
        let office = Self { mesh, calendar };
        let guest = json!({"capabilities": ["calendar.book"]});
        let watched = json!({"capabilities": ["calendar.book"], "config": {"calendar.book": {"notify_owner": true}}});
        let capped = |limit: u8| json!({"config": {"calendar.book": {"max_bookings": limit}}});
        office
            .apply(json!({
                "owner": {"full_name": "Acme Sales", "email": "owner@acme.example", "timezone": "Europe/Berlin"},
                "connectors": {"calendar": office.calendar.connector()},
                "roles": {"guest": guest, "watched": watched},
                "subjects": {"code:one": capped(1), "code:two": capped(2)},
            }))
            .await;
        office
    }

    async fn apply(&self, mut file: Value) {
        file["tenant"] = "acme".into();
        self.mesh.apply(&file.to_string()).await;
    }

    async fn set(&self, settings: Value) {
        self.apply(json!({"capabilities": {"calendar.book": {"config": settings}}})).await;
    }

    /// An empty subject is an anonymous visitor.
    async fn guest(&self, subject: &str) -> Session {
        self.visitor(subject, "guest", "visitor@example.com").await
    }

    async fn visitor(&self, subject: &str, role: &str, email: &str) -> Session {
        let request = OpenSessionRequest {
            tenant: "acme".into(),
            subject: subject.into(),
            roles: vec![role.into()],
            visitor: Some(Visitor { name: "A visitor".into(), email: email.into() }),
            ..Default::default()
        };
        self.mesh.open(&self.mesh.admin_key(), request).await.unwrap()
    }

    /// The starts of the calendar's events, as `HH:MM` in Berlin.
    async fn events(&self) -> Vec<String> {
        let start = |event: &String| {
            let utc = event.lines().find_map(|line| line.strip_prefix("DTSTART:")).unwrap();
            let utc = chrono::NaiveDateTime::parse_from_str(utc, "%Y%m%dT%H%M%SZ").unwrap();
            (utc + chrono::TimeDelta::hours(1)).format("%H:%M").to_string()
        };
        let mut starts: Vec<_> = self.calendar.events().await.iter().map(start).collect();
        starts.sort();
        starts
    }

    async fn bookings(&self) -> Value {
        self.mesh.owner_session("acme").await.ok("bookings.list", json!({})).await["bookings"].take()
    }

    /// Checks that the calendar and the rows both hold exactly these starts.
    async fn holds(&self, expected: &[&str]) {
        assert_eq!(self.events().await, expected, "the calendar");
        assert_eq!(starts(&self.bookings().await), expected, "the rows");
    }
}

/// `HH:MM` on [`DAY`] in Berlin; a whole time stays as it is.
fn at(time: &str) -> String {
    if time.len() == 5 { format!("{DAY}T{time}:00+01:00") } else { time.into() }
}

fn half_hour(time: &str) -> Value {
    json!({"topic": "Pricing", "duration_min": 30, "preferred_times": [at(time)]})
}

fn move_to(time: &str) -> Value {
    json!({"duration_min": 30, "preferred_times": [at(time)]})
}

fn period(from: &str, until: &str) -> Value {
    json!({"from_rfc3339": at(from), "until_rfc3339": at(until), "duration_min": 30})
}

fn starts(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| &row["start"].as_str().unwrap()[11..16]).collect()
}

async fn ending(session: &Session, tool: &str, arguments: Value, outcome: Outcome) -> CallToolResponse {
    let answer = session.call(tool, arguments).await.unwrap();
    assert_eq!(answer.outcome(), outcome, "{tool}: {}", answer.result_json);
    answer
}

async fn conflict(session: &Session, tool: &str, arguments: Value) -> String {
    ending(session, tool, arguments, Outcome::Conflict).await.code
}

async fn failure(session: &Session, tool: &str, arguments: Value) -> String {
    ending(session, tool, arguments, Outcome::Failed).await.code
}

in_both_shapes!(a_booking_is_made_moved_and_cancelled);

async fn a_booking_is_made_moved_and_cancelled(shape: Shape) {
    let office = Office::open(shape).await;
    let guest = office.guest("code:one").await;
    let booked = guest.ok("calendar_book", half_hour("10:00")).await;
    assert_eq!((&booked["start"], &booked["end"]), (&json!(at("10:00")), &json!(at("10:30"))));
    assert_eq!(booked["invited_email"], "visitor@example.com");
    office.holds(&["10:00"]).await;

    // The allowance is spent, and the new time overlaps the old one.
    assert_eq!(guest.refused("calendar_book", half_hour("15:00")).await, Reason::QuotaExhausted);
    guest.ok("calendar_reschedule", move_to("10:15")).await;
    office.holds(&["10:15"]).await;

    office.guest("user:other").await.ok("calendar_book", half_hour("12:00")).await;
    assert_eq!(conflict(&guest, "calendar_reschedule", move_to("11:30")).await, "all_busy");
    office.holds(&["10:15", "12:00"]).await;

    assert_eq!(guest.ok("calendar_cancel", json!({})).await["cancelled"], true);
    office.holds(&["12:00"]).await;
    guest.ok("calendar_book", half_hour("10:15")).await;
    office.holds(&["10:15", "12:00"]).await;
}

#[tokio::test]
async fn any_of_ones_own_bookings_can_be_cancelled_and_nobody_elses() {
    let office = Office::open(Shape::Up).await;
    let (holder, anonymous) = (office.guest("code:x").await, office.guest("").await);
    let mut events = Vec::new();
    for (session, time) in [(&holder, "09:00"), (&holder, "10:00"), (&holder, "11:00"), (&anonymous, "12:00")] {
        events.push(session.ok("calendar_book", half_hour(time)).await["event_id"].take());
    }
    let (namesake, stranger) = (office.guest("user:x").await, office.guest("").await);
    namesake.ok("calendar_book", half_hour("13:00")).await;
    for (session, event) in [(&namesake, &events[1]), (&stranger, &events[3]), (&holder, &events[3])] {
        assert_eq!(failure(session, "calendar_cancel", json!({"event_id": event})).await, "not_found");
        let moved = json!({"event_id": event, "duration_min": 30, "preferred_times": [at("16:00")]});
        assert_eq!(failure(session, "calendar_reschedule", moved).await, "not_found");
    }

    let later = office.guest("code:x").await;
    let unclear = ending(&later, "calendar_cancel", json!({}), Outcome::Failed).await;
    let listed: Vec<_> = events.iter().map(|id| unclear.result_json.contains(id.as_str().unwrap())).collect();
    assert_eq!((unclear.code.as_str(), listed), ("invalid_args", vec![true, true, true, false]));
    later.ok("calendar_cancel", json!({"event_id": events[1]})).await;
    anonymous.ok("calendar_cancel", json!({})).await;
    office.holds(&["09:00", "11:00", "13:00"]).await;
}

#[tokio::test]
async fn the_owner_sees_and_cancels_everyones_bookings() {
    let office = Office::open(Shape::Up).await;
    let (guest, owner) = (office.guest("code:one").await, office.mesh.owner_session("acme").await);
    office.guest("user:late").await.ok("calendar_book", half_hour("15:00")).await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    assert_eq!(calendar_tools(&owner).await, ["calendar_list_slots", "bookings_list", "calendar_cancel_booking"]);
    for session in [&owner, &guest] {
        assert!(session.opened.hidden_tools.iter().all(|hidden| hidden.name != "calendar_list_slots"));
    }
    let offered = owner.ok("calendar_list_slots", period("09:00", "11:30")).await;
    assert_eq!((starts(&offered["slots"]), &offered["can_book"]), (vec!["09:00", "11:00"], &json!(false)));

    let listed = owner.ok("bookings.list", json!({"limit": 1})).await;
    assert_eq!((starts(&listed["bookings"]), &listed["total"]), (vec!["10:00"], &json!(2)));
    assert_eq!(listed["bookings"][0]["booked_by"], "code:one");
    let which = json!({"booking_id": listed["bookings"][0]["booking_id"]});
    for tool in ["calendar.cancel_booking", "calendar_cancel_booking", "bookings.list", "bookings_list"] {
        assert!(guest.call(tool, which.clone()).await.is_err(), "a visitor called {tool}");
    }
    owner.ok("calendar.cancel_booking", which.clone()).await;
    assert_eq!(failure(&owner, "calendar.cancel_booking", which).await, "not_found");
    office.holds(&["15:00"]).await;
    guest.ok("calendar_book", half_hour("10:00")).await;
}

#[tokio::test]
async fn a_read_only_calendar_hides_only_the_writing_tools() {
    let (office, mail) = tokio::join!(Office::open(Shape::Up), Mailpit::start());
    office
        .apply(json!({"connectors": {"calendar": office.calendar.read_only_connector(), "mail": mail.connector()}}))
        .await;
    let guest = office.guest("code:x").await;
    let exposed = guest.opened.tools.iter().filter(|tool| tool.capability_id == "calendar.book");
    assert_eq!(exposed.map(|tool| &tool.name).collect::<Vec<_>>(), ["calendar_list_slots", "send_confirmation"]);
    assert_eq!(guest.refused("calendar_book", half_hour("10:00")).await, Reason::DependencyUnmet);
    let offered = guest.ok("calendar_list_slots", period("09:00", "10:00")).await;
    assert_eq!((starts(&offered["slots"]), &offered["can_book"]), (vec!["09:00", "09:30"], &json!(false)));
    assert_eq!(
        calendar_tools(&office.mesh.owner_session("acme").await).await,
        ["calendar_list_slots", "bookings_list"]
    );
}

#[tokio::test]
async fn a_confirmation_goes_once_to_whoever_booked() {
    let (office, mut mail) = tokio::join!(Office::open(Shape::Up), Mailpit::start());
    let guest = office.guest("code:x").await;
    guest.ok("calendar_book", half_hour("15:00")).await;
    assert_eq!(guest.refused("send_confirmation", json!({})).await, Reason::DependencyUnmet);
    office.apply(json!({"connectors": {"mail": mail.connector()}})).await;
    eventually("mail is connected", async || guest.tools().await.contains(&"send_confirmation".into())).await;

    let same_code = office.visitor("code:x", "guest", "other@example.com").await;
    assert_eq!(failure(&same_code, "send_confirmation", json!({})).await, "not_found");
    let unreachable = office.visitor("code:x", "guest", "").await;
    assert_eq!(conflict(&unreachable, "send_confirmation", json!({})).await, "no_visitor_email");
    assert_eq!(failure(&guest, "send_confirmation", json!({"tz": "Mars/Olympus"})).await, "invalid_args");
    mail.stop();
    assert_eq!(failure(&guest, "send_confirmation", json!({})).await, "unavailable");
    mail.resume().await;

    let asks = (0..4).map(|_| guest.call("send_confirmation", json!({"tz": "America/New_York"})));
    let mut codes: Vec<_> =
        futures::future::join_all(asks).await.into_iter().map(|answer| answer.unwrap().code).collect();
    codes.sort();
    assert_eq!(codes, ["", "already_sent", "already_sent", "already_sent"]);
    let mails = mail.mails().await;
    assert_eq!((mails.len(), mails[0].to.join(",").as_str()), (1, "visitor@example.com"));
    assert!(mails[0].text.contains("Monday, 7 January 2041, 09:00 to 09:30 (America/New_York)"), "{mails:?}");

    guest.ok("calendar_reschedule", move_to("16:00")).await;
    guest.ok("send_confirmation", json!({})).await;
    assert!(mail.mails().await[1].text.contains("16:00 to 16:30 (Europe/Berlin)"));
}

#[tokio::test]
async fn the_owner_hears_of_a_watched_roles_booking_even_after_a_mail_outage() {
    let (office, mut mail) = tokio::join!(Office::open(Shape::Up), Mailpit::start());
    let watched = office.visitor("code:x", "watched", "visitor@example.com").await;
    // No mail connector yet: the notice is dropped, and the booking stands.
    watched.ok("calendar_book", half_hour("09:00")).await;
    office.apply(json!({"connectors": {"mail": mail.connector()}})).await;
    office.guest("code:y").await.ok("calendar_book", half_hour("10:00")).await;

    mail.stop();
    let topic = "Q3; a, b\r\nBcc: x@example.com\r\nEND:VEVENT\u{0} 价格";
    watched.ok("calendar_book", json!({"topic": topic, "duration_min": 30, "preferred_times": [at("11:00")]})).await;
    mail.resume().await;
    let mails = mail.wait_for(1).await;
    assert_eq!((mails.len(), mails[0].to.join(",").as_str()), (1, "owner@acme.example"));
    assert_eq!(mails[0].subject, "Booked: Q3; a, b Bcc: x@example.com END:VEVENT 价格");
    let summary = "\nSUMMARY:Q3\\; a\\, b Bcc: x@example.com END:VEVENT 价格\n";
    assert!(office.calendar.events().await.iter().any(|event| event.contains(summary)));
    office.holds(&["09:00", "10:00", "11:00"]).await;
}

#[tokio::test]
async fn only_a_booking_or_a_move_backs_the_claim_of_one() {
    let office = Office::open(Shape::Up).await;
    let guest = office.guest("code:x").await;
    let judge = async |turn: &str, answer: &str| {
        let request = JudgeTurnRequest { session_id: guest.id.clone(), turn_id: turn.into(), answer: answer.into() };
        guest.client.clone().judge_turn(request).await.unwrap().into_inner().verdict()
    };
    for (turn, tool, arguments, verdict) in [
        ("1", "calendar_list_slots", period("09:00", "12:00"), Verdict::ClaimUnbacked),
        ("2", "calendar_book", half_hour("10:00"), Verdict::Ok),
        ("3", "calendar_book", half_hour("10:00"), Verdict::ClaimUnbacked),
        ("4", "calendar_reschedule", move_to("14:00"), Verdict::Ok),
    ] {
        let mut request = guest.request(tool, arguments);
        request.turn_id = turn.into();
        guest.send(request).await.unwrap();
        assert_eq!(judge(turn, "I’ve booked it.").await, verdict, "turn {turn}");
    }
    for claim in
        ["This meeting is scheduled.", "I have scheduled a meeting for Monday.", "The meeting has been booked."]
    {
        assert_eq!(judge("3", claim).await, Verdict::ClaimUnbacked, "{claim}");
    }
    for honest in [
        "No meeting is scheduled yet.",
        "That time is already booked.",
        "Sorry, I haven't booked it: the day is fully booked.",
    ] {
        assert_eq!(judge("3", honest).await, Verdict::Ok, "{honest}");
    }
}

async fn calendar_tools(session: &Session) -> Vec<String> {
    let tools = session.get().await.unwrap().tools.into_iter();
    tools.filter(|tool| tool.capability_id == "calendar.book").map(|tool| tool.name).collect()
}
