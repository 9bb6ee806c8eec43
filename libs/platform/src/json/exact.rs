//! A JSON object that is checked as a [`Value`], and then passed on with every digit that it came with.

use std::collections::BTreeMap;

use serde_json::{Map, Value, value::RawValue};
use tonic::Status;

use super::{
    parse, parse_object,
    tokens::{is_integer, is_wide, rewrite, wide_numbers},
    tree::{RAW_VALUE_KEY, Seen},
};
use crate::error::{internal, invalid};

/// From here on every double is an integer.
const NO_FRACTIONS: f64 = (1_u64 << 52) as f64;

pub struct Exact {
    /// A *wide* number, which neither a 64-bit integer nor a double holds, is the nearest double here.
    pub value: Value,
    /// The text as it came, if it has a wide number.
    wide: Option<Box<str>>,
}

impl Exact {
    /// As [`object`](super::object).
    pub fn object(what: &str, text: &str, max_bytes: usize) -> Result<Self, Status> {
        let seen = Seen::default();
        let value = parse_object(what, text, max_bytes, &seen)?.into();
        let wide = (seen.double.get() && wide_numbers(text).next().is_some()).then(|| text.into());
        // The text itself is passed on, and another parser might take the first value.
        if wide.is_some() && seen.repeated_key.get() {
            return Err(invalid(format!("{what} has a number beyond 64 bits, and so cannot give a key twice")));
        }
        if seen.raw_value_key.get() {
            return Err(invalid(format!("{what} cannot have the key `{RAW_VALUE_KEY}`")));
        }
        Ok(Self { value, wide })
    }

    /// On one line. Every parser reads it as what was checked.
    pub fn text(&self) -> String {
        // In JSON text a line break can only be white space.
        self.wide.as_ref().map_or_else(|| self.value.to_string(), |text| text.trim().replace(['\n', '\r'], " "))
    }

    /// Removes the fields whose keys `removed` picks, and then adds others.
    pub fn replace(mut self, removed: impl Fn(&str) -> bool, added: Map<String, Value>) -> Result<Self, Status> {
        if let Some(text) = &self.wide {
            let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(text).map_err(internal)?;
            fields.retain(|key, _| !removed(key));
            for (key, value) in added {
                fields.insert(key, serde_json::value::to_raw_value(&value).map_err(internal)?);
            }
            return Self::object("the object", &serde_json::to_string(&fields).map_err(internal)?, usize::MAX);
        }
        if let Some(fields) = self.value.as_object_mut() {
            fields.retain(|key, _| !removed(key));
            fields.extend(added);
        }
        Ok(self)
    }

    /// The value with each wide number as a string of its digits. `None` if it has no such number.
    pub fn spelled(&self) -> Option<Value> {
        self.with_wide_numbers(|number| format!("\"{number}\""))
    }

    /// What must pass a schema beside [`Self::value`], so that the verdict holds for the digits too: a wide number lies
    /// between the two neighbours of its double. Usually nothing.
    pub fn neighbours(&self, schema_json: &str) -> Result<Vec<Value>, Status> {
        let Some(text) = &self.wide else { return Ok(Vec::new()) };
        let double = |number: &str| number.parse::<f64>().unwrap_or_default();
        let hides_fraction = |number: &str| !is_integer(number) && double(number).abs() >= NO_FRACTIONS;
        if schema_json.contains(r#""multipleOf":"#) || wide_numbers(text).any(hides_fraction) {
            return Err(invalid("a number has more digits than can be checked against the input schema"));
        }
        let moved =
            |step: fn(f64) -> f64| self.with_wide_numbers(|number| Value::from(step(double(number))).to_string());
        Ok([f64::next_down, f64::next_up].map(|step| moved(step).unwrap_or_default()).into())
    }

    /// Refuses what a server that parses into a `Value` would change beyond a fraction's last digits.
    pub fn check_fits_value(&self) -> Result<(), Status> {
        if self.wide.as_deref().is_some_and(|text| wide_numbers(text).any(is_integer)) {
            return Err(invalid("this tool takes no integer beyond 64 bits"));
        }
        Ok(())
    }

    fn with_wide_numbers(&self, replace: impl Fn(&str) -> String) -> Option<Value> {
        parse(&rewrite(self.wide.as_ref()?, |token| is_wide(token).then(|| replace(token)))).ok()
    }
}
