//! The servers behind connectors, on loopback: Radicale, Mailpit and a scripted model.
//!
//! Start the mesh with `.env(ALLOW_PRIVATE, LOOPBACK)`, and put a peer's `connector()` under `connectors:` in a tenant
//! file: JSON is YAML. A peer ends when it is dropped, or with the thread that started it.
#![allow(dead_code, reason = "each topic uses a part of this")]

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract::State, http::HeaderMap, routing::post};
use capmesh_platform::netguard::http_client;
use reqwest::{Client, Response, StatusCode};
use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};

use crate::harness::*;

pub const ALLOW_PRIVATE: &str = "CAPMESH_ALLOW_PRIVATE";
pub const LOOPBACK: &str = "127.0.0.1";
/// Every peer's password or key.
pub const PASSWORD: &str = "correct-horse-4711";

fn http() -> Client {
    http_client().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

/// A program from PATH, with a directory and ports that outlive its restarts.
struct Server {
    dir: TempDir,
    ports: Vec<Port>,
    command: Vec<String>,
    running: Option<Child>,
}

impl Server {
    async fn start(&mut self) {
        let log_path = self.dir.path().join("log");
        let log = File::create(&log_path).unwrap();
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL").args(&self.command).current_dir(&self.dir).stdin(Stdio::null());
        let child = self.running.insert(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        for port in &self.ports {
            eventually(&format!("{} listens", self.command[0]), async || {
                assert!(child.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log_path).unwrap());
                TcpStream::connect(port.address()).await.is_ok()
            })
            .await;
        }
    }

    fn stop(&mut self) {
        if let Some(mut child) = self.running.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// An S3 server that checks signatures, with the bucket `files`.
pub struct Bucket(Server);

impl Bucket {
    pub async fn start() -> Self {
        let (dir, ports) = (scratch_dir(), Vec::from_iter((0..8).map(|_| Port::reserve())));
        let credentials = json!([{"accessKey": "capmesh", "secretKey": PASSWORD}]);
        let identities = json!([{"name": "capmesh", "credentials": credentials, "actions": ["Admin"]}]);
        fs::write(dir.path().join("s3.json"), json!({"identities": identities}).to_string()).unwrap();
        let flags = ["s3", "filer", "volume", "master"]
            .into_iter()
            .flat_map(|part| ["", ".grpc"].map(|kind| format!("-{part}.port{kind}")));
        let flags = flags.zip(&ports).map(|(flag, port)| format!("{flag}={}", port.address().port()));
        let fixed =
            "weed server -s3 -s3.config=s3.json -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.volumeSizeLimitMB=64";
        let command = fixed.split(' ').map(Into::into).chain(flags).collect();
        let mut server = Server { dir, ports, command, running: None };
        server.start().await;
        let folder = format!("http://{}/buckets/files/", server.ports[2].address());
        eventually("the bucket is made", async || {
            http().post(&folder).send().await.is_ok_and(|made| made.status().is_success())
        })
        .await;
        Self(server)
    }

    /// For a mesh that keeps its files here.
    pub fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("CAPMESH_FILES", "s3://files/mesh".into()),
            ("AWS_ENDPOINT", format!("http://{}", self.0.ports[0].address())),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", "capmesh".into()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
        ]
    }
}

/// A CalDAV server. The user `owner` has the calendar `/owner/work/`, which `reader` can only read.
pub struct Radicale(Server);

impl Radicale {
    pub async fn start() -> Self {
        let (dir, port) = (scratch_dir(), Port::reserve());
        let config = format!(
            "[server]\nhosts = {}\nmax_connections = 64\n\
             [auth]\ntype = htpasswd\nhtpasswd_filename = users\nhtpasswd_encryption = plain\ndelay = 0\n\
             [rights]\ntype = from_file\nfile = rights\n[storage]\nfilesystem_folder = collections\n",
            port.address()
        );
        let rights = "[root]\nuser = .+\ncollection =\npermissions = R\n\
                      [owner]\nuser = owner\ncollection = owner(/.*)?\npermissions = RrWw\n\
                      [reader]\nuser = reader\ncollection = owner(/.*)?\npermissions = Rr\n";
        for (name, text) in
            [("config", &*config), ("rights", rights), ("users", &format!("owner:{PASSWORD}\nreader:{PASSWORD}\n"))]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let command = ["radicale", "--config", "config"].map(Into::into).into();
        let mut radicale = Self(Server { dir, ports: vec![port], command, running: None });
        radicale.resume().await;
        radicale.add_calendar("work", "Work", "VEVENT").await;
        radicale
    }

    pub fn stop(&mut self) {
        self.0.stop();
    }

    /// Starts again, with its events.
    pub async fn resume(&mut self) {
        self.0.start().await;
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.0.ports[0].address())
    }

    pub fn connector(&self) -> Value {
        json!({"kind": "caldav", "url": self.url("/owner/work/"), "username": "owner", "password": PASSWORD})
    }

    pub fn read_only_connector(&self) -> Value {
        json!({"kind": "caldav", "url": self.url("/owner/work/"), "username": "reader", "password": PASSWORD})
    }

    pub async fn add_calendar(&self, folder: &str, name: &str, component: &str) {
        let body = format!(
            r#"<c:mkcalendar xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"><set><prop>
               <displayname>{name}</displayname>
               <c:supported-calendar-component-set><c:comp name="{component}"/></c:supported-calendar-component-set>
               </prop></set></c:mkcalendar>"#
        );
        self.request("MKCALENDAR", &format!("/owner/{folder}/"), body).await;
    }

    /// Stores an event as the owner's own client would. Each text is a VEVENT's properties, separated by spaces: one
    /// for a plain event, more for a series with overrides.
    pub async fn put(&self, uid: &str, events: &[&str]) {
        self.store(uid, uid, events).await;
    }

    /// Replaces an event that was made through capmesh, as the owner's own client would.
    pub async fn edit(&self, event_id: &str, properties: &str) {
        self.store(&format!("capmesh-{event_id}"), event_id, &[properties]).await;
    }

    async fn store(&self, name: &str, uid: &str, events: &[&str]) {
        let event = |lines: &&str| format!("BEGIN:VEVENT UID:{uid} DTSTAMP:20200101T000000Z {lines} END:VEVENT ");
        let events: String = events.iter().map(event).collect();
        let text = format!("BEGIN:VCALENDAR VERSION:2.0 PRODID:-//test//EN {events} END:VCALENDAR");
        let text = text.split_whitespace().map(|line| format!("{line}\r\n")).collect();
        self.request("PUT", &format!("/owner/work/{name}.ics"), text).await;
    }

    /// The unfolded text of each VEVENT that the calendar holds, with `\n` between its lines.
    pub async fn events(&self) -> Vec<String> {
        let text = self.request("GET", "/owner/work/", String::new()).await.text().await.unwrap();
        let text = text.replace("\r\n ", "").replace("\r\n", "\n");
        text.split("\nBEGIN:VEVENT")
            .skip(1)
            .map(|rest| rest.split("\nEND:VEVENT").next().unwrap().to_owned() + "\n")
            .collect()
    }

    async fn request(&self, method: &str, path: &str, body: String) -> Response {
        let request = http().request(method.parse().unwrap(), self.url(path)).basic_auth("owner", Some(PASSWORD));
        request.body(body).send().await.unwrap().error_for_status().unwrap()
    }
}

/// An SMTP server that wants a password, and takes mail only for `example.com` and `*.example`.
pub struct Mailpit {
    server: Server,
    tls: &'static str,
}

#[derive(Debug)]
pub struct Mail {
    /// Everyone who got it, blind copies included.
    pub to: Vec<String>,
    pub from: String,
    pub subject: String,
    /// With `\n` between its lines, and none at the end.
    pub text: String,
    pub html: String,
}

impl Mailpit {
    pub async fn start() -> Self {
        Self::with_tls("starttls").await
    }

    /// `tls` is the connector's setting, which the server then insists on.
    pub async fn with_tls(tls: &'static str) -> Self {
        let (dir, ports) = (scratch_dir(), vec![Port::reserve(), Port::reserve()]);
        fs::write(dir.path().join("users"), format!("sales:{PASSWORD}\n")).unwrap();
        certify(dir.path());
        let security = match tls {
            "none" => "--smtp-auth-allow-insecure",
            "starttls" => "--smtp-tls-cert server.pem --smtp-tls-key server.key --smtp-require-starttls",
            _ => "--smtp-tls-cert server.pem --smtp-tls-key server.key --smtp-require-tls",
        };
        let command = format!(
            r"mailpit --smtp {} --listen {} --database mail.db --disable-version-check --smtp-disable-rdns
              --smtp-auth-file users --smtp-allowed-recipients (@example\.com|\.example)$ {security}",
            ports[0].address(),
            ports[1].address()
        );
        let command = command.split_whitespace().map(Into::into).collect();
        let mut mailpit = Self { server: Server { dir, ports, command, running: None }, tls };
        mailpit.resume().await;
        mailpit
    }

    pub fn stop(&mut self) {
        self.server.stop();
    }

    /// Starts again, with its mail.
    pub async fn resume(&mut self) {
        self.server.start().await;
    }

    pub fn connector(&self) -> Value {
        json!({
            "kind": "smtp", "host": LOOPBACK, "port": self.server.ports[0].address().port(), "tls": self.tls,
            "username": "sales", "password": PASSWORD, "from": "Acme <sales@acme.example>",
            "ca_certificate": fs::read_to_string(self.server.dir.path().join("ca.pem")).unwrap(),
        })
    }

    /// Oldest first.
    pub async fn mails(&self) -> Vec<Mail> {
        let mut mails = Vec::new();
        for listed in self.get("messages?limit=1000").await["messages"].as_array().unwrap().iter().rev() {
            let mail = self.get(&format!("message/{}", listed["ID"].as_str().unwrap())).await;
            let text = |value: &Value| value.as_str().unwrap().replace("\r\n", "\n").trim_end().to_owned();
            let recipients = ["To", "Cc", "Bcc"].into_iter().filter_map(|kind| mail[kind].as_array()).flatten();
            mails.push(Mail {
                to: recipients.map(|each| text(&each["Address"])).collect(),
                from: text(&mail["From"]["Address"]),
                subject: text(&mail["Subject"]),
                text: text(&mail["Text"]),
                html: text(&mail["HTML"]),
            });
        }
        mails
    }

    /// Waits for `count` mails or more.
    pub async fn wait_for(&self, count: usize) -> Vec<Mail> {
        wait_for(&format!("{count} mails"), async || Some(self.mails().await).filter(|mails| mails.len() >= count))
            .await
    }

    pub async fn get(&self, path: &str) -> Value {
        let url = format!("http://{}/api/v1/{path}", self.server.ports[1].address());
        http().get(url).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }
}

/// Writes a new authority's `ca.pem`, and its `server.pem` and `server.key` for 127.0.0.1.
fn certify(dir: &Path) {
    let authority = "-subj /CN=authority -keyout ca.key -out ca.pem";
    let server = "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key
                  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for own in [authority, server] {
        let arguments = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {own}");
        let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(dir).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
}

/// An OpenAI-compatible endpoint that gives a set answer.
pub struct Model {
    url: String,
    script: Arc<Script>,
    server: JoinHandle<()>,
}

struct Script {
    answer: Mutex<(StatusCode, Value)>,
    requests: Mutex<Vec<Value>>,
    paused: watch::Sender<bool>,
    /// In bytes of the request.
    context: Mutex<usize>,
}

impl Model {
    /// What each answer says that it cost.
    pub const TOKENS: i64 = 100;

    pub async fn start(text: &str) -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let answer = Mutex::new((StatusCode::OK, completion(text)));
        let script = Arc::new(Script {
            answer,
            requests: Mutex::default(),
            paused: watch::Sender::new(false),
            context: Mutex::new(usize::MAX),
        });
        let routes = Router::new().route("/v1/chat/completions", post(complete)).with_state(script.clone());
        Self { url, script, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn connector(&self) -> Value {
        json!({"kind": "openai", "url": self.url, "model": "scripted", "api_key": PASSWORD})
    }

    pub fn say(&self, text: &str) {
        self.answer(200, completion(text));
    }

    pub fn answer(&self, status: u16, body: Value) {
        *self.script.answer.lock().unwrap() = (StatusCode::from_u16(status).unwrap(), body);
    }

    /// It refuses a request of more bytes.
    pub fn limit_context(&self, bytes: usize) {
        *self.script.context.lock().unwrap() = bytes;
    }

    /// While paused, it takes requests and holds back their answers.
    pub fn pause(&self, paused: bool) {
        self.script.paused.send_replace(paused);
    }

    /// The bodies that it got, without those of connection tests.
    pub fn requests(&self) -> Vec<Value> {
        self.script.requests.lock().unwrap().clone()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn completion(text: &str) -> Value {
    json!({
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
        "usage": {"prompt_tokens": Model::TOKENS - 10, "completion_tokens": 10, "total_tokens": Model::TOKENS},
    })
}

async fn complete(
    State(script): State<Arc<Script>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let shown = headers.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
    if shown != format!("Bearer {PASSWORD}") {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error": {"message": format!("Incorrect key: {shown}")}})));
    }
    if body["messages"] == json!([{"role": "user", "content": "ping"}]) {
        return (StatusCode::OK, Json(completion("pong")));
    }
    if body.to_string().len() > *script.context.lock().unwrap() {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": {"code": "context_length_exceeded"}})));
    }
    script.requests.lock().unwrap().push(body);
    script.paused.subscribe().wait_for(|paused| !paused).await.unwrap();
    let (status, answer) = script.answer.lock().unwrap().clone();
    (status, Json(answer))
}

#[tokio::test]
async fn the_peers_start_empty_and_keep_their_data_over_a_restart() {
    let mut radicale = Radicale::start().await;
    assert!(radicale.events().await.is_empty());
    radicale.put("lunch", &["DTSTART:20300107T120000Z DURATION:PT1H"]).await;
    radicale.stop();
    radicale.resume().await;
    assert!(radicale.events().await[0].contains("\nUID:lunch\n"));
    assert!(Mailpit::start().await.mails().await.is_empty());
}
