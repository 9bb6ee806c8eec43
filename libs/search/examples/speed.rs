//! Times a search among 10,000 tools: `cargo run --release -p capmesh-search --example speed`.
//!
//! The tools are made of words with Zipf's distribution, as real text has. Each search is repeated and its fastest run
//! counts, so that other work on the machine does not.

use std::hint::black_box;
use std::time::{Duration, Instant};

use capmesh_search::{Document, Index, Part, Vectors, rank};

const TOOLS: usize = 10_000;
const VOCABULARY: f32 = 20_000.0;
const RUNS: usize = 200;

/// A linear congruential generator, so that every run measures the same tools.
struct Random(u64);

impl Random {
    fn fraction(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }

    fn text(&mut self, words: usize) -> String {
        (0..words).map(|_| word(VOCABULARY.powf(self.fraction()) as usize)).collect()
    }

    fn embedding(&mut self, dimensions: usize) -> Vec<f32> {
        (0..dimensions).map(|_| self.fraction() - 0.5).collect()
    }
}

/// The word of this rank, and a space. It is spelt in letters, since digits would be split off.
fn word(rank: usize) -> String {
    format!("{rank:05}").bytes().map(|digit| char::from(digit - b'0' + b'j')).chain([' ']).collect()
}

fn fastest(parts: &[Part], query: &str, embedding: Option<&[f32]>) -> Duration {
    let once = |_| {
        let start = Instant::now();
        black_box(rank(parts, black_box(query), embedding).take(5).collect::<Vec<_>>());
        start.elapsed()
    };
    (0..RUNS).map(once).min().unwrap_or_default()
}

fn main() -> Result<(), String> {
    let mut random = Random(1);
    let tools: Vec<_> = (0..TOOLS).map(|_| [2, 3, 40, 60].map(|words| random.text(words))).collect();
    let queries = [("12 words", random.text(12)), ("the 32 commonest words", (1..=32).map(word).collect())];
    for count in [1, 200] {
        let start = Instant::now();
        let index = |tools: &[[String; 4]]| {
            Index::new(tools.iter().map(|[capability, name, description, input_schema]| Document {
                capability,
                name,
                title: "",
                description,
                input_schema,
            }))
        };
        let indexes: Vec<_> = tools.chunks(TOOLS / count).map(index).collect();
        let bytes: usize = indexes.iter().map(Index::bytes).sum();
        println!("{TOOLS} tools in {count} parts: indexed in {:.0?}, {} KB", start.elapsed(), bytes / 1000);
        for dimensions in [0, 384, 1536] {
            let mut vectors: Vec<_> = (0..count).map(|_| Vectors::new(dimensions)).collect();
            let embedding = (dimensions > 0).then(|| random.embedding(dimensions));
            if embedding.is_some() {
                (0..TOOLS).try_for_each(|tool| vectors[tool * count / TOOLS].push(&random.embedding(dimensions)))?;
            }
            let parts: Vec<_> =
                indexes.iter().zip(&vectors).map(|(index, vectors)| Part { index, vectors: Some(vectors) }).collect();
            for (label, query) in &queries {
                println!("  {dimensions:4} dimensions, {label}: {:.2?}", fastest(&parts, query, embedding.as_deref()));
            }
        }
    }
    Ok(())
}
