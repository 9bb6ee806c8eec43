//! `calendar.book`: offers the owner's free times, and books, moves and cancels meetings.
//!
//! The calendar decides what is busy. A row in `bookings` says whose an event is, and counts against the quota.

mod book;
mod bookings;
mod calendar;
mod cancel;
mod lock;
mod mail;
mod overview;
mod policy;
mod slots;

use capmesh_sdk::{Card, Server, Tool};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

const INSTRUCTIONS: &str = "\
To arrange a meeting with the owner, find free times with calendar_list_slots, let the visitor choose, then call \
calendar_book. Give every time with its UTC offset. Say that a meeting is booked or moved only after the tool has \
answered \"ok\": true in this turn. After a conflict, give its reason and offer other times. If calendar_book is not \
among your tools, you cannot book: say so.";

pub fn server() -> Server {
    let slots = Card::from_script("ui://calendar-book/slots.html", include_str!("slots.js"));
    let booked = Card::from_script("ui://calendar-book/booked.html", include_str!("booked.js"));
    let tools = [
        Tool::new("calendar_list_slots", "List the owner's first 50 free meeting times in a period.", slots::to_book)
            .read_only()
            .progress_label("Looking for free times")
            .card(slots.clone()),
        Tool::new("calendar_book", "Book a meeting with the owner at the first preferred time that fits.", book::book)
            .destructive(false)
            .progress_label("Booking the meeting")
            .card(booked.clone()),
        Tool::new("calendar_cancel", "Cancel one of the visitor's bookings.", cancel::own)
            .progress_label("Cancelling the meeting"),
        Tool::new(
            "calendar_reschedule",
            "Move one of the visitor's bookings to the first preferred time that fits, which gives it a new event_id. \
             If none fits, the booking stays as it is.",
            book::reschedule,
        )
        .progress_label("Moving the meeting")
        .card(booked),
        Tool::new("send_confirmation", "Mail the visitor the details of a booking, once.", mail::confirm)
            .destructive(false)
            .progress_label("Sending the confirmation"),
        Tool::new("owner_list_slots", "List the first 50 times that visitors are offered in a period.", slots::to_see)
            .read_only()
            .card(slots),
        Tool::new("bookings_list", "List everyone's bookings: coming ones first, then past ones.", overview::list)
            .read_only(),
        Tool::new("calendar_cancel_booking", "Cancel anyone's booking.", cancel::any),
    ];
    let server = Server::new("calendar.book", env!("CARGO_PKG_VERSION")).instructions(INSTRUCTIONS);
    tools.into_iter().fold(server, Server::tool)
}
