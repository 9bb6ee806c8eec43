//! The same mutated inputs on every run.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::Target;

pub(crate) fn run(target: &Target, check: fn(&[u8]) -> bool) {
    let seeds = target.seeds.iter().map(|seed| seed.to_vec());
    let mutated = (0..target.cases).map(|case| mutated(target, &mut Rng::with_seed(case)));
    let accepts = |input: &Vec<u8>| {
        catch_unwind(|| check(input)).unwrap_or_else(|_| panic!("failed on b\"{}\"", input.escape_ascii()))
    };
    let verdicts: Vec<_> = seeds.chain(mutated).map(|input| accepts(&input)).collect();
    // Inputs that are nearly all refused, or nearly all accepted, would leave half of the invariants untested.
    let (accepted, all) = (verdicts.iter().filter(|accepted| **accepted).count(), verdicts.len());
    assert!(accepted.min(all - accepted) >= all / 20, "{accepted} of {all} inputs were accepted");
}

fn mutated(target: &Target, rng: &mut Rng) -> Vec<u8> {
    let mut input = rng.choice(target.seeds).expect("a target has seeds").to_vec();
    for _ in 0..rng.choice([1, 1, 2, 4]).unwrap_or(1) {
        let start = rng.usize(..=input.len());
        let short = start..input.len().min(start + rng.usize(..4));
        let word = rng.choice(target.words).map_or(vec![rng.u8(..)], |word| word.as_bytes().to_vec());
        let (range, with) = match rng.u8(..8) {
            0 => (short, vec![rng.u8(..)]),
            1 => (short, Vec::new()),
            2 => (start..start, piece(target, rng)),
            3 | 4 => (start..start, word),
            // This mostly keeps the syntax whole, and so reaches what lies behind it.
            _ => (word_around(&input, start), word),
        };
        input.splice(range, with);
    }
    input
}

fn piece(target: &Target, rng: &mut Rng) -> Vec<u8> {
    let seed = target.seeds[rng.usize(..target.seeds.len())];
    seed.iter().skip(rng.usize(..=seed.len())).take(rng.usize(..64)).copied().collect()
}

fn word_around(input: &[u8], at: usize) -> std::ops::Range<usize> {
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    at - input[..at].iter().rev().take_while(in_word).count()..at + input[at..].iter().take_while(in_word).count()
}
