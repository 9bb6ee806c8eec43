//! Input schemas in the dialects of model vendors, and arguments mapped back from them. See docs/dialects.md.
//!
//! `read` and `shape` reduce a schema to a union of plain shapes. `write` puts those in a vendor's terms
//! and record each change in a `Plan`, which `restore` undoes in a model's arguments.

mod branch;
mod choose;
mod join;
mod keywords;
mod object;
mod plan;
mod read;
mod restore;
mod rules;
mod shape;
mod tokens;
mod write;

use serde_json::{Value, json};

use crate::plan::Plan;
use crate::rules::Rules;
use crate::write::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The `parameters` of a function tool.
    OpenAi,
    /// The `input_schema` of a tool.
    Anthropic,
    /// The `parameters` of a `FunctionDeclaration`.
    Gemini,
}

#[derive(Debug)]
pub struct Converted {
    /// JSON text.
    pub schema: String,
    /// Whether the schema keeps to the rules and limits of the vendor's strict mode.
    pub strict: bool,
    /// The first is the plan of the arguments as a whole.
    plans: Vec<Plan>,
}

/// Why arguments could not be mapped back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// A JSON pointer into the arguments as the model wrote them.
    pub path: String,
    pub message: String,
}

/// How many levels of objects and arrays are described. Gemini takes 32, and a union may double each.
const MAX_LEVELS: usize = 15;

/// Rewrites a tool's input schema for a vendor. Any value is accepted, and the work and the output are bounded.
pub fn convert(schema: &Value, dialect: Dialect) -> Converted {
    let (strict, loose) = (Rules::strict(dialect), Rules::loose(dialect));
    let whole = match Writer::run(schema, strict, MAX_LEVELS).ok() {
        Some(written) if written.complete && rules::within_limits(dialect, &written.schema, written.levels) => {
            return Converted { schema: written.schema.to_string(), strict: true, plans: written.plans };
        }
        written if loose == strict => written,
        _ => Writer::run(schema, loose, MAX_LEVELS).ok(),
    };
    // A schema that is too large loses its deeper levels first. With no levels, the arguments are a free-form object.
    let free_form = json!({"additionalProperties": true});
    let smaller = [(schema, 4), (schema, 2), (schema, 1), (&free_form, 1)];
    let (schema, plans) = whole
        .or_else(|| smaller.into_iter().find_map(|(schema, levels)| Writer::run(schema, loose, levels).ok()))
        .map(|written| (written.schema.to_string(), written.plans))
        .expect("the free-form schema is within the budget");
    Converted { schema, strict: false, plans }
}

impl Converted {
    /// Turns arguments written for the converted schema into arguments for the server's own. They are not validated.
    pub fn restore(&self, arguments_json: &str) -> Result<String, Violation> {
        restore::restore(&self.plans, arguments_json)
    }

    /// About how much memory this keeps.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.schema.capacity() + self.plans.iter().map(Plan::bytes).sum::<usize>()
    }
}
