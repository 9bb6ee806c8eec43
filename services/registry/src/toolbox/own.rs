//! Runs the tools that capmesh adds to a session.

use capmesh_dialect::Dialect;
use capmesh_platform::{
    error::{Reason, fail, invalid, invalid_fields},
    heavy,
    identity::Bearer,
    json::{self, Exact},
};
use capmesh_proto::registry::v1::{CallToolRequest, CallToolResponse, Outcome, Tool};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{Toolbox, results::FRAME_BYTES};
use crate::{
    Result,
    pipeline::MAX_ARGUMENT_BYTES,
    search::Query,
    sessions::{OwnTool, Session},
};

/// What a request comes to.
pub(super) enum Meant {
    Answered(CallToolResponse),
    /// A server's tool, with the dialect of the arguments.
    Call(CallToolRequest, Option<Dialect>),
}

// In a strict dialect, an argument that is left out is null.

#[derive(Deserialize)]
struct SearchArguments {
    query: String,
    limit: Option<Count>,
}

#[derive(Deserialize)]
struct CallArguments {
    name: String,
    /// An object, or in a dialect without free-form objects its text.
    arguments: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct ReadArguments {
    result_id: String,
    offset: Option<Count>,
    query: Option<String>,
}

/// A larger one counts as the largest.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Count(u32);

impl TryFrom<Value> for Count {
    type Error = &'static str;

    fn try_from(given: Value) -> Result<Self, Self::Error> {
        let whole = given.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        whole.map(|number| Self(number as u32)).ok_or("must be a whole number, 0 or more")
    }
}

impl Toolbox {
    pub(super) async fn meant(
        &self,
        bearer: &Bearer,
        session: &Session,
        mut request: CallToolRequest,
    ) -> Result<Meant> {
        let mut dialect = session.options.dialect();
        heavy::begin_if_large(request.arguments_json.len()).await;
        if session.options.own_tool(&request.tool) == Some(OwnTool::Call) {
            let CallArguments { name, arguments } = arguments_of(&request)?;
            if self.shown(session, &name, &request.capability_id).await?.is_some_and(|tool| tool.app_only) {
                return Err(fail(Reason::UnknownTool, format!("`{name}` is for a card, not for a model")));
            }
            let text = arguments.as_ref().map_or("", |arguments| arguments.get());
            // The search has shown the server's own schema.
            (request.tool, request.arguments_json, dialect) =
                (name, serde_json::from_str(text).unwrap_or_else(|_| text.into()), None);
        }
        let Some(own) = session.options.own_tool(&request.tool) else { return Ok(Meant::Call(request, dialect)) };
        session.check_open()?;
        let text = match own {
            OwnTool::Call => return Err(invalid(format!("`{}` cannot call itself; name the tool to run", own.name()))),
            OwnTool::Search => {
                let SearchArguments { query, limit } = arguments_of(&request)?;
                let query = Query {
                    text: &query,
                    limit: limit.map_or(0, |Count(limit)| limit),
                    capability_id: &request.capability_id,
                };
                found(&self.search.find(bearer, session, query).await?.tools, session.options.max_result_bytes)
                    .to_string()
            }
            OwnTool::ReadResult => {
                let ReadArguments { result_id, offset, query } = arguments_of(&request)?;
                self.read_result(
                    session,
                    &result_id,
                    offset.map_or(0, |Count(at)| at as usize),
                    &query.unwrap_or_default(),
                )
                .await?
            }
        };
        let result_json = json!({"content": [{"type": "text", "text": text}]}).to_string();
        let response = CallToolResponse { outcome: Outcome::Succeeded.into(), result_json, ..Default::default() };
        Ok(Meant::Answered(response))
    }
}

fn arguments_of<T: DeserializeOwned>(request: &CallToolRequest) -> Result<T> {
    let text = Exact::object("arguments_json", &request.arguments_json, MAX_ARGUMENT_BYTES)?.text();
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(|error| {
        let path = format!("/{}", error.path().to_string().trim_start_matches('.'));
        // The place in the text means nothing to a model.
        let problem = error.into_inner().to_string();
        invalid_fields([(path, problem.rsplit_once(" at line ").map_or(&*problem, |(what, _)| what).to_owned())])
    })
}

/// As many as fit `max_bytes`, if that is not 0. The best one is given in any case, since half a schema is of no use.
fn found(tools: &[Tool], max_bytes: u32) -> Value {
    let shown = |tool: &Tool| {
        let schema = json::parse(&tool.input_schema_json).unwrap_or_default();
        let mut shown = json!({"name": tool.name, "description": tool.description, "input_schema": schema});
        for (flag, is_set) in [("needs_approval", tool.approval_required), ("quota_spent", tool.spent)] {
            if is_set {
                shown[flag] = true.into();
            }
        }
        shown
    };
    let mut bytes = FRAME_BYTES;
    let fits = |(rank, tool): &(usize, Value)| {
        // In the result it is JSON within a JSON string.
        bytes += Value::from(tool.to_string()).to_string().len();
        *rank == 0 || max_bytes == 0 || bytes <= max_bytes as usize
    };
    match &Vec::from_iter(tools.iter().map(shown).enumerate().take_while(fits).map(|(_, tool)| tool))[..] {
        [] => json!({"tools": [], "detail": "No tool fits. Try other words."}),
        tools => json!({"tools": tools}),
    }
}
