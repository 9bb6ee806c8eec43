//! A tenant's regular expression. A search cannot be interrupted, so the pattern's size bounds what each byte costs.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

const MAX_ATOMS: usize = 256;
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub fn compile(source: &str) -> Result<Regex, String> {
    let unusable = |why: &str| format!("the pattern cannot be used: {}", why.lines().last().unwrap_or_default());
    if atoms(&regex_syntax::parse(source).map_err(|error| unusable(&error.to_string()))?) > MAX_ATOMS {
        return Err(unusable(&format!(
            "with its repetitions written out, it is over the limit of {MAX_ATOMS} characters"
        )));
    }
    let compiled =
        RegexBuilder::new(source).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES / 4).build();
    compiled
        .map_err(|_| unusable(r"it is over the size limit; write [A-Za-z0-9] in place of \w, which has all of Unicode"))
}

fn atoms(part: &Hir) -> usize {
    let within = part.kind().subs().iter().map(atoms).fold(0, usize::saturating_add);
    match part.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeated) => within.saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize),
        _ => within.max(1),
    }
}
