//! Evaluates expressions for one call.
//!
//! A server may read the arguments otherwise than they are written: it may ignore the case of keys, or keep more digits
//! than a double has. So a condition holds if it does for any of those readings.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use cel::{Context, Deadline, ExecutionError, objects::Key};
use serde_json::{Map, Value};

use crate::expression::{ENV, Expression};

/// For all of a call's rules together.
const MAX_TIME: Duration = Duration::from_secs(1);
const LACKING: &str = "the call has no";
const TOO_COSTLY: &str = "it takes more steps or time than a rule may";

pub struct Facts<'a> {
    /// Has the variables in `bound`, which are those that an expression has needed so far.
    context: Context<'static, 'static>,
    bound: BTreeSet<&'static str>,
    variable: Box<dyn Fn(&str) -> Value + 'a>,
    arguments: &'a Value,
    other_readings: &'a [Value],
    deadline: Instant,
}

impl<'a> Facts<'a> {
    /// `variable` gives each one but `args`.
    pub fn new(variable: impl Fn(&str) -> Value + 'a, arguments: &'a Value, other_readings: &'a [Value]) -> Self {
        let (context, deadline) = (Context::with_env(ENV.clone()), Instant::now() + MAX_TIME);
        Self { context, bound: BTreeSet::new(), variable: Box::new(variable), arguments, other_readings, deadline }
    }

    pub fn value(&mut self, expression: &Expression) -> Result<Value, String> {
        to_json(&self.evaluate(expression, None)?).ok_or_else(|| "its value is not one that JSON has".into())
    }

    pub fn holds(&mut self, condition: &Expression) -> Result<bool, String> {
        let mut held = self.is_true(condition, None)?;
        if !condition.reads_arguments() {
            return Ok(held);
        }
        for reading in self.other_readings {
            held |= self.is_true(condition, Some(reading))?;
        }
        for reading in [self.arguments].into_iter().chain(self.other_readings) {
            for words in condition.spellings.iter().filter(|words| has_other_spelling(reading, words)) {
                let spelled = respelled(reading, words)?;
                // A word that the condition spells in two ways is a key in only one of them.
                held |= match self.is_true(condition, Some(&spelled)) {
                    Err(problem) if condition.spellings.len() > 1 && problem.starts_with(LACKING) => false,
                    tried => tried?,
                };
            }
        }
        Ok(held)
    }

    fn is_true(&mut self, condition: &Expression, reading: Option<&Value>) -> Result<bool, String> {
        match self.evaluate(condition, reading)? {
            cel::Value::Bool(holds) => Ok(holds),
            _ => Err("it gives neither true nor false".into()),
        }
    }

    fn evaluate(&mut self, expression: &Expression, reading: Option<&Value>) -> Result<cel::Value, String> {
        if Instant::now() > self.deadline {
            return Err(TOO_COSTLY.into());
        }
        for &name in expression.variables.iter().filter(|name| self.bound.insert(name)) {
            let value = if name == "args" { to_cel(self.arguments) } else { to_cel(&(self.variable)(name)) };
            self.context.add_variable_from_value(name, value);
        }
        let deadline = Deadline::at(self.deadline);
        let mut scope = self.context.new_inner_scope();
        scope.set_interrupt(&deadline);
        if let Some(reading) = reading {
            scope.add_variable_from_value("args", to_cel(reading));
        }
        let lacks_subject = || expression.variables.contains("subject") && (self.variable)("subject")["id"].is_null();
        // The crate's own messages quote values, which may be ones that a rule has set.
        scope.resolve(&expression.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if ["id", "name"].contains(&key.as_str()) && lacks_subject() => {
                "the session has no subject".into()
            }
            ExecutionError::NoSuchKey(key) if expression.words.contains(&*key) => format!("{LACKING} `{key}`"),
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => "an item is missing".into(),
            ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. } => TOO_COSTLY.into(),
            ExecutionError::NoSuchOverload(error) => format!("a value has the wrong type: {error}"),
            _ => {
                "a value has the wrong type or is out of range; arithmetic on a fraction and an integer needs double()"
                    .into()
            }
        })
    }
}

/// Whether a server that ignores case could take one key for the other. Go's also takes `ſ` for `s`, and Java's `İ` for `i`.
pub fn same_key(one: &str, other: &str) -> bool {
    let folded = |key: &str| key.to_uppercase().to_lowercase().replace('\u{307}', "");
    if one.is_ascii() && other.is_ascii() { one.eq_ignore_ascii_case(other) } else { folded(one) == folded(other) }
}

fn has_other_spelling(value: &Value, words: &BTreeSet<String>) -> bool {
    let is_other = |key: &String| words.iter().any(|word| word != key && same_key(word, key));
    match value {
        Value::Array(items) => items.iter().any(|item| has_other_spelling(item, words)),
        Value::Object(fields) => fields.iter().any(|(key, field)| is_other(key) || has_other_spelling(field, words)),
        _ => false,
    }
}

/// The value with its keys spelled as the `words` are.
fn respelled(value: &Value, words: &BTreeSet<String>) -> Result<Value, String> {
    let fields = match value {
        Value::Array(items) => return items.iter().map(|item| respelled(item, words)).collect(),
        Value::Object(fields) => fields,
        _ => return Ok(value.clone()),
    };
    let mut spelled = Map::new();
    for (key, field) in fields {
        let word = words.iter().find(|word| same_key(word, key));
        if word.is_some() && fields.keys().any(|other| other != key && same_key(other, key)) {
            return Err(format!("two keys differ only in case from `{key}`"));
        }
        spelled.insert(word.unwrap_or(key).clone(), respelled(field, words)?);
    }
    Ok(spelled.into())
}

/// The crate's own conversion makes a `uint` of 5, to which `1` cannot be added.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => cel::Value::Int(int),
            (_, Some(large)) => cel::Value::UInt(large),
            _ => cel::Value::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.as_str(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_json(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(int) => (*int).into(),
        cel::Value::UInt(large) => (*large).into(),
        cel::Value::Float(double) => serde_json::Number::from_f64(*double)?.into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        cel::Value::Map(map) => {
            let field = |(key, field): (&Key, _)| match key {
                Key::String(key) => Some((key.to_string(), to_json(field)?)),
                _ => None,
            };
            map.map.iter().map(field).collect::<Option<Map<_, _>>>()?.into()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(condition: &str, arguments: Value) -> Result<bool, String> {
        Facts::new(|_| json!(["support"]), &arguments, &[]).holds(&Expression::compile(condition)?)
    }

    #[test]
    fn the_deepest_expressions_fit_a_usual_stack() {
        for (open, close) in [("(", ")"), ("[", "][0]"), ("!(", ")"), ("true && (", ")"), ("[1].all(x, ", ")")] {
            let nested = |depth| Expression::compile(&format!("{}true{}", open.repeat(depth), close.repeat(depth)));
            let deepest = (1..90).map_while(|depth| nested(depth).ok()).last().unwrap();
            assert!(Facts::new(|_| Value::Null, &Value::Null, &[]).holds(&deepest).is_ok(), "{open}");
        }
    }

    #[test]
    fn conditions_read_json_as_people_expect() {
        let arguments = json!({"n": 5, "x": 5.5, "to": ["a@b.example"], "items": [{"id": 1}, {"id": 2}], "none": null});
        for condition in [
            "args.n + 1 == 6 && args.n > 4.5 && args.x > 5 && args.n == 5.0",
            "args.to.all(a, a.endsWith('@b.example')) && args.to[0].matches('^a@')",
            "args.items.map(x, x.id) == [1, 2] && args.items.filter(x, x.id > 1).size() == 1",
            "args.items.exists_one(x, x.id == 1) && !has(args.other) && args.?other.orValue(0) == 0",
            "'support' in roles && args.none == null && type(args.n) == int && size(args) == 5",
            "timestamp('2030-01-01T00:00:00Z') + duration('1h') > timestamp('2030-01-01T00:00:00Z')",
        ] {
            assert_eq!(holds(condition, arguments.clone()), Ok(true), "{condition}");
        }
    }

    #[test]
    fn no_other_case_of_a_key_slips_past() {
        let large = "has(args.order) && has(args.order.sum) && args.order['sum'] > 100";
        assert_eq!(holds(large, json!({"order": {"sum": 5}, "a": 1, "A": 2})), Ok(false));
        assert_eq!(holds(large, json!({"order": {"Sum": 5}})), Ok(false));
        for slipping in [json!({"ORDER": {"sum": 500}}), json!({"order": {"ſum": 500}})] {
            assert_eq!(holds(large, slipping), Ok(true));
        }
        assert!(holds(large, json!({"order": {"sum": 5, "SUM": 500}})).unwrap_err().contains("only in case"));
        let admin = "has(args.admin) && args.admin || args.role == 'Admin' || args.role == 'Role'";
        for (key, held) in [("Admin", true), ("ADMIN", true), ("other", false)] {
            assert_eq!(holds(admin, json!({key: true, "role": "x"})), Ok(held), "{key}");
        }
    }

    #[test]
    fn what_cannot_be_evaluated_is_an_error() {
        assert_eq!(holds("args.sum > 100", json!({})), Err("the call has no `sum`".into()));
        assert!(holds("args.sum > 100", json!({"sum": "500"})).unwrap_err().contains("wrong type"));
        assert!(holds("args.sum", json!({"sum": 1})).unwrap_err().contains("neither true nor false"));
        let many = json!({"a": vec![1; 1000]});
        assert_eq!(holds("args.a.all(x, args.a.all(y, args.a.all(z, z == 1)))", many), Err(TOO_COSTLY.into()));
    }
}
