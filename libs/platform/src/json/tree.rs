//! JSON text to a [`Value`] in which every key is just a key.
//!
//! `Value`'s own parser takes an object that starts with [`RAW_VALUE_KEY`] for the JSON inside that key's string.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

/// What the parser has met.
#[derive(Default)]
pub struct Seen {
    pub double: Cell<bool>,
    /// The last value counts.
    pub repeated_key: Cell<bool>,
    pub raw_value_key: Cell<bool>,
}

impl Seen {
    pub fn parse(&self, text: &str) -> serde_json::Result<Value> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let value = self.deserialize(&mut parser)?;
        parser.end().map(|()| value)
    }
}

impl<'de> DeserializeSeed<'de> for &Seen {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Seen {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        self.double.set(true);
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if key == RAW_VALUE_KEY {
                self.raw_value_key.set(true);
            }
            if fields.insert(key, entries.next_value_seed(self)?).is_some() {
                self.repeated_key.set(true);
            }
        }
        Ok(fields.into())
    }
}
