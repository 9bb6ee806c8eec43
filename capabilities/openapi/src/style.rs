//! OpenAPI's ways of writing a value into a path, a query or a header.

use capmesh_openapi::Style;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Names and values pass through `escape`, and the style's own punctuation does not. For a query, the text holds whole
/// `name=value` pairs, or is empty. An empty name is not written.
pub fn write(name: &str, value: &Value, style: Style, explode: bool, escape: fn(&str) -> String) -> String {
    let (name, word) = (escape(name), |value: &Value| escape(&plain(value)));
    // What comes first, whether the name is written, and what parts stand between: exploded, and not.
    let (first, named, exploded, joined) = match style {
        Style::Simple | Style::Json => ("", false, ",", ","),
        Style::Label => (".", false, ".", ","),
        Style::Matrix => (";", true, ";", ","),
        Style::Form => ("", true, "&", ","),
        Style::SpaceDelimited => ("", true, "&", &*escape(" ")),
        Style::PipeDelimited => ("", true, "&", &*escape("|")),
        Style::TabDelimited => ("", true, "&", &*escape("\t")),
        Style::DeepObject => return deep(&name, value).join("&"),
    };
    let pair = |text: String| if named && !name.is_empty() { format!("{name}={text}") } else { text };
    let text = match value {
        _ if style == Style::Json => escape(&value.to_string()),
        Value::Array(items) if explode => items.iter().map(word).map(pair).collect::<Vec<_>>().join(exploded),
        Value::Array(items) => pair(items.iter().map(word).collect::<Vec<_>>().join(joined)),
        Value::Object(fields) => {
            let sign = if explode { "=" } else { joined };
            let given = fields.iter().filter(|(_, value)| !value.is_null());
            let parts: Vec<_> = given.map(|(key, value)| format!("{}{sign}{}", escape(key), word(value))).collect();
            if explode { parts.join(exploded) } else { pair(parts.join(joined)) }
        }
        _ => pair(word(value)),
    };
    format!("{first}{text}")
}

/// `name[key]=value`, at any depth.
fn deep(name: &str, value: &Value) -> Vec<String> {
    let below = |key: &str, value| deep(&format!("{name}%5B{}%5D", escape(key)), value);
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => fields.iter().flat_map(|(key, value)| below(key, value)).collect(),
        Value::Array(items) => items.iter().enumerate().flat_map(|(at, item)| below(&at.to_string(), item)).collect(),
        _ => vec![format!("{name}={}", escape(&plain(value)))],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_style_writes_a_text_a_list_and_an_object() {
        let values = [json!("a/b"), json!(["x", "y,"]), json!({"k": 1, "l": true})];
        let cases = [
            (Style::Simple, false, "a%2Fb x,y%2C k,1,l,true"),
            (Style::Simple, true, "a%2Fb x,y%2C k=1,l=true"),
            (Style::Label, true, ".a%2Fb .x.y%2C .k=1.l=true"),
            (Style::Matrix, false, ";n=a%2Fb ;n=x,y%2C ;n=k,1,l,true"),
            (Style::Matrix, true, ";n=a%2Fb ;n=x;n=y%2C ;k=1;l=true"),
            (Style::Form, false, "n=a%2Fb n=x,y%2C n=k,1,l,true"),
            (Style::Form, true, "n=a%2Fb n=x&n=y%2C k=1&l=true"),
            (Style::PipeDelimited, false, "n=a%2Fb n=x%7Cy%2C n=k%7C1%7Cl%7Ctrue"),
            (Style::DeepObject, true, "n=a%2Fb n%5B0%5D=x&n%5B1%5D=y%2C n%5Bk%5D=1&n%5Bl%5D=true"),
        ];
        for (style, explode, expected) in cases {
            assert_eq!(values.each_ref().map(|value| write("n", value, style, explode, escape)).join(" "), expected);
        }
    }
}
