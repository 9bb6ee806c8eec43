//! What a call has done to its conversation's files, as its result tells it.

use std::collections::BTreeMap;

use capmesh_platform::heavy;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::redact::Redactor;

const META_KEY: &str = "capmesh/files";
const MAX_SKIPPED: usize = 32;

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Default)]
pub struct Changes {
    pub written: Vec<String>,
    /// Names, each with why that can be no file of a conversation.
    pub skipped: Vec<(String, String)>,
    /// Why the rest was not stored.
    pub failure: Option<String>,
}

impl Changes {
    pub fn is_complete(&self) -> bool {
        self.failure.is_none()
    }

    /// A call whose files are lost has failed, whatever its server has said.
    pub async fn note_in(self, result: String, redactor: &Redactor) -> String {
        if self.written.is_empty() && self.skipped.is_empty() && self.is_complete() && !result.contains(META_KEY) {
            return result;
        }
        heavy::begin_if_large(result.len()).await;
        self.noted(&result, redactor).unwrap_or(result)
    }

    fn noted(&self, result: &str, redactor: &Redactor) -> serde_json::Result<String> {
        let mut fields: Fields = serde_json::from_str(result)?;
        let mut meta: Fields =
            fields.get("_meta").and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        let skipped = self.skipped.iter().take(MAX_SKIPPED);
        let skipped: Value = skipped.map(|(name, problem)| json!({"name": name, "problem": problem})).collect();
        let (mut about, failure) =
            (json!({"written": self.written, "skipped": skipped}), self.failure.as_ref().map(|it| redactor.text(it)));
        failure.iter().for_each(|failure| about["failure"] = failure.as_str().into());
        meta.insert(META_KEY.into(), to_raw_value(&about)?);
        fields.insert("_meta".into(), to_raw_value(&meta)?);
        if let Some(failure) = failure {
            let mut parts: Vec<Box<RawValue>> =
                fields.get("content").and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
            let text = format!("The tool ran, but not all of its files were saved: {failure}");
            parts.push(to_raw_value(&json!({"type": "text", "text": text}))?);
            fields.extend([("content".into(), to_raw_value(&parts)?), ("isError".into(), to_raw_value(&true)?)]);
        }
        serde_json::to_string(&fields)
    }
}
