//! A connector's settings, as the tenant file gives them.

use capmesh_platform::{json::pointer, netguard::is_confidential};
use lettre::message::Mailbox;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};
use url::Url;

use super::{
    CALENDAR, EMBEDDINGS, INFERENCE, MAIL,
    oauth::{self, OAuth},
};

const SECRET_KEYS: [&str; 3] = ["password", "api_key", oauth::SECRET_KEY];
/// Connector and kind.
const KINDS: [(&str, &str); 5] =
    [(CALENDAR, "caldav"), (CALENDAR, "builtin"), (MAIL, "smtp"), (INFERENCE, "openai"), (EMBEDDINGS, "openai")];

/// Nothing here derives `Debug`, so that no credential can reach a log.
pub enum Account {
    CalDav(CalDav),
    Builtin,
    Smtp(Smtp),
    OpenAi(OpenAi),
    Embeddings(Embeddings),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalDav {
    #[serde(deserialize_with = "web_url")]
    pub url: Url,
    #[serde(default, deserialize_with = "credential")]
    pub username: Option<String>,
    #[serde(default, deserialize_with = "credential")]
    pub password: Option<String>,
    pub auth: Option<Box<OAuth>>,
    pub calendar: Option<String>,
    #[serde(default, deserialize_with = "pem")]
    pub ca_certificate: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoSettings {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    #[serde(deserialize_with = "host")]
    pub host: String,
    #[serde(default, deserialize_with = "port")]
    port: Option<u16>,
    tls: Option<Tls>,
    #[serde(default, deserialize_with = "credential")]
    pub username: Option<String>,
    #[serde(default, deserialize_with = "credential")]
    pub password: Option<String>,
    #[serde(deserialize_with = "mailbox")]
    pub from: Mailbox,
    #[serde(default, deserialize_with = "pem")]
    pub ca_certificate: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tls {
    Starttls,
    Implicit,
    None,
}

impl Smtp {
    pub fn tls(&self) -> Tls {
        self.tls.unwrap_or(if self.port == Some(465) { Tls::Implicit } else { Tls::Starttls })
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(match self.tls() {
            Tls::Starttls => 587,
            Tls::Implicit => 465,
            Tls::None => 25,
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenAi {
    #[serde(deserialize_with = "web_url")]
    pub url: Url,
    pub model: String,
    #[serde(default, deserialize_with = "credential")]
    pub api_key: Option<String>,
    #[serde(default, deserialize_with = "budget")]
    token_budget: Option<u64>,
    #[serde(default)]
    pub budget_window: BudgetWindow,
    #[serde(default, deserialize_with = "tokens")]
    max_output_tokens: Option<u32>,
    #[serde(default)]
    pub output_limit_field: OutputLimitField,
    #[serde(default, deserialize_with = "pem")]
    pub ca_certificate: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Embeddings {
    #[serde(deserialize_with = "web_url")]
    pub url: Url,
    pub model: String,
    #[serde(default, deserialize_with = "credential")]
    pub api_key: Option<String>,
    #[serde(default, deserialize_with = "pem")]
    pub ca_certificate: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BudgetWindow {
    #[default]
    Day,
    Month,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputLimitField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

impl OpenAi {
    pub fn token_budget(&self) -> i64 {
        self.token_budget.map_or(1_000_000, |budget| budget.try_into().unwrap_or(i64::MAX))
    }

    pub fn max_output_tokens(&self) -> u32 {
        self.max_output_tokens.unwrap_or(2048)
    }
}

/// A JSON pointer into the tenant file, and what is wrong there.
pub type Violation = (String, String);

impl Account {
    pub fn parse(name: &str, settings: &Value) -> Result<Self, Violation> {
        let at = pointer("/connectors", name);
        let kinds: Vec<_> = KINDS.iter().filter(|(connector, _)| *connector == name).map(|(_, kind)| *kind).collect();
        let Some(first_kind) = kinds.first() else {
            return Err((at, format!("no such connector; write {CALENDAR}, {MAIL}, {INFERENCE} or {EMBEDDINGS}")));
        };
        let Value::Object(mut fields) = settings.clone() else {
            return Err((at, format!("write a mapping, such as {{kind: {first_kind}, ...}}")));
        };
        fields.retain(|_, value| !value.is_null());
        let kind = fields.remove("kind");
        let unpaired = [("username", "password"), ("password", "username")]
            .into_iter()
            .find(|(given, missing)| fields.contains_key(*given) && !fields.contains_key(*missing));
        let account = match kind.as_ref().and_then(Value::as_str).filter(|kind| kinds.contains(kind)) {
            Some("caldav") => typed(&at, fields).map(Self::CalDav),
            Some("builtin") => typed(&at, fields).map(|NoSettings {}| Self::Builtin),
            Some("smtp") => typed(&at, fields).map(Self::Smtp),
            Some("openai") if name == EMBEDDINGS => typed(&at, fields).map(Self::Embeddings),
            Some("openai") => typed(&at, fields).map(Self::OpenAi),
            _ => Err((pointer(&at, "kind"), format!("write {}", kinds.join(" or ")))),
        }?;
        if let Self::CalDav(CalDav { url, auth: Some(_), password, .. }) = &account {
            if password.is_some() {
                return Err((pointer(&at, "auth"), "takes the place of the username and password; keep one".into()));
            } else if !is_confidential(url) {
                return Err((pointer(&at, "url"), "must be https, since a token goes there".into()));
            }
        }
        // A misspelt key explains the gap better, so it is reported first.
        let Some((given, missing)) = unpaired else { return Ok(account) };
        Err((pointer(&at, given), format!("needs a {missing} beside it")))
    }

    /// Where its access tokens go, if it signs in with OAuth.
    pub fn oauth(&self) -> Option<(&Url, &OAuth)> {
        let Self::CalDav(CalDav { url, auth, .. }) = self else { return None };
        Some((url, auth.as_ref()?))
    }
}

/// The settings that may be shown.
pub fn without_secrets(settings: &Value) -> Value {
    fn clear(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|key, _| !SECRET_KEYS.contains(&key.as_str()));
            fields.values_mut().for_each(clear);
        }
    }
    let mut shown = settings.as_object().cloned().unwrap_or_default();
    shown.retain(|key, _| key != "kind");
    let mut shown = Value::Object(shown);
    clear(&mut shown);
    shown
}

fn typed<T: serde::de::DeserializeOwned>(at: &str, fields: Map<String, Value>) -> Result<T, Violation> {
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
        let field = error.path().iter().fold(at.to_owned(), |at, segment| pointer(&at, &segment.to_string()));
        (field, error.into_inner().to_string())
    })
}

fn web_url<'de, D: Deserializer<'de>>(input: D) -> Result<Url, D::Error> {
    let url = Url::parse(&String::deserialize(input)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or_else(|| Error::custom("write a URL that starts with https:// or http://"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::custom("a URL is shown in listings and logs: give credentials in their own keys"));
    }
    Ok(url)
}

fn host<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = String::deserialize(input)?;
    if text.parse::<std::net::IpAddr>().is_ok() {
        return Ok(text);
    }
    let wrong = |_| Error::custom("write a host name or an address, with no scheme or port");
    Ok(url::Host::parse(&text).map_err(wrong)?.to_string().trim_matches(['[', ']']).to_owned())
}

fn port<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u16>, D::Error> {
    whole(input, 1, "from 1 to 65535")
}

fn budget<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    whole(input, 0, "of tokens, or 0")
}

fn tokens<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    whole(input, 1, "of tokens above 0, and below four billion")
}

/// serde's own message would name a Rust type.
fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(input: D, least: u64, range: &str) -> Result<Option<T>, D::Error> {
    let read = |value: Value| {
        let number = value.as_u64().filter(|number| *number >= least).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| Error::custom(format!("write a whole number {range}")))
    };
    Option::deserialize(input)?.map(read).transpose()
}

/// serde's own message would quote the value.
fn credential<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) if text.contains(char::is_control) => Err(Error::custom("must not hold a line break")),
        Value::String(text) => Ok(Some(text)),
        _ => Err(Error::custom("must be text: put it in quotes")),
    }
}

fn mailbox<'de, D: Deserializer<'de>>(input: D) -> Result<Mailbox, D::Error> {
    String::deserialize(input)?.parse().map_err(|_| Error::custom("write an address, or Name <address>"))
}

fn pem<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(input)?;
    let found = reqwest::Certificate::from_pem_bundle(text.as_bytes()).is_ok_and(|found| !found.is_empty());
    if !found || text.contains("PRIVATE KEY") {
        return Err(Error::custom("write the certificate's own text, from -----BEGIN CERTIFICATE-----, and no key"));
    }
    Ok(Some(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_setting_is_named_by_its_pointer_and_a_password_is_never_quoted() {
        let smtp = |key: &str, value: Value| {
            let mut settings = json!({"kind": "smtp", "host": "smtp.example", "from": "a@example.com"});
            settings[key] = value;
            settings
        };
        let cases = [
            ("fax", json!({}), "/connectors/fax", "no such connector"),
            ("mail", json!("smtp"), "/connectors/mail", "write a mapping"),
            ("calendar", json!({"kind": "smtp"}), "/connectors/calendar/kind", "caldav or builtin"),
            ("calendar", json!({"kind": "caldav"}), "/connectors/calendar", "missing field `url`"),
            ("calendar", json!({"kind": "caldav", "url": "https://a:4711@h/"}), "/connectors/calendar/url", "own keys"),
            ("mail", smtp("pasword", json!("4711")), "/connectors/mail/pasword", "unknown field"),
            ("mail", smtp("password", json!(4711)), "/connectors/mail/password", "in quotes"),
            ("mail", smtp("password", json!("4711")), "/connectors/mail/password", "needs a username"),
            ("mail", smtp("host", json!("smtp.example:587")), "/connectors/mail/host", "no scheme or port"),
            ("mail", smtp("port", json!(0)), "/connectors/mail/port", "a whole number from 1 to 65535"),
            ("mail", smtp("port", json!("smtp")), "/connectors/mail/port", "a whole number from 1 to 65535"),
            ("mail", smtp("tls", json!("ssl")), "/connectors/mail/tls", "`starttls`, `implicit`, `none`"),
            ("mail", smtp("ca_certificate", json!("ca.pem")), "/connectors/mail/ca_certificate", "own text"),
        ];
        for (name, settings, field, text) in cases {
            let violation = Account::parse(name, &settings).err().unwrap();
            assert_eq!(violation.0, field);
            assert!(violation.1.contains(text) && !violation.1.contains("4711"), "{violation:?}");
        }
    }

    #[test]
    fn mail_is_encrypted_unless_the_settings_say_otherwise() {
        let parsed = |more: Value| {
            let mut settings = json!({"kind": "smtp", "host": "smtp.example", "from": "a@example.com"});
            settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            let Ok(Account::Smtp(smtp)) = Account::parse("mail", &settings) else { panic!("{settings}") };
            (smtp.tls(), smtp.port())
        };
        assert!(parsed(json!({})) == (Tls::Starttls, 587));
        assert!(parsed(json!({"port": 25})) == (Tls::Starttls, 25));
        assert!(parsed(json!({"port": 465})) == (Tls::Implicit, 465));
        assert!(parsed(json!({"tls": "none"})) == (Tls::None, 25));
    }
}
