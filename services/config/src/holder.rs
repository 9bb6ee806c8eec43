//! Whose value a setting is, and what the manifest says about a key across its scopes.

use capmesh_manifest::{Manifest, Scope, Setting, SettingType};
use capmesh_platform::{error::invalid, subject};
use capmesh_proto::common::v1::{SettingsScope, settings_scope};
use tonic::Status;

const MAX_ROLE_BYTES: usize = 256;
const ROLE_PREFIX: &str = "role:";
/// From the narrowest to the widest.
pub const SCOPES: [Scope; 3] = [Scope::Subject, Scope::Role, Scope::Tenant];

/// A row's `scope`: empty for the tenant, `role:<name>`, or a subject.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder(pub String);

impl Holder {
    pub const TENANT: Self = Self(String::new());

    pub fn role(name: &str) -> Self {
        Self(format!("{ROLE_PREFIX}{name}"))
    }

    pub fn subject(subject: &str) -> Result<Self, Status> {
        subject::parse(subject).map_err(invalid)?;
        Ok(Self(subject.to_owned()))
    }

    pub fn from_wire(scope: Option<SettingsScope>) -> Result<Self, Status> {
        match scope.and_then(|scope| scope.scope) {
            None => Ok(Self::TENANT),
            Some(settings_scope::Scope::Subject(subject)) => Self::subject(&subject),
            Some(settings_scope::Scope::Role(name)) => {
                if name.is_empty() || name.len() > MAX_ROLE_BYTES || name.contains(char::is_control) {
                    return Err(invalid(format!("a role's name is 1 to {MAX_ROLE_BYTES} printable bytes")));
                }
                Ok(Self::role(&name))
            }
        }
    }

    pub fn role_name(&self) -> Option<&str> {
        self.0.strip_prefix(ROLE_PREFIX)
    }

    pub fn scope(&self) -> Scope {
        match self.role_name() {
            Some(_) => Scope::Role,
            None if self.0.is_empty() => Scope::Tenant,
            None => Scope::Subject,
        }
    }
}

pub fn scope_name(scope: Scope) -> &'static str {
    match scope {
        Scope::Tenant => "tenant",
        Scope::Role => "role",
        Scope::Subject => "subject",
    }
}

/// The key's declarations, narrowest first.
fn declarations<'a>(manifest: &'a Manifest, key: &'a str) -> impl Iterator<Item = &'a Setting> {
    SCOPES.into_iter().filter_map(move |scope| manifest.setting(scope, key))
}

/// A key that is secret at one scope is secret at all of them.
pub fn is_secret(manifest: &Manifest, key: &str) -> bool {
    declarations(manifest, key).any(|setting| setting.kind == SettingType::Secret)
}

/// True at every scope if it is at one, or an owner could override the operator's value with a narrower one.
pub fn is_operator_only(manifest: &Manifest, key: &str) -> bool {
    declarations(manifest, key).any(|setting| setting.operator_only)
}
