//! Telling tokens from ordinary values. Taking a value for a token costs little; the other mistake publishes it.

use url::Url;

const SECRET_STEMS: [&str; 9] =
    ["token", "secret", "passw", "passphrase", "credential", "apikey", "cookie", "bearer", "authoriz"];
const SECRET_WORDS: [&str; 10] = ["key", "pass", "pw", "pwd", "pat", "pin", "auth", "dsn", "sig", "session"];

/// Whether a variable, header, option or query parameter is named like a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_STEMS.iter().any(|stem| name.contains(stem))
        || words(&name).any(|word| SECRET_WORDS.contains(&word) || word.ends_with("key"))
}

/// Whether a variable's or header's value may stand in a manifest: only words, short numbers, paths and bare URLs.
pub fn is_plain(name: &str, value: &str) -> bool {
    let ordinary = |word: &str| word.len() <= 5 || (word.len() <= 16 && is_word(word));
    !is_secret_name(name) && !value.contains(['@', '?', '=', '$', '{']) && words(value).all(ordinary)
}

/// Whether an argument or a URL, which cannot become a secret, shows signs of a token.
pub fn holds_token(text: &str) -> bool {
    let random = |word: &str| word.len() >= 20 && !is_word(word);
    let in_url = |url: Url| {
        url.password().is_some()
            || (url.scheme().starts_with("http") && !url.username().is_empty())
            || url.query_pairs().any(|(name, _)| is_secret_name(&name))
            // A UUID in an address is often all the proof that its server asks for.
            || url.path_segments().into_iter().flatten().any(|part| part.len() >= 32 && random(&part.replace('-', "")))
    };
    let named = text.split_once(['=', ':']).filter(|(_, value)| !value.is_empty());
    words(text).any(random)
        || Url::parse(text).is_ok_and(in_url)
        || named.is_some_and(|(name, value)| is_secret_name(name) || Url::parse(value).is_ok_and(in_url))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

fn is_word(word: &str) -> bool {
    word.chars().skip(1).all(char::is_lowercase) || word.chars().all(char::is_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plainly_harmless_values_stay_in_a_manifest() {
        for value in
            ["debug", "8080", "eu-west-1", "/state/memory.json", "https://api.example.com/v1", "Europe/Berlin", ""]
        {
            assert!(is_plain("SETTING", value), "{value}");
        }
        for value in ["hunter22", "123456", "postgres://u:p@db/x", "aBcDeFgH", "0b9e7c1a-1111-2222", "${input:x}"] {
            assert!(!is_plain("SETTING", value), "{value}");
        }
        for name in ["GITHUB_TOKEN", "DB_PW", "X-Api-Key", "Authorization", "PGPASSWORD", "accessKey"] {
            assert!(!is_plain(name, "word"), "{name}");
        }
    }

    #[test]
    fn tokens_in_arguments_and_addresses_are_noticed() {
        for text in [
            "--api-key=x",
            "Authorization: Bearer x",
            "--db=postgres://u:p@db/x",
            "https://example.com/mcp?api_key=x",
            "https://example.com/0b9e7c1a-1111-2222-3333-444455556666/sse",
            "a1b2c3d4e5f6a7b8c9d0e1",
        ] {
            assert!(holds_token(text), "{text}");
        }
        for text in ["--port=8080", "/srv/repo", "https://modelcontextprotocol.example/mcp?team=a", "--local-timezone"]
        {
            assert!(!holds_token(text), "{text}");
        }
    }
}
