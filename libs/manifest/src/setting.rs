//! What a declared setting accepts.

use serde_json::Value;

use crate::{EgressRule, Setting, SettingType};

impl Setting {
    /// Checks a value against the declaration. `null` stands for "unset" and always passes.
    /// The error says what to write, and never repeats the value, which may be a secret.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let (fits, wanted) = match self.kind {
            SettingType::String | SettingType::Secret => (value.is_string(), "text"),
            SettingType::Int => (value.is_i64(), "a whole number"),
            SettingType::Bool => (value.is_boolean(), "true or false"),
            SettingType::Time => (value.as_str().is_some_and(is_time), "a time from \"00:00\" to \"23:59\""),
            SettingType::StringList => {
                (value.as_array().is_some_and(|items| items.iter().all(Value::is_string)), "a list of texts")
            }
        };
        if !fits && !value.is_null() {
            return Err(format!("`{}` must be {wanted}", self.key));
        }
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let is_choice = |text: &str| self.choices.is_empty() || self.choices.iter().any(|choice| choice == text);
        if !items.iter().filter_map(Value::as_str).all(is_choice) {
            return Err(format!("`{}` must be chosen from {}", self.key, self.choices.join(", ")));
        }
        let hosts = value.as_array().filter(|_| self.lists_egress).into_iter().flatten();
        if let Some(index) = hosts.map(Value::as_str).position(|host| host.and_then(EgressRule::parse).is_none()) {
            return Err(format!("`{}`: item {} must be {}", self.key, index + 1, EgressRule::WANTED));
        }
        match (value.as_i64(), self.min, self.max) {
            (Some(number), Some(min), _) if number < min => Err(format!("`{}` must be at least {min}", self.key)),
            (Some(number), _, Some(max)) if number > max => Err(format!("`{}` must be at most {max}", self.key)),
            _ => Ok(()),
        }
    }
}

fn is_time(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0' | b'1', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']
            | [b'2', b'0'..=b'3', b':', b'0'..=b'5', b'0'..=b'9']
    )
}
