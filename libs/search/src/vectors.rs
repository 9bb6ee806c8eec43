//! Embeddings at one byte for each dimension, and their cosines with a query.

/// More than any common model has, and few enough that a dot product cannot overflow.
const MAX_DIMENSIONS: usize = 8192;

/// The embeddings of one index's documents, in the same order.
#[derive(Debug)]
pub struct Vectors {
    dimensions: usize,
    values: Vec<i8>,
    /// What gives each embedding in `values` a length of one.
    scales: Vec<f32>,
}

impl Vectors {
    pub fn new(dimensions: usize) -> Self {
        Self { dimensions, values: Vec::new(), scales: Vec::new() }
    }

    /// Adds the next document's embedding, which need not be normalised. After an error nothing has changed.
    pub fn push(&mut self, embedding: &[f32]) -> Result<(), String> {
        if embedding.len() != self.dimensions {
            return Err(format!(
                "an embedding has {} dimensions, but {} were expected",
                embedding.len(),
                self.dimensions
            ));
        }
        let Quantised { values, scale } = Quantised::new(embedding)?;
        self.values.extend(values.into_iter().map(|value| value as i8));
        self.scales.push(scale);
        Ok(())
    }

    /// The memory that this holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.values.capacity() + self.scales.capacity() * size_of::<f32>()
    }

    /// The cosine of each embedding with the query's, or none at all if their dimensions differ.
    pub(crate) fn cosines(&self, query: &Quantised) -> impl Iterator<Item = f32> {
        let scales = if query.values.len() == self.dimensions { &self.scales[..] } else { &[] };
        let rows = self.values.chunks_exact(query.values.len()).zip(scales);
        rows.map(|(row, scale)| dot(row, &query.values) as f32 * scale * query.scale)
    }
}

/// An embedding as whole numbers from -127 to 127. They are 16 bits wide since x86 multiplies those fastest.
pub(crate) struct Quantised {
    values: Vec<i16>,
    scale: f32,
}

impl Quantised {
    pub fn new(embedding: &[f32]) -> Result<Self, String> {
        if !(1..=MAX_DIMENSIONS).contains(&embedding.len()) {
            return Err(format!(
                "an embedding has {} dimensions, but must have 1 to {MAX_DIMENSIONS}",
                embedding.len()
            ));
        }
        if !embedding.iter().all(|value| value.is_finite()) {
            return Err("an embedding has a value that is not a finite number".to_owned());
        }
        let largest = embedding.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        let values: Vec<_> = embedding.iter().map(|value| (value / largest * 127.0).round() as i16).collect();
        let square: i32 = values.iter().map(|&value| i32::from(value).pow(2)).sum();
        Ok(Self { values, scale: if square == 0 { 0.0 } else { (square as f32).sqrt().recip() } })
    }

    pub fn is_zero(&self) -> bool {
        self.scale == 0.0
    }
}

fn dot(row: &[i8], query: &[i16]) -> i32 {
    row.iter().zip(query).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cosine(document: &[f32], query: &[f32]) -> f32 {
        let mut vectors = Vectors::new(document.len());
        vectors.push(document).unwrap();
        vectors.cosines(&Quantised::new(query).unwrap()).next().unwrap()
    }

    #[test]
    fn cosines_are_close_at_any_magnitude() {
        for size in [1e-30, 1.0, 1e37] {
            assert!((cosine(&[3.0 * size, 4.0 * size], &[-4.0, -3.0]) + 0.96).abs() < 0.005, "{size}");
        }
        assert_eq!(cosine(&[0.0, 0.0], &[1.0, 1.0]), 0.0);
        assert!((cosine(&[1.0; MAX_DIMENSIONS], &[1.0; MAX_DIMENSIONS]) - 1.0).abs() < 1e-5);
    }

    #[test]
    fn a_bad_embedding_is_refused_and_changes_nothing() {
        let mut vectors = Vectors::new(2);
        assert_eq!(vectors.push(&[1.0]).unwrap_err(), "an embedding has 1 dimensions, but 2 were expected");
        for value in [f32::NAN, f32::INFINITY] {
            assert_eq!(
                vectors.push(&[1.0, value]).unwrap_err(),
                "an embedding has a value that is not a finite number"
            );
        }
        assert!(vectors.values.is_empty() && vectors.scales.is_empty());
        for dimensions in [0, MAX_DIMENSIONS + 1] {
            let error = Vectors::new(dimensions).push(&vec![1.0; dimensions]).unwrap_err();
            assert_eq!(error, format!("an embedding has {dimensions} dimensions, but must have 1 to 8192"));
        }
    }

    #[test]
    fn a_dimension_takes_about_a_byte() {
        let mut vectors = Vectors::new(384);
        (0..64).for_each(|_| vectors.push(&[0.5; 384]).unwrap());
        assert!((64 * 384..64 * 400).contains(&vectors.bytes()), "{}", vectors.bytes());
    }
}
