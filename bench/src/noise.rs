//! The noisy neighbours. Each has a number of callers, who repeat one request as soon as it is answered or refused.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use capmesh_platform::{Link, cipher::random_token, client, error::reason_of, time::wire_duration};
use capmesh_proto::registry::v1::{
    access_service_client::AccessServiceClient, audit_service_client::AuditServiceClient,
    session_service_client::SessionServiceClient, upkeep_service_client::UpkeepServiceClient, *,
};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tonic::Status;

use crate::harness::Reason;

/// The noise ends by itself after this, should nothing stop it.
const LONGEST: Duration = Duration::from_secs(180);
/// Any other refusal is a mistake in the benchmark.
const EXPECTED: [Reason; 3] = [Reason::Overloaded, Reason::LimitExceeded, Reason::Unauthenticated];

pub struct Noise {
    pub name: &'static str,
    pub what: &'static str,
    callers: usize,
    pub reads_the_audit_log: bool,
}

const fn noise(name: &'static str, callers: usize, what: &'static str) -> Noise {
    Noise { name, what, callers, reads_the_audit_log: false }
}

pub static ALL: [Noise; 16] = [
    noise("calls", 512, "512 callers make plain calls"),
    noise("metered", 64, "64 callers make calls with a quota and a key"),
    noise("patterns", 8, "8 callers send 1 MB of text against a password pattern"),
    noise("tool-lists", 2, "Its server changes a list of 400 tools in every call"),
    noise("many-tools", 8, "8 callers change the tenant, and open a session with 10,000 tools"),
    noise("uploads", 66, "66 uploads of 4 MB never finish"),
    noise("results", 8, "8 callers get results of 8 MB"),
    noise("stored", 8, "The same with idempotency keys, so the results are stored"),
    noise("sessions", 64, "64 callers open sessions"),
    noise("keys", 64, "64 callers make a key and revoke it"),
    noise("closing", 64, "64 callers close sessions, of which there are none"),
    noise("no-key", 256, "256 callers show a wrong key, a new one each time"),
    Noise {
        reads_the_audit_log: true,
        ..noise("reports", 32, "32 callers ask for statistics and search 300,000 audit entries")
    },
    Noise { reads_the_audit_log: true, ..noise("exports", 2, "Two exports of 300,000 audit entries run") },
    noise("applies", 8, "8 callers apply files that change 5,000 subjects"),
    noise("spinning", 4, "Its server spins on 8 threads"),
];

/// The tenant `loud`: the mesh's two addresses, and a subject's, its owner's and the operator's key.
pub struct Loud {
    pub address: String,
    pub url: String,
    pub key: String,
    pub owner: String,
    pub admin: String,
}

struct Neighbour<'a> {
    loud: &'a Loud,
    subject: Link,
    owner: Link,
    session_id: String,
}

impl Noise {
    /// Gives its requests per second, and the share of them that were refused.
    #[tokio::main(flavor = "current_thread")]
    pub async fn make(&self, loud: &Loud, stop: &AtomicBool) -> (f64, f64) {
        let subject = Link::remote(&loud.address, &loud.key).unwrap();
        let opened = client!(SessionServiceClient, subject).open_session(OpenSessionRequest::default()).await;
        let (owner, session_id) = (subject.with_key(&loud.owner).unwrap(), opened.unwrap().into_inner().session_id);
        let neighbour = Neighbour { loud, subject, owner, session_id };
        let (began, started, refused) = (Instant::now(), Cell::new(0_u32), Cell::new(0_u32));
        let caller = async || {
            while !stop.load(Relaxed) && began.elapsed() < LONGEST {
                if let Err(refusal) = neighbour.request(self.name, started.replace(started.get() + 1)).await {
                    assert!(reason_of(&refusal).is_some_and(|reason| EXPECTED.contains(&reason)), "{refusal:?}");
                    refused.set(refused.get() + 1);
                }
            }
        };
        (0..self.callers).map(|_| caller()).collect::<FuturesUnordered<_>>().count().await;
        let started = f64::from(started.get());
        (started / began.elapsed().as_secs_f64(), f64::from(refused.get()) / started)
    }
}

impl Neighbour<'_> {
    async fn request(&self, name: &str, serial: u32) -> Result<(), Status> {
        let hello = || r#"{"message": "hello"}"#.to_owned();
        match name {
            "calls" => self.call("echo", hello(), false).await,
            "metered" => self.call("metered_echo", hello(), true).await,
            "patterns" => {
                self.call("noisy_sign_up", format!(r#"{{"password": "{}"}}"#, "a".repeat(1_000_000)), false).await
            }
            "tool-lists" => self.call("noisy_change", hello(), false).await,
            "many-tools" => self.apply(1, serial).await.and(self.open(&self.subject).await),
            "uploads" => self.upload().await,
            "results" => self.call("noisy_large", hello(), false).await,
            "stored" => self.call("noisy_large", hello(), true).await,
            "sessions" => self.open(&self.subject).await,
            "keys" => self.make_and_revoke_key().await,
            "closing" => {
                let request = CloseSessionsRequest { subject: "user:nobody".into(), ..Default::default() };
                client!(SessionServiceClient, self.owner).close_sessions(request).await.map(drop)
            }
            "no-key" => self.open(&self.subject.with_key(&random_token())?).await,
            "reports" => self.report(serial).await,
            "exports" => self.export().await,
            "applies" => self.apply(5000, serial).await,
            _ => self.call("noisy_spin", hello(), false).await,
        }
    }

    async fn call(&self, tool: &str, arguments_json: String, keyed: bool) -> Result<(), Status> {
        let (session_id, idempotency_key) =
            (self.session_id.clone(), if keyed { random_token() } else { String::new() });
        let request =
            CallToolRequest { session_id, tool: tool.into(), arguments_json, idempotency_key, ..Default::default() };
        let response = client!(SessionServiceClient, self.subject).call_tool(request).await?.into_inner();
        assert_eq!(response.outcome(), Outcome::Succeeded);
        Ok(())
    }

    async fn open(&self, link: &Link) -> Result<(), Status> {
        client!(SessionServiceClient, link).open_session(OpenSessionRequest::default()).await.map(drop)
    }

    async fn apply(&self, subjects: usize, serial: u32) -> Result<(), Status> {
        let subject =
            |n| (format!("user:s{n}"), SubjectSpec { oauth_sub: Some(format!("{serial}.{n}")), ..Default::default() });
        let request = ApplyRequest { subjects: (0..subjects).map(subject).collect(), ..Default::default() };
        client!(AccessServiceClient, self.owner).apply(request).await.map(drop)
    }

    async fn make_and_revoke_key(&self) -> Result<(), Status> {
        let mut access = client!(AccessServiceClient, self.owner);
        let created =
            access.create_key(CreateKeyRequest { kind: KeyKind::Backend.into(), ..Default::default() }).await?;
        access.revoke_key(RevokeKeyRequest { key_id: created.into_inner().key.unwrap().id }).await.map(drop)
    }

    async fn report(&self, serial: u32) -> Result<(), Status> {
        let mut audit = client!(AuditServiceClient, self.owner);
        if serial.is_multiple_of(2) {
            let request = ListAuditEntriesRequest { subject: "user:nobody".into(), ..Default::default() };
            return audit.list_audit_entries(request).await.map(drop);
        }
        let request =
            GetCallStatsRequest { step: wire_duration(Duration::from_secs(60)), steps: 60, ..Default::default() };
        audit.get_call_stats(request).await.map(drop)
    }

    async fn export(&self) -> Result<(), Status> {
        let mut upkeep = client!(UpkeepServiceClient, self.subject.with_key(&self.loud.admin)?);
        let mut chunks = upkeep.export_tenant(ExportTenantRequest { tenant: "loud".into() }).await?.into_inner();
        while chunks.message().await?.is_some() {}
        Ok(())
    }

    /// Sends all but the last byte, and waits two seconds unless it is refused.
    async fn upload(&self) -> Result<(), Status> {
        static BODY: [u8; 4 << 20] = [0; 4 << 20];
        let (key, length) = (&self.loud.key, BODY.len() + 1);
        let head = format!(
            "POST /api/plugins/echo/capabilities/echo HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n"
        );
        let mut stream = TcpStream::connect(self.loud.url.trim_start_matches("http://")).await.unwrap();
        let answered = async {
            stream.write_all(head.as_bytes()).await?;
            stream.write_all(&BODY).await?;
            stream.read_u8().await
        };
        match timeout(Duration::from_secs(2), answered).await {
            Ok(_) => Err(capmesh_platform::error::fail(Reason::Overloaded, "refused")),
            Err(_) => Ok(()),
        }
    }
}
