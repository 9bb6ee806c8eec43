//! What is wanted of a server, and the manifest that says so.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Package, Spec, installer::Installed};
use crate::output;

/// Below the manifest, so that install scripts cannot touch it.
pub const PACKAGE_DIR: &str = "package";
/// As long as MCP clients usually wait, which is what other people's servers count on.
const TIMEOUT_S: u16 = 60;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "What the server gets")]
pub struct Reach {
    /// A host that it may reach, such as api.example.com or *.example.com:8443; may be repeated [default: none]
    #[arg(long, value_name = "HOST")]
    pub egress: Vec<String>,
    /// The whole network, this machine's own services included
    #[arg(long, conflicts_with_all = ["egress", "tenant"])]
    pub allow_net: bool,
    /// A path of this machine that it may read, for every tenant; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "tenant", value_parser = existing)]
    pub mount: Vec<PathBuf>,
    /// A directory /state for each tenant, which is its home and outlives it
    #[arg(long)]
    pub state: bool,
    /// A directory /workspace for each conversation
    #[arg(long)]
    pub workspace: bool,
    /// The conversation's files in /files, where it can also write new ones
    #[arg(long)]
    pub files: bool,
    /// The longest that a call may take [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..=600))]
    pub timeout: Option<u16>,
    /// Who sees its tools [default: role_granted]
    #[arg(long, value_parser = ["role_granted", "always"])]
    pub acl: Option<String>,
}

pub enum Server {
    Package { package: Package, bin: Option<String>, runtime: Option<PathBuf>, args: Vec<String> },
    Remote { url: String, oauth: bool },
    OpenApi(Spec),
}

pub struct Recipe {
    pub id: String,
    pub server: Server,
    /// Variables, or headers.
    pub plain: BTreeMap<String, String>,
    /// Those whose value is a secret, each with the text that goes before it, such as `Bearer `.
    pub secrets: BTreeMap<String, String>,
    pub reach: Reach,
}

/// The key of the setting that holds the secret of a variable or header.
pub fn setting_key(name: &str) -> String {
    name.trim_start_matches('?').to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Recipe {
    /// Without `installed`, the manifest as far as it is known beforehand.
    pub fn manifest(&self, installed: Option<&Installed>) -> anyhow::Result<String> {
        let keys: BTreeSet<_> = self.secrets.keys().map(|name| setting_key(name)).collect();
        ensure!(keys.len() == self.secrets.len(), "two secrets' names differ only in case or punctuation");
        let declare = |name: &String| json!({"key": setting_key(name), "label": name, "type": "secret"});
        let template =
            |(name, before): (&String, &String)| (name.clone(), format!("{before}{{{}}}", setting_key(name)));
        let (origin, mut transport) = match &self.server {
            Server::Remote { url, oauth } => {
                let auth = if *oauth { json!({"kind": "oauth"}) } else { json!({}) };
                ("a remote server".into(), json!({"kind": "http", "url": url, "headers": self.plain, "auth": auth}))
            }
            Server::OpenApi(Spec { file, url, operations, .. }) => (
                "an OpenAPI document".into(),
                json!({"kind": "openapi", "spec": file, "url": url, "operations": operations}),
            ),
            Server::Package { package, args, .. } => (
                installed.map_or_else(|| package.to_string(), |installed| package.pinned(&installed.version)),
                self.process(package, args, installed),
            ),
        };
        // Other people's servers know nothing of the `ok` and `error` fields, and may have them in their data.
        if !matches!(self.server, Server::OpenApi(_)) {
            transport["outcome"] = "is_error".into();
        }
        transport["timeout_s"] = self.reach.timeout.unwrap_or(TIMEOUT_S).into();
        transport["secrets"] = json!(self.secrets.iter().map(template).collect::<BTreeMap<_, _>>());
        let mut manifest = json!({
            "id": self.id,
            "title": if let Server::Package { package, .. } = &self.server { &package.name } else { &self.id },
            "acl": self.reach.acl.as_deref().unwrap_or("role_granted"),
            // A subject's own secret wins over the tenant's.
            "config": self.secrets.keys().map(declare).collect::<Vec<_>>(),
            "code_config": self.secrets.keys().map(declare).collect::<Vec<_>>(),
            "transport": transport,
        });
        if let Server::OpenApi(spec) = &self.server {
            if let Some(auth) = &spec.oauth {
                manifest["transport"]["auth"] = auth.clone();
            }
            spec.complete(&mut manifest["transport"], self.reach.files);
            manifest["title"] = spec.title.as_str().into();
            manifest["role_config"] = json!([{"key": "daily_calls", "label": "Calls a day", "type": "int", "min": 0}]);
            manifest["quotas"] =
                json!([{"name": "daily", "config_key": "daily_calls", "per": "call", "window": "day"}]);
        }
        drop_unset(&mut manifest);
        Ok(format!("# Made by capmesh from {origin}\n{}", serde_yaml::to_string(&manifest)?))
    }

    pub fn needs_grant(&self) -> bool {
        self.reach.acl.as_deref() != Some("always")
    }

    /// The arguments and variables that name a path of this machine which the sandbox lacks.
    pub fn unseen_paths(&self) -> Vec<&Path> {
        let Server::Package { args, .. } = &self.server else { return Vec::new() };
        let inside = ["/plugin", "/state", "/workspace", "/files", "/usr", "/bin", "/dev"].map(Path::new);
        let seen = |path: &Path| {
            let mounts = self.reach.mount.iter().map(PathBuf::as_path);
            path == "/tmp" || inside.into_iter().chain(mounts).any(|dir| path.starts_with(dir))
        };
        let values =
            args.iter().map(|arg| arg.strip_prefix('-').and_then(|it| it.split_once('=')).map_or(&**arg, |it| it.1));
        let paths = values.chain(self.plain.values().map(String::as_str)).map(Path::new);
        paths.filter(|path| path.is_absolute() && !seen(path)).collect()
    }

    /// Says how to connect an account, and how to give the secrets of these variables or headers their values.
    pub fn explain_secrets<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
        tenant: Option<&str>,
    ) -> anyhow::Result<()> {
        let (id, named) = (&self.id, tenant.unwrap_or("TENANT"));
        let acts_for_people = match &self.server {
            Server::OpenApi(Spec { oauth: Some(auth), .. }) => {
                output::line("It needs a client of its issuer. Give this to `capmesh apply -f -`:")?;
                let client = "oauth_client_id: \"...\", oauth_client_secret: \"...\"";
                output::line(format!("  {{tenant: {named}, capabilities: {{{id}: {{config: {{{client}}}}}}}}}"))?;
                auth.get("grant").is_none()
            }
            server => matches!(server, Server::Remote { oauth: true, .. }),
        };
        if acts_for_people {
            output::line("It acts in each person's own account. This prints a link that connects one:")?;
            output::line(format!("  capmesh connections start {id} --tenant {named} --subject user:NAME"))?;
        }
        let values: Vec<_> = names.map(|name| format!("{}: \"...\"", setting_key(name))).collect();
        if !values.is_empty() {
            let (tenant, values) = (tenant.unwrap_or("demo"), values.join(", "));
            output::line("Its tools stay hidden until its secrets are set. Give this to `capmesh apply -f -`:")?;
            output::line(format!("  {{tenant: {tenant}, capabilities: {{{id}: {{config: {{{values}}}}}}}}}"))?;
        }
        Ok(())
    }

    fn process(&self, package: &Package, args: &[String], installed: Option<&Installed>) -> Value {
        let Reach { egress, allow_net, mount, state, workspace, files, .. } = &self.reach;
        let (mut args, mut state, mut env) = (args.to_vec(), *state, BTreeMap::<&str, &str>::new());
        // What the reference servers need to be of use in a sandbox. The user's own flags win.
        match package.name.as_str() {
            "@modelcontextprotocol/server-memory" => {
                state = true;
                env.insert("MEMORY_FILE_PATH", "/state/memory.jsonl");
            }
            "@modelcontextprotocol/server-filesystem" if args.is_empty() => {
                state |= !workspace && !files && mount.is_empty();
                let own = [("/state", state), ("/workspace", *workspace), ("/files", *files)];
                let own = own.into_iter().filter(|(_, given)| *given);
                args =
                    own.map(|(dir, _)| dir.into()).chain(mount.iter().map(|dir| dir.display().to_string())).collect();
            }
            // A mounted repository belongs to another user, which git otherwise refuses.
            "mcp-server-git" => env.extend([
                ("GIT_CONFIG_COUNT", "1"),
                ("GIT_CONFIG_KEY_0", "safe.directory"),
                ("GIT_CONFIG_VALUE_0", "*"),
            ]),
            _ => {}
        }
        let given = installed.iter().flat_map(|installed| &installed.env).chain(&self.plain);
        env.extend(given.map(|(name, value)| (name.as_str(), value.as_str())));
        env.retain(|name, _| !self.secrets.contains_key(*name) || self.plain.contains_key(*name));
        let mounts = installed.iter().flat_map(|installed| &installed.mounts).chain(mount);
        json!({
            "kind": "sandbox_stdio",
            "command": installed.map_or(package.unscoped_name(), |installed| &installed.command),
            "args": args,
            "env": env,
            "sandbox": {
                "plugin_dir": PACKAGE_DIR,
                "state": state,
                "workspace": workspace,
                "files": files,
                "allow_net": allow_net,
                "egress": egress,
                "mounts": mounts.map(|path| path.display().to_string()).collect::<Vec<_>>(),
            },
        })
    }
}

fn drop_unset(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_unset);
        fields.retain(|_, value| ![json!(false), json!([]), json!({})].contains(value));
    }
}

fn existing(text: &str) -> anyhow::Result<PathBuf> {
    let path = path::absolute(text)?;
    let real = path.canonicalize().context("it cannot be opened")?;
    Ok(if path.components().any(|part| part == path::Component::ParentDir) { real } else { path })
}
