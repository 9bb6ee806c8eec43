//! From a manifest's bytes to the model, with everything that is wrong on the way.

mod auth;
mod commands;
mod contributions;
mod cwd;
mod egress;
mod gates;
mod guards;
mod openapi;
#[cfg(test)]
mod properties;
mod resident;
mod sandbox;
mod settings;
mod spelling;
mod tables;
#[cfg(test)]
mod tests;
mod tools;
mod transport;

pub use auth::read_auth;
pub use openapi::api_url;

use self::guards::{Level, check_keys};
use crate::finding::{excerpt, suggestion};
use crate::{Acl, DATA_READ, DATA_WRITE, Document, Field, Finding, Manifest, Severity, Shape};

pub const MAX_MANIFEST_BYTES: usize = 1 << 20;
pub const MAX_TIMEOUT_S: f64 = 600.0;
pub const PERMISSIONS: [&str; 2] = [DATA_READ, DATA_WRITE];
/// Where the host keeps settings.
pub const RESERVED_COLLECTIONS: [&str; 5] =
    ["capconfig", "capconfig_role", "capconfig_code", "capconfig_key", "capconfig_user"];

const KEYS: [&str; 27] = [
    "id",
    "title",
    "version",
    "shape",
    "acl",
    "enabled_by_default",
    "raw_tool_names",
    "yields_names",
    "requires",
    "visitor_tools",
    "owner_tools",
    "config",
    "role_config",
    "code_config",
    "quota",
    "quotas",
    "claim_gate",
    "connectors",
    "permissions",
    "calls",
    "events",
    "hooks",
    "transport",
    "tables",
    "directory",
    "resident",
    "contributions",
];
const WITHOUT_EFFECT: [&str; 2] = ["help", "prompt_fragment_id"];
/// Ignoring one of these would run the capability without something that it relies on.
const UNSUPPORTED: [&str; 2] = ["provides", "page_only"];

/// Who supplied the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Operator,
    /// A tenant: no `allow_net`, `mounts`, `send_context`, or `plugin_dir` outside its package.
    Owner,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// `None` if there is any error.
    pub manifest: Option<Manifest>,
    /// Set whenever the file names a valid id, even with errors elsewhere.
    pub id: Option<String>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_error())
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.is_error())
    }
}

pub fn load(bytes: &[u8], trust: Trust) -> Report {
    let document = match Document::parse(bytes, MAX_MANIFEST_BYTES) {
        Ok(document) => document,
        Err(finding) => return Report { findings: vec![finding], ..Report::default() },
    };
    let root = document.root();
    if !root.is_mapping() {
        root.error("a manifest is a mapping with at least `id` and `transport`");
        return Report { findings: document.take_findings(), ..Report::default() };
    }
    let manifest = read(&root, trust);
    let findings = document.take_findings();
    Report {
        id: Some(manifest.id.clone()).filter(|id| !id.is_empty()),
        manifest: Some(manifest).filter(|_| !findings.iter().any(Finding::is_error)),
        findings,
    }
}

/// Whether `text` can be a capability's id, a setting's key or a quota's name.
pub fn is_id(text: &str) -> bool {
    text.len() <= 128
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && text.bytes().any(|byte| byte != b'.')
}

fn read(root: &Field, trust: Trust) -> Manifest {
    check_keys(root, &[&KEYS[..], &WITHOUT_EFFECT, &UNSUPPORTED].concat(), Level::Top);
    UNSUPPORTED.iter().for_each(|key| root.get(key).forbid("is not supported; remove it"));
    if root.get("version").text().is_some_and(|version| !matches!(version, "1" | "")) {
        root.get("version").error("is the version of the manifest format, not of the server; write \"1\"");
    }
    let shapes = [("visitor_only", Shape::VisitorOnly), ("owner_only", Shape::OwnerOnly), ("both", Shape::Both)];
    let connectors = root.get("connectors");
    let mut manifest = Manifest {
        id: identifier(&root.get("id"), "an id such as `my.server`").unwrap_or_default(),
        title: root.get("title").text().unwrap_or_default().into(),
        shape: root.get("shape").choice(&shapes).unwrap_or_default(),
        acl: acl(&root.get("acl")),
        off_by_default: root.get("enabled_by_default").flag() == Some(false),
        raw_tool_names: root.get("raw_tool_names").flag().unwrap_or_default(),
        yields_names: root.get("yields_names").flag().unwrap_or_default(),
        requires: requirements(&root.get("requires")),
        connectors: connectors.is_set().then(|| connector_verbs(&connectors)),
        permissions: list_of(&root.get("permissions"), &PERMISSIONS.join(" or "), |text| PERMISSIONS.contains(&text)),
        tables: tables::read(&root.get("tables")),
        ..Manifest::default()
    };
    if manifest.raw_tool_names && trust == Trust::Owner {
        root.get("raw_tool_names").warn("has no effect: the names of a tenant's own tools always start with its id");
    }
    // Each part checks its references against the parts before it.
    settings::read(root, &mut manifest);
    tools::read(root, &mut manifest);
    manifest.quotas = gates::quotas(root, &manifest);
    manifest.claim_gate = gates::claim_gate(&root.get("claim_gate"), &manifest, trust);
    manifest.transport = transport::read(&root.get("transport"), &manifest, trust);
    auth::complete(&root.get("transport"), &mut manifest);
    egress::mark_settings(&root.get("transport").get("sandbox").get("egress"), &mut manifest);
    commands::read(root, &mut manifest);
    manifest.resident = resident::read(&root.get("resident"), &manifest);
    manifest.contributions = contributions::read(&root.get("contributions"), &manifest);
    manifest.directory_sql = directory_sql(&root.get("directory"), &manifest);
    manifest
}

fn directory_sql(field: &Field, manifest: &Manifest) -> Option<String> {
    if !field.is_set() {
        return None;
    }
    field.known_keys(&["sql"], Severity::Error);
    if manifest.tables.is_empty() {
        field.error("reads the capability's own tables; declare them in `tables`");
    }
    field.get("sql").required_text("a SELECT that gives `id`, `roles` and `active`").map(Into::into)
}

fn identifier(field: &Field, example: &str) -> Option<String> {
    let text = field.required_text(example)?;
    if !is_id(text) {
        field.error(format!("`{}` must be 1 to 128 of A-Z a-z 0-9 . _ -, and not only dots", excerpt(text)));
        return None;
    }
    Some(text.into())
}

fn acl(field: &Field) -> Acl {
    match field.text() {
        Some("always") => return Acl::Always,
        None | Some("role_granted" | "") => {}
        Some(other) => field.warn(format!(
            "`{}` is read as role_granted; {}",
            excerpt(other),
            suggestion(other, &["always", "role_granted"])
        )),
    }
    Acl::RoleGranted
}

/// The texts of a list that `fits` accepts; each other one is an error.
fn list_of(field: &Field, wanted: &str, fits: impl Fn(&str) -> bool) -> Vec<String> {
    let read = |item: &Field| {
        let text = item.required_text(wanted)?;
        if !fits(text) {
            item.error(format!("`{}` must be {wanted}", excerpt(text)));
        }
        Some(text.to_owned())
    };
    field.items().iter().filter_map(read).collect()
}

fn requirements(field: &Field) -> Vec<String> {
    list_of(field, "<connector> or <connector>:<operation>", |text| text.splitn(2, ':').all(is_id))
}

fn connector_verbs(field: &Field) -> Vec<String> {
    list_of(field, "<connector>:<verb>", |text| text.contains(':') && text.splitn(2, ':').all(is_id))
}
