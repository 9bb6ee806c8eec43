//! Drives a parser's invariants. This is only ever a dev-dependency.
//!
//! A target is a unit test named `fuzz_NAME`, beside its parser. In `cargo test` it checks a fixed series of inputs.
//! `./dev fuzz NAME` builds the same test with coverage counters and `--cfg fuzzing`, and libFuzzer chooses the inputs.

#[cfg(any(fuzzing, clippy))]
mod guided;
mod seeded;

pub struct Target<'a> {
    /// Inputs to start from. Add each one that has ever broken an invariant.
    pub seeds: &'a [&'a [u8]],
    /// Pieces of the format, which mutations insert.
    pub words: &'a [&'a str],
    /// How many mutated inputs `cargo test` checks.
    pub cases: u64,
}

impl Target<'_> {
    /// `check` panics if an invariant is broken, and says whether the parser accepted the input.
    pub fn run(&self, check: fn(&[u8]) -> bool) {
        #[cfg(any(fuzzing, clippy))]
        if let Some(dir) = std::env::var_os("CAPMESH_FUZZ_DIR") {
            return guided::run(self, check, dir.as_ref());
        }
        seeded::run(self, check);
    }
}

/// Reads an input as a series of decisions, for a target that builds something well-formed from it.
pub struct Choices<'a>(pub &'a [u8]);

impl Choices<'_> {
    /// A number below `count`. It is 0 once the input is used up.
    pub fn below(&mut self, count: usize) -> usize {
        self.0.split_off_first().map_or(0, |byte| usize::from(*byte) % count)
    }

    pub fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }
}
