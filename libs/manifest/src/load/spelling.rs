//! Whether a key is another way to write a known one. This decides on errors, so it is stricter than [`crate::nearest`].

/// No longer key is a near miss.
const MAX_KEY_BYTES: usize = 64;
/// Words that people put around a key, as in `requires_approval` and `egress_hosts`.
const FILLERS: &str = "allow allowed hosts human is key level list manual max mode need needs policy require required \
    requires";
/// Other forms of a key's word, which are too many edits away.
const FORMS: [(&str, &str); 11] = [
    ("isolate", "isolation"),
    ("isolated", "isolation"),
    ("persubject", "isolation"),
    ("rbac", "rbac_permission"),
    ("memory", "memory_mb"),
    ("allownetwork", "allow_net"),
    ("perms", "permission"),
    ("memmb", "memory_mb"),
    ("allowedhosts", "egress"),
    ("allowhosts", "egress"),
    ("sandboxing", "sandbox"),
];

/// A key in lower case and without separators.
pub(super) struct Spelling {
    whole: String,
    without_fillers: String,
}

impl Spelling {
    pub(super) fn of(key: &str) -> Option<Self> {
        // Without a space after its colon, `isolation:subject` is one key.
        let key = key.split([':', '=', '：']).next().filter(|key| key.len() <= MAX_KEY_BYTES)?;
        let mut words = words(key);
        let whole = words.concat();
        words.retain(|word| !FILLERS.split(' ').any(|filler| filler == word));
        Some(Self { whole, without_fillers: words.concat() })
    }

    /// How many letters are wrong, missing, added or swapped, if so few that `known` was meant.
    pub(super) fn slips_from(&self, known: &str) -> Option<usize> {
        slips(&self.whole, known)
    }

    /// As [`Self::slips_from`], with or without the fillers.
    pub(super) fn slips_around(&self, known: &str) -> Option<usize> {
        [&self.whole, &self.without_fillers].into_iter().filter_map(|text| slips(text, known)).min()
    }
}

fn slips(text: &str, known: &str) -> Option<usize> {
    if FORMS.contains(&(text, known)) {
        return Some(1);
    }
    let length = known.bytes().filter(|byte| *byte != b'_').count();
    let allowed = match (length, text.chars().count().abs_diff(length)) {
        (_, 3..) => return None,
        // Another letter makes another word of these, so they allow only a swap, a gap, a double and a plural.
        (..=3, 0) => usize::from(known.chars().all(|letter| text.contains(letter))),
        (..=3, _) => usize::from(text.chars().all(|letter| letter == 's' || known.contains(letter))),
        (8.., _) if text.chars().next() == known.chars().next() => 2,
        _ => 1,
    };
    Some(strsim::osa_distance(text, &known.replace('_', ""))).filter(|slips| *slips <= allowed)
}

/// Splits at separators and at the capitals of camelCase.
fn words(key: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in key.chars() {
        if after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).map(Into::into).collect()
}
