//! What is searched of a tool, and how much each field counts.

pub(crate) const FIELDS: usize = 5;

/// What one occurrence of a term counts for, in the order of [`Document::fields`]. A name says in a few words what a
/// tool does, while parameters are much alike between tools.
pub(crate) const WEIGHTS: [f32; FIELDS] = [1.0, 3.0, 1.0, 1.0, 0.25];

/// The bytes that are read of a name or title, and of longer text. The server chooses both, and is not trusted.
const MAX_LABEL: usize = 256;
const MAX_PROSE: usize = 4096;

/// About 250 tokens of English, which is what the smallest embedding models read.
const MAX_TEXT: usize = 1000;

/// One tool's text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Document<'a> {
    /// The capability's id and title.
    pub capability: &'a str,
    /// The server's name for the tool.
    pub name: &'a str,
    pub title: &'a str,
    pub description: &'a str,
    /// Parameter names and descriptions, as plain text.
    pub input_schema: &'a str,
}

impl Document<'_> {
    /// What is sent to an embeddings endpoint: at most 1,000 bytes. Parameters would dilute the meaning of a
    /// description, so they only stand in for a missing one.
    pub fn text(&self) -> String {
        let [capability, name, title, description, input_schema] = self.fields();
        let prose = if description.trim().is_empty() { input_schema } else { description };
        let name = name.replace(['_', '-'], " ");
        let pieces = [capability, &name, title, prose].map(|text| text.split_whitespace().collect::<Vec<_>>());
        let pieces: Vec<_> = pieces.iter().filter(|words| !words.is_empty()).map(|words| words.join(" ")).collect();
        start(&pieces.join(": "), MAX_TEXT).to_owned()
    }

    pub(crate) fn fields(&self) -> [&str; FIELDS] {
        [
            start(self.capability, MAX_LABEL),
            start(self.name, MAX_LABEL),
            start(self.title, MAX_LABEL),
            start(self.description, MAX_PROSE),
            start(self.input_schema, MAX_PROSE),
        ]
    }
}

/// The whole characters in the first `bytes` bytes.
pub(crate) fn start(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
