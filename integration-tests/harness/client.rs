//! Using a mesh: typed clients, keys, sessions and the CLI.

use std::{fmt::Debug, fs, process, time::Duration};

use capmesh_platform::{Link, cipher::random_token, client, error::reason_of};
use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, CreateKeyRequest, GetSessionRequest, GetSessionResponse, OpenSessionRequest,
    OpenSessionResponse, StartCallRequest, access_service_client::AccessServiceClient,
    audit_service_client::AuditServiceClient, catalogue_service_client::CatalogueServiceClient,
    session_service_client::SessionServiceClient,
};
use sqlx::{AssertSqlSafe, PgPool};
use tokio::{process::Command, time::timeout};
use tonic::{Request, Status};

use super::{KeyKind, Mesh, Outcome, PATIENCE, Reason, Service, Value};

/// The mesh's connections that wait for a lock in a statement with this text.
pub async fn blocked(database: &PgPool, text: &str) -> i64 {
    let count = "SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock' AND strpos(query, $1) > 0";
    sqlx::query_scalar(count).bind(text).fetch_one(database).await.unwrap()
}

impl Mesh {
    pub fn sessions(&self, key: &str) -> SessionServiceClient<Link> {
        client!(SessionServiceClient, self.link(Service::Registry, key))
    }

    pub fn access(&self, key: &str) -> AccessServiceClient<Link> {
        client!(AccessServiceClient, self.link(Service::Registry, key))
    }

    pub fn catalogue(&self, key: &str) -> CatalogueServiceClient<Link> {
        client!(CatalogueServiceClient, self.link(Service::Registry, key))
    }

    pub fn audit(&self, key: &str) -> AuditServiceClient<Link> {
        client!(AuditServiceClient, self.link(Service::Registry, key))
    }

    /// The mesh's database, as its superuser.
    pub async fn database(&self) -> PgPool {
        PgPool::connect(&self.database_url()).await.unwrap()
    }

    /// The name of the schema in which the store keeps a capability's data.
    pub async fn schema_of(&self, capability_id: &str) -> String {
        let name = sqlx::query_scalar("SELECT name FROM capmesh_store.schemas WHERE capability_id = $1");
        name.bind(capability_id).fetch_one(&self.database().await).await.unwrap()
    }

    /// Every row of every table, as text.
    pub async fn dump(&self) -> String {
        let database = self.database().await;
        let list = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname ~ '^(capmesh|mcp)_'";
        let mut text = String::new();
        for table in sqlx::query_scalar::<_, String>(list).fetch_all(&database).await.unwrap() {
            let rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(format!("SELECT t::text FROM {table} t")));
            text.extend(rows.fetch_all(&database).await.unwrap());
        }
        text
    }

    /// Applies a tenant file, which must be accepted.
    pub async fn apply(&self, yaml: &str) {
        self.try_apply(yaml, &[]).await.success();
    }

    pub async fn try_apply(&self, yaml: &str, flags: &[&str]) -> Output {
        let file = self.home().join(format!("tenant-{}.yaml", &random_token()[..8]));
        fs::write(&file, yaml).unwrap();
        self.cli(&[&["apply", "-f", file.to_str().unwrap()], flags].concat()).await
    }

    /// A new key's secret. `tenant` and `subject` may be empty.
    pub async fn key(&self, kind: KeyKind, tenant: &str, subject: &str) -> String {
        let (kind, tenant, subject) = (kind.into(), tenant.into(), subject.into());
        let request = CreateKeyRequest { kind, tenant, subject, ..Default::default() };
        self.access(&self.admin_key()).create_key(request).await.unwrap().into_inner().secret
    }

    /// A subject's session, with its registered roles.
    pub async fn session(&self, tenant: &str, subject: &str) -> Session {
        self.session_as(tenant, subject, &[]).await
    }

    pub async fn session_as(&self, tenant: &str, subject: &str, roles: &[&str]) -> Session {
        let roles = roles.iter().map(ToString::to_string).collect();
        let request =
            OpenSessionRequest { tenant: tenant.into(), subject: subject.into(), roles, ..Default::default() };
        self.open(&self.admin_key(), request).await.unwrap()
    }

    pub async fn owner_session(&self, tenant: &str) -> Session {
        let request = OpenSessionRequest { tenant: tenant.into(), owner: true, ..Default::default() };
        self.open(&self.admin_key(), request).await.unwrap()
    }

    pub async fn open(&self, key: &str, request: OpenSessionRequest) -> Result<Session, Status> {
        let mut client = self.sessions(key);
        let opened = client.open_session(request).await?.into_inner();
        Ok(Session { id: opened.session_id.clone(), opened, client })
    }

    /// Runs `capmesh ARGS` against this mesh, as admin.
    pub async fn cli(&self, args: &[&str]) -> Output {
        self.cli_as(&self.admin_key(), args).await
    }

    pub async fn cli_as(&self, key: &str, args: &[&str]) -> Output {
        let mut command = self.command();
        command.args(args).env("CAPMESH_SERVER", self.address(Service::Registry)).env("CAPMESH_KEY", key);
        command.envs(self.var("CAPMESH_CA_FILE").map(|ca| ("CAPMESH_CA_FILE", ca)));
        for service in self.services() {
            command.env(format!("CAPMESH_{service:?}_ADDRESS").to_uppercase(), self.address(service));
        }
        Output::of(command).await
    }
}

/// Clones share the session, so each task of a parallel test can have one.
#[derive(Clone)]
pub struct Session {
    pub id: String,
    pub opened: OpenSessionResponse,
    pub client: SessionServiceClient<Link>,
}

impl Session {
    /// The structured result of a call that must succeed.
    pub async fn ok(&self, tool: &str, arguments: Value) -> Value {
        let response = self.call(tool, arguments).await.unwrap_or_else(|status| panic!("{tool}: {status}"));
        assert_eq!(response.outcome(), Outcome::Succeeded, "{tool}: {}", response.result_json);
        structured(&response)
    }

    /// The reason of a call that must be refused.
    pub async fn refused(&self, tool: &str, arguments: Value) -> Reason {
        reason(self.call(tool, arguments).await)
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<CallToolResponse, Status> {
        self.send(self.request(tool, arguments)).await
    }

    /// For [`Self::send`], once a turn or an idempotency key is added.
    pub fn request(&self, tool: &str, arguments: Value) -> CallToolRequest {
        let (session_id, arguments_json) = (self.id.clone(), arguments.to_string());
        CallToolRequest { session_id, tool: tool.into(), arguments_json, ..Default::default() }
    }

    pub async fn send(&self, request: CallToolRequest) -> Result<CallToolResponse, Status> {
        let mut request = Request::new(request);
        request.set_timeout(PATIENCE);
        Ok(self.client.clone().call_tool(request).await?.into_inner())
    }

    /// Starts a call in the background.
    pub async fn start(&self, tool: &str, arguments: Value) -> Result<CallToolResponse, Status> {
        self.start_with(tool, arguments, StartCallRequest::default()).await
    }

    pub async fn start_with(
        &self,
        tool: &str,
        arguments: Value,
        rest: StartCallRequest,
    ) -> Result<CallToolResponse, Status> {
        let (session_id, arguments_json) = (self.id.clone(), arguments.to_string());
        let request = StartCallRequest { session_id, tool: tool.into(), arguments_json, ..rest };
        Ok(self.client.clone().start_call(request).await?.into_inner().call.unwrap())
    }

    /// The listing as of now.
    pub async fn get(&self) -> Result<GetSessionResponse, Status> {
        Ok(self.client.clone().get_session(GetSessionRequest { session_id: self.id.clone() }).await?.into_inner())
    }

    /// The names of the tools that are exposed now.
    pub async fn tools(&self) -> Vec<String> {
        self.get().await.unwrap().tools.into_iter().map(|tool| tool.name).collect()
    }
}

/// A result's structured content; else its first text, parsed if it is JSON.
pub fn structured(response: &CallToolResponse) -> Value {
    let result: Value = serde_json::from_str(&response.result_json).unwrap();
    match (&result["structuredContent"], result["content"][0]["text"].as_str()) {
        (Value::Null, Some(text)) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        (content, _) => content.clone(),
    }
}

/// The reason of an RPC that must have failed.
#[track_caller]
pub fn reason<T: Debug>(result: Result<T, Status>) -> Reason {
    let status = result.expect_err("a refusal");
    reason_of(&status).unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"))
}

/// What a command printed, and its exit status.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// One command may install several packages, which takes minutes on a slow machine that other tests keep busy.
    pub async fn of(command: process::Command) -> Self {
        Self::within(5 * PATIENCE, command).await
    }

    pub async fn within(limit: Duration, command: process::Command) -> Self {
        let mut command = Command::from(command);
        let output = timeout(limit, command.kill_on_drop(true).output()).await.expect("the command ends").unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The stderr of a command that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(self.code.is_some_and(|code| code != 0), "{self:?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}
