//! Bounds on the short texts and the pages in requests.

use capmesh_platform::{
    error::{exceeded, invalid},
    page::Page,
};
use capmesh_proto::common::v1::Visitor;

use crate::Result;

pub const MAX_NAME_BYTES: usize = 256;
/// So many items of 64 KiB fit in the 4 MiB that a gRPC client takes by default.
const SHORT_PAGE: usize = 50;

/// Checks `(field, value)` pairs that hold ids, names or keys.
pub fn names(fields: &[(&str, &str)]) -> Result<()> {
    for (field, value) in fields {
        at_most(field, value.len(), MAX_NAME_BYTES, "bytes")?;
        if value.contains(char::is_control) {
            return Err(invalid(format!("{field} cannot hold control characters")));
        }
    }
    Ok(())
}

/// One address, without a name, a comment or quotes.
pub fn is_address(text: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || "@<>()[],;:\"\\".contains(c));
    text.split_once('@').is_some_and(|(local, domain)| local.split('.').chain(domain.split('.')).all(is_word))
}

/// Takes `Name <address>` apart, so that every capability gets a bare address.
pub fn visitor(Visitor { name, email }: Visitor) -> Result<Visitor> {
    let named = email.trim().strip_suffix('>').and_then(|rest| rest.split_once('<'));
    let (shown, address) = named.map_or(("", email.trim()), |(shown, address)| (shown.trim(), address.trim()));
    if !email.trim().is_empty() && !is_address(address) {
        return Err(invalid("visitor.email must be one address, such as name@example.com"));
    }
    let name = if name.is_empty() { shown.trim_matches('"').to_owned() } else { name };
    Ok(Visitor { name, email: address.to_owned() })
}

pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
    if size > limit {
        return Err(exceeded(format!("{field} is over the limit of {limit} {unit}")));
    }
    Ok(())
}

/// A page of large items.
pub fn short_page(size: u32, token: &str, request: impl serde::Serialize) -> Result<Page> {
    let mut page = Page::new(size, token, request)?;
    page.size = page.size.min(SHORT_PAGE);
    Ok(page)
}

/// The end of a message about an unknown word.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    capmesh_manifest::nearest(word, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}
