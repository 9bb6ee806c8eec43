//! A manifest after loading: checked, with defaults filled in and every spelling reduced to one.
//!
//! The registry sends this form to the other services as JSON. Replicas of two releases may meet, so a new field
//! needs a default.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub id: String,
    pub title: String,
    pub shape: Shape,
    pub acl: Acl,
    /// `enabled_by_default: false`.
    pub off_by_default: bool,
    pub raw_tool_names: bool,
    /// A built-in's owner tools are named last, so that one added in a later release takes no name from another capability.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub yields_names: bool,
    /// `connector` or `connector:operation`.
    pub requires: Vec<String>,
    pub visitor_tools: Vec<VisitorTool>,
    pub owner_tools: Vec<OwnerTool>,
    pub config: Vec<Setting>,
    pub role_config: Vec<Setting>,
    pub code_config: Vec<Setting>,
    /// `quota` and `quotas` together, with distinct names.
    pub quotas: Vec<Quota>,
    pub claim_gate: Option<ClaimGate>,
    /// `connector:verb` pairs. `None` differs from an empty list: it allows what `requires` names.
    pub connectors: Option<Vec<String>>,
    pub permissions: Vec<String>,
    pub tables: Vec<crate::Table>,
    /// What `capability.invoke` may reach: a tool's name, `<capability id>/<tool>` or a capability's id.
    pub calls: Vec<String>,
    pub events: Events,
    /// `on_enable`, `on_disable` or [`TIMER_HOOK`], to the server's name for the tool.
    pub hooks: BTreeMap<String, String>,
    pub transport: Transport,
    /// The host keeps one child running for each tenant.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resident: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contributions: Vec<Contribution>,
    /// `directory.sql`: the statement that finds one of the tenant's users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory_sql: Option<String>,
}

pub const DATA_READ: &str = "data:read";
pub const DATA_WRITE: &str = "data:write";
pub const TIMER_HOOK: &str = "on_timer";

impl Manifest {
    pub fn settings(&self, scope: Scope) -> &[Setting] {
        match scope {
            Scope::Tenant => &self.config,
            Scope::Role => &self.role_config,
            Scope::Subject => &self.code_config,
        }
    }

    pub fn setting(&self, scope: Scope, key: &str) -> Option<&Setting> {
        self.settings(scope).iter().find(|setting| setting.key == key)
    }

    pub fn process(&self) -> Option<&Process> {
        match &self.transport.server {
            Server::Process(process) => Some(process),
            Server::Remote(_) => None,
        }
    }

    /// The tools that receive events and hooks. Only the host calls them.
    pub fn internal_tools(&self) -> impl Iterator<Item = &String> {
        self.events.subscribes.iter().map(|subscription| &subscription.tool).chain(self.hooks.values())
    }

    /// The settings that add hosts to `sandbox.egress`.
    pub fn egress_settings(&self) -> impl Iterator<Item = &Setting> {
        self.config.iter().filter(|setting| setting.lists_egress)
    }

    /// A manifest that declares no permission at all is bound by none.
    pub fn is_read_only(&self) -> bool {
        self.permissions.iter().all(|permission| permission == DATA_READ) && !self.permissions.is_empty()
    }

    /// As the manifest spells them.
    pub fn host_ops(&self) -> &[String] {
        self.process().map_or(&[], |process| &process.sandbox.host_ops)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    VisitorOnly,
    OwnerOnly,
    #[default]
    Both,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acl {
    Always,
    #[default]
    RoleGranted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VisitorTool {
    /// The server's name for the tool.
    pub name: String,
    pub rules: ToolRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerTool {
    /// The public name.
    pub name: String,
    /// The server's name for the tool.
    pub tool: String,
    pub description: String,
    pub input_schema: Option<Value>,
    pub rules: ToolRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolRules {
    /// `connector` or `connector:operation`.
    pub requires: Vec<String>,
    pub idempotency_required: bool,
    pub approval_required: bool,
    pub permission: Option<String>,
    pub rbac_permission: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Events {
    pub publishes: Vec<String>,
    /// At most one for each source and type.
    pub subscribes: Vec<Subscription>,
}

impl Events {
    /// The tool that receives this kind of event.
    pub fn receiver(&self, source: &str, event_type: &str) -> Option<&str> {
        let found = self.subscribes.iter().find(|each| each.source == source && each.event_type == event_type);
        found.map(|subscription| subscription.tool.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    /// The publishing capability's id.
    pub source: String,
    pub event_type: String,
    /// The server's name for the tool.
    pub tool: String,
}

/// Where a setting is declared and set, from the widest scope to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Tenant,
    Role,
    Subject,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setting {
    pub key: String,
    pub label: String,
    pub kind: SettingType,
    pub description: String,
    /// `null` where the manifest gives none.
    pub default: Value,
    pub min: Option<i64>,
    pub max: Option<i64>,
    /// The texts that a value, or each of its items, may be. Empty for any.
    pub choices: Vec<String>,
    pub operator_only: bool,
    /// `sandbox.egress` names this list, so each item is a host that the child may reach.
    pub lists_egress: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettingType {
    #[default]
    String,
    Int,
    Bool,
    Time,
    StringList,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub name: String,
    /// The `int` setting that holds the limit.
    pub config_key: String,
    /// The server's names. Empty means every tool.
    pub tools: Vec<String>,
    pub scope: QuotaScope,
    pub meter: Meter,
    /// True for the `quota` key, where a limit of 0 or less is no limit. Under `quotas` it refuses.
    pub zero_is_unlimited: bool,
}

impl Quota {
    /// Whether the tool vanishes when this allowance is spent.
    pub fn gates(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.iter().any(|name| name == tool)
    }

    /// Whether a call of the tool takes a hold or a charge.
    pub fn consumed_by(&self, tool: &str, read_only: bool) -> bool {
        let spared = read_only && self.tools.is_empty() && matches!(self.meter, Meter::Rows { .. });
        self.gates(tool) && !spared
    }

    /// The limit that a value of `config_key` stands for; `None` is unlimited.
    pub fn limit(&self, value: &Value) -> Option<i64> {
        value.as_i64().filter(|limit| *limit > 0 || !self.zero_is_unlimited).map(|limit| limit.max(0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaScope {
    #[default]
    Subject,
    Tenant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meter {
    /// Counts a collection's rows. The host stamps the subject's bare id into `subject_field`.
    Rows { collection: String, subject_field: Option<String> },
    /// Counts calls, for ever or per UTC window.
    Calls { window: Option<Window> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Window {
    Minute,
    Hour,
    Day,
    Month,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimGate {
    /// `tool`, then `tools`: the server's names. Never empty, nor are both of the others.
    pub tools: Vec<String>,
    pub phrases: Vec<String>,
    /// Regular expressions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// No pattern is tried on a sentence that holds one of these texts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
}

/// A button or panel for a backend's own interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contribution {
    pub slot: String,
    pub title: String,
    pub target: ContributionTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContributionTarget {
    /// The server's name for it.
    Tool(String),
    UiResource(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transport {
    pub server: Server,
    pub timeout_s: Option<f64>,
    /// A version is a digest of this model, so a newer key is left out unless it is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background_timeout_s: Option<f64>,
    /// `outcome: is_error`.
    pub outcome_by_is_error: bool,
    pub multiplex: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub questions: Option<Vec<QuestionKind>>,
    /// Environment variable or header name to a template such as `Bearer {token}`.
    pub secrets: BTreeMap<String, String>,
    /// With it, at least one of `secrets` names [`Auth::TOKEN`](crate::Auth::TOKEN).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Box<crate::Auth>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    Elicitation,
    UrlElicitation,
    Sampling,
    Roots,
}

impl QuestionKind {
    /// Without URLs, since servers from before those may refuse a handshake that names them.
    const USUAL: &[Self] = &[Self::Elicitation, Self::Sampling, Self::Roots];
}

impl Transport {
    /// What a server before MCP 2026-07-28 is told that it can ask.
    pub fn questions(&self) -> &[QuestionKind] {
        self.questions.as_deref().unwrap_or(QuestionKind::USUAL)
    }

    /// Whether the server has its conversation's files in [`FILES_PATH`].
    pub fn has_files(&self) -> bool {
        matches!(&self.server, Server::Process(process) if process.sandbox.files)
    }

    /// Without what has no bearing on which code gets a secret, or on where that code can send it.
    pub fn without_tuning(&self) -> Self {
        let mut server = self.server.clone();
        if let Server::Process(process) = &mut server {
            process.sandbox.limits = Limits::default();
            process.openapi.iter_mut().for_each(|api| api.operations.clear());
        }
        Self { server, secrets: self.secrets.clone(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    Process(Box<Process>),
    Remote(Remote),
}

impl Default for Server {
    fn default() -> Self {
        Self::Process(Box::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// An absolute path in the sandbox. `None` is the package, read-only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    pub sandbox: Sandbox,
    /// It gets the session object even without a host op.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub send_context: bool,
    /// For `kind: openapi`, whose `command` is capmesh itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openapi: Option<OpenApi>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenApi {
    /// The document, relative to `plugin_dir`.
    pub spec: String,
    /// Where the manifest gives none, it is empty until the document has been read.
    pub url: String,
    /// A header's name, or `?name` for a query parameter, to its value.
    pub headers: BTreeMap<String, String>,
    /// The keys of `transport.secrets`, written in the same way. Each is also the name of the variable that holds it.
    pub credentials: Vec<String>,
    /// Operation ids. Empty means all.
    pub operations: Vec<String>,
}

impl OpenApi {
    /// Where the sandbox has capmesh's own binary.
    pub const COMMAND: &str = "/run/capmesh/capmesh";
    /// The variable in which the server finds this, as JSON.
    pub const VARIABLE: &str = "CAPMESH_OPENAPI";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remote {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub send_context: bool,
}

pub const FILES_PATH: &str = "/files";
/// Where a sandbox with `egress` finds its proxy, on its own loopback.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    /// As written: relative to the manifest, or absolute. Empty means the manifest's folder.
    pub plugin_dir: String,
    /// The package is the whole file system, in the place of the machine's /usr and of /plugin.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    pub host_ops: Vec<String>,
    pub allow_net: bool,
    pub workspace: bool,
    pub state: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub files: bool,
    /// `isolation: subject`.
    pub per_subject: bool,
    pub egress: Vec<EgressRule>,
    pub limits: Limits,
    /// Absolute paths, each mounted read-only at the same place.
    pub mounts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EgressRule {
    /// Lower case, without `*.`; an IPv6 address has no brackets.
    pub host: String,
    /// Written with `*.`: matches the names below `host`, and not `host` itself.
    pub subdomains: bool,
    /// `None` means 80 and 443.
    pub port: Option<u16>,
    /// Written with `tcp://`: also open to clients that know no proxy. It has a port, and no `subdomains`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tcp: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub memory_mb: Option<u64>,
    pub processes: Option<u64>,
    pub workspace_mb: Option<u64>,
}
