//! Who uses up an allowance: `<kind>:<id>`.

use capmesh_proto::registry::v1::Key;

const MAX_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubjectKind {
    Code,
    ApiKey,
    User,
}

impl SubjectKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::ApiKey => "api_key",
            Self::User => "user",
        }
    }
}

/// The kind and the bare id, or what to write instead.
pub fn parse(subject: &str) -> Result<(SubjectKind, &str), String> {
    let wrong = || format!("a subject is code:<id>, api_key:<id> or user:<id>, in at most {MAX_BYTES} printable bytes");
    let (name, id) = subject.split_once(':').ok_or_else(wrong)?;
    let kinds = [SubjectKind::Code, SubjectKind::ApiKey, SubjectKind::User];
    let kind = kinds.into_iter().find(|kind| kind.as_str() == name).ok_or_else(wrong)?;
    if id.is_empty() || subject.len() > MAX_BYTES || id.contains(char::is_control) {
        return Err(wrong());
    }
    Ok((kind, id))
}

/// The id of a `user:` subject.
pub fn user_id(subject: &str) -> Option<&str> {
    parse(subject).ok().filter(|(kind, _)| *kind == SubjectKind::User).map(|(_, id)| id)
}

/// The person whom a key stands for; empty for nobody.
pub fn user_of(key: &Key) -> &str {
    key.token.as_ref().map_or_else(|| user_id(&key.subject).unwrap_or_default(), |token| &token.user_id)
}
