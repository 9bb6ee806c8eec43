//! Outages, lost answers and cancelled calls.

use std::sync::{Arc, Mutex};

use sqlx::AssertSqlSafe;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::*;
use crate::host_ops::connectors::relay::{outbox, settled_outbox};

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// The calendar stores an event, and the connection breaks.
    LoseAnswer,
    /// The calendar stores an event, and says nothing.
    HoldAnswer,
    /// The connection breaks, and the calendar gets the event only when the fault ends.
    DelayEvent,
    RefuseDeletion,
}

/// The line between the mesh and Radicale, which takes one request for each connection.
pub struct Line {
    state: Arc<Mutex<(Fault, usize)>>,
    _relay: JoinSet<()>,
}

impl Line {
    pub(super) async fn to(office: &Office) -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let mut connector = office.calendar.connector();
        connector["url"] = format!("http://{}/owner/work/", listener.local_addr().unwrap()).into();
        let calendar = office.calendar.url("").replace("http://", "");
        let (state, mut relay) = (Arc::new(Mutex::default()), JoinSet::new());
        let shared = Arc::clone(&state);
        relay.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mesh, _)) = listener.accept().await {
                connections.spawn(Self::carry(mesh, calendar.clone(), shared.clone()));
            }
        });
        office.apply(json!({"connectors": {"calendar": connector}})).await;
        state.lock().unwrap().1 = 0;
        Self { state, _relay: relay }
    }

    async fn carry(mut mesh: TcpStream, calendar: String, state: Arc<Mutex<(Fault, usize)>>) -> io::Result<()> {
        let mut method = [0; 3];
        mesh.peek(&mut method).await?;
        let fault = state.lock().unwrap().0;
        state.lock().unwrap().1 += usize::from(&method == b"PUT");
        let mut calendar = TcpStream::connect(calendar).await?;
        let (mut answer, mut request) = calendar.split();
        match (&method, fault) {
            (b"DEL", Fault::RefuseDeletion) => Ok(()),
            (b"PUT", Fault::DelayEvent) => {
                let mut held = Vec::new();
                while !held.ends_with(b"END:VCALENDAR\r\n") {
                    held.push(mesh.read_u8().await?);
                }
                drop(mesh);
                while state.lock().unwrap().0 != Fault::None {
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                }
                request.write_all(&held).await?;
                answer.read_u8().await?;
                state.lock().unwrap().1 += 1;
                Ok(())
            }
            (b"PUT", Fault::HoldAnswer) => io::copy(&mut mesh, &mut request).await.map(drop),
            (b"PUT", Fault::LoseAnswer) => tokio::select! {
                _ = io::copy(&mut mesh, &mut request) => Ok(()),
                _ = answer.read_u8() => Ok(()),
            },
            _ => io::copy_bidirectional(&mut mesh, &mut calendar).await.map(drop),
        }
    }

    fn set(&self, fault: Fault) {
        self.state.lock().unwrap().0 = fault;
    }

    /// How many events the mesh has sent. A delayed one counts again when it arrives.
    pub fn writes(&self) -> usize {
        self.state.lock().unwrap().1
    }
}

#[tokio::test]
async fn an_outage_of_the_calendar_loses_no_booking() {
    let mut office = Office::open(Shape::Up).await;
    let guest = office.guest("code:two").await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    office.calendar.stop();
    for (tool, arguments) in [
        ("calendar_list_slots", period("09:00", "12:00")),
        ("calendar_book", half_hour("14:00")),
        ("calendar_reschedule", move_to("14:00")),
        ("calendar_cancel", json!({})),
    ] {
        assert_eq!(failure(&guest, tool, arguments).await, "unavailable", "{tool}");
    }
    office.calendar.resume().await;
    office.holds(&["10:00"]).await;
    // Neither a claim nor a unit of the allowance is left behind.
    guest.ok("calendar_book", half_hour("14:00")).await;
}

#[tokio::test]
async fn an_event_whose_row_cannot_be_stored_is_removed() {
    let office = Office::open(Shape::Up).await;
    let line = Line::to(&office).await;
    let guest = office.guest("code:x").await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    let database = office.mesh.database().await;
    let schema = sqlx::query_scalar("SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'mcp_calendar_book%'");
    let schema: String = schema.fetch_one(&database).await.unwrap();
    let refuse = format!("ALTER TABLE {schema}.records ADD CONSTRAINT broken CHECK (false) NOT VALID");
    sqlx::raw_sql(AssertSqlSafe(refuse)).execute(&database).await.unwrap();

    assert_eq!(failure(&guest, "calendar_book", half_hour("14:00")).await, "unavailable");
    assert_eq!(failure(&guest, "calendar_reschedule", move_to("14:00")).await, "unavailable");
    assert_eq!(line.writes(), 3);
    office.holds(&["10:00"]).await;
}

#[tokio::test]
async fn an_event_whose_answer_was_lost_is_removed() {
    let office = Office::open(Shape::Up).await;
    let line = Line::to(&office).await;
    let guest = office.guest("code:two").await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    line.set(Fault::LoseAnswer);
    assert_eq!(failure(&guest, "calendar_book", half_hour("14:00")).await, "unavailable");
    assert_eq!(failure(&guest, "calendar_reschedule", move_to("16:00")).await, "unavailable");
    assert_eq!(line.writes(), 3);
    eventually("the stray events are gone", async || office.events().await.len() == 1).await;
    office.holds(&["10:00"]).await;
}

#[tokio::test]
async fn a_move_stands_while_its_old_event_waits_to_be_removed() {
    let office = Office::open(Shape::Up).await;
    let line = Line::to(&office).await;
    let guest = office.guest("code:x").await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    line.set(Fault::RefuseDeletion);
    guest.ok("calendar_reschedule", move_to("14:00")).await;
    assert_eq!(office.events().await, ["10:00", "14:00"]);
    line.set(Fault::None);
    eventually("the old event is gone", async || office.events().await.len() == 1).await;
    office.holds(&["14:00"]).await;
}

#[tokio::test]
async fn a_cancelled_call_takes_its_event_back_and_frees_the_time() {
    let office = Office::open(Shape::Up).await;
    let line = Line::to(&office).await;
    let guest = office.guest("code:one").await;
    line.set(Fault::HoldAnswer);
    tokio::select! {
        answer = guest.call("calendar_book", half_hour("10:00")) => panic!("answered too early: {answer:?}"),
        () = eventually("the event is stored", async || office.events().await.len() == 1) => {}
    }
    line.set(Fault::None);
    eventually("the event is gone", async || office.events().await.is_empty()).await;
    guest.ok("calendar_book", half_hour("10:00")).await;
    office.holds(&["10:00"]).await;
}

#[tokio::test]
async fn an_event_that_arrives_after_its_undoing_is_removed() {
    let office = Office::open(Shape::Up).await;
    let line = Line::to(&office).await;
    let guest = office.guest("code:one").await;
    line.set(Fault::DelayEvent);
    assert_eq!(failure(&guest, "calendar_book", half_hour("10:00")).await, "unavailable");
    eventually("a deletion has found nothing", async || {
        outbox(&office.mesh, "acme").await[0]["last_error"].as_str().unwrap().contains("may still store it")
    })
    .await;
    line.set(Fault::None);
    eventually("the event arrives", async || line.writes() == 2).await;
    assert_eq!(settled_outbox(&office.mesh, "acme").await[0]["state"], "OUTBOX_STATE_DELIVERED");
    office.holds(&[]).await;
    guest.ok("calendar_book", half_hour("10:00")).await;
}
