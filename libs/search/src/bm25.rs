//! BM25F: a term's counts are weighted and summed over the fields first, and saturate together.

use std::array;

use crate::document::{FIELDS, WEIGHTS};
use crate::index::Index;
use crate::terms::{self, Kind};

/// The usual values: how soon repeats of a term stop counting, and how much a long field is discounted.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// The distinct terms that are looked up of one query: a long sentence. Each costs a lookup in every index.
const MAX_TERMS: usize = 32;

/// A score for each document of each index, in order. It is zero where no term matches.
pub(crate) fn scores(indexes: &[&Index], query: &str) -> Vec<f32> {
    let weights = field_weights(indexes);
    let terms = query_terms(query);
    // Both passes finish one index before they start the next, which keeps it in the CPU's cache.
    let postings: Vec<Vec<_>> =
        indexes.iter().map(|index| terms.iter().map(|&term| index.postings(term)).collect()).collect();
    let rarity = |term: usize| {
        let matches = postings.iter().map(|postings| postings[term].len()).sum::<usize>() as f32;
        ((weights.len() as f32 - matches + 0.5) / (matches + 0.5)).ln_1p()
    };
    let rarities: Vec<_> = (0..terms.len()).map(rarity).collect();

    let mut scores = vec![0.0; weights.len()];
    let mut first = 0;
    for (index, postings) in indexes.iter().zip(&postings) {
        for (&postings, rarity) in postings.iter().zip(&rarities) {
            for posting in postings {
                let at = first + posting.document as usize;
                let count: f32 = (0..FIELDS).map(|field| f32::from(posting.counts[field]) * weights[at][field]).sum();
                scores[at] += rarity * count / (K1 + count);
            }
        }
        first += index.documents.len();
    }
    scores
}

/// What one occurrence counts for in each field of each document, given the field's length.
fn field_weights(indexes: &[&Index]) -> Vec<[f32; FIELDS]> {
    let lengths = || indexes.iter().flat_map(|index| &index.documents).map(|entry| entry.lengths);
    // The mean is over the documents that have the field. Few have a title, and theirs would otherwise seem long.
    let (mut words, mut present) = ([0_u64; FIELDS], [0_u64; FIELDS]);
    for lengths in lengths() {
        for field in 0..FIELDS {
            words[field] += u64::from(lengths[field]);
            present[field] += u64::from(lengths[field] > 0);
        }
    }
    let per_word: [f32; FIELDS] = array::from_fn(|field| B * present[field] as f32 / words[field].max(1) as f32);
    let weight = |length: u16, field: usize| WEIGHTS[field] / (1.0 - B + f32::from(length) * per_word[field]);
    lengths().map(|lengths| array::from_fn(|field| weight(lengths[field], field))).collect()
}

fn query_terms(query: &str) -> Vec<u64> {
    let (mut words, mut stop_words) = (Vec::new(), Vec::new());
    terms::split(query, |term, kind| {
        let list = match kind {
            Kind::Word | Kind::Joined => &mut words,
            Kind::Stop => &mut stop_words,
            Kind::Character => return,
        };
        let term = terms::hash(term);
        if list.len() < MAX_TERMS && !list.contains(&term) {
            list.push(term);
        }
    });
    if words.is_empty() { stop_words } else { words }
}
