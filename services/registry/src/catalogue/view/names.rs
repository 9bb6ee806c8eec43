//! Exposed tool names: at most 64 of `A-Z a-z 0-9 _ -`, and distinct within an audience.

use std::collections::{HashMap, HashSet};

use capmesh_platform::cipher::sha256_hex;

use crate::Result;

const MAX_LEN: usize = 64;
const SUFFIX_LEN: usize = 8;

/// The names that earlier capabilities have, each with its holder's id.
#[derive(Default)]
pub struct Taken(HashMap<String, String>);

impl Taken {
    /// Names one capability's tools, without taking the names yet. `wanted` holds distinct names of any shape.
    /// A `raw` name that another capability has is an error; every other clash gets a suffix.
    pub fn propose(&self, id: &str, raw: bool, wanted: &[String]) -> Result<Vec<String>, String> {
        let plain: Vec<_> = wanted.iter().map(|name| plain(name)).collect();
        let mut wishes = HashMap::<&str, usize>::new();
        for name in &plain {
            *wishes.entry(name).or_default() += 1;
        }
        let (mut names, mut suffixed) = (Vec::new(), HashSet::new());
        for (wanted, plain) in wanted.iter().zip(&plain) {
            let holder = self.0.get(plain);
            if let Some(holder) = holder.filter(|_| raw && wanted.chars().count() <= MAX_LEN) {
                return Err(format!(
                    "`{id}` and `{holder}` both expose the tool name `{plain}`, and `{holder}` is first"
                ));
            }
            if holder.is_none() && (wanted == plain || wishes[plain.as_str()] == 1) {
                names.push(plain.clone());
                continue;
            }
            let stem = &plain[..plain.len().min(MAX_LEN - SUFFIX_LEN - 1)];
            let name = format!("{stem}_{}", &sha256_hex(format!("{id}\n{wanted}"))[..SUFFIX_LEN]);
            if self.0.contains_key(&name) || wishes.contains_key(name.as_str()) || !suffixed.insert(name.clone()) {
                return Err(format!("`{id}` has no free name for its tool `{wanted}`: `{name}` is taken too"));
            }
            names.push(name);
        }
        Ok(names)
    }

    pub fn take<'a>(&mut self, id: &str, names: impl IntoIterator<Item = &'a String>) {
        self.0.extend(names.into_iter().map(|name| (name.clone(), id.to_owned())));
    }
}

/// Whether a tool's name starts as those of a capability without raw names do.
pub fn is_prefixed(name: &str, id: &str) -> bool {
    plain(name).starts_with(&plain(&format!("{id}_")))
}

fn plain(name: &str) -> String {
    name.chars()
        .take(MAX_LEN)
        .map(|each| if each.is_ascii_alphanumeric() || each == '-' { each } else { '_' })
        .collect()
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| name.to_string()).collect()
    }

    #[test]
    fn a_name_that_needs_no_change_keeps_it_in_a_clash() {
        let names = Taken::default().propose("x", true, &owned(&["a.b", "a_b", "größe"])).unwrap();
        assert_eq!(names, ["a_b_".to_owned() + &sha256_hex("x\na.b")[..8], "a_b".into(), "gr__e".into()]);
    }

    #[test]
    fn names_that_clash_when_cut_get_suffixes_whatever_their_order() {
        let (one, two) = ("n".repeat(70) + "1", "n".repeat(70) + "2");
        let names = Taken::default().propose("x", false, &owned(&[&one, &two])).unwrap();
        let swapped = Taken::default().propose("x", false, &owned(&[&two, &one])).unwrap();
        assert_ne!(names[0], names[1]);
        assert_eq!((names[0].len(), &names[0], &names[1]), (64, &swapped[1], &swapped[0]));
    }

    #[test]
    fn a_taken_raw_name_is_refused_naming_both() {
        let mut taken = Taken::default();
        taken.take("first", &owned(&["find"]));
        let error = taken.propose("second", true, &owned(&["find"])).unwrap_err();
        assert!(error.contains("`first`") && error.contains("`second`") && error.contains("`find`"), "{error}");
        assert_ne!(taken.propose("second", false, &owned(&["find"])).unwrap(), ["find"]);
    }
}
