//! The globs of a `corpus_scope`. One that can match no URI is refused: among the denied, it would deny nothing.

use crate::Result;

const MAX_BYTES: usize = 2048;

pub fn check(glob: &str) -> Result<(), String> {
    if glob.len() > MAX_BYTES {
        return Err(format!("a glob holds at most {MAX_BYTES} bytes"));
    }
    if glob.trim() != glob || glob.contains(|c: char| c == '\\' || c.is_control()) {
        return Err("a glob has no backslash, no control character and no space around it".into());
    }
    globset::Glob::new(glob).map_err(|error| format!("this is not a glob: {}", error.kind()))?;
    let (scheme, path) = match glob.split_once("://") {
        Some(parts) => parts,
        None if glob == "**" || glob.starts_with("**/") => ("*", glob),
        None => return Err("a glob matches whole URIs: write <scheme>://<path>, or *://<path> for any scheme".into()),
    };
    let is_foreign = |c: char| c.is_uppercase() || c.is_whitespace() || "/:".contains(c);
    if scheme.is_empty() || scheme.starts_with('!') || scheme.contains(is_foreign) {
        return Err("write the scheme as one word in lower case, or * for any".into());
    }
    if path.split('/').any(|step| ["", ".", ".."].contains(&step)) {
        return Err("a path has no empty, . or .. step; write a folder as <scheme>://<folder>/**".into());
    }
    Ok(())
}
