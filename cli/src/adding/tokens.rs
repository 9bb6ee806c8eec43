//! Telling tokens from ordinary values. Taking a value for a token costs little; the other mistake publishes it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::package::is_made_of;

const SECRET_STEMS: [&str; 9] =
    ["token", "secret", "passw", "passphrase", "credential", "apikey", "cookie", "bearer", "authoriz"];
const SECRET_WORDS: [&str; 11] = ["key", "pass", "pw", "pwd", "pat", "pin", "jwt", "auth", "dsn", "sig", "session"];
/// The last word of an option that only says something about a secret.
const ABOUT_SECRETS: [&str; 18] = [
    "file", "path", "dir", "mode", "type", "method", "timeout", "ttl", "url", "endpoint", "port", "name", "prefix",
    "limit", "tokens", "env", "scope", "scopes",
];
const SWITCHES: [&str; 5] = ["no-", "skip-", "disable-", "enable-", "save-"];
const MODES: [&str; 8] = ["true", "false", "none", "oauth", "basic", "bearer", "env", "interactive"];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let signs = r"(?x)
        ://[^/\s:]*:[^?\s]*@ | https?://[^/\s]+@            # a login in a URL
        | ^[\w.-]+:\S+@(tcp|unix)\( | ^\w+/[^@\s]+@(//)?[\w.-]+:\d  # and in MySQL's and Oracle's own forms
        | [[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}  # a UUID is often all that a server asks for
        | (^|[^\w/-])(sk-|sk_|rk_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sbp_|ntn_|hf_|tvly-|Bearer\s)[\w-]*[\dA-Z]";
    Regex::new(signs).expect("a literal pattern")
});
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+://[^/?;\s]*").expect("a literal pattern"));
/// As in a query, a header, JSON or a connection string.
static PAIR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([\w-]+)["']?\s*[=:]\s*["']?([^\s"'&;,{]+)"#).expect("a literal pattern"));

/// Whether a variable, header, option or query parameter is named like a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_STEMS.iter().any(|stem| name.contains(stem))
        || words(&name).any(|word| SECRET_WORDS.contains(&word) || word.ends_with("key") && word != "valkey")
}

/// Whether a variable's or header's value may stand in a manifest: only words, short numbers, paths and bare URLs.
pub fn is_plain(name: &str, value: &str) -> bool {
    let ordinary = |word: &str| word.len() <= 5 || (word.len() <= 16 && is_word(word));
    !is_secret_name(name) && !value.contains(['@', '?', '=', '$', '{']) && words(value).all(ordinary)
}

/// Whether an argument that follows this option is a secret: after `--api-key`, but not after `--token-file`.
pub fn is_secret_option(option: &str, value: &str) -> bool {
    let option = option.to_lowercase();
    let is_about_one = words(&option).last().is_some_and(|last| ABOUT_SECRETS.contains(&last));
    let is_switch = SWITCHES.iter().any(|start| option.trim_start_matches('-').starts_with(start));
    let is_harmless = MODES.contains(&value) || value.starts_with('/') && is_plain("", value);
    is_secret_name(&option) && !is_about_one && !is_switch && !is_harmless
}

/// Whether an argument or a URL shows signs of a token, whatever it is called.
pub fn holds_token(text: &str) -> bool {
    let is_path = text.starts_with('/') && text.split('/').all(|part| part.len() < 32);
    let names_one = |pair: Captures| is_secret_option(&pair[1], &pair[2]);
    // In a URL, `auth.example.com:8443` is no name with a value.
    let pairs = ADDRESS.replace_all(text, " ");
    let has_random = words(text).any(is_random) || is_base64_url(text);
    !is_path && (TOKEN.is_match(text) || has_random || PAIR.captures_iter(&pairs).any(names_one))
}

fn is_random(word: &str) -> bool {
    let count = |is: fn(&char) -> bool| word.chars().filter(is).count();
    let (digits, capitals) = (count(char::is_ascii_digit), count(char::is_ascii_uppercase));
    word.len() >= 20 && word.is_ascii() && (digits > 0 || capitals * 4 >= word.len() && !is_word(word))
}

/// Its `-` and `_` can cut a key into words that are each too short to look random.
fn is_base64_url(text: &str) -> bool {
    let has_many = |is: fn(&char) -> bool| text.chars().filter(is).count() * 5 >= text.len();
    let is_mixed = has_many(char::is_ascii_uppercase) && has_many(char::is_ascii_lowercase);
    text.len() >= 24 && is_made_of(text, "-_") && is_mixed && text.contains(|c: char| c.is_ascii_digit())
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
            "sk-abc123",
            "figd_aB3dEfGhIj-kLmN0pQrStUv_wXyZ12aBcD",
            "ann:x@tcp(db:3306)/shop",
            "ann/x@db:1521/shop",
            "Server=db;User Id=sa;Password=x",
            r#"{"region": "eu", "auth": {"apiKey": "x"}}"#,
        ] {
            assert!(holds_token(text), "{text}");
        }
        for text in [
            "--port=8080",
            "/srv/repo",
            "https://modelcontextprotocol.example/mcp?team=a",
            "--local-timezone",
            "https://auth:8443/mcp",
            "postgres://app@db/shop",
            "getUserProfileByAddress",
            "Qwen3-Embedding-Instruct-Large",
            "team/notes@1.2",
            "--max-tokens=4000",
            "--auth=none",
            "--credentials=/srv/login.json",
        ] {
            assert!(!holds_token(text), "{text}");
        }
    }
}
