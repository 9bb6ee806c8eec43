//! What `restore` needs to know about a converted schema.

use std::collections::{BTreeMap, BTreeSet};

/// An index into the list of plans. Plans of a recursive schema form a cycle.
pub type PlanId = usize;

/// Stands for a real null where `null` already means "leave this out".
pub const NULL_WORD: &str = "__null__";
/// The only property of an object that tells JSON text apart from a plain string.
pub const WRAPPER_KEY: &str = "json_text";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Type {
    pub const ALL: [Self; 7] =
        [Self::String, Self::Number, Self::Integer, Self::Boolean, Self::Array, Self::Object, Self::Null];

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Number, Self::Integer)
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::Array | Self::Object)
    }
}

#[derive(Debug)]
pub enum Plan {
    /// Any value, in the server's form already.
    Keep,
    /// `values` are those of an enum, if there is one: strings as they are, and numbers as `f64` prints them.
    Scalar {
        of: Type,
        values: BTreeSet<String>,
    },
    NullWord,
    /// JSON text of one of these types. Where a recursive schema was cut, the parsed value follows the plan `then`.
    Text {
        of: Vec<Type>,
        then: Option<PlanId>,
    },
    /// JSON text under `WRAPPER_KEY`.
    Wrapped(PlanId),
    Array(PlanId),
    Object(Object),
    /// Unions are nested at most two deep: a cycle of plans always leads through an object or an array.
    Union(Vec<PlanId>),
}

#[derive(Debug)]
pub struct Object {
    /// By the names that the model sees.
    pub fields: BTreeMap<String, Field>,
    /// Whether the server takes other names too.
    pub open: bool,
    /// How many of the fields are required, and how many demanded.
    pub required: usize,
    pub demanded: usize,
}

#[derive(Debug)]
pub struct Field {
    pub plan: PlanId,
    pub target: Target,
    /// Whether the server requires it.
    pub required: bool,
    /// Whether the converted schema requires it.
    pub demanded: bool,
    pub null_is_absent: bool,
}

#[derive(Debug)]
pub enum Target {
    Same,
    Renamed(String),
    /// The value is an object whose members belong to the enclosing object.
    Spread,
}

impl Plan {
    pub fn object(fields: BTreeMap<String, Field>, open: bool) -> Self {
        let required = fields.values().filter(|field| field.required).count();
        let demanded = fields.values().filter(|field| field.demanded).count();
        Self::Object(Object { fields, open, required, demanded })
    }

    pub fn bytes(&self) -> usize {
        // B-tree nodes are about half full.
        let entry = |text: &String| 2 * size_of::<String>() + text.len();
        let field = |(name, field): (&String, &Field)| {
            let renamed = if let Target::Renamed(name) = &field.target { name.len() } else { 0 };
            entry(name) + 2 * size_of::<Field>() + renamed
        };
        size_of::<Self>()
            + match self {
                Self::Scalar { values, .. } => values.iter().map(entry).sum(),
                Self::Object(object) => object.fields.iter().map(field).sum(),
                Self::Union(members) => size_of_val(members.as_slice()),
                Self::Text { of, .. } => of.len(),
                Self::Keep | Self::NullWord | Self::Wrapped(_) | Self::Array(_) => 0,
            }
    }
}
