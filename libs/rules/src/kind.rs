//! The types that can be told before a call. CEL calls `1 == '1'` false, so a rule with such a slip would never hold.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators},
};
use serde_json::Value;

const COMPARISONS: [&str; 6] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Number,
    Flag,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["a text", "a number", "true or false"][self as usize]
    }

    /// What an argument's schema says it is, if that is one thing.
    pub fn declared(schema: &Value) -> Option<Self> {
        match schema["type"].as_str()? {
            "string" => Some(Self::Text),
            "number" | "integer" => Some(Self::Number),
            "boolean" => Some(Self::Flag),
            _ => None,
        }
    }

    pub(crate) fn of(part: &IdedExpr) -> Option<Self> {
        match &part.expr {
            Expr::Literal(LiteralValue::String(_)) => Some(Self::Text),
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Some(Self::Number),
            Expr::Literal(LiteralValue::Boolean(_)) => Some(Self::Flag),
            _ => match field(part)? {
                ("subject" | "caller" | "tenant", _) | ("tool", "name" | "capability") => Some(Self::Text),
                _ => None,
            },
        }
    }
}

/// The two names of `variable.field`.
pub(crate) fn field(part: &IdedExpr) -> Option<(&str, &str)> {
    let Expr::Select(select) = &part.expr else { return None };
    let Expr::Ident(variable) = &select.operand.expr else { return None };
    (!select.test).then_some((variable, &select.field))
}

/// The pairs of parts that a call compares, each both ways.
pub(crate) fn compared(call: &CallExpr) -> Vec<[&IdedExpr; 2]> {
    let [left, right] = &call.args[..] else { return Vec::new() };
    let others = match &right.expr {
        Expr::List(list) if call.func_name == operators::IN => &list.elements[..],
        _ if COMPARISONS.contains(&call.func_name.as_str()) => std::slice::from_ref(right),
        _ => &[],
    };
    others.iter().flat_map(|other| [[left, other], [other, left]]).collect()
}
