//! A typed function, and what `tools/list` says about it.

use std::pin::Pin;
use std::sync::Arc;

use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Call, Card, Error, Result};

type Handler = Box<dyn Fn(Call, Value) -> Pin<Box<dyn Future<Output = Result<Value>> + Send>> + Send + Sync>;

pub struct Tool {
    pub(crate) definition: rmcp::model::Tool,
    pub(crate) card: Option<Card>,
    pub(crate) handler: Handler,
}

/// The arguments of a tool that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
pub struct NoArguments {}

impl Tool {
    /// The input schema comes from `A`, a struct whose doc comments describe its fields to the model. What `run`
    /// returns becomes the structured content and the one text part.
    pub fn new<A, T, F>(name: &str, description: &str, run: impl Fn(Call, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        T: Serialize,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Self::with_schema(name, description, input_schema::<A>().into(), run)
    }

    /// As [`Self::new`], for a tool whose input schema is known only when the server runs.
    pub fn with_schema<A, T, F>(
        name: &str,
        description: &str,
        input_schema: Value,
        run: impl Fn(Call, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        T: Serialize,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |call, arguments| {
            let running = serde_json::from_value(arguments).map(|arguments| run(call, arguments));
            Box::pin(async move {
                let output = running.map_err(|error| Error::invalid_args(error.to_string()))?.await?;
                serde_json::to_value(output)
                    .map_err(|error| Error::failed("internal", format!("the result is not JSON: {error}")))
            })
        });
        let schema = if let Value::Object(schema) = input_schema { schema } else { JsonObject::new() };
        let definition = rmcp::model::Tool::new(name.to_owned(), description.to_owned(), Arc::new(schema));
        Self { definition, card: None, handler }
    }

    pub fn title(mut self, title: &str) -> Self {
        self.definition.title = Some(title.to_owned());
        self
    }

    /// `readOnlyHint`. Such a tool takes no hold on a quota that names no tools.
    pub fn read_only(mut self) -> Self {
        self.annotations().read_only_hint = Some(true);
        self
    }

    /// `destructiveHint`, which clients assume unless it is false.
    pub fn destructive(mut self, destructive: bool) -> Self {
        self.annotations().destructive_hint = Some(destructive);
        self
    }

    /// `idempotentHint`
    pub fn idempotent(mut self) -> Self {
        self.annotations().idempotent_hint = Some(true);
        self
    }

    /// `openWorldHint`, which clients assume unless it is false.
    pub fn open_world(mut self, open_world: bool) -> Self {
        self.annotations().open_world_hint = Some(open_world);
        self
    }

    /// Shows the result in a card, which the server then offers as a resource.
    pub fn card(mut self, card: Card) -> Self {
        let uri = card.uri.clone();
        self.card = Some(card);
        self.meta("ui", json!({"resourceUri": uri})).meta("ui_resource", uri)
    }

    /// Asks the agent loop to end the turn with this result, rather than hand it back to the model.
    pub fn return_directly(self) -> Self {
        self.meta("return_directly", true)
    }

    /// What a chat shows while the tool runs.
    pub fn progress_label(self, label: &str) -> Self {
        self.meta("progress_label", label)
    }

    /// Raises the default timeout from 15 to 120 seconds.
    pub fn long_running(self) -> Self {
        self.meta("long_running", true)
    }

    /// Sets any key of the tool's `_meta`.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.definition.meta.get_or_insert_default().insert(key.to_owned(), value.into());
        self
    }

    fn annotations(&mut self) -> &mut ToolAnnotations {
        self.definition.annotations.get_or_insert_default()
    }
}

/// Without `$ref` and with `properties`, since some model APIs refuse anything else.
fn input_schema<A: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = std::mem::take(settings.into_generator().into_root_schema_for::<A>().ensure_object());
    schema.retain(|key, _| key != "title" && key != "description");
    schema.entry("type").or_insert("object".into());
    schema.entry("properties").or_insert(json!({}));
    schema
}
