//! What is wanted of a server, and the manifest that says so.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use capmesh_manifest::Trust;
use serde_json::{Value, json};

use super::{
    Container, Origin, Package, Reach, Spec,
    arguments::{self, Argument},
    known::{self, Known},
    reach::Isolation,
};
use crate::output;

/// Below the manifest, so that install scripts cannot touch it.
pub const PACKAGE_DIR: &str = "package";

pub enum Server {
    Package { package: Package, bin: Option<String>, runtime: Option<PathBuf> },
    Container(Container),
    Remote { url: String, oauth: bool },
    OpenApi(Spec),
}

pub struct Recipe {
    pub id: String,
    pub server: Server,
    pub args: Vec<Argument>,
    /// Variables, or headers.
    pub plain: BTreeMap<String, String>,
    /// Those whose value is a secret, each with the text that goes before it, such as `Bearer `.
    pub secrets: BTreeMap<String, String>,
    /// The secrets that are no credentials, such as a host. A subject that could set one might redirect the others.
    pub tenant_only: BTreeSet<String>,
    pub reach: Reach,
}

/// How to run a server whose files have been fetched.
#[derive(Default)]
pub struct Installed {
    /// As `capmesh add` takes it, with the exact version, commit or digest.
    pub pinned: String,
    pub command: String,
    pub args: Vec<Argument>,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<PathBuf>,
    pub cwd: Option<String>,
}

impl Server {
    pub fn package(package: Package, bin: Option<String>) -> Self {
        Self::Package { package, bin, runtime: None }
    }

    /// A package's name, or an image's repository.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Package { package, .. } => Some(&package.name),
            Self::Container(container) => Some(container.image.repository()),
            Self::Remote { .. } | Self::OpenApi(_) => None,
        }
    }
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
            Server::Package { package, .. } => (package.to_string(), self.process(installed)?),
            Server::Container(container) => (format!("oci:{}", container.image), self.process(installed)?),
        };
        let origin = installed.map_or(&origin, |installed| &installed.pinned).replace(char::is_control, " ");
        let personal = self.secrets.keys().filter(|name| !self.tenant_only.contains(*name));
        // Other people's servers know nothing of the `ok` and `error` fields, and may have them in their data.
        if !matches!(self.server, Server::OpenApi(_)) {
            transport["outcome"] = "is_error".into();
        }
        transport["timeout_s"] = self.reach.timeout.unwrap_or(Reach::TIMEOUT_S).into();
        transport["secrets"] = json!(self.secrets.iter().map(template).collect::<BTreeMap<_, _>>());
        let mut manifest = json!({
            "id": self.id,
            "title": self.server.name().unwrap_or(&self.id),
            "acl": self.reach.acl.as_deref().unwrap_or("role_granted"),
            // A subject's own secret wins over the tenant's.
            "config": self.secrets.keys().map(declare).collect::<Vec<_>>(),
            "code_config": personal.map(declare).collect::<Vec<_>>(),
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

    /// Finds what is wrong with its manifest before anything is fetched.
    pub fn check(&self, trust: Trust) -> anyhow::Result<()> {
        let report = capmesh_manifest::load(self.manifest(None)?.as_bytes(), trust);
        let errors: Vec<_> = report.errors().map(|error| format!("{}: {}", error.key, error.message)).collect();
        ensure!(errors.is_empty(), "{}", errors.join("; "));
        Ok(())
    }

    pub fn needs_grant(&self) -> bool {
        self.reach.acl.as_deref() != Some("always")
    }

    /// The arguments and variables that name a path of this machine which the sandbox lacks.
    pub fn unseen_paths(&self) -> Vec<&Path> {
        let Server::Package { .. } = &self.server else { return Vec::new() };
        let inside = ["/plugin", "/state", "/workspace", "/files", "/usr", "/bin", "/dev"].map(Path::new);
        let seen = |path: &Path| {
            let mounts = self.reach.mount.iter().map(PathBuf::as_path);
            path == "/tmp" || inside.into_iter().chain(mounts).any(|dir| path.starts_with(dir))
        };
        let values = self.args.iter().map(|arg| arguments::split_option(&arg.text).1);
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

    fn has_state(&self) -> bool {
        let Reach { mount, state, workspace, files, .. } = &self.reach;
        let known = Known::of(&self.server);
        let has_no_folder = self.args.is_empty() && !workspace && !files && mount.is_empty();
        *state || known.state || known.takes_folders && has_no_folder
    }

    /// With those that a known server needs.
    pub fn arguments(&self) -> Vec<Argument> {
        if !Known::of(&self.server).takes_folders {
            return self.args.clone();
        }
        if !self.args.is_empty() {
            // A volume is a link, which such a server follows only to a folder that it is given too.
            let volumes = if let Server::Container(container) = &self.server { &container.volumes[..] } else { &[] };
            let allowed = volumes.iter().filter(|it| self.args.iter().any(|arg| it.target.starts_with(&arg.text)));
            let places = allowed.map(|volume| Argument::plain(volume.place().display().to_string()));
            return self.args.iter().cloned().chain(places).collect();
        }
        let own = [("/state", self.has_state()), ("/workspace", self.reach.workspace), ("/files", self.reach.files)];
        let own = own.into_iter().filter(|(_, given)| *given).map(|(dir, _)| dir.into());
        own.chain(self.reach.mount.iter().map(|dir| dir.display().to_string())).map(Argument::plain).collect()
    }

    /// What a dry run shows in place of an installation.
    fn planned(&self) -> Installed {
        let (command, cwd) = match &self.server {
            Server::Package { package, bin, .. } => {
                let cwd = matches!(package.origin, Origin::Path(_)).then(|| super::installer::SOURCE.into());
                (bin.as_deref().unwrap_or(package.unscoped_name()), cwd)
            }
            Server::Container(Container { entrypoint, workdir, .. }) => {
                (entrypoint.as_deref().unwrap_or("ENTRYPOINT"), Some(workdir.as_deref().unwrap_or("/").into()))
            }
            Server::Remote { .. } | Server::OpenApi(_) => ("", None),
        };
        Installed { command: command.into(), args: self.arguments(), cwd, ..Installed::default() }
    }

    fn process(&self, installed: Option<&Installed>) -> anyhow::Result<Value> {
        let Reach { egress, allow_net, mount, workspace, files, isolation, .. } = &self.reach;
        let (known, state, planned) = (Known::of(&self.server), self.has_state(), self.planned());
        let installed = installed.unwrap_or(&planned);

        let mut env = installed.env.clone();
        env.extend(known::variables(self).iter().map(|(name, value)| (name.to_string(), value.to_string())));
        env.retain(|name, _| !self.secrets.contains_key(name));
        env.extend(self.plain.clone());
        let variables = env.keys().chain(self.secrets.keys());
        let (command, args) = arguments::command_line(&installed.command, &installed.args, variables)?;
        let per_subject = isolation.map_or(known.per_subject, |given| given == Isolation::Subject);
        let mounts = installed.mounts.iter().chain(mount);
        Ok(json!({
            "kind": "sandbox_stdio",
            "command": command,
            "args": args,
            "env": env,
            "cwd": installed.cwd.as_deref().unwrap_or(if state { "/state" } else { "/plugin" }),
            "sandbox": {
                "plugin_dir": PACKAGE_DIR,
                "root": matches!(self.server, Server::Container(_)),
                "state": state,
                "workspace": workspace,
                "files": files,
                "isolation": per_subject.then_some("subject"),
                "allow_net": allow_net,
                "egress": egress,
                "limits": BTreeMap::from_iter(known.limits.iter().copied()),
                "mounts": mounts.map(|path| path.display().to_string()).collect::<Vec<_>>(),
            },
        }))
    }
}

fn drop_unset(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_unset);
        fields.retain(|_, value| ![Value::Null, json!(false), json!([]), json!({})].contains(value));
    }
}
