//! Bounds on the short texts in requests.

use capmesh_platform::error::{Reason, fail, invalid};

use crate::Result;

pub const MAX_NAME_BYTES: usize = 256;

/// Checks `(field, value)` pairs that hold ids, names or keys.
pub fn names(fields: &[(&str, &str)]) -> Result<()> {
    for (field, value) in fields {
        if value.len() > MAX_NAME_BYTES {
            return Err(fail(Reason::LimitExceeded, format!("{field} is over the limit of {MAX_NAME_BYTES} bytes")));
        }
        if value.contains(char::is_control) {
            return Err(invalid(format!("{field} cannot hold control characters")));
        }
    }
    Ok(())
}

pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
    if size > limit {
        return Err(fail(Reason::LimitExceeded, format!("{field} is over the limit of {limit} {unit}")));
    }
    Ok(())
}

/// The end of a message about an unknown word.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    capmesh_manifest::nearest(word, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}
