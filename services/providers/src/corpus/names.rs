//! Paths, and the looser names by which links and people refer to notes.

use unicode_normalization::UnicodeNormalization;

const MAX_PATH_BYTES: usize = 1024;
const MAX_PATH_DEPTH: usize = 24;

/// One spelling for accents, so that a scope typed on one system matches files named on another.
pub fn composed(text: &str) -> String {
    text.nfc().collect()
}

pub fn checked_path(path: &str) -> Result<String, String> {
    let path = composed(path);
    let wrong_step = |step: &str| ["", ".", ".."].contains(&step) || step.contains(char::is_control);
    if path.len() > MAX_PATH_BYTES || path.split('/').count() > MAX_PATH_DEPTH || path.split('/').any(wrong_step) {
        return Err(format!(
            "a path is like guides/refunds, in at most {MAX_PATH_DEPTH} steps and {MAX_PATH_BYTES} bytes"
        ));
    }
    Ok(path)
}

/// A path as a model may write it: also as a URI, or with slashes around it.
pub fn bare_path(text: &str) -> String {
    let text = text.trim();
    composed(text.split_once("://").map_or(text, |(_, path)| path).trim_matches('/'))
}

pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn last_step(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The form in which names are compared.
pub fn key(name: &str) -> String {
    composed(&name.trim().to_lowercase())
}

/// The key of what `[[target#heading|label]]` points to.
pub fn link_key(target: &str) -> String {
    let target = target.trim().trim_start_matches("[[").trim_end_matches("]]");
    let target = key(&bare_path(target.split(['#', '|', '\\']).next().unwrap_or_default()));
    target.strip_suffix(".md").or(target.strip_suffix(".markdown")).unwrap_or(&target).to_owned()
}

/// The key of a relative link in the note at `from`. Its leading slash means that only a whole path matches.
pub fn relative_key(from: &str, target: &str) -> Option<String> {
    let folder = if target.starts_with('/') { "" } else { folder_of(from) };
    let mut steps: Vec<_> = folder.split('/').filter(|step| !step.is_empty()).map(key).collect();
    for step in link_key(target).split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()?),
            step => steps.push(step.to_owned()),
        }
    }
    Some(format!("/{}", steps.join("/")))
}
