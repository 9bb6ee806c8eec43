//! `transport.auth`, and what it adds to the rest of the manifest.

use std::collections::BTreeMap;

use url::Url;

use super::{list_of, transport::pairs};
use crate::{
    Auth, ClientAuth, Field, Manifest, OAuthGrant, Server, Setting, SettingType, Severity, Transport, template_keys,
};

const KEYS: [&str; 11] = [
    "kind",
    "grant",
    "holder",
    "issuer",
    "authorization_url",
    "token_url",
    "revocation_url",
    "scopes",
    "resource",
    "params",
    "client_auth",
];
/// The flow's safety rests on the values that the host gives these.
const HOST_PARAMS: [&str; 12] = [
    "response_type",
    "response_mode",
    "grant_type",
    "client_id",
    "client_secret",
    "client_assertion",
    "redirect_uri",
    "state",
    "scope",
    "resource",
    "code_challenge",
    "code_challenge_method",
];
const CLIENT_SETTINGS: [(&str, SettingType, &str, &str); 3] = [
    (
        Auth::CLIENT_ID,
        SettingType::String,
        "OAuth client id",
        "Needed where the issuer lets no client register itself.",
    ),
    (Auth::CLIENT_SECRET, SettingType::Secret, "OAuth client secret", "Set it where the client id is set."),
    (Auth::PRIVATE_KEY, SettingType::Secret, "OAuth client's private key", "In PEM, in place of a client secret."),
];

/// Only a remote MCP server can tell where its issuer is. `own_keys` are those that the caller reads.
pub fn read_auth(field: &Field, discoverable: bool, own_keys: &[&str]) -> Auth {
    // A misspelt `holder` or `scopes` would change whose account is used, or for what.
    field.known_keys(&[&KEYS[..], own_keys].concat(), Severity::Error);
    if field.is_mapping() && field.get("kind").required_text("`kind: oauth`").is_some() {
        field.get("kind").choice(&[("oauth", ())]);
    }
    let grants =
        [("authorization_code", OAuthGrant::AuthorizationCode), ("client_credentials", OAuthGrant::ClientCredentials)];
    let grant = field.get("grant").choice(&grants).unwrap_or_default();
    let is_machine = grant == OAuthGrant::ClientCredentials;
    let tenant_held = field.get("holder").choice(&[("subject", false), ("tenant", true)]).unwrap_or(is_machine);
    if is_machine {
        field.get("authorization_url").forbid("does not apply to client credentials; remove it");
        if !tenant_held {
            field.get("holder").error("client credentials belong to the tenant; remove this");
        }
    }
    let is_scope = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    let own_param = |name: &str, _: &str| match HOST_PARAMS.contains(&name) {
        true => Err("is set by the host; remove it".to_owned()),
        false => Ok(()),
    };
    let auth = Auth {
        grant,
        tenant_held,
        issuer: address(&field.get("issuer")),
        authorization_url: address(&field.get("authorization_url")),
        token_url: address(&field.get("token_url")),
        revocation_url: address(&field.get("revocation_url")),
        scopes: list_of(&field.get("scopes"), "one scope, without spaces or quotes", is_scope),
        resource: field.get("resource").text().unwrap_or_default().into(),
        params: pairs(&field.get("params"), own_param),
        client_auth: field.get("client_auth").choice(&[
            ("client_secret_basic", ClientAuth::ClientSecretBasic),
            ("client_secret_post", ClientAuth::ClientSecretPost),
            ("private_key_jwt", ClientAuth::PrivateKeyJwt),
            ("none", ClientAuth::None),
        ]),
    };
    let needed = if is_machine { &["token_url"][..] } else { &["authorization_url", "token_url"] };
    let names_some = needed.iter().any(|key| field.get(key).is_set());
    if field.is_mapping() && (names_some || !discoverable && !field.get("issuer").is_set()) {
        for key in needed.iter().filter(|key| !field.get(key).is_set()) {
            field.get(key).error(format!("is missing; write {}, or only `issuer`", needed.join(" and ")));
        }
    }
    auth
}

fn address(field: &Field) -> String {
    let Some(text) = field.text() else { return String::new() };
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    if url.is_none_or(|url| !url.username().is_empty() || url.password().is_some() || url.fragment().is_some()) {
        field.error("must be an https URL without credentials or a fragment");
    }
    text.into()
}

/// Gives the token its place, a subject its own child, and the tenant the settings for a client.
pub(super) fn complete(transport: &Field, manifest: &mut Manifest) {
    let field = transport.get("auth");
    warn_of_unfilled_tokens(transport);
    if !field.is_set() {
        return;
    }
    for key in ["client_id", "client_secret"] {
        field
            .get(key)
            .forbid(format!("belongs to a tenant, not to the manifest; give it in the setting `oauth_{key}`"));
    }
    let auth = read_auth(&field, manifest.process().is_none(), &["client_id", "client_secret"]);
    if let Err(problem) = place_token(&mut manifest.transport) {
        field.error(problem);
    }
    if let (Server::Process(process), false) = (&mut manifest.transport.server, auth.tenant_held) {
        if transport.get("sandbox").get("isolation").is_set() && !process.sandbox.per_subject {
            let shared = "cannot be `tenant` while each subject has its own account; write `holder: tenant` in `auth`";
            transport.get("sandbox").get("isolation").error(shared);
        }
        process.sandbox.per_subject = true;
    }
    let mut declared = manifest.config.iter().chain(&manifest.role_config).chain(&manifest.code_config);
    let is_ours = |key: &str| key == Auth::TOKEN || CLIENT_SETTINGS.iter().any(|(ours, ..)| *ours == key);
    if let Some(taken) = declared.find(|setting| is_ours(&setting.key)) {
        field.error(format!("`auth` brings its own `{}`; remove the setting of that name", taken.key));
    }
    manifest.config.extend(CLIENT_SETTINGS.map(|(key, kind, label, description)| Setting {
        key: key.into(),
        label: label.into(),
        kind,
        description: description.into(),
        ..Setting::default()
    }));
    manifest.transport.auth = Some(auth.into());
}

fn warn_of_unfilled_tokens(transport: &Field) {
    let names_token = |key: &&str| transport.get(key).json().to_string().contains(&format!("{{{}}}", Auth::TOKEN));
    let unfilled = if transport.get("auth").is_set() { &["args"][..] } else { &["args", "env", "headers"] };
    for key in unfilled.iter().copied().filter(names_token) {
        transport
            .get(key)
            .warn("`{access_token}` stays as it is here; it is filled in only in `env` or `headers`, with `auth`");
    }
}

/// A header or variable that names the token is a secret, wherever it is written.
fn place_token(Transport { server, secrets, .. }: &mut Transport) -> Result<(), &'static str> {
    let has_token = |template: &str| template_keys(template).contains(&Auth::TOKEN);
    let (plain, takes_headers): (&mut BTreeMap<_, String>, _) = match server {
        Server::Remote(remote) => (&mut remote.headers, true),
        Server::Process(process) => match &mut process.openapi {
            Some(api) => (&mut api.headers, true),
            None => (&mut process.env, false),
        },
    };
    let moved: Vec<_> = plain.extract_if(.., |_, template| has_token(template)).collect();
    if moved.iter().any(|(_, template)| template_keys(template).iter().any(|key| *key != Auth::TOKEN)) {
        return Err("a value that names a setting beside `{access_token}` belongs in `transport.secrets`");
    }
    secrets.extend(moved);
    if !secrets.values().any(|template| has_token(template)) {
        if !takes_headers {
            return Err(
                "no variable holds `{access_token}`, so the server would never get the token; write `env: {ACCESS_TOKEN: \"{access_token}\"}`",
            );
        }
        if plain.keys().chain(secrets.keys()).any(|name| name.eq_ignore_ascii_case("authorization")) {
            return Err("the Authorization header has another value; remove it, or give `{access_token}` a header");
        }
        secrets.insert("Authorization".into(), format!("Bearer {{{}}}", Auth::TOKEN));
    }
    if let Server::Process(process) = server
        && let Some(api) = &mut process.openapi
    {
        api.credentials = secrets.keys().cloned().collect();
    }
    Ok(())
}
