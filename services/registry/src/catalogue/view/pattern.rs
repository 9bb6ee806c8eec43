//! What a regular expression costs, from its syntax tree.
//!
//! One without lookaround or backreferences reads the text once. One with them is run by backtracking, and after each
//! backtrack every `*` or `+` in it may read the rest of the text again.

use fancy_regex::{Assertion, Expr};

/// Bytes of text that one step reads.
const BYTES_PER_STEP: usize = 64;
/// For the backtracking that a short text can cause.
const BACKTRACKING_STEPS: usize = 1000;
/// The engine refuses to compile a larger one.
const MAX_BYTES: usize = 10 << 20;
const BASE_BYTES: usize = 16 << 10;
const BYTES_PER_ATOM: usize = 512;
/// A Unicode class such as `\p{L}` compiles to about this many times what an ASCII one does.
const UNICODE_CLASS: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Pattern {
    /// Characters and classes, with counted repetitions written out.
    atoms: usize,
    /// Those of a repetition right after `^`. It starts at one place, so only one of them is tried at a time.
    leading_atoms: usize,
    has_unicode_class: bool,
    backtracks: bool,
    /// The parts that can read the whole text.
    scans: usize,
    /// One of those is inside a repetition that is run by backtracking, so it runs once for each character.
    scans_repeat: bool,
}

impl Pattern {
    pub fn of(pattern: &str) -> Self {
        // What only JavaScript's dialect has is translated before it is compiled. Here it counts as the worst.
        let worst = Self { atoms: pattern.len(), backtracks: true, scans: 1, scans_repeat: true, ..Self::default() };
        let known = Expr::parse_tree(pattern)
            .map_or(worst, |tree| Self { leading_atoms: leading_atoms(&tree.expr), ..Self::of_part(&tree.expr) });
        Self { has_unicode_class: pattern.contains(r"\p") || pattern.contains(r"\P"), ..known }
    }

    fn of_part(part: &Expr) -> Self {
        let within = part.children_iter().map(Self::of_part).fold(Self::default(), |all, one| Self {
            atoms: all.atoms.saturating_add(one.atoms),
            backtracks: all.backtracks || one.backtracks,
            scans: all.scans + one.scans,
            scans_repeat: all.scans_repeat || one.scans_repeat,
            ..all
        });
        match *part {
            Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Empty => within,
            Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } | Expr::Assertion(_) => {
                Self { atoms: 1, ..within }
            }
            Expr::Repeat { lo, hi, .. } => Self {
                atoms: within.atoms.saturating_mul(if hi == usize::MAX { lo.max(1) } else { hi }),
                scans: if within.backtracks {
                    within.scans
                } else {
                    within.scans.max(usize::from(hi > BYTES_PER_STEP))
                },
                scans_repeat: within.scans_repeat || within.backtracks && within.scans > 0 && hi > 1,
                ..within
            },
            Expr::LookAround(..) | Expr::AtomicGroup(_) => Self { backtracks: true, ..within },
            Expr::Backref { .. } => Self { backtracks: true, scans: 1, ..within },
            _ => Self { backtracks: true, scans: within.scans + 1, scans_repeat: true, ..within },
        }
    }

    /// For one match against a text of `length` bytes, which may backtrack this often.
    pub fn steps(&self, length: usize, backtracks: usize) -> usize {
        let once = (length / 8).saturating_mul(1 + (self.atoms - self.leading_atoms) / 16).saturating_add(1);
        if !self.backtracks {
            return once;
        }
        let passes = backtracks.min(length) + if self.scans_repeat { length } else { 0 };
        let scanned = passes.saturating_mul(self.scans).saturating_mul(length) / BYTES_PER_STEP;
        once.saturating_add(BACKTRACKING_STEPS).saturating_add(scanned.saturating_mul(1 + self.atoms / 64))
    }

    /// About what it takes in memory once it is compiled.
    pub fn bytes(&self) -> usize {
        let per_atom = BYTES_PER_ATOM * if self.has_unicode_class { UNICODE_CLASS } else { 1 };
        self.atoms.saturating_mul(per_atom).min(MAX_BYTES) + BASE_BYTES
    }
}

fn leading_atoms(whole: &Expr) -> usize {
    let Expr::Concat(parts) = whole else { return 0 };
    match parts.as_slice() {
        [Expr::Assertion(Assertion::StartText), first @ Expr::Repeat { child, .. }, ..]
            if matches!(**child, Expr::Any { .. } | Expr::Delegate { .. }) =>
        {
            Pattern::of_part(first).atoms
        }
        _ => 0,
    }
}
