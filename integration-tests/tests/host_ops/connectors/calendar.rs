//! The calendar verbs, on Radicale and on the built-in calendar.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{listed, relay::*};
use crate::{
    accounts::{Accounts, Backend, CLIENT_SECRET},
    harness::*,
    peers::*,
};

/// Times are `DDThh:mm` in October 2030, UTC. Summer time ends in Berlin on the 27th.
fn at(time: &str) -> String {
    format!("2030-10-{time}:00Z")
}

fn event(start: &str, end: &str) -> Value {
    json!({"summary": "Talk", "start": at(start), "end": at(end), "time_zone": "Europe/Berlin"})
}

async fn calendar(session: &Session, name: &str, args: Value) -> Value {
    verb(session, "calendar", name, args).await
}

async fn free_busy(session: &Session, from: &str, until: &str) -> Value {
    calendar(session, "free_busy", json!({"time_min": at(from), "time_max": at(until)})).await
}

async fn busy(session: &Session, from: &str, until: &str) -> Vec<String> {
    let reply = free_busy(session, from, until).await;
    let short = |time: &Value| time.as_str().unwrap()[8..16].to_owned();
    let entries = reply.as_array().unwrap_or_else(|| panic!("{reply}"));
    entries.iter().map(|each| format!("{} {}", short(&each["start"]), short(&each["end"]))).collect()
}

#[tokio::test]
async fn both_calendars_keep_the_same_promises() {
    let (mesh, radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    let stranger = connect(&mesh, "stranger", json!({"calendar": {"kind": "builtin"}})).await;
    for (tenant, connector) in [("dav", radicale.connector()), ("own", json!({"kind": "builtin"}))] {
        let session = connect(&mesh, tenant, json!({"calendar": connector})).await;
        let minted = calendar(&session, "insert_event", event("07T10:00", "07T11:00")).await["event_id"].clone();
        let chosen = |start, end| with(event(start, end), json!({"event_id": "mine_1"}));
        assert_eq!(calendar(&session, "insert_event", chosen("07T10:30", "07T12:00")).await["event_id"], "mine_1");
        assert_eq!(calendar(&session, "insert_event", chosen("08T10:00", "08T11:00")).await["code"], "conflict");
        assert_eq!(calendar(&stranger, "delete_event", json!({"event_id": "mine_1"})).await["ok"], true);

        let unmerged_and_unclipped = json!([
            {"start": at("07T10:00"), "end": at("07T11:00"), "event_id": minted},
            {"start": at("07T10:30"), "end": at("07T12:00"), "event_id": "mine_1"},
        ]);
        assert_eq!(free_busy(&session, "07T10:45", "09T00:00").await, unmerged_and_unclipped, "{tenant}");
        assert_eq!(free_busy(&session, "07T12:00", "07T13:00").await, json!([]));
        assert_eq!(free_busy(&stranger, "01T00:00", "31T00:00").await, json!([]));

        for _ in 0..2 {
            assert_eq!(calendar(&session, "delete_event", json!({"event_id": "mine_1"})).await, json!({"ok": true}));
        }
        assert_eq!(busy(&session, "01T00:00", "31T00:00").await, ["07T10:00 07T11:00"]);

        for (change, field) in [
            (json!({"event_id": "../other"}), "event_id"),
            (json!({"end": at("07T09:00")}), "end"),
            (json!({"start": "2030-10-07T10:00:00"}), "start"),
            (json!({"visitor_email": "a@example.com\r\nSTATUS:CANCELLED"}), "visitor_email"),
        ] {
            let reply = calendar(&session, "insert_event", with(event("07T10:00", "07T11:00"), change)).await;
            assert!(reply["code"] == "invalid" && reply["error"].as_str().unwrap().starts_with(field), "{reply}");
        }
    }
}

#[tokio::test]
async fn the_owners_events_count_as_busy_in_the_owners_zone() {
    let (mesh, radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    let session = connect(&mesh, "acme", json!({"calendar": radicale.connector()})).await;
    let series = [
        "DTSTART;TZID=Europe/Berlin:20300902T100000 DTEND;TZID=Europe/Berlin:20300902T110000 RRULE:FREQ=WEEKLY
         EXDATE;TZID=Europe/Berlin:20301007T100000",
        "SEQUENCE:2 RECURRENCE-ID;TZID=Europe/Berlin:20301014T100000 DTSTART:20301015T150000Z DTEND:20301015T160000Z",
    ];
    radicale.put("weekly", &series).await;
    for (uid, lines) in [
        ("birthday", "DTSTART;VALUE=DATE:19901003 DTEND;VALUE=DATE:19901004 RRULE:FREQ=YEARLY"),
        ("holiday", "DTSTART;VALUE=DATE:20301027 DTEND;VALUE=DATE:20301028"),
        ("floating", "DTSTART:20301009T090000 DTEND:20301009T093000"),
        ("abroad", "DTSTART;TZID=America/New_York:20301010T090000 DURATION:PT2H"),
        ("cancelled", "DTSTART:20301011T090000Z DURATION:PT1H STATUS:CANCELLED"),
        ("transparent", "DTSTART:20301011T120000Z DURATION:PT1H TRANSP:TRANSPARENT"),
        ("declined", &format!("DTSTART:20301011T140000Z DURATION:PT1H ATTENDEE;PARTSTAT=DECLINED:mailto:{OWNER}")),
    ] {
        radicale.put(uid, &[lines]).await;
    }
    let expected = [
        "02T22:00 03T22:00",
        "09T07:00 09T07:30",
        "10T13:00 10T15:00",
        "15T15:00 15T16:00",
        "21T08:00 21T09:00",
        "26T22:00 27T23:00",
        "28T09:00 28T10:00",
    ];
    assert_eq!(busy(&session, "01T00:00", "31T00:00").await, expected);
    // Each is found by a window of its first minute too, though the server places some of them hours away.
    for span in expected {
        assert_eq!(busy(&session, &span[..8], &format!("{}1", &span[..7])).await, [span]);
    }

    let foreign = free_busy(&session, "09T07:00", "09T08:00").await[0]["event_id"].clone();
    assert_eq!(calendar(&session, "delete_event", json!({"event_id": foreign})).await["code"], "invalid");
    let same_uid = with(event("12T10:00", "12T11:00"), json!({"event_id": "floating"}));
    assert_eq!(calendar(&session, "insert_event", same_uid).await["code"], "conflict");
    assert_eq!(calendar(&session, "delete_event", json!({"event_id": "floating"})).await["ok"], true);
    assert_eq!(busy(&session, "01T00:00", "31T00:00").await, expected);

    radicale.put("leave", &["DTSTART;VALUE=DATE:20300901 DURATION:P5W"]).await;
    radicale.put("rota", &["DTSTART:20300105T100000Z DURATION:PT1H RRULE:FREQ=WEEKLY"]).await;
    assert_eq!(busy(&session, "05T00:00", "06T00:00").await, ["31T22:00 05T22:00", "05T10:00 05T11:00"]);

    radicale.put("nowhere", &["DTSTART;TZID=Atlantis:20301011T090000 DURATION:PT1H"]).await;
    assert_eq!(free_busy(&session, "11T00:00", "12T00:00").await["code"], "unavailable");
    assert!(mesh.logs().contains("nowhere.ics is busy: the time zone Atlantis is unknown"));
}

#[tokio::test]
async fn a_visitors_text_stays_text_in_the_event() {
    let (mesh, radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    let session = connect(&mesh, "acme", json!({"calendar": radicale.connector()})).await;
    let text = json!({
        "summary": "Größe; a, b\r\nSTATUS:CANCELLED", "visitor_email": "v+1@example.com",
        "description": format!("{}\r\nEND:VEVENT\r\nBEGIN:VEVENT\u{0}\\n", "会议".repeat(40)),
    });
    calendar(&session, "insert_event", with(event("07T10:00", "07T11:00"), text)).await;
    let events = radicale.events().await;
    let description = format!(r"DESCRIPTION:{}\nEND:VEVENT\nBEGIN:VEVENT\\n", "会议".repeat(40));
    let organizer = format!("ORGANIZER:mailto:{OWNER}");
    for line in
        [r"SUMMARY:Größe\; a\, b  STATUS:CANCELLED", &description, "ATTENDEE:mailto:v+1@example.com", &organizer]
    {
        assert!(events.len() == 1 && events[0].lines().any(|each| each == line), "{line}: {events:?}");
    }
    assert_eq!(busy(&session, "07T00:00", "08T00:00").await, ["07T10:00 07T11:00"]);
}

#[tokio::test]
async fn the_calendar_is_found_from_any_of_its_urls_and_never_guessed() {
    let (mesh, radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    radicale.add_calendar("tasks", "Tasks", "VTODO").await;
    radicale.put("lunch", &["DTSTART:20301007T120000Z DURATION:PT1H"]).await;
    let from = |path: &str, name: Option<&str>| json!({"calendar": with(radicale.connector(), json!({"url": radicale.url(path), "calendar": name}))});
    for path in ["/", "/.well-known/caldav", "/owner", "/owner/work"] {
        let session = connect(&mesh, "acme", from(path, None)).await;
        assert_eq!(busy(&session, "07T00:00", "08T00:00").await, ["07T12:00 07T13:00"], "{path}");
    }
    assert!(mesh.try_apply(&tenant_file("acme", from("/owner/wrok/", None)), &[]).await.failure().contains("404"));

    radicale.add_calendar("home", "Home", "VEVENT").await;
    let error = mesh.try_apply(&tenant_file("acme", from("/", None)), &[]).await.failure();
    assert!(error.contains(r#"set `calendar` to one of "Home", "Work""#), "{error}");
    for (name, events) in [("home", 0), ("Work", 1)] {
        let session = connect(&mesh, "acme", from("/", Some(name))).await;
        assert_eq!(busy(&session, "07T00:00", "08T00:00").await.len(), events);
    }
}

#[tokio::test]
async fn a_read_only_account_reads_and_says_that_it_cannot_write() {
    let (mesh, radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    radicale.put("lunch", &["DTSTART:20301007T120000Z DURATION:PT1H"]).await;
    let session = connect(&mesh, "acme", json!({"calendar": radicale.read_only_connector()})).await;
    assert_eq!(listed(&mesh, "acme").await[0]["operations"], json!([]));
    assert_eq!(calendar(&session, "connected", json!({})).await["connected"], true);
    assert_eq!(calendar(&session, "can_perform", json!({"operation": "events.insert"})).await["can"], false);
    assert_eq!(busy(&session, "07T00:00", "08T00:00").await, ["07T12:00 07T13:00"]);
    let queued = in_background(&session, "calendar", "insert_event", event("07T10:00", "07T11:00")).await;
    assert_eq!(queued["code"], "not_configured");
}

#[tokio::test]
async fn an_outage_is_never_free_time_and_background_writes_keep_their_order() {
    let (mesh, mut radicale) = (mesh(Shape::Up).start().await, Radicale::start().await);
    let session = connect(&mesh, "acme", json!({"calendar": radicale.connector()})).await;
    let named =
        |id: &str, day: &str| with(event(&format!("{day}T10:00"), &format!("{day}T11:00")), json!({"event_id": id}));
    for (id, day) in [("old", "01"), ("landed", "02"), ("taken", "03")] {
        calendar(&session, "insert_event", named(id, day)).await;
    }
    radicale.stop();
    let reply = free_busy(&session, "01T00:00", "31T00:00").await;
    assert_eq!(
        reply,
        json!({"error": "the calendar connector is unavailable; try again later", "code": "unavailable"})
    );
    assert!(mesh.logs().contains("Connection refused"));
    assert_eq!(calendar(&session, "delete_event", json!({"event_id": "old"})).await["code"], "unavailable");

    assert_eq!(in_background(&session, "calendar", "delete_event", json!({"event_id": "old"})).await["ok"], true);
    // To a retry, "landed" looks like its own first attempt, whose answer was lost.
    for (id, day) in [("landed", "02"), ("taken", "04"), ("new", "05"), ("undone", "06")] {
        assert_eq!(in_background(&session, "calendar", "insert_event", named(id, day)).await["event_id"], id);
    }
    assert_eq!(calendar(&session, "delete_event", json!({"event_id": "undone"})).await["ok"], true);
    eventually("each first attempt fails", async || {
        outbox(&mesh, "acme").await[..5].iter().all(|entry| entry["last_error"] != "")
    })
    .await;

    radicale.resume().await;
    let entries = settled_outbox(&mesh, "acme").await;
    let failed = entries.iter().filter(|entry| entry["state"] == "OUTBOX_STATE_FAILED");
    assert_eq!(failed.map(|entry| &entry["target"]).collect::<Vec<_>>(), ["taken"]);
    let expected = ["02T10:00 02T11:00", "03T10:00 03T11:00", "05T10:00 05T11:00"];
    assert_eq!(busy(&session, "01T00:00", "31T00:00").await, expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_calendar_that_behaves_like_googles_works_through_a_connection() {
    let (accounts, radicale) = (Accounts::start().await, Radicale::start().await);
    let mesh = accounts.mesh(mesh(Shape::Split), &[]).await;
    let password = format!("Basic {}", BASE64_STANDARD.encode(format!("owner:{PASSWORD}")));
    accounts.control(json!({"dav": radicale.url(""), "davAuthorization": password})).await;
    let auth = with(accounts.endpoints(), json!({"client_id": "ours", "client_secret": CLIENT_SECRET}));
    let connector = json!({"kind": "caldav", "url": format!("{}/owner/work", accounts.origin), "auth": auth});
    let session = connect(&mesh, "acme", json!({"calendar": connector})).await;
    assert_eq!(calendar(&session, "connected", json!({})).await["connected"], false);
    assert_eq!(free_busy(&session, "07T00:00", "08T00:00").await["code"], "not_configured");
    let shown = json!(listed(&mesh, "acme").await).to_string();
    assert!(shown.contains("connections start connector:calendar") && !shown.contains(CLIENT_SECRET), "{shown}");

    accounts.connect(&mesh, "connector:calendar", "", "Owner").await;
    assert_eq!(calendar(&session, "connected", json!({})).await["connected"], true);
    let chosen = |start, end| with(event(start, end), json!({"event_id": "mine"}));
    assert_eq!(calendar(&session, "insert_event", chosen("07T10:00", "07T11:00")).await["event_id"], "mine");
    accounts.control(json!({"forget": "accessTokens"})).await;
    assert_eq!(calendar(&session, "insert_event", chosen("07T12:00", "07T13:00")).await["code"], "conflict");
    assert_eq!(busy(&session, "07T00:00", "08T00:00").await, ["07T10:00 07T11:00"]);
    assert_eq!(calendar(&session, "delete_event", json!({"event_id": "mine"})).await["ok"], true);
    assert_eq!(free_busy(&session, "07T00:00", "08T00:00").await, json!([]));
    assert_eq!(accounts.seen("refreshes").await, 1);

    mesh.cli(&["connectors", "delete", "calendar", "--tenant", "acme"]).await.success();
    eventually("the account is revoked", async || accounts.seen("revoked").await == json!(["Owner"])).await;
    assert_eq!(Backend::new(&mesh, &mesh.admin_key()).list().await, []);
}
