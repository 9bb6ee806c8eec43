//! The owner's tools.

use capmesh_sdk::{Call, Code, Error, Item, NoArguments, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Skill;

/// Where in git a skill came from.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Source {
    #[schemars(length(max = 512))]
    pub repository: String,
    #[schemars(length(max = 512))]
    pub path: String,
    #[schemars(length(max = 64))]
    pub commit: String,
}

#[derive(Deserialize, Serialize)]
struct Meta {
    allowed_tools: Vec<String>,
    source: Option<Source>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Add {
    /// A tar.gz in base64, with SKILL.md at its top.
    archive: String,
    /// Its name, if SKILL.md gives none.
    #[serde(default)]
    #[schemars(length(max = 255))]
    folder: String,
    /// Replace another skill of the same name. Its grants stay.
    #[serde(default)]
    replace: bool,
    source: Option<Source>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Remove {
    #[schemars(length(min = 1, max = 64))]
    name: String,
}

pub async fn add(call: Call, Add { archive, folder, replace, source }: Add) -> Result<Value> {
    let invalid = |error: anyhow::Error| Error::invalid_args(format!("{error:#}"));
    let skill = Skill::unpack(&archive, &folder).map_err(invalid)?;
    let (content, card) = (skill.pack().map_err(invalid)?, skill.card);
    let mut row = row(&call, &card.name, &card.description, &card.allowed_tools, source.as_ref()).await?;
    let meta = Meta { allowed_tools: card.allowed_tools, source };
    let item = Item { name: card.name, description: card.description, meta, content };
    let taken = || format!("another skill is called `{}`; give `replace` to put this one in its place", item.name);
    let replaced = call.host().items().put(&item, replace).await.map_err(|error| match error.code {
        Code::Conflict => Error::conflict("exists", taken()),
        _ => error.into(),
    })?;
    row["replaced"] = replaced.into();
    Ok(row)
}

pub async fn list(call: Call, _: NoArguments) -> Result<Value> {
    let mut skills = Vec::new();
    for Item { name, description, meta, .. } in call.host().items().list::<Meta>().await? {
        skills.push(row(&call, &name, &description, &meta.allowed_tools, meta.source.as_ref()).await?);
    }
    Ok(json!({"skills": skills}))
}

pub async fn remove(call: Call, Remove { name }: Remove) -> Result<Value> {
    match call.host().items().delete(&name).await? {
        true => Ok(json!({"removed": name})),
        false => Err(Error::not_found(format!("there is no skill `{name}`"))),
    }
}

/// How a skill is shown to the owner, installed or not.
pub async fn row(call: &Call, name: &str, description: &str, tools: &[String], from: Option<&Source>) -> Result<Value> {
    let needs = call.host().requirements(tools).await?;
    Ok(json!({
        "name": name,
        "description": description,
        "source": from,
        "allowed_tools": tools,
        "connectors": needs.connectors,
        "unconnected": needs.unconnected,
    }))
}
