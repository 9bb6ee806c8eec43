//! Templates over settings, such as `Bearer {token}`. Braces around anything but a setting's key are plain text.

use crate::load::is_id;

/// Splits off the text before the first `{key}`, the key, and the rest.
fn next_key(template: &str) -> Option<(&str, &str, &str)> {
    template.match_indices('{').find_map(|(open, _)| {
        let inner = &template[open + 1..];
        let (key, rest) = inner.split_at(inner.find(['{', '}'])?);
        Some((&template[..open], key, rest.strip_prefix('}')?)).filter(|_| is_id(key))
    })
}

/// The settings that a template names, in order.
pub fn template_keys(mut template: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    while let Some((_, key, rest)) = next_key(template) {
        keys.push(key);
        template = rest;
    }
    keys
}

/// `None` if `lookup` lacks one of the keys. A value is never read as a template itself.
pub fn render_template<S: AsRef<str>>(mut template: &str, mut lookup: impl FnMut(&str) -> Option<S>) -> Option<String> {
    let mut rendered = String::new();
    while let Some((before, key, rest)) = next_key(template) {
        rendered.push_str(before);
        rendered.push_str(lookup(key)?.as_ref());
        template = rest;
    }
    Some(rendered + template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_are_replaced_and_values_stay_text() {
        let template = r#"{"auth": "Bearer {token}", "as": "{user}"}"#;
        assert_eq!(template_keys(template), ["token", "user"]);
        let rendered = render_template(template, |key| Some(if key == "token" { "{user}" } else { "u" }));
        assert_eq!(rendered.as_deref(), Some(r#"{"auth": "Bearer {user}", "as": "u"}"#));
        assert_eq!(render_template(template, |key| (key == "token").then_some("t")), None);
    }
}
