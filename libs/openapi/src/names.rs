//! The names of a tool's arguments.

use std::collections::{HashMap, HashSet};

use crate::plain_name;

const MAX_CHARS: usize = 64;
/// Signs that tell filters apart, as in Twilio's `StartTime<` and `StartTime>`.
const SIGNS: [(&str, &str); 8] = [
    ("<=", " lte "),
    (">=", " gte "),
    ("<", " lt "),
    (">", " gt "),
    ("!", " not "),
    ("~", " like "),
    ("[]", " list "),
    ("$", " dollar "),
];

pub struct Names(HashSet<String>);

impl Names {
    /// One argument for each place and name of a parameter, none of them `reserved`. The flag marks one that had to be
    /// told apart from another of its place.
    pub fn of(parameters: &[(&str, &str)], reserved: Option<&str>) -> (Self, Vec<(String, bool)>) {
        let plain = count(parameters.iter().map(|(_, name)| plain_name(name)).chain(reserved.map(Into::into)));
        let wish = |(place, name): &(&str, &str)| match plain_name(name) {
            name if name.is_empty() || plain[&name] > 1 => format!("{:.MAX_CHARS$}", format!("{place}_{name}")),
            name => format!("{name:.MAX_CHARS$}"),
        };
        let wishes = count(parameters.iter().map(wish));
        let mut chosen: Vec<_> = parameters.iter().map(wish).map(|name| (wishes[&name] > 1, name)).collect();
        let granted = chosen.iter().filter(|(clashes, _)| !clashes).map(|(_, name)| name.clone());
        let mut names = Self(granted.chain(reserved.map(Into::into)).collect());
        // A name that needs no change chooses first.
        for unchanged in [true, false] {
            for ((place, name), (clashes, argument)) in parameters.iter().zip(&mut chosen) {
                if *clashes && unchanged == (plain_name(name) == *name) {
                    let spelt = SIGNS.iter().fold(name.to_string(), |name, (sign, word)| name.replace(sign, word));
                    *argument = names.take(Some(&*plain_name(&spelt)).filter(|name| !name.is_empty()).unwrap_or(place));
                }
            }
        }
        (names, chosen.into_iter().map(|(clashes, name)| (name, clashes)).collect())
    }

    /// `wish`, or else that with the first number that is free.
    pub fn take(&mut self, wish: &str) -> String {
        let (mut name, mut number) = (format!("{wish:.MAX_CHARS$}"), 1);
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wish:.0$}_{number}", MAX_CHARS - 4);
        }
        name
    }
}

fn count(names: impl Iterator<Item = String>) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
