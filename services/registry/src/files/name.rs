//! The names that a file may have.

use capmesh_platform::error::invalid;

use crate::Result;

const MAX_BYTES: usize = 1024;
const MAX_PARTS: usize = 16;
/// Linux allows no more.
const MAX_PART_BYTES: usize = 255;

/// Every name that passes is a relative path that stays within its folder, on any system.
pub(super) fn check(name: &str) -> Result<()> {
    let parts = || name.split('/');
    let problem: String = if name.is_empty() {
        "is empty".into()
    } else if name.len() > MAX_BYTES || parts().any(|part| part.len() > MAX_PART_BYTES) {
        format!("is over the limit of {MAX_BYTES} bytes, or of {MAX_PART_BYTES} between two slashes")
    } else if parts().count() > MAX_PARTS {
        format!("is over the limit of {MAX_PARTS} parts between slashes")
    } else if parts().any(|part| ["", ".", ".."].contains(&part)) {
        "must be a relative path, with no part that is empty, `.` or `..`".into()
    } else if name.contains(|each: char| each.is_control() || each == '\\') {
        "cannot hold a control character or a backslash".into()
    } else {
        return Ok(());
    };
    Err(invalid(format!("the file's name {problem}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["a.pdf", "out/Übersicht 1.csv", ".hidden", "..a", "-rf", "a%2F..", "报告"] {
            assert!(check(name).is_ok(), "{name}");
        }
        for name in
            ["", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\\b", "a\0", "a\nb", &"a".repeat(256), &"a/".repeat(17)]
        {
            assert!(check(name).is_err(), "{name}");
        }
    }
}
