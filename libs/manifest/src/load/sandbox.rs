//! `transport.sandbox`: what the child may reach.

use std::path::{Component, Path};

use super::guards::{Level, check_keys};
use super::{Trust, egress, is_id, list_of};
use crate::{EgressRule, FILES_PATH, Field, Limits, Sandbox};

const KEYS: [&str; 11] = [
    "plugin_dir",
    "root",
    "host_ops",
    "allow_net",
    "workspace",
    "state",
    "files",
    "isolation",
    "egress",
    "limits",
    "mounts",
];
/// The sandbox makes these itself.
const OWN_PATHS: [&str; 5] = ["/plugin", "/workspace", "/state", "/proc", "/dev"];
/// Far above any ceiling, and low enough that megabytes convert to bytes without overflow.
const MAX_LIMIT: u64 = 1 << 30;

pub(super) fn read(field: &Field, trust: Trust) -> Sandbox {
    check_keys(field, &KEYS, Level::Sandbox);
    let flag = |key| field.get(key).flag().unwrap_or_default();
    let sandbox = Sandbox {
        plugin_dir: field.get("plugin_dir").text().unwrap_or_default().into(),
        root: flag("root"),
        host_ops: list_of(&field.get("host_ops"), "the name of an op, such as capstore.query", is_id),
        allow_net: flag("allow_net"),
        workspace: flag("workspace"),
        state: flag("state"),
        files: flag("files"),
        per_subject: field.get("isolation").choice(&[("tenant", false), ("subject", true)]).unwrap_or_default(),
        egress: field.get("egress").items().iter().filter_map(egress::rule).collect(),
        limits: limits(&field.get("limits")),
        mounts: list_of(
            &field.get("mounts"),
            &format!("an absolute path without `..`, other than / and outside {}", OWN_PATHS.join(", ")),
            is_mountable,
        ),
    };
    if sandbox.allow_net && !field.get("egress").items().is_empty() {
        field.get("egress").error("limits nothing while `allow_net` opens the whole network; keep one");
    }
    if sandbox.egress.iter().filter(|rule| rule.tcp).count() > EgressRule::MAX_TCP {
        field.get("egress").error(format!("may have at most {} items with tcp://", EgressRule::MAX_TCP));
    }
    if sandbox.files && sandbox.mounts.iter().any(|path| Path::new(path).starts_with(FILES_PATH)) {
        field.get("mounts").error(format!("cannot be below {FILES_PATH}, where `files` puts a conversation's files"));
    }
    if trust == Trust::Owner {
        if sandbox.allow_net {
            field.get("allow_net").error("is only for the operator's capabilities; list the hosts in `egress`");
        }
        if !sandbox.mounts.is_empty() {
            field.get("mounts").error("is only for the operator's capabilities; put the files in the package");
        }
        if !Path::new(&sandbox.plugin_dir).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        {
            field.get("plugin_dir").error("must be inside the package; write a relative path without `..`");
        }
    }
    sandbox
}

fn is_mountable(text: &str) -> bool {
    let path = Path::new(text);
    path.is_absolute()
        && path.parent().is_some()
        && path.components().all(|part| part != Component::ParentDir)
        && !OWN_PATHS.iter().any(|own| path.starts_with(own))
}

fn limits(field: &Field) -> Limits {
    check_keys(field, &["memory_mb", "processes", "workspace_mb"], Level::Limits);
    let limit = |key| {
        let field = field.get(key);
        let limit = u64::try_from(field.integer()?).ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        if limit.is_none() {
            field.error(format!("must be from 1 to {MAX_LIMIT}"));
        }
        limit
    };
    Limits { memory_mb: limit("memory_mb"), processes: limit("processes"), workspace_mb: limit("workspace_mb") }
}
