//! `resident`.

use crate::{Field, Manifest, SettingType};

/// A resident has one child for a whole tenant, which rules out whatever gives a caller a child of its own.
pub(super) fn read(field: &Field, manifest: &Manifest) -> bool {
    if field.flag() != Some(true) {
        return false;
    }
    let Some(process) = manifest.process().filter(|process| process.openapi.is_none()) else {
        field.error("is only for `kind: sandbox_stdio`");
        return false;
    };
    let (sandbox, transport) = (&process.sandbox, &manifest.transport);
    if !transport.multiplex {
        field.error("needs `transport.multiplex: true`: each op for a call must carry that call's `call_token`");
    }
    if manifest.hooks.contains_key("on_disable") {
        field.error("has no child once it is switched off, and so cannot have `hooks.on_disable`");
    }
    let personal = [
        (sandbox.workspace, "`workspace`"),
        (sandbox.files, "`files`"),
        (transport.auth.as_ref().is_some_and(|auth| !auth.tenant_held), "`auth` without `holder: tenant`"),
        (manifest.code_config.iter().any(|setting| setting.kind == SettingType::Secret), "a secret in `code_config`"),
        // Last, since a subject's account implies it.
        (sandbox.per_subject, "`isolation: subject`"),
    ];
    if let Some((_, key)) = personal.iter().find(|(is_used, _)| *is_used) {
        field.error(format!("has one child for the whole tenant, and so cannot have {key}"));
    }
    true
}

#[cfg(test)]
mod tests {
    use crate::{
        Trust,
        load::tests::{MINIMAL, assert_refused, clean},
    };

    fn resident(transport: &str, more: &str) -> String {
        format!("id: a\nresident: true\ntransport: {{kind: stdio, command: x, multiplex: true, {transport}}}\n{more}")
    }

    #[test]
    fn what_a_whole_tenant_shares_is_allowed() {
        let more = "config: [{key: token, type: secret}]\nhooks: {on_enable: start, on_timer: tick}";
        assert!(clean(&resident("secrets: {T: '{token}'}, sandbox: {state: true}", more)).resident);
        let auth = "auth: {kind: oauth, holder: tenant, issuer: 'https://a.example'}, env: {T: '{access_token}'}";
        assert!(clean(&resident(auth, "")).resident);
        assert!(!clean(MINIMAL).resident && !clean(&format!("{MINIMAL}resident: false")).resident);
    }

    #[test]
    fn what_needs_another_child_is_refused() {
        let auth = "auth: {kind: oauth, issuer: 'https://a.example'}, env: {T: '{access_token}'}";
        let cases = [
            (resident("sandbox: {isolation: subject}", ""), "cannot have `isolation: subject`"),
            (resident("sandbox: {workspace: true}", ""), "cannot have `workspace`"),
            (resident("sandbox: {files: true}", ""), "cannot have `files`"),
            (resident(auth, ""), "cannot have `auth` without `holder: tenant`"),
            (resident("secrets: {T: '{t}'}", "code_config: [{key: t, type: secret}]"), "a secret in `code_config`"),
            (resident("", "hooks: {on_disable: stop}"), "cannot have `hooks.on_disable`"),
            (format!("{MINIMAL}resident: true"), "needs `transport.multiplex: true`"),
            (format!("{MINIMAL}resident: often"), "error: resident"),
            ("id: a\nresident: true\ntransport: {kind: http, url: 'https://a.example'}".into(), "is only for `kind"),
        ];
        for (text, expected) in cases {
            assert_refused(text, Trust::Operator, expected);
        }
    }
}
