//! Which times are offered and accepted.

use capmesh_platform::client;
use capmesh_proto::config::v1::{GetSettingsRequest, config_service_client::ConfigServiceClient};
use chrono::{TimeDelta, Utc};

use super::*;

#[tokio::test]
async fn the_buffer_counts_on_both_sides() {
    let office = Office::open(Shape::Up).await;
    office.calendar.put("lunch", &["DTSTART:20410107T110000Z DTEND:20410107T120000Z"]).await;
    let guest = office.guest("code:x").await;
    let mut around = period("11:00", "14:00");
    around["step_min"] = 15.into();
    let offered = guest.ok("calendar_list_slots", around).await;
    assert_eq!(
        (starts(&offered["slots"]), &offered["can_book"]),
        (vec!["11:00", "11:15", "13:15", "13:30"], &json!(true))
    );
    for time in ["11:16", "12:15", "13:14"] {
        assert_eq!(conflict(&guest, "calendar_book", half_hour(time)).await, "all_busy", "{time}");
    }
    let wishes = ["08:00", "12:00", "11:15", "15:00"].map(at);
    guest.ok("calendar_book", json!({"topic": "Pricing", "duration_min": 30, "preferred_times": wishes})).await;
    guest.ok("calendar_book", half_hour("13:15")).await;
    assert_eq!(office.events().await, ["11:15", "12:00", "13:15"]);
}

#[tokio::test]
async fn working_hours_follow_the_owners_daylight_saving() {
    let office = Office::open(Shape::Up).await;
    let guest = office.guest("code:x").await;
    // Berlin's clocks go forward on Sunday 31 March, and back on Sunday 27 October.
    for (time, expected) in [
        ("2041-03-29T07:00:00Z", "outside_hours"),
        ("2041-04-01T07:00:00Z", ""),
        ("2041-03-29T16:30:00Z", ""),
        ("2041-04-01T16:30:00Z", "outside_hours"),
        ("2041-10-25T07:00:00Z", ""),
        ("2041-10-28T07:00:00Z", "outside_hours"),
        ("2041-01-12T10:00:00+01:00", "weekday_not_allowed"),
        // Sunday where the visitor is, and Monday in Berlin.
        ("2041-01-06T23:00:00-10:00", ""),
        ("17:31", "outside_hours"),
    ] {
        assert_eq!(guest.call("calendar_book", half_hour(time)).await.unwrap().code, expected, "{time}");
    }
    let events = office.calendar.events().await;
    assert!(
        events.len() == 4 && events.iter().any(|event| event.contains("\nDTSTART:20410401T070000Z\n")),
        "{events:?}"
    );

    // The owner's own series keeps its hour on the wall clock too.
    office.calendar.put("daily", &["DTSTART;TZID=Europe/Berlin:20410325T130000 DURATION:PT30M RRULE:FREQ=DAILY"]).await;
    let mut weekend = period("2041-03-29T00:00:00Z", "2041-04-02T00:00:00Z");
    weekend["step_min"] = 240.into();
    let offered = guest.ok("calendar_list_slots", weekend).await;
    let offered: Vec<_> = offered["slots"].as_array().unwrap().iter().map(|slot| &slot["start"]).collect();
    assert_eq!(offered, ["2041-03-29T09:00:00+01:00", "2041-04-01T17:00:00+02:00"]);
}

#[tokio::test]
async fn a_list_gives_the_first_fifty_free_slots_after_the_notice() {
    let office = Office::open(Shape::Up).await;
    let guest = office.guest("code:x").await;
    let in_hours = |hours| (Utc::now() + TimeDelta::hours(hours)).to_rfc3339();
    office.set(json!({"working_hours_start": "00:00", "working_hours_end": "00:00"})).await;
    office.set(json!({"allowed_weekdays": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]})).await;
    for hours in [-24, 47] {
        assert_eq!(conflict(&guest, "calendar_book", half_hour(&in_hours(hours))).await, "lead_time");
    }
    let asked = Utc::now();
    let offered = guest.ok("calendar_list_slots", period(&in_hours(-24), &in_hours(24 * 300))).await;
    let first = chrono::DateTime::parse_from_rfc3339(offered["slots"][0]["start"].as_str().unwrap()).unwrap();
    assert!((47 * 60 + 59..50 * 60).contains(&(first.to_utc() - asked).num_minutes()), "{first}");
    assert_eq!(starts(&offered["slots"]).len(), 50);

    office.calendar.put("leave", &["DTSTART;VALUE=DATE:20410101 DTEND;VALUE=DATE:20410301"]).await;
    let offered = guest.ok("calendar_list_slots", period("09:00", "2041-06-01T00:00:00Z")).await;
    assert_eq!(offered["slots"][0]["start"], "2041-03-01T00:30:00+01:00");
}

#[tokio::test]
async fn bad_arguments_are_named_and_book_nothing() {
    let office = Office::open(Shape::Up).await;
    let guest = office.guest("code:x").await;
    for (field, value) in [("duration_min", json!(14)), ("duration_min", json!(181)), ("preferred_times", json!([]))] {
        let mut arguments = half_hour("10:00");
        arguments[field] = value;
        assert_eq!(guest.refused("calendar_book", arguments).await, Reason::InvalidInput, "{field}");
    }
    for (tool, arguments, field) in [
        ("calendar_book", half_hour("2041-01-07T10:00:00"), "preferred_times"),
        ("calendar_book", json!({"topic": " \n", "duration_min": 30, "preferred_times": [at("10:00")]}), "topic"),
        ("calendar_list_slots", period("tomorrow", "12:00"), "from_rfc3339"),
        ("calendar_list_slots", period("12:00", "10:00"), "until_rfc3339"),
        ("calendar_list_slots", period("12:00", "9999-12-31T00:00:00Z"), "until_rfc3339"),
    ] {
        let answer = ending(&guest, tool, arguments, Outcome::Failed).await;
        assert!(answer.code == "invalid_args" && answer.result_json.contains(field), "{}", answer.result_json);
    }
    assert_eq!(conflict(&guest, "calendar_book", half_hour("8999-12-31T10:00:00+01:00")).await, "too_far_ahead");
    let far = guest.ok("calendar_list_slots", period("8999-12-01T00:00:00Z", "9000-02-01T00:00:00Z")).await;
    assert_eq!(far["slots"], json!([]));
    let file = "{tenant: acme, capabilities: {calendar.book: {config: {allowed_weekdays: [mon, thr]}}}}";
    let refusal = office.mesh.try_apply(file, &[]).await.failure();
    assert!(refusal.contains("`allowed_weekdays` must be chosen from mon, tue, wed, thu"), "{refusal}");
    office.holds(&[]).await;
}

#[tokio::test]
async fn editing_one_setting_leaves_the_other_defaults_in_force() {
    let office = Office::open(Shape::Up).await;
    office.set(json!({"working_hours_end": "12:00"})).await;
    let request = GetSettingsRequest { tenant: "acme".into(), capability_id: "calendar.book".into(), scope: None };
    let link = office.mesh.link(Service::Config, &office.mesh.admin_key());
    let settings = client!(ConfigServiceClient, link).get_settings(request).await.unwrap().into_inner().settings;
    let shown: Vec<_> = settings.iter().map(|setting| (setting.value_json.replace(' ', ""), setting.is_set)).collect();
    let expected = [
        (r#""09:00""#, false),
        (r#""12:00""#, true),
        (r#"["mon","tue","wed","thu","fri"]"#, false),
        ("2", false),
        ("7300", false),
        ("15", false),
    ];
    assert_eq!(shown, expected.map(|(value, is_set)| (value.to_owned(), is_set)));

    let guest = office.guest("code:x").await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    let sunday_and_monday = guest.ok("calendar_list_slots", period("2041-01-06T00:00:00Z", "23:00")).await;
    assert_eq!(starts(&sunday_and_monday["slots"]), ["09:00", "11:00", "11:30"]);
}

/// The same server under another manifest must follow that manifest's defaults, so it has none of its own.
#[tokio::test]
async fn the_defaults_exist_only_in_the_manifest() {
    let mut manifest = std::fs::read_to_string(repository("capabilities/calendar-book/manifest.yaml")).unwrap();
    for (old, new) in [
        (r#"default: "09:00""#, r#"default: "06:00""#),
        (r#"default: "18:00""#, r#"default: "07:30""#),
        ("default: [mon, tue, wed, thu, fri]", "default: [sun]"),
        ("default: 2\n", "default: 300\n"),
        ("default: 15\n", "default: 0\n"),
        ("command: /plugin/capmesh", "command: /program/capmesh"),
        ("  sandbox:\n", "  sandbox:\n    mounts: [/program]\n"),
    ] {
        assert!(manifest.contains(old), "{old}");
        manifest = manifest.replace(old, new);
    }
    let program = BINARY.parent().unwrap();
    let manifest = manifest.replace("/program", program.to_str().unwrap());
    let mesh = Mesh::builder(Shape::Up).providers().capability("copy", &manifest, &[]).start().await;
    mesh.apply(
        "{tenant: acme, connectors: {calendar: {kind: builtin}}, roles: {guest: {capabilities: [calendar.book]}}}",
    )
    .await;
    let guest = mesh.session_as("acme", "code:x", &["guest"]).await;
    guest.ok("calendar_book", half_hour("2041-01-06T06:30:00Z")).await;
    let week = guest.ok("calendar_list_slots", period("2041-01-03T00:00:00Z", "2041-01-10T00:00:00Z")).await;
    assert_eq!(starts(&week["slots"]), ["06:00", "07:00"]);
    let soon = (Utc::now() + TimeDelta::days(299)).to_rfc3339();
    assert_eq!(conflict(&guest, "calendar_book", half_hour(&soon)).await, "lead_time");
}
