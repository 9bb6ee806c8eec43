//! The clients. Each new subject asks for more than its limit, all at once, through every way in.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use capmesh_platform::{
    Link, client,
    error::{reason_name, reason_of},
};
use capmesh_proto::registry::v1::{CallToolRequest, OpenSessionRequest, session_service_client::SessionServiceClient};
use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream};
use tokio::time::{sleep, timeout};

use super::{
    LIMIT,
    checker::{History, Write, this_minute},
    cluster::Cluster,
};
use crate::harness::*;

/// They use the same subjects and keys, so that a mix-up between them would show.
pub const TENANTS: [&str; 3] = ["acme", "bolt", "cask"];
const PAUSE: Duration = Duration::from_millis(150);
const SUBJECTS_AT_ONCE: usize = 6;
/// Short, since a unit that a killed registry held stays held for over a minute.
const TRY_WAIT: Duration = Duration::from_secs(2);
const TRIES: usize = 3;
/// Two registries, then two gateways.
const WAYS: usize = 4;

pub struct Load {
    registries: [SessionServiceClient<Link>; 2],
    gateways: [Http; 2],
    history: RefCell<History>,
    /// The session of each acknowledged write.
    sessions: RefCell<Vec<String>>,
}

/// An outcome or a reason, and the id of the row, if one was stored.
type Reply = (String, Option<String>);

impl Load {
    pub fn new(mesh: &Mesh, cluster: &Cluster) -> Self {
        let key = mesh.admin_key();
        let link = |side| Link::remote(cluster.address(Service::Registry, side), &key).unwrap();
        let gateway = |port: &Port| {
            let mut http = mesh.http(&key);
            http.url = format!("http://{}", port.address());
            http
        };
        Self {
            registries: [0, 1].map(|side| client!(SessionServiceClient, link(side))),
            gateways: cluster.http.each_ref().map(gateway),
            history: Default::default(),
            sessions: Default::default(),
        }
    }

    pub fn acknowledged(&self) -> usize {
        self.history.borrow().acknowledged.len()
    }

    pub async fn run(&self, mut rng: Rng, done: &Cell<bool>) {
        let numbers = stream::iter((0..).take_while(|_| !done.get()));
        let paced = numbers.then(async |number| {
            sleep(PAUSE).await;
            number
        });
        paced.for_each_concurrent(SUBJECTS_AT_ONCE, |number| self.rush(number, rng.fork())).await;
    }

    async fn rush(&self, number: usize, mut rng: Rng) {
        let (tenant, round) = (TENANTS[number % TENANTS.len()], number / TENANTS.len());
        let tool = rng.choice(["keep", "spend", "tick"]).unwrap();
        let subject = if tool == "tick" { "user:steady".into() } else { format!("user:{round}") };
        let request = OpenSessionRequest { tenant: tenant.into(), subject: subject.clone(), ..Default::default() };
        let mut registry = self.registries[rng.usize(..2)].clone();
        let Ok(Ok(opened)) = timeout(TRY_WAIT, registry.open_session(request)).await else { return };
        let (session, minute) = (opened.into_inner().session_id, this_minute());
        let write = |key| Write {
            tenant: tenant.into(),
            subject: subject.clone(),
            tool: tool.into(),
            key: format!("{round}/{key}"),
            minute,
        };
        // The first key is sent by two clients at once.
        let writes = [0].into_iter().chain(0..2 * LIMIT).map(write);
        join_all(writes.map(|write| self.insist(&session, write, rng.usize(..WAYS)))).await;
    }

    /// Tries one way after another, until the key has its outcome.
    async fn insist(&self, session: &str, write: Write, first_way: usize) {
        for way in (first_way..).take(TRIES) {
            let reply = timeout(TRY_WAIT, self.send(way % WAYS, session, &write)).await;
            let (verdict, id) = reply.unwrap_or(("no answer".into(), None));
            {
                let mut history = self.history.borrow_mut();
                *history.verdicts.entry(verdict.clone()).or_default() += 1;
                match (&*verdict, id) {
                    (_, Some(id)) => {
                        self.sessions.borrow_mut().push(session.into());
                        return history.acknowledged.push((write, id));
                    }
                    ("QUOTA_EXHAUSTED", _) => return history.exhausted.push((write, this_minute())),
                    ("OUTCOME_UNKNOWN", _) => return history.in_doubt.push(write),
                    (outcome, _) if outcome.starts_with("OUTCOME_") => return,
                    _ => history.in_doubt.push(write.clone()),
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn send(&self, way: usize, session: &str, write: &Write) -> Reply {
        let (lost, id) =
            (("connection lost".to_owned(), None), |result: &Value| result["id"].as_str().map(String::from));
        if let Some(registry) = self.registries.get(way) {
            let request = CallToolRequest {
                session_id: session.into(),
                tool: format!("{}_{}", write.capability(), write.tool),
                arguments_json: json!(write).to_string(),
                idempotency_key: write.key.clone(),
                ..Default::default()
            };
            return match registry.clone().call_tool(request).await.map(tonic::Response::into_inner) {
                Ok(answer) if answer.outcome() == Outcome::Succeeded => {
                    (answer.outcome().as_str_name().into(), id(&structured(&answer)))
                }
                Ok(answer) => (answer.outcome().as_str_name().into(), None),
                Err(status) => reason_of(&status).map_or(lost, |reason| (reason_name(reason).into(), None)),
            };
        }
        let gateway = self.gateways[way % 2].with("capmesh-session", session).with("idempotency-key", &write.key);
        let path = format!("/api/plugins/{}/capabilities/{}", write.capability(), write.tool);
        let request = gateway.request("POST", &path).json(write);
        let Ok(response) = request.send().await else { return lost };
        let (status, Ok(body)) = (response.status().as_u16(), response.json::<Value>().await) else { return lost };
        match (status, body["reason"].as_str()) {
            (200, _) => (Outcome::Succeeded.as_str_name().into(), id(&body)),
            (_, Some(reason)) => (reason.into(), None),
            (500, None) => (Outcome::Failed.as_str_name().into(), None),
            (502, None) => (Outcome::Unknown.as_str_name().into(), None),
            _ => (format!("{status} {body}"), None),
        }
    }

    /// Sends every acknowledged write once more, now that all is well.
    pub async fn replay(&self) -> History {
        let (mut history, sessions) = (self.history.take(), self.sessions.take());
        let again = history.acknowledged.iter().zip(&sessions).enumerate();
        let again = again.map(|(number, ((write, _), session))| self.send(number % WAYS, session, write));
        history.replays = stream::iter(again).buffered(8).collect().await;
        history
    }
}
