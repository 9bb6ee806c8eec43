//! Invitation codes. A code's label is kept in the key that it was issued under, after the id of that call.

use capmesh_sdk::{Call, Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

const KIND: &str = "code:";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCode {
    /// Whom or what it is for.
    #[schemars(length(max = 50))]
    label: Option<String>,
    /// Needed only if the tenant lets codes have one of several roles.
    role: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Position {
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneCode {
    #[schemars(length(min = 1))]
    code: String,
}

#[derive(Deserialize)]
struct Page {
    subjects: Vec<Registered>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Registered {
    subject: String,
    roles: Vec<String>,
    key: Option<String>,
}

pub async fn issue(call: Call, NewCode { label, role }: NewCode) -> Result<Value> {
    let label = label.map(|label| label.replace(char::is_control, " "));
    let key = format!("{} {}", call.session().call_id, label.as_deref().unwrap_or_default());
    match call.host().issue_subject(&key, role.as_deref()).await {
        Ok(issued) => {
            Ok(json!({"code": bare(&issued.subject), "subject": issued.subject, "role": issued.role, "label": label}))
        }
        Err(error) if error.code.as_str() == "permission_denied" => {
            Err(Error::conflict("cannot_issue_code", error.message))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn list(call: Call, Position { after }: Position) -> Result<Value> {
    let Page { subjects, next } = call.host().op("subject.list", json!({"after": after})).await?;
    let shown = |Registered { subject, roles, key }: &Registered| {
        let label = key
            .as_deref()
            .and_then(|key| key.split_once(' '))
            .map(|(_, label)| label)
            .filter(|label| !label.is_empty());
        json!({"code": bare(subject), "roles": roles, "label": label, "revoked": roles.is_empty()})
    };
    Ok(json!({"codes": Vec::from_iter(subjects.iter().map(shown)), "next": next}))
}

pub async fn revoke(call: Call, OneCode { code }: OneCode) -> Result<Value> {
    let code = bare(code.trim());
    let done: Value = call.host().op("subject.revoke", json!({"subject": format!("{KIND}{code}")})).await?;
    Ok(json!({"code": code, "revoked": true, "sessions_closed": done["sessions_closed"]}))
}

fn bare(code: &str) -> &str {
    code.strip_prefix(KIND).unwrap_or(code)
}
