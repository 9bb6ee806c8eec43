//! Whether a key is another way to write a known one. This decides on errors, so it is stricter than [`crate::nearest`].

/// No longer key is a near miss.
const MAX_KEY_BYTES: usize = 64;
/// Words that people put around a key, as in `requires_approval` and `egress_hosts`.
const FILLERS: &str = "allow allowed hosts human is key level list manual max mode need needs policy require required \
    requires";
/// Other forms of a key's word, which are too many edits away.
const FORMS: [(&str, &str); 7] = [
    ("isolate", "isolation"),
    ("isolated", "isolation"),
    ("persubject", "isolation"),
    ("rbac", "rbac_permission"),
    ("memory", "memory_mb"),
    ("allownetwork", "allow_net"),
    ("sandboxing", "sandbox"),
];

/// A key in lower case and without separators: once whole, and once without [`FILLERS`].
pub(super) struct Spelling([String; 2]);

impl Spelling {
    pub(super) fn of(key: &str) -> Option<Self> {
        // Without a space after its colon, `isolation:subject` is one key.
        let key = key.split([':', '=', '：']).next().filter(|key| key.len() <= MAX_KEY_BYTES)?;
        let mut words = words(key);
        let whole = words.concat();
        words.retain(|word| !FILLERS.split(' ').any(|filler| filler == word));
        Some(Self([whole, words.concat()]))
    }

    /// Whether only case, separators and fillers set it apart from `known`.
    pub(super) fn is(&self, known: &str) -> bool {
        self.0.iter().any(|text| text.bytes().eq(known.bytes().filter(|byte| *byte != b'_')))
    }

    /// How many letters are wrong, missing, added or swapped, if so few that `known` was meant.
    pub(super) fn slips_from(&self, known: &str) -> Option<usize> {
        let letters = known.replace('_', "");
        let slips = |text: &String| match FORMS.contains(&(text, known)) {
            true => Some(1),
            false => slips(text, &letters),
        };
        self.0.iter().filter_map(slips).min()
    }
}

fn slips(text: &str, known: &str) -> Option<usize> {
    if text.chars().count().abs_diff(known.len()) > 2 {
        return None;
    }
    let slips = strsim::osa_distance(text, known);
    let allowed = match known.len() {
        // Any one letter makes another word of these, so only their own letters and a plural count.
        ..=3 => usize::from(text.chars().all(|letter| letter == 's' || known.contains(letter))),
        8.. if text.chars().next() == known.chars().next() => 2,
        _ => 1,
    };
    (slips <= allowed).then_some(slips)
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
