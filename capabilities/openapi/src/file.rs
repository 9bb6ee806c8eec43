//! A file that a call sends: its text, its bytes in base64, or the path of one of the conversation's files.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_manifest::FILES_PATH;
use capmesh_sdk::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

const ANY_BYTES: &str = "application/octet-stream";

pub struct File {
    pub name: String,
    pub media_type: String,
    pub content: reqwest::Body,
    pub length: u64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Given {
    filename: Option<String>,
    content_type: Option<String>,
    text: Option<String>,
    base64: Option<String>,
    path: Option<String>,
}

impl Given {
    /// `None` for a value of another shape, which a field may take as well.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            // Nobody means to upload the path itself.
            Value::String(path) if path.starts_with(&format!("{FILES_PATH}/")) => {
                Some(Self { path: Some(path.clone()), ..Self::default() })
            }
            Value::String(text) => Some(Self { text: Some(text.clone()), ..Self::default() }),
            Value::Object(_) => Self::deserialize(value).ok(),
            _ => None,
        }
    }

    /// `offered` has the document's media types, with commas between them.
    pub async fn open(self, field: &str, offered: &str) -> Result<File> {
        let refused = |why: &str| Error::invalid_args(format!("the file for `{field:.200}` {why}"));
        let own_name = self.path.as_deref().and_then(|path| path.rsplit('/').next());
        let name = self.filename.as_deref().or(own_name).unwrap_or(field).to_owned();
        let (length, content) = match (self.text, self.base64, self.path) {
            (Some(text), None, None) => (text.len() as u64, text.into()),
            (None, Some(mut base64), None) => {
                base64.retain(|each| !each.is_ascii_whitespace());
                let bytes = BASE64_STANDARD.decode(base64).map_err(|_| refused("is not base64"))?;
                (bytes.len() as u64, bytes.into())
            }
            (None, None, Some(path)) => {
                let (length, file) = of_conversation(&path).await.map_err(refused)?;
                (length, file.into())
            }
            _ => return Err(refused("needs exactly one of `text`, `base64` and `path`")),
        };
        let media_type = self.content_type.unwrap_or_else(|| media_type(&name, offered));
        Ok(File { name, media_type, content, length })
    }
}

/// This process holds secrets, so nothing outside the conversation's folder is read.
async fn of_conversation(path: &str) -> Result<(u64, tokio::fs::File), &'static str> {
    if !Path::new(FILES_PATH).is_dir() {
        return Err("cannot be a path, since this API was added without --files; give `text` or `base64`");
    }
    let opened = async {
        let real = Path::new(FILES_PATH).join(path).canonicalize().ok().filter(|real| real.starts_with(FILES_PATH))?;
        let about = real.metadata().ok().filter(|about| about.is_file())?;
        Some((about.len(), tokio::fs::File::open(real).await.ok()?))
    };
    opened.await.ok_or("is not one of the conversation's files")
}

/// What the name's extension says, if the document takes that. Otherwise the document's first.
fn media_type(name: &str, offered: &str) -> String {
    let mut offered = offered.split(',').map(str::trim).filter(|each| !each.is_empty());
    let takes = |guess: &&str| {
        offered.clone().any(|each| each.strip_suffix('*').map_or(each == *guess, |start| guess.starts_with(start)))
    };
    let guess = mime_guess::from_path(name).first_raw();
    guess.filter(takes).or_else(|| offered.find(|each| !each.contains('*'))).or(guess).unwrap_or(ANY_BYTES).into()
}
