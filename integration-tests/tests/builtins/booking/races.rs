//! Parallel requests.

use futures::future::join_all;

use super::*;

in_both_shapes!(overlapping_requests_give_one_booking);
in_one_process!(the_calendar_never_holds_more_events_than_the_allowance);

async fn overlapping_requests_give_one_booking(shape: Shape) {
    let office = Office::open(shape).await;
    let guests = join_all((0..6).map(async |number| office.guest(&format!("user:{number}")).await)).await;
    // The second pair does not overlap, but is closer than the buffer.
    for (round, times) in [["10:00", "10:15"], ["14:00", "14:44"], ["16:07", "16:07"]].into_iter().enumerate() {
        let asks =
            guests.iter().zip(times.iter().cycle()).map(|(guest, time)| guest.call("calendar_book", half_hour(time)));
        let answers: Vec<_> = join_all(asks).await.into_iter().map(Result::unwrap).collect();
        let lost = answers.iter().filter(|answer| ["just_taken", "all_busy"].contains(&answer.code.as_str())).count();
        let won = answers.iter().filter(|answer| answer.outcome() == Outcome::Succeeded).count();
        assert_eq!((won, lost), (1, 5), "{answers:#?}");
        assert_eq!(office.events().await.len(), round + 1);
    }
}

/// Counting the writes also catches an event that was added and removed again.
async fn the_calendar_never_holds_more_events_than_the_allowance(shape: Shape) {
    let office = Office::open(shape).await;
    let line = faults::Line::to(&office).await;
    let guest = office.guest("code:two").await;
    let times = (7..11).flat_map(|day| (9..14).map(move |hour| format!("2041-01-{day:02}T{hour:02}:00:00+01:00")));
    let answers = join_all(times.map(|time| guest.call("calendar_book", half_hour(&time)))).await;
    let (ran, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert_eq!(ran.into_iter().map(|answer| answer.unwrap().outcome()).collect::<Vec<_>>(), [Outcome::Succeeded; 2]);
    assert_eq!(refused.into_iter().map(reason).collect::<Vec<_>>(), [Reason::QuotaExhausted; 18]);
    assert_eq!((line.writes(), office.events().await.len()), (2, 2));
}

#[tokio::test]
async fn neighbours_that_ask_at_once_are_all_booked() {
    let office = Office::open(Shape::Up).await;
    // Exactly a buffer apart, and off the quarter hours, so that their claims meet.
    let times = ["09:05", "09:50", "10:35"];
    join_all(times.map(async |time| {
        office.guest(&format!("user:{}", &time[3..])).await.ok("calendar_book", half_hour(time)).await
    }))
    .await;
    office.holds(&times).await;
}

#[tokio::test]
async fn parallel_changes_of_one_booking_leave_no_stray_event() {
    let office = Office::open(Shape::Up).await;
    let guest = office.guest("code:x").await;
    guest.ok("calendar_book", half_hour("09:00")).await;
    let moves =
        join_all(["11:00", "13:00", "15:00"].map(|time| guest.call("calendar_reschedule", move_to(time)))).await;
    assert!(moves.into_iter().any(|answer| answer.unwrap().outcome() == Outcome::Succeeded));
    let events = office.events().await;
    assert_ne!(events, ["09:00"]);
    office.holds(&[&events[0]]).await;

    let (_, cancelled) =
        tokio::join!(guest.call("calendar_reschedule", move_to("17:00")), guest.call("calendar_cancel", json!({})));
    office.holds(if cancelled.unwrap().outcome() == Outcome::Succeeded { &[] } else { &["17:00"] }).await;
}
