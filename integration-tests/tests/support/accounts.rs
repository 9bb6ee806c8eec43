//! A server with personal accounts and its issuer, and the people who connect to it.

use std::{collections::HashMap, fs, path::PathBuf, process::Stdio, sync::LazyLock};

use capmesh_platform::{Link, client, netguard::http_client};
use capmesh_proto::config::v1::{
    ConfirmConnectionRequest, Connection, ListConnectionsRequest, StartConnectionRequest,
    connection_service_client::ConnectionServiceClient,
};
use reqwest::Url;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tonic::Status;

use crate::{clients::gateway::installed, harness::*};

pub const CLIENT_SECRET: &str = "s3cret-of-ours";

static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let install = "npm install --no-audit --prefix . @modelcontextprotocol/sdk@1.32.3 express@5 playwright-core@1.66.1";
    let dir = installed("accounts-1.32.3", install);
    for name in ["server.mjs", "browser.mjs"] {
        fs::copy(fixture("accounts").join(name), dir.join(name)).unwrap();
    }
    dir
});

pub struct Accounts {
    pub origin: String,
    _process: Child,
}

impl Accounts {
    pub async fn start() -> Self {
        let mut command = Command::new("node");
        let mut process =
            command.arg(DIR.join("server.mjs")).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let origin = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        Self { origin: origin.expect("the server starts"), _process: process }
    }

    /// The remote server as the capability `id`, with these keys in `auth`.
    pub fn manifest(&self, id: &str, mut auth: Value) -> Value {
        auth["kind"] = "oauth".into();
        json!({"id": id, "acl": "always", "transport": {"kind": "http", "url": format!("{}/mcp", self.origin), "auth": auth}})
    }

    /// An `auth` that names the endpoints, for the client `ours`.
    pub fn endpoints(&self) -> Value {
        let [authorization, token, revocation] =
            ["authorize", "token", "revoke"].map(|path| format!("{}/{path}", self.origin));
        json!({
            "kind": "oauth", "authorization_url": authorization, "token_url": token, "revocation_url": revocation,
            "scopes": ["read"], "client_auth": "client_secret_post",
        })
    }

    /// A mesh with a gateway and the tenant `acme`, whose callback the client `ours` may use.
    pub async fn mesh(&self, builder: Builder, manifests: &[Value]) -> Mesh {
        let add =
            |builder: Builder, each: &Value| builder.capability(each["id"].as_str().unwrap(), &each.to_string(), &[]);
        let mesh = manifests.iter().fold(builder.gateway(), add).start().await;
        mesh.apply("tenant: acme").await;
        self.control(json!({"callback": format!("{}/oauth/callback", mesh.url())})).await;
        mesh
    }

    /// Changes how it behaves, and gives what it has seen.
    pub async fn control(&self, changes: Value) -> Value {
        Answer::to(web().post(format!("{}/control", self.origin)).json(&changes)).await.json()
    }

    pub async fn seen(&self, what: &str) -> Value {
        self.control(json!({})).await[what].take()
    }

    pub fn return_url(&self) -> String {
        format!("{}/backend?kept=1", self.origin)
    }

    /// The whole way, as a backend leads it.
    pub async fn connect(&self, mesh: &Mesh, id: &str, subject: &str, person: &str) -> Connection {
        let backend = Backend::new(mesh, &mesh.admin_key());
        let link = backend.start(id, subject, &self.return_url()).await.unwrap();
        backend.confirm(subject, &query(sign_in(&link, person).await.header("location"))["confirmation"]).await.unwrap()
    }
}

pub fn web() -> reqwest::Client {
    http_client().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

pub fn query(url: &str) -> HashMap<String, String> {
    Url::parse(url).unwrap_or_else(|_| panic!("no URL: {url}")).query_pairs().into_owned().collect()
}

/// Where the issuer sends the person back to. An empty name refuses.
pub async fn callback_url(link: &str, person: &str) -> String {
    let answer = Answer::to(web().get(link).query(&[("person", person)])).await;
    assert_eq!(answer.status, 302, "{answer:?}");
    answer.header("location").into()
}

/// The gateway's answer to the callback.
pub async fn sign_in(link: &str, person: &str) -> Answer {
    Answer::to(web().get(callback_url(link, person).await)).await
}

/// As if the form on the gateway's page were sent.
pub async fn answer_page(mesh: &Mesh, confirmation: &str, answer: &str) -> Answer {
    let form = format!("confirmation={confirmation}&answer={answer}");
    Answer::to(web().post(format!("{}/oauth/confirm", mesh.url())).body(form)).await
}

pub fn confirmation_on(page: &Answer) -> &str {
    page.text.split(r#"name="confirmation" value=""#).nth(1).expect(&page.text).split('"').next().unwrap()
}

/// In Chromium. Gives the last page's `url` and `heading`, and what the gateway `asked`.
pub async fn in_browser(link: &str, person: &str) -> Value {
    let mut browser = std::process::Command::new("node");
    browser.arg(DIR.join("browser.mjs")).args([link, person]);
    Output::of(browser).await.json()
}

/// `ConnectionService` for the tenant `acme`.
pub struct Backend(pub ConnectionServiceClient<Link>);

impl Backend {
    pub fn new(mesh: &Mesh, key: &str) -> Self {
        Self(client!(ConnectionServiceClient, mesh.link(Service::Config, key)))
    }

    pub async fn start(&self, id: &str, subject: &str, return_url: &str) -> Result<String, Status> {
        let (tenant, subject, capability_id, return_url) =
            ("acme".into(), subject.into(), id.into(), return_url.into());
        let request = StartConnectionRequest { tenant, subject, capability_id, return_url };
        Ok(self.0.clone().start_connection(request).await?.into_inner().url)
    }

    pub async fn confirm(&self, subject: &str, confirmation: &str) -> Result<Connection, Status> {
        let (tenant, subject, confirmation) = ("acme".into(), subject.into(), confirmation.into());
        let confirmed =
            self.0.clone().confirm_connection(ConfirmConnectionRequest { tenant, subject, confirmation }).await?;
        Ok(confirmed.into_inner().connection.unwrap())
    }

    pub async fn list(&self) -> Vec<Connection> {
        let request = ListConnectionsRequest { tenant: "acme".into(), ..Default::default() };
        self.0.clone().list_connections(request).await.unwrap().into_inner().connections
    }
}
