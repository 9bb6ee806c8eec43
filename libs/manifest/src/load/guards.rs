//! Unknown keys. One is a warning, unless ignoring it would drop a guard: then it is an error.

use super::spelling::Spelling;
use crate::Field;
use crate::finding::suggestion;

/// A mapping whose unknown keys are warnings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Top,
    VisitorTool,
    OwnerTool,
    Setting,
    /// A setting that holds a quota's limit, or hosts for `egress`.
    GuardingSetting,
    Quota,
    ListedQuota,
    ClaimGate,
    Transport,
    Sandbox,
    Limits,
    /// Within an unknown key.
    Unknown,
}

/// The keys of one place that restrict what a capability or its callers may do, or that hold such keys.
struct Guards {
    levels: &'static [Level],
    place: &'static str,
    /// These mean nothing else anywhere in a manifest.
    distinct: &'static [&'static str],
    /// Everyday words, which count only at their own level.
    everyday: &'static [&'static str],
}

const GUARDS: [Guards; 11] = [
    Guards {
        levels: &[Level::VisitorTool, Level::OwnerTool],
        place: "in an item of `visitor_tools` or `owner_tools`",
        distinct: &["approval", "idempotency", "permission", "rbac_permission", "requires"],
        everyday: &[],
    },
    Guards { levels: &[Level::OwnerTool], place: "in an item of `owner_tools`", distinct: &[], everyday: &["tool"] },
    Guards {
        levels: &[Level::Top],
        place: "at the top level",
        distinct: &[
            "acl",
            "enabled_by_default",
            "visitor_tools",
            "owner_tools",
            "quota",
            "quotas",
            "claim_gate",
            "connectors",
            "permissions",
            "role_config",
            "code_config",
        ],
        everyday: &["shape", "requires", "config", "calls", "transport", "page_only"],
    },
    Guards {
        levels: &[Level::Setting, Level::GuardingSetting],
        place: "in a setting",
        distinct: &["operator_only"],
        // Without its type, a secret is plain text.
        everyday: &["type"],
    },
    Guards {
        levels: &[Level::GuardingSetting],
        place: "in a setting",
        distinct: &[],
        everyday: &["default", "min", "max", "choices"],
    },
    Guards {
        levels: &[Level::Quota, Level::ListedQuota],
        place: "in `quota` or an item of `quotas`",
        distinct: &["config_key", "subject_field"],
        everyday: &["collection", "tools"],
    },
    Guards {
        levels: &[Level::Quota, Level::ListedQuota],
        place: "in an item of `quotas`",
        distinct: &[],
        everyday: &["per", "window", "scope"],
    },
    Guards {
        levels: &[Level::ClaimGate],
        place: "in `claim_gate`",
        distinct: &[],
        everyday: &["tool", "tools", "phrases", "patterns"],
    },
    Guards {
        levels: &[Level::Transport],
        place: "in `transport`",
        distinct: &["sandbox"],
        everyday: &["operations", "auth"],
    },
    Guards {
        levels: &[Level::Sandbox],
        place: "in `transport.sandbox`",
        distinct: &["isolation", "egress", "allow_net", "host_ops", "limits"],
        everyday: &[],
    },
    Guards {
        levels: &[Level::Limits],
        place: "in `transport.sandbox.limits`",
        distinct: &["memory_mb", "workspace_mb", "processes"],
        everyday: &[],
    },
];

/// No other word looks like one of these. So they count even when they are misspelt at another level, or stand inside
/// an unknown key.
const UNMISTAKABLE: [&str; 8] =
    ["approval", "idempotency", "permission", "rbac_permission", "isolation", "egress", "operator_only", "config_key"];

/// Marks a key as the author's own, such as one that only holds anchors.
const OWN_PREFIX: &str = "x-";

/// Expects a mapping, and reports each key that is not `known`.
pub(super) fn check_keys(mapping: &Field, known: &[&str], level: Level) {
    for (key, field) in mapping.entries().into_iter().filter(|(key, _)| !known.contains(key)) {
        let is_own = key.starts_with(OWN_PREFIX);
        match if is_own { None } else { meant(key, level) } {
            Some((guard, _)) if known.contains(&guard) => field.error(format!("unknown key; did you mean `{guard}`?")),
            Some((guard, place)) => field.error(misplaced(guard, place)),
            None => {
                field.warn(format!("unknown key; {}", suggestion(key, known)));
                if !is_own {
                    check_inside(&field);
                }
            }
        }
    }
}

/// A rule that is indented too far lands in the tool's schema, where any key is allowed.
pub(super) fn check_schema(schema: &Field) {
    let rules = &GUARDS[0];
    for guard in rules.distinct.iter().filter(|guard| UNMISTAKABLE.contains(guard) && schema.get(guard).is_set()) {
        schema.get(guard).error(misplaced(guard, rules.place));
    }
}

/// The guard that an unknown key stands for, and where that belongs. A guard of the key's own level comes first.
fn meant(key: &str, level: Level) -> Option<(&'static str, &'static str)> {
    let written = &Spelling::of(key)?;
    let candidates = GUARDS.iter().flat_map(|guards| {
        let is_here = guards.levels.contains(&level);
        let distinct = guards.distinct.iter().map(|guard| (*guard, written.slips_around(guard)));
        let everyday = if is_here { guards.everyday } else { &[] };
        let everyday = everyday.iter().map(|guard| (*guard, written.slips_from(guard)));
        distinct.chain(everyday).filter_map(move |(guard, slips)| {
            let slips = slips.filter(|slips| *slips == 0 || is_here || UNMISTAKABLE.contains(&guard))?;
            Some(((!is_here, slips), (guard, guards.place)))
        })
    });
    candidates.min_by_key(|(rank, _)| *rank).map(|(_, meant)| meant)
}

/// Finds the guards that are ignored along with an unknown key. One that an alias repeats elsewhere is in use.
fn check_inside(unknown: &Field) {
    if unknown.is_list() {
        unknown.items().iter().for_each(check_inside);
    } else if unknown.is_mapping() {
        for (key, field) in unknown.entries() {
            match meant(key, Level::Unknown).filter(|(guard, _)| UNMISTAKABLE.contains(guard)) {
                Some((guard, place)) if !field.is_aliased() => field.error(misplaced(guard, place)),
                _ => check_inside(&field),
            }
        }
    }
}

fn misplaced(guard: &str, place: &str) -> String {
    format!("guards nothing here; did you mean `{guard}` {place}?")
}

#[cfg(test)]
mod tests;
