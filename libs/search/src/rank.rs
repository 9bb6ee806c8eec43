//! Blends the scores of words and of embeddings, and orders the documents.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use crate::document::start;
use crate::vectors::Quantised;
use crate::{Index, Vectors, bm25, terms};

/// The bytes that are read of a query.
const MAX_QUERY: usize = 1024;

/// BM25's share of a blended score. The rest is the cosine's.
const BM25_SHARE: f32 = 0.3;

/// A document without an embedding is taken to have this much of its BM25 z-score as its cosine's, since the two are
/// correlated. With none it would rank below every tool that has an embedding, and with all of it above them.
const ASSUMED_CORRELATION: f32 = 0.5;

/// One capability in a search.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub index: &'a Index,
    pub vectors: Option<&'a Vectors>,
}

/// A position in the given parts, and one in that part's documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub part: usize,
    pub document: usize,
}

/// The documents for a query, the best first. Those whose name is the query lead, and ties keep the given order.
///
/// A document is given if it matches a term of the query, or if it has an embedding that compares with the query's.
/// A query's embedding is ignored if it is empty, zero or not finite. Only the hits that are taken are sorted.
pub fn rank(parts: &[Part], query: &str, embedding: Option<&[f32]>) -> impl Iterator<Item = Hit> + use<> {
    let query = start(query, MAX_QUERY).trim();
    let indexes: Vec<_> = parts.iter().map(|part| part.index).collect();
    let bm25 = bm25::scores(&indexes, query);
    let cosines = cosines(parts, embedding);
    let bm25_z = z_score(bm25.iter().copied());
    let cosine_z = z_score(cosines.iter().flatten().copied());

    let name = terms::hash(query);
    let documents = indexes.iter().enumerate().flat_map(|(part, index)| {
        index.documents.iter().enumerate().map(move |(document, entry)| (Hit { part, document }, entry.name == name))
    });
    let mut candidates = Vec::with_capacity(bm25.len());
    for (((hit, named), &bm25), &cosine) in documents.zip(&bm25).zip(&cosines) {
        if named || bm25 > 0.0 || cosine.is_some() {
            let words = bm25_z(bm25);
            let meaning = cosine.map_or(ASSUMED_CORRELATION * words, &cosine_z);
            let score = BM25_SHARE * words + (1.0 - BM25_SHARE) * meaning;
            // A heap needs a total order, which floats lack. A z-score is far too small to overflow this.
            candidates.push((named, (f64::from(score) * 1e9) as i64, Reverse(hit)));
        }
    }
    let mut heap = BinaryHeap::from(candidates);
    iter::from_fn(move || heap.pop().map(|(_, _, Reverse(hit))| hit))
}

/// One item for each document of each part, in order.
fn cosines(parts: &[Part], embedding: Option<&[f32]>) -> Vec<Option<f32>> {
    let query = embedding.and_then(|embedding| Quantised::new(embedding).ok()).filter(|query| !query.is_zero());
    let mut cosines = Vec::new();
    for part in parts {
        let end = cosines.len() + part.index.documents.len();
        if let (Some(vectors), Some(query)) = (part.vectors, &query) {
            cosines.extend(vectors.cosines(query).map(Some));
        }
        cosines.resize(end, None);
    }
    cosines
}

/// Gives a value's distance from the mean of `values` in standard deviations, which puts BM25 and any model's cosines
/// on one scale.
fn z_score(values: impl Iterator<Item = f32> + Clone) -> impl Fn(f32) -> f32 {
    let count = values.clone().count().max(1) as f64;
    let mean = values.clone().map(f64::from).sum::<f64>() / count;
    let deviation = (values.map(|value| (f64::from(value) - mean).powi(2)).sum::<f64>() / count).sqrt();
    let scale = if deviation > 0.0 { deviation.recip() } else { 0.0 };
    move |value| ((f64::from(value) - mean) * scale) as f32
}
