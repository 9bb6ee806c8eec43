//! The inverted index of one capability's tools.

use std::collections::HashMap;

use crate::document::{Document, FIELDS};
use crate::terms::{self, Kind};

/// The distinct terms that are kept of each field. This bounds an index to under 50 KB for each tool.
const MAX_TERMS: usize = 512;

/// One capability's tools. It holds counts and no scores, since scores depend on what else is searched with it.
#[derive(Debug)]
pub struct Index {
    /// Sorted hashes. The postings of `terms[i]` are `postings[starts[i]..starts[i + 1]]`.
    terms: Box<[u64]>,
    starts: Box<[u32]>,
    postings: Box<[Posting]>,
    pub(crate) documents: Box<[Entry]>,
}

/// How often one term is in each field of one document.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Posting {
    pub document: u32,
    pub counts: [u8; FIELDS],
}

#[derive(Debug)]
pub(crate) struct Entry {
    /// The hash of the tool's name, exactly as it is written.
    pub name: u64,
    /// The number of words in each field.
    pub lengths: [u16; FIELDS],
}

impl Index {
    pub fn new<'a>(documents: impl IntoIterator<Item = Document<'a>>) -> Self {
        let mut postings = Vec::new();
        let mut entries = Vec::new();
        for (number, document) in (0..).zip(documents) {
            let (entry, counts) = count(&document);
            entries.push(entry);
            postings.extend(counts.into_iter().map(|(term, counts)| (term, Posting { document: number, counts })));
        }
        postings.sort_unstable_by_key(|(term, posting)| (*term, posting.document));

        let (mut terms, mut starts, mut end) = (Vec::new(), vec![0], 0);
        for same in postings.chunk_by(|a, b| a.0 == b.0) {
            end += same.len() as u32;
            terms.push(same[0].0);
            starts.push(end);
        }
        Self {
            terms: terms.into(),
            starts: starts.into(),
            postings: postings.into_iter().map(|(_, posting)| posting).collect(),
            documents: entries.into(),
        }
    }

    /// The memory that this holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.terms)
            + size_of_val(&*self.starts)
            + size_of_val(&*self.postings)
            + size_of_val(&*self.documents)
    }

    pub(crate) fn postings(&self, term: u64) -> &[Posting] {
        match self.terms.binary_search(&term) {
            Ok(at) => &self.postings[self.starts[at] as usize..self.starts[at + 1] as usize],
            Err(_) => &[],
        }
    }
}

fn count(document: &Document) -> (Entry, HashMap<u64, [u8; FIELDS]>) {
    let mut counts = HashMap::<u64, [u8; FIELDS]>::new();
    let mut lengths = [0_u16; FIELDS];
    let fields = document.fields();
    for (field, text) in fields.into_iter().enumerate() {
        let mut distinct = 0;
        terms::split(text, |term, kind| {
            if distinct == MAX_TERMS {
                return;
            }
            let count = &mut counts.entry(terms::hash(term)).or_default()[field];
            distinct += usize::from(*count == 0);
            *count = count.saturating_add(1);
            // The other kinds repeat text that is already counted.
            lengths[field] += u16::from(matches!(kind, Kind::Word | Kind::Stop));
        });
    }
    let [_, name, ..] = fields;
    (Entry { name: terms::hash(name), lengths }, counts)
}
