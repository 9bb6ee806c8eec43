//! `transport`: how the server is reached.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::guards::{Level, check_keys};
use super::{MAX_TIMEOUT_S, Trust, cwd, openapi, sandbox};
use crate::{
    Auth, Field, Manifest, Process, QuestionKind, Remote, Server, SettingType, Transport, nearest, template_keys,
};

const COMMON_KEYS: [&str; 8] =
    ["kind", "timeout_s", "background_timeout_s", "outcome", "multiplex", "questions", "secrets", "auth"];
const PROCESS_KEYS: [&str; 5] = ["command", "args", "env", "sandbox", "send_context"];
const REMOTE_KEYS: [&str; 3] = ["url", "headers", "send_context"];
const OPENAPI_KEYS: [&str; 6] = ["spec", "operations", "url", "headers", "env", "sandbox"];
/// With its waits, a call stays within the day for which the store keeps a hold.
const MAX_BACKGROUND_TIMEOUT_S: f64 = 72_000.0;
const HOST_VARIABLES: [&str; 2] = ["CAPMESH_HOST_SOCKET", "STANDMEET_HOST_SOCKET"];

#[derive(Clone, Copy)]
enum Kind {
    Process,
    Remote,
    OpenApi,
}

pub(super) fn read(field: &Field, manifest: &Manifest, trust: Trust) -> Transport {
    let of_some_kind = [&PROCESS_KEYS[..], &REMOTE_KEYS, &OPENAPI_KEYS].concat();
    check_keys(field, &[&COMMON_KEYS[..], &of_some_kind, &["cwd"]].concat(), Level::Transport);
    if !field.is_set() {
        field.error("is missing; write `transport: {kind: sandbox_stdio, command: ...}` or `{kind: http, url: ...}`");
    }
    let Some(kind) = field.is_mapping().then(|| kind(field)).flatten() else { return Transport::default() };
    let (own, server) = match kind {
        Kind::Process => (&PROCESS_KEYS[..], Server::Process(process(field, trust).into())),
        Kind::Remote => (&REMOTE_KEYS[..], Server::Remote(remote(field, trust))),
        Kind::OpenApi => (&OPENAPI_KEYS[..], Server::Process(openapi::read(field, trust).into())),
    };
    for stray in of_some_kind.iter().filter(|key| !own.contains(key)) {
        field.get(stray).forbid("does not apply to this `kind` of transport; remove it");
    }
    if !matches!(kind, Kind::Process) && field.get("cwd").is_set() {
        field.get("cwd").warn("has no effect on this `kind` of transport; remove it");
    }
    let seconds = |key: &str, most: f64| {
        let seconds = field.get(key).number();
        if seconds.is_some_and(|seconds| seconds <= 0.0 || seconds > most) {
            field.get(key).error(format!("must be more than 0 and at most {most}"));
        }
        seconds
    };
    Transport {
        timeout_s: seconds("timeout_s", MAX_TIMEOUT_S),
        background_timeout_s: seconds("background_timeout_s", MAX_BACKGROUND_TIMEOUT_S),
        outcome_by_is_error: field.get("outcome").choice(&[("is_error", ())]).is_some(),
        multiplex: field.get("multiplex").flag().unwrap_or_default(),
        questions: questions(&field.get("questions")),
        secrets: secrets(field, &server, manifest),
        server,
        auth: None,
    }
}

fn kind(transport: &Field) -> Option<Kind> {
    let kind = transport.get("kind");
    kind.required_text("`kind: sandbox_stdio` or `kind: http`")?;
    kind.choice(&[
        ("sandbox_stdio", Kind::Process),
        ("stdio", Kind::Process),
        ("http", Kind::Remote),
        ("openapi", Kind::OpenApi),
    ])
}

fn questions(field: &Field) -> Option<Vec<QuestionKind>> {
    let kinds = [
        ("elicitation", QuestionKind::Elicitation),
        ("url_elicitation", QuestionKind::UrlElicitation),
        ("sampling", QuestionKind::Sampling),
        ("roots", QuestionKind::Roots),
    ];
    if field.is_blank() {
        field.error("has no value; write [] for none, or remove it");
    }
    field.is_set().then(|| field.items().iter().filter_map(|item| item.choice(&kinds)).collect())
}

fn process(field: &Field, trust: Trust) -> Process {
    let command = field.get("command").required_text("the program to run, such as `command: python3`");
    if command.is_some_and(|command| command.contains(' ')) && !field.get("args").is_set() {
        field.get("command").warn("is run as one program, without a shell; put its arguments in `args`");
    }
    let args = field.get("args").items().iter().map(|arg| literal(arg).into()).collect();
    let env = pairs(&field.get("env"), variable);
    let sandbox = sandbox::read(&field.get("sandbox"), trust);
    let cwd = cwd::read(&field.get("cwd"), &sandbox);
    let send_context = field.get("send_context").flag().unwrap_or_default();
    Process { command: command.unwrap_or_default().into(), args, env, cwd, sandbox, send_context, openapi: None }
}

fn remote(field: &Field, trust: Trust) -> Remote {
    let url = field.get("url");
    let text = url.required_text("the server's address, such as `url: https://example.com/mcp`");
    // The messages leave the address out, since it may hold a token.
    match text.map(Url::parse) {
        Some(Err(error)) => url.error(format!("is not a URL ({error}); write one like https://example.com/mcp")),
        Some(Ok(parsed)) if !matches!(parsed.scheme(), "http" | "https") => {
            url.error("must start with http:// or https://");
        }
        Some(Ok(parsed)) if !parsed.username().is_empty() || parsed.password().is_some() => {
            url.error("must not hold credentials; send them with `transport.secrets`");
        }
        _ => {}
    }
    let send_context = field.get("send_context").flag().unwrap_or_default();
    if send_context && trust == Trust::Owner {
        field.get("send_context").error("is only for the operator's capabilities; remove it");
    }
    Remote { url: text.unwrap_or_default().into(), headers: pairs(&field.get("headers"), header), send_context }
}

fn secrets(transport: &Field, server: &Server, manifest: &Manifest) -> BTreeMap<String, String> {
    let settings = manifest.config.iter().chain(&manifest.code_config);
    let declared = settings.filter(|it| it.kind == SettingType::Secret).map(|it| it.key.as_str());
    let declared: Vec<_> = declared.chain(transport.get("auth").is_set().then_some(Auth::TOKEN)).collect();
    pairs(&transport.get("secrets"), |name, template| {
        let has_header = |headers: &BTreeMap<String, String>| headers.keys().any(|it| it.eq_ignore_ascii_case(name));
        let taken = match server {
            Server::Process(process) => match &process.openapi {
                Some(api) => openapi::header_or_query(name, template).map(|()| has_header(&api.headers))?,
                None => variable(name, template).map(|()| process.env.contains_key(name))?,
            },
            Server::Remote(remote) => openapi::header_or_query(name, template).map(|()| has_header(&remote.headers))?,
        };
        if taken {
            return Err("is also given a plain value; keep one".into());
        }
        let keys = template_keys(template);
        if keys.is_empty() {
            return Err("must name a `secret` setting in braces, such as \"Bearer {token}\"".into());
        }
        match keys.iter().find(|key| !declared.contains(key)).map(|key| (key, nearest(key, &declared))) {
            None => Ok(()),
            Some((key, _))
                if [Auth::CLIENT_SECRET, Auth::PRIVATE_KEY].contains(key) && declared.contains(&Auth::TOKEN) =>
            {
                Err(format!("`{key}` goes only to the issuer; the server gets `{{access_token}}`"))
            }
            Some((key, Some(near))) => Err(format!("`{key}` is not a `secret` setting; did you mean `{near}`?")),
            Some((key, None)) => Err(format!("add `- {{key: {key}, type: secret}}` to `config` or `code_config`")),
        }
    })
}

pub(super) fn pairs(field: &Field, check: impl Fn(&str, &str) -> Result<(), String>) -> BTreeMap<String, String> {
    let read = |(name, entry): (&str, Field)| {
        let value = literal(&entry);
        if let Some(problem) = check(name, value).err().filter(|_| !entry.is_mapping()) {
            entry.error(problem);
        }
        (name.to_owned(), value.to_owned())
    };
    field.entries().into_iter().map(read).collect()
}

fn literal<'a>(field: &Field<'a>) -> &'a str {
    if !field.is_set() {
        field.error("has no value; write \"\" for empty text, and put quotes around null and ~");
    }
    field.text().unwrap_or_default()
}

pub(super) fn variable(name: &str, _value: &str) -> Result<(), String> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace()) {
        Err("is not a name for an environment variable; write `NAME: value`".into())
    } else if HOST_VARIABLES.contains(&name) {
        Err("is set by the host; remove it, and name the ops in `sandbox.host_ops`".into())
    } else {
        Ok(())
    }
}

pub(super) fn header(name: &str, value: &str) -> Result<(), String> {
    HeaderName::try_from(name).map_err(|_| "is not a name for an HTTP header")?;
    HeaderValue::try_from(value).map_err(|_| "must be one line of text")?;
    Ok(())
}
