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
    let personal = [
        (sandbox.per_subject, "`isolation: subject`"),
        (sandbox.workspace, "`workspace`"),
        (sandbox.files, "`files`"),
        (transport.auth.as_ref().is_some_and(|auth| !auth.tenant_held), "`auth` without `holder: tenant`"),
        (manifest.code_config.iter().any(|setting| setting.kind == SettingType::Secret), "a secret in `code_config`"),
    ];
    if let Some((_, key)) = personal.iter().find(|(is_used, _)| *is_used) {
        field.error(format!("has one child for the whole tenant, and so cannot have {key}"));
    }
    true
}
