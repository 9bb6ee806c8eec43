//! YAML as API documents are published. Unlike a manifest, one may hold numbers beyond 64 bits, repeated keys and tags.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess};
use serde_json::{Map, Value};

use crate::MAX_DOCUMENT_BYTES;

/// What a value costs beside its text.
const VALUE_BYTES: usize = 16;

/// Aliases may expand to four times the largest document.
pub fn parse(text: &str) -> Result<Value, serde_yaml::Error> {
    Reader(&Cell::new(4 * MAX_DOCUMENT_BYTES)).deserialize(serde_yaml::Deserializer::from_str(text))
}

/// Holds the bytes that are left.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a Cell<usize>);

impl Reader<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.ok_or_else(|| E::custom("the file has too many values once its aliases are expanded"))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(VALUE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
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

    /// Rounded, as the same number is in JSON.
    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    /// `.inf` becomes null, which as a bound is none.
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.spend(value.len()).map(|()| value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    /// Of a repeated key the last counts, as in JSON.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            self.spend(key.len())?;
            entries.insert(key, map.next_value_seed(self)?);
        }
        let bases = match entries.shift_remove("<<") {
            Some(Value::Array(bases)) => bases,
            base => Vec::from_iter(base),
        };
        for base in bases {
            let Value::Object(base) = base else {
                return Err(de::Error::custom("`<<` takes a mapping or a list of mappings"));
            };
            for (key, value) in base {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(entries.into())
    }

    /// A tag, such as `!Sub`, is left off its value.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}
