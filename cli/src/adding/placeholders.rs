//! Text that stands where a value should: a client's variable, or what a README asks its reader to replace.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

/// `«` and `»` stand for the start and the end of a word. Unlike `\b`, they take `_` for a separator.
const SPELLINGS: [&str; 12] = [
    // ${input:key}, $(cat key), $env:KEY, $KEY, %KEY%
    r"\$\{.*\}|\$\(.+\)|\$env:|(^|[\s=:/])\$[A-Z_][A-Z\d_]+($|[\s/:@])|(^|[\s=])%[A-Za-z_][A-Za-z_]{2,}%",
    // <key>, {{key}}, {key}, {env:KEY}, [API KEY], __KEY__
    r"<[\pL$][^<>=]*>|\{\{.+\}\}|\{(env:|file:)?[\pL~][\w ./-]*\}|(^|[\s=:/])\[\pL[\pL _-]+\]|^__\w+__$",
    // A password manager's reference.
    r"^op://",
    r"(?i)«your[a-z]*»|你的|您的",
    r"«([a-z]+Your|Your)[A-Z]",
    r"(?i)[a-z][ _-](goes[ _-])?here[>\]]?$|[a-z](?-i:Here)$",
    r"(?i)«(placeholder|redacted|(change|replace|fill)[ _-]?(me|this|with|in))»",
    r"(?i)«(insert|paste|enter|put|add)[ _-]([a-z]+[ _-])*(key|token|secret|password)»",
    r"(?i)«x{3,}»|x{5}|\*{3}|•{3}|\.{3}$|…",
    r"(?i)://user(name)?:password@",
    r"^0{8}(-0{4}){3}-0{12}$",
    PATHS,
];
const PATHS: &str = r"(?i)«path[/\\_ -]to»|«(absolute|full)[/\\_ -]path»|(users|home)[/\\]user_?name»";

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| compile(&SPELLINGS.map(|it| format!("(?:{it})")).join("|")));
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(
        r"{PATHS}|^([/~]|\.\.?/|[a-z]:[/\\])|^\$\{{\w+\}}[/\\]|folder|directory|«(path|dir|home|userhome|pwd|cwd)»"
    ))
});
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let shouted =
        r"([A-Z]+_)+(KEY|TOKEN|SECRET|PASSWORD|PAT|ID)|([A-Z]+-)+API-KEY|TODO|TBD|FIXME|REQUIRED|SET_ME|NOT_SET";
    let whose = "my|you|the|example|sample|tu|su|sua|seu|votre|deine?|ihre?|api|personal|access";
    let spelt = format!(r"(?i:(({whose})[ _-]?)*(key|token|clave|chave|cl[eé])([ _-]?(value|aqu[ií]|ici|hier))?)");
    let blanked = r"_*|xx|XX|null|undefined|\w+\.{3}\w+";
    compile(&format!(r"^\W*({shouted}|{spelt}|{blanked})\W*$"))
});
/// No service issues keys in these scripts, but READMEs are written in them.
static PROSE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"^\D*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}]\D*$"));
static DEFAULT: LazyLock<Regex> = LazyLock::new(|| compile(r"\$\{\w+:-([^{}]+)\}"));

fn compile(pattern: &str) -> Regex {
    let pattern = pattern.replace('«', "(?:^|[^a-zA-Z0-9])").replace('»', "(?:$|[^a-zA-Z0-9])");
    Regex::new(&pattern).expect("a literal pattern")
}

pub fn is_placeholder(text: &str) -> bool {
    PLACEHOLDER.is_match(text.trim().trim_matches(['"', '\'']))
}

/// As in `API_KEY`, `my-token` or `???`. That is a placeholder only as the value of a secret, here one called `name`,
/// and not in `--auth-mode token`.
pub fn stands_for_secret(name: &str, text: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    // People choose their passwords, so those can be anything.
    let is_issued = ["key", "token"].iter().any(|word| letters(name).contains(word));
    NAME.is_match(text.trim()) || is_issued && (letters(name) == letters(text) || PROSE.is_match(text))
}

/// Whether it stands for a path, which no setting could bring into the sandbox.
pub fn is_path_placeholder(text: &str) -> bool {
    is_placeholder(text) && !text.contains("://") && PATH.is_match(text)
}

/// Takes the value that `${NAME:-value}` falls back on.
pub fn with_defaults(text: &str) -> Cow<'_, str> {
    DEFAULT.replace_all(text, "$1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_in_any_spelling_is_no_value() {
        let spellings = "<your-key>|<<PASTE_TOKEN>>|<API key>|YOUR_API_KEY_HERE|your-token|yourApiKey|sk-your-key|\
            ${input:x}|${env:X}|${X}|$API_KEY|%API_KEY%|$env:KEY|$(cat key)|{{key}}|{key}|{env:KEY}|[API KEY]|__KEY__|\
            xxx|ghp_xxxxxxxx|AIzaXXXXXXXX|ntn_****|...|sk-...|pplx-…|changeme|REPLACE_ME|replace-with-key|\
            api-key-here|insertKeyHere|ENTER_API_KEY|op://vault/item/key|你的密钥|\
            https://your-company.atlassian.net|postgresql://username:password@localhost/db|mysql://a:[PASSWORD]@db/x";
        for text in spellings.split('|') {
            assert!(is_placeholder(text) && !is_path_placeholder(text), "{text}");
        }
        for text in ["/path/to/x", "path/to/repo", "/Users/username/Desktop", "${workspaceFolder}", "C:\\path\\to\\x"] {
            assert!(is_path_placeholder(text), "{text}");
        }
    }

    #[test]
    fn a_secret_s_value_that_only_describes_it_is_a_placeholder() {
        let spellings = "API_KEY|OPENAI-API-KEY|brave_api_key|my-api-key|(api key)|$apiKey|@@KEY@@|TOKEN_VALUE|\
            example-token|sua-chave-aqui|votre_clé|ВАШ_ТОКЕН|在这里填写|ここにAPIキー|<>|???|____|xx|null|NOT_SET|ghp_1234...abcd";
        for text in spellings.split('|') {
            assert!(stands_for_secret("BRAVE_API_KEY", text), "{text}");
        }
        for text in ["tiger", "made-up-token", "monkey", "dummy", "1234", "clé-4711", "my-token-1"] {
            assert!(!stands_for_secret("BRAVE_API_KEY", text), "{text}");
        }
        assert!(!stands_for_secret("PASSWORD", "password") && !stands_for_secret("PASSWORD", "тигр"));
    }

    #[test]
    fn real_values_are_no_placeholders() {
        let values = r#"tiger-4711|sk-live-9fXxx2|pa$$w0rd|a%2Fb%3D|{"depth": 2}|mcp[cli]|mcp<2|a>1,<2|**/*.md|there|
            https://api.example.com/v1|http://[::1]:80|password|todo|DEBUG|READ_ONLY|/home/ann/notes|replace"#;
        for text in values.split('|') {
            assert!(!is_placeholder(text), "{text}");
        }
        assert_eq!(with_defaults("${BASE:-https://example.com}/${X}"), "https://example.com/${X}");
    }
}
