//! A child's line, and the failure that it may get back.

use std::{collections::BTreeMap, fmt::Display};

use capmesh_platform::error::{Reason, reason_of};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tonic::Status;

pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Copies of what the host knows better. `mode` is not among them, since an op may have a mode of its own.
const CONTEXT_FIELDS: [&str; 16] = [
    "owner_id",
    "subject_kind",
    "subject_id",
    "conversation_id",
    "visitor_name",
    "visitor_email",
    "role_id",
    "corpus_scope",
    "caller",
    "call_id",
    "idempotency_key",
    "call_token",
    "capability_config",
    "block_config",
    "native_key",
    "fiber_id",
];

/// An op's bare JSON, or why there is none.
pub type Reply = Result<String, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new("invalid", message)
    }

    pub fn not_declared(message: impl Display) -> Self {
        Self::new("not_declared", message)
    }

    /// The cause may name addresses or accounts, so it goes to the log and not to the child.
    pub fn unavailable(what: impl Display, cause: impl Display) -> Self {
        tracing::warn!(%cause, "{what} is unavailable");
        Self::new("unavailable", format!("{what} is unavailable"))
    }

    /// For the ops that judge the call's rights, or look for something by name. The child then hears which of the two failed.
    pub fn or_denial(status: Status) -> Self {
        match reason_of(&status) {
            Some(Reason::PermissionDenied) => Self::new("permission_denied", status.message()),
            Some(Reason::NotFound) => Self::new("not_found", status.message()),
            _ => status.into(),
        }
    }

    pub fn line(&self) -> String {
        json!({"error": self.message, "code": self.code}).to_string()
    }
}

/// For the mesh's own services, whose refusals are written for the caller.
impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match reason_of(&status) {
            Some(Reason::InvalidInput | Reason::LimitExceeded) => Self::invalid(status.message()),
            Some(Reason::Conflict) => Self::new("conflict", status.message()),
            Some(Reason::NotDeclared) => Self::not_declared(status.message()),
            Some(Reason::QuotaExhausted) => Self::new("quota_exhausted", status.message()),
            _ => Self::unavailable("a service of the host", status.message()),
        }
    }
}

/// Values stay as the child wrote them, so that no number is rounded on its way.
pub struct Fields<'a> {
    values: BTreeMap<String, &'a RawValue>,
    /// The line had `owner_id`, as those of servers written for `standmeet/session` do.
    pub older_conventions: bool,
}

impl<'a> Fields<'a> {
    /// The op's name, and the fields that are the child's to give.
    pub fn parse(line: &'a str) -> Result<(String, Self), Failure> {
        if line.len() > MAX_LINE_BYTES {
            return Err(Failure::invalid(format!("the request is over the limit of {MAX_LINE_BYTES} bytes")));
        }
        let values: BTreeMap<String, _> =
            serde_json::from_str(line).map_err(|_| Failure::invalid("a request must be one JSON object"))?;
        let mut fields = Self { older_conventions: values.contains_key("owner_id"), values };
        let op = fields.required("op", "text")?;
        fields.values.retain(|name, _| name != "op" && !CONTEXT_FIELDS.contains(&name.as_str()));
        Ok((op, fields))
    }

    /// A null is the same as no field.
    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.values.get(name).copied().filter(|value| value.get() != "null")
    }

    /// Empty for no field.
    pub fn json_text(&self, name: &str) -> String {
        self.raw(name).map(|value| value.get().to_owned()).unwrap_or_default()
    }

    /// `wanted` describes `T` to the child.
    pub fn optional<T: Deserialize<'a>>(&self, name: &str, wanted: &str) -> Result<Option<T>, Failure> {
        let parsed = self.raw(name).map(|value| serde_json::from_str(value.get())).transpose();
        parsed.map_err(|_| Failure::invalid(format!("`{name}` must be {wanted}")))
    }

    pub fn required<T: Deserialize<'a>>(&self, name: &str, wanted: &str) -> Result<T, Failure> {
        self.optional(name, wanted)?.ok_or_else(|| Failure::invalid(format!("`{name}` is missing: give {wanted}")))
    }

    pub fn to_json(&self) -> Result<String, Failure> {
        serde_json::to_string(&self.values).map_err(Failure::invalid)
    }
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_the_context_are_dropped_and_the_rest_is_untouched() {
        let line =
            r#"{"op":"a.b","owner_id":"x","owner\u005fid":"y","corpus_scope":{},"n":123456789012345678901234567890}"#;
        let (op, fields) = Fields::parse(line).unwrap();
        assert_eq!(op, "a.b");
        assert_eq!(fields.to_json().unwrap(), r#"{"n":123456789012345678901234567890}"#);
    }
}
