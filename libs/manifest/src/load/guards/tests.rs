use serde_json::{Value, json};

use crate::load::tests::{FULL, MINIMAL, assert_refused, clean, rendered};
use crate::*;

/// Each mapping of [`FULL`] whose unknown keys are warnings, with the guards that belong there.
const PLACES: [(&str, &str); 11] = [
    (
        "",
        "acl shape enabled_by_default requires connectors permissions calls visitor_tools owner_tools config \
         role_config code_config quota quotas claim_gate transport",
    ),
    ("/visitor_tools/1", "approval idempotency permission rbac_permission requires"),
    ("/owner_tools/0", "approval idempotency permission rbac_permission requires tool"),
    ("/config/0", "operator_only type default min max"),
    ("/config/1", "operator_only type"),
    ("/quota", "config_key collection subject_field tools"),
    ("/quotas/0", "config_key collection subject_field tools per window scope"),
    ("/claim_gate", "tool tools phrases"),
    ("/transport", "sandbox operations"),
    ("/transport/sandbox", "isolation egress allow_net host_ops limits"),
    ("/transport/sandbox/limits", "memory_mb processes workspace_mb"),
];

/// The one finding for [`FULL`] with one more key.
#[track_caller]
fn finding_for(pointer: &str, key: &str) -> Finding {
    let mut manifest: Value = Document::parse(FULL.as_bytes(), MAX_MANIFEST_BYTES).unwrap().root().json();
    manifest.pointer_mut(pointer).unwrap()[key] = json!("required");
    let mut report = load(manifest.to_string().as_bytes(), Trust::Operator);
    assert_eq!(report.findings.len(), 1, "{pointer}/{key}: {}", rendered(&report));
    assert_eq!(report.manifest.is_none(), report.findings[0].is_error());
    report.findings.remove(0)
}

#[test]
fn a_slip_in_any_guard_at_any_level_is_an_error_that_names_it() {
    for (pointer, guards) in PLACES {
        for guard in guards.split(' ') {
            let (first, second, rest) = (&guard[..1], &guard[1..2], &guard[2..]);
            for key in [
                format!("{first}{rest}"),
                format!("{second}{first}{rest}"),
                format!("{first}{second}{second}{rest}"),
                format!("{}{second}{rest}", first.to_uppercase()),
                guard.to_uppercase().replace('_', "-"),
                format!("{guard} "),
            ] {
                let Finding { severity, message, .. } = finding_for(pointer, &key);
                let expected = format!("unknown key; did you mean `{guard}`?");
                assert_eq!((severity, message), (Severity::Error, expected), "{pointer}/{key}");
            }
        }
    }
}

#[test]
fn other_ways_to_write_a_guard_are_errors_too() {
    for (pointer, keys, guard) in [
        ("/visitor_tools/1", "aproval approvals approve aprooval requires_approval approvalRequired", "approval"),
        ("/visitor_tools/1", "approval:required \u{430}pproval appro\u{200b}val", "approval"),
        ("/owner_tools/0", "idempotent idempotence idempotency_key", "idempotency"),
        ("/owner_tools/0", "permissions required_permission", "permission"),
        ("", "visitorTools visitor_tool visitors_tools", "visitor_tools"),
        ("", "permission", "permissions"),
        ("/transport/sandbox", "isolate per_subject isolation=subject", "isolation"),
        ("/transport/sandbox", "egres egress_hosts allowedEgress", "egress"),
        ("/transport/sandbox/limits", "memory memory_gb max_memory", "memory_mb"),
    ] {
        for key in keys.split(' ') {
            let finding = finding_for(pointer, key);
            assert!(finding.is_error() && finding.message.ends_with(&format!("`{guard}`?")), "{finding:?}");
        }
    }
}

#[test]
fn a_guard_at_the_wrong_level_is_an_error_that_says_where_it_belongs() {
    for (pointer, key, expected) in [
        ("", "approval", "`approval` in an item of `visitor_tools` or `owner_tools`"),
        ("", "aproval", "`approval` in an item of `visitor_tools` or `owner_tools`"),
        ("", "sandbox", "`sandbox` in `transport`"),
        ("", "config_key", "`config_key` in `quota` or an item of `quotas`"),
        ("/visitor_tools/1", "quota", "`quota` at the top level"),
        ("/quota", "window", "`window` in an item of `quotas`"),
        ("/quotas/0", "operator_only", "`operator_only` in a setting"),
        ("/transport", "Isolation", "`isolation` in `transport.sandbox`"),
        ("/transport", "quotas", "`quotas` at the top level"),
        ("/transport/sandbox", "memory_mb", "`memory_mb` in `transport.sandbox.limits`"),
        ("/transport/sandbox/limits", "egress", "`egress` in `transport.sandbox`"),
        ("/owner_tools/0", "acl", "`acl` at the top level"),
    ] {
        let Finding { severity, message, .. } = finding_for(pointer, key);
        assert_eq!((severity, message), (Severity::Error, format!("guards nothing here; did you mean {expected}?")));
    }
}

#[test]
fn a_guard_that_would_be_ignored_with_its_parent_is_an_error() {
    for (lines, key) in [
        ("tools: [{name: t, approval: required}]", "tools[0].approval"),
        ("visitor_tools: [{name: t, rules: {idempotency: required}}]", "visitor_tools[0].rules.idempotency"),
        ("owner_tools: [{name: t, input_schema: {approval: required}}]", "owner_tools[0].input_schema.approval"),
        ("rate_limits: [{config_key: k, per: call}]", "rate_limits[0].config_key"),
    ] {
        assert_refused(format!("{MINIMAL}{lines}"), Trust::Operator, &format!("error: {key}: guards nothing here"));
    }
    clean(&format!("{MINIMAL}owner_tools: [{{name: t, input_schema: {{properties: {{approval: {{}}}}}}}}]"));
}

#[test]
fn a_key_that_only_holds_an_anchor_still_loads() {
    for holder in ["common", "x-approval"] {
        let text =
            format!("{MINIMAL}{holder}: &rules {{approval: required}}\nvisitor_tools: [{{<<: *rules, name: t}}]");
        assert!(load(text.as_bytes(), Trust::Operator).manifest.unwrap().visitor_tools[0].rules.approval_required);
    }
}

#[test]
fn other_unknown_keys_stay_warnings() {
    let ordinary = "author category color comment deprecated docs example homepage icon id2 keywords license metadata \
        notes owner path platform port readme repository requirements runtime status summary tags team timeout \
        ttl unit visibility approval_note quota_docs x-quota titel descripton lable verison stat violation all";
    for (pointer, _) in PLACES {
        for key in ordinary.split(' ') {
            assert_eq!(finding_for(pointer, key).severity, Severity::Warning, "{pointer}/{key}");
        }
    }
    for (pointer, key) in [("/config/0", "required"), ("/config/1", "defualt"), ("", "type"), ("", "tools")] {
        assert_eq!(finding_for(pointer, key).severity, Severity::Warning, "{pointer}/{key}");
    }
}

#[test]
fn a_short_form_of_a_guard_or_a_slip_within_an_unknown_key_is_an_error() {
    for (pointer, key, guard) in [
        ("/visitor_tools/1", "perms", "permission"),
        ("/transport/sandbox", "allowed_hosts", "egress"),
        ("/transport/sandbox/limits", "mem_mb", "memory_mb"),
    ] {
        assert_eq!(finding_for(pointer, key).message, format!("unknown key; did you mean `{guard}`?"));
    }
    for inside in ["tools: [{name: refund, aproval: required}]", "policy: {require_approval: true}"] {
        let report = load(format!("{MINIMAL}\n{inside}").as_bytes(), Trust::Operator);
        assert!(report.manifest.is_none() && rendered(&report).contains("did you mean `approval`"), "{inside}");
    }
}
