//! What the owner changes after a booking: its event, or the whole calendar.

use super::*;

#[tokio::test]
async fn bookings_keep_their_time_when_another_calendar_is_connected() {
    let office = Office::open(Shape::Up).await;
    office.calendar.add_calendar("home", "Home", "VEVENT").await;
    let (work, mut home) = (office.calendar.connector(), office.calendar.connector());
    home["url"] = office.calendar.url("/owner/home/").into();
    let (first, second, late) =
        (office.guest("user:1").await, office.guest("user:2").await, office.guest("user:3").await);
    first.ok("calendar_book", half_hour("09:00")).await;
    office.apply(json!({"connectors": {"calendar": {"kind": "builtin"}}})).await;
    second.ok("calendar_book", half_hour("11:00")).await;
    for connector in [json!({"kind": "builtin"}), work, home] {
        office.apply(json!({"connectors": {"calendar": connector}})).await;
        for time in ["09:00", "11:00"] {
            assert_eq!(conflict(&late, "calendar_book", half_hour(time)).await, "all_busy", "{time}");
        }
        assert_eq!(starts(&late.ok("calendar_list_slots", period("09:00", "12:00")).await["slots"]), ["10:00"]);
    }
    first.ok("calendar_cancel", json!({})).await;
    second.ok("calendar_reschedule", move_to("11:15")).await;
    let free = late.ok("calendar_list_slots", period("09:00", "12:00")).await;
    assert_eq!(starts(&free["slots"]), ["09:00", "09:30", "10:00", "10:30"]);
}

#[tokio::test]
async fn a_booking_follows_the_event_that_the_owner_moves() {
    let (office, mail) = tokio::join!(Office::open(Shape::Up), Mailpit::start());
    office.apply(json!({"connectors": {"mail": mail.connector()}})).await;
    let guest = office.visitor("code:x", "watched", "visitor@example.com").await;
    let booked = guest.ok("calendar_book", half_hour("10:00")).await;
    let event = booked["event_id"].as_str().unwrap();
    let last_mail = async |count| mail.wait_for(count).await.pop().unwrap().text;
    last_mail(1).await;

    for (count, start, shown) in
        [(2, "20410107T130000Z", "7 January 2041, 14:00"), (3, "20410204T140000Z", "4 February 2041, 15:00")]
    {
        office.calendar.edit(event, &format!("DTSTART:{start} DURATION:PT30M")).await;
        assert_eq!(starts(&office.bookings().await), [&shown[shown.len() - 5..]]);
        guest.ok("send_confirmation", json!({})).await;
        assert!(last_mail(count).await.contains(shown), "{shown}");
        assert_eq!(conflict(&guest, "send_confirmation", json!({})).await, "already_sent");
    }
    office.guest("code:y").await.ok("calendar_book", half_hour("10:00")).await;

    office.calendar.edit(event, "DTSTART:20410204T140000Z DURATION:PT30M STATUS:CANCELLED").await;
    assert_eq!(conflict(&guest, "send_confirmation", json!({})).await, "not_in_calendar");
    office.calendar.edit(event, "DTSTART:20410205T140000Z DURATION:PT30M").await;
    guest.ok("calendar_cancel", json!({})).await;
    assert!(last_mail(4).await.contains("5 February 2041, 15:00"));
}
