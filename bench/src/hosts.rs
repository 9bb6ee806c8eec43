//! Starts what is measured: meshes, peers and relays, all on loopback and in front of the same echo server.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use capmesh_platform::{Link, cipher::random_token};
use capmesh_proto::registry::v1::{ApplyRequest, OpenSessionRequest, session_service_client::SessionServiceClient};
use tokio::{net::TcpStream, process::Command};

use crate::{
    clients::{Caller, Mcp},
    harness::*,
};

/// Where `./dev bench` has installed the peers.
pub fn installed(path: &str) -> PathBuf {
    Path::new(&env::var("CAPMESH_BENCH_DIR").expect("run this with ./dev bench")).join(path)
}

/// `capmesh up` with its own PostgreSQL, which flushes every commit.
pub fn up() -> Builder {
    as_deployed(Shape::Up).private_postgres().gateway().env("CAPMESH_SPARES", 1)
}

/// With the huge pages that the tests switch off.
pub fn as_deployed(shape: Shape) -> Builder {
    Mesh::builder(shape).env("MIMALLOC_ALLOW_THP", 1)
}

impl Builder {
    /// The echo server as a capability that a role must grant. `keys` are added to its manifest.
    pub fn echo(self, id: &str, keys: Value) -> Self {
        self.server(id, "echo", json!({}), keys)
    }

    /// The capability `governed`: each call counts for its subject's day, and the server has that subject's secret.
    pub fn governed(self) -> Self {
        let keys = json!({
            "code_config": [{"key": "most", "type": "int", "default": 1_000_000_000}, {"key": "token", "type": "secret"}],
            "quotas": [{"name": "daily", "config_key": "most", "per": "call", "window": "day"}],
        });
        self.server("governed", "echo", json!({"secrets": {"TOKEN": "{token}"}}), keys)
    }

    /// Each call stores a row, under a quota of rows.
    pub fn inserting(self, id: &str) -> Self {
        let keys = json!({
            "code_config": [{"key": "most", "type": "int", "default": 1_000_000}],
            "quota": {"config_key": "most", "collection": "rows", "subject_field": "who", "tools": ["echo"]},
        });
        self.echo(id, keys)
    }

    /// The echo server with this many tools, of which `echo` is the last.
    pub fn wide(self, id: &str, tools: usize) -> Self {
        self.server(id, "echo", json!({"env": {"TOOLS": (tools - 1).to_string()}}), json!({}))
    }

    /// The capability `noisy`, with this many tools beside those that make its noise.
    pub fn noisy(self, tools: usize) -> Self {
        self.server("noisy", "noisy", json!({"env": {"TOOLS": tools.to_string()}}), json!({}))
    }

    fn server(self, id: &str, mode: &str, mut transport: Value, keys: Value) -> Self {
        let server = self.capabilities_dir().with_file_name("echo-server");
        if !server.exists() {
            fs::copy(env::current_exe().unwrap(), &server).unwrap();
        }
        let mut manifest = json!({"id": id, "title": id, "acl": "role_granted", "raw_tool_names": id == "echo"});
        let host_ops = Vec::from_iter(keys.get("quota").map(|_| "capstore.insert"));
        let sandbox = json!({"mounts": [server], "host_ops": host_ops});
        let common = json!({"kind": "sandbox_stdio", "command": server, "args": [mode], "sandbox": sandbox});
        transport.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        manifest["transport"] = transport;
        manifest.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.capability(id, &manifest.to_string(), &[])
    }
}

impl Mesh {
    /// Gives every tenant a role `member` with these capabilities.
    pub async fn grant(&self, ids: &[&str]) {
        self.apply(&json!({"tenant": "*", "roles": {"member": {"capabilities": ids}}}).to_string()).await;
    }

    /// Makes a tenant with the member `user:1`, and gives that subject's key.
    pub async fn member(&self, tenant: &str) -> String {
        self.apply(&json!({"tenant": tenant, "subjects": {"user:1": {"role": "member"}}}).to_string()).await;
        self.key(KeyKind::Subject, tenant, "user:1").await
    }

    /// As [`Self::member`], where the subject has its secret for `governed`.
    pub async fn member_with_secret(&self, tenant: &str) -> String {
        let subject = json!({"config": {"governed": {"token": format!("the token of {tenant}")}}});
        self.apply(&json!({"tenant": tenant, "subjects": {"user:1": subject}}).to_string()).await;
        self.member(tenant).await
    }

    pub async fn member_session(&self, tenant: &str) -> Session {
        self.open(&self.member(tenant).await, OpenSessionRequest::default()).await.unwrap()
    }

    /// Makes the tenant `t<number>` if need be, and opens sessions in it. Much faster than [`Self::member_session`].
    pub async fn populate(&self, admin: &Link, number: usize, sessions: usize) -> Session {
        let tenant = format!("t{number}");
        let mut access = capmesh_proto::registry::v1::access_service_client::AccessServiceClient::new(admin.clone());
        access.apply(ApplyRequest { tenant: tenant.clone(), ..Default::default() }).await.unwrap();
        let (mut client, mut last) = (SessionServiceClient::new(admin.clone()), None);
        for user in 0..sessions {
            let (tenant, subject, roles) = (tenant.clone(), format!("user:{user}"), vec!["member".into()]);
            let request = OpenSessionRequest { tenant, subject, roles, ..Default::default() };
            last = Some(client.open_session(request).await.unwrap().into_inner());
        }
        let opened = last.unwrap();
        Session { id: opened.session_id.clone(), opened, client }
    }
}

/// A peer or a relay. Dropping it ends it.
pub struct Host {
    pub name: &'static str,
    process: tokio::process::Child,
    port: Port,
}

impl Host {
    async fn start(name: &'static str, command: impl FnOnce(&Port) -> Command) -> Self {
        let port = Port::reserve();
        let mut command = command(&port);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn();
        let mut process = process.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        eventually(&format!("{name} listens"), async || {
            assert!(process.try_wait().unwrap().is_none(), "{name} ended: {command:?}");
            TcpStream::connect(port.address()).await.is_ok()
        })
        .await;
        Self { name, process, port }
    }

    pub async fn peers() -> [Self; 2] {
        let echo = env::current_exe().unwrap();
        let context_forge = Self::start("ContextForge translate", |port| {
            let mut command = Command::new(installed("python/bin/python"));
            command.args(["-m", "mcpgateway.translate", "--expose-streamable-http", "--logLevel", "error"]);
            command.args(["--host", "127.0.0.1", "--port", &port.address().port().to_string()]);
            command.args(["--stdio", &format!("'{}' echo", echo.display())]).current_dir(installed(""));
            // It uses none of these here, but does not start without them.
            let secrets = [
                "JWT_SECRET_KEY",
                "AUTH_ENCRYPTION_SECRET",
                "PLATFORM_ADMIN_PASSWORD",
                "DEFAULT_USER_PASSWORD",
                "BASIC_AUTH_PASSWORD",
            ];
            command.envs(secrets.map(|name| (name, random_token())));
            command
        });
        let mcp_proxy = Self::start("mcp-proxy (npm)", |port| {
            let mut command = Command::new(installed("npm/node_modules/.bin/mcp-proxy"));
            command.args(["--host", "127.0.0.1", "--port", &port.address().port().to_string(), "--"]);
            command.arg(&echo).arg("echo");
            command
        });
        [context_forge.await, mcp_proxy.await]
    }

    pub async fn relay(name: &'static str, next: &str) -> Self {
        let command = |port: &Port| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["relay", &port.address().to_string(), next]);
            command
        };
        Self::start(name, command).await
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    pub fn mcp(&self) -> Mcp {
        Mcp::new(&format!("http://{}", self.address()), "")
    }

    pub fn grpc(&self) -> Caller {
        let client = SessionServiceClient::new(Link::remote(&self.address(), "").unwrap());
        Caller::grpc(client, "", "echo")
    }
}
