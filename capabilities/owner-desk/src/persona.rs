//! The text with which the owner presents themself. Of several stored ones, the newest counts.

use capmesh_sdk::{Call, Error, NoArguments, OwnerField, Record, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const COLLECTION: &str = "persona";

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Persona {
    text: String,
    published: bool,
}

/// What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    /// Who you are, what you do and how to approach you, in Markdown.
    #[schemars(length(max = 20_000))]
    text: Option<String>,
    /// Whether other people's agents can read it. At first they cannot.
    published: Option<bool>,
}

pub async fn get(call: Call, _: NoArguments) -> Result<Persona> {
    Ok(newest(&stored(&call).await?))
}

/// The new one is stored before the old ones go, so that neither a crash nor a parallel call leaves none.
pub async fn set(call: Call, Changes { text, published }: Changes) -> Result<Persona> {
    let (collection, before) = (call.host().collection(COLLECTION), stored(&call).await?);
    let old = newest(&before);
    let persona = Persona { text: text.unwrap_or(old.text), published: published.unwrap_or(old.published) };
    collection.insert(&persona).await?;
    for record in before {
        collection.delete_by_id(&record.id).await?;
    }
    Ok(persona)
}

pub async fn read(call: Call, _: NoArguments) -> Result<Value> {
    match newest(&stored(&call).await?) {
        Persona { text, published: true } if !text.trim().is_empty() => {
            Ok(json!({"name": call.host().owner(OwnerField::FullName).await?, "text": text}))
        }
        _ => Err(Error::not_found("The owner has published no persona.")),
    }
}

async fn stored(call: &Call) -> Result<Vec<Record<Persona>>> {
    Ok(call.host().collection(COLLECTION).query_records(json!({})).await?)
}

fn newest(records: &[Record<Persona>]) -> Persona {
    records.last().map(|record| record.doc.clone()).unwrap_or_default()
}
