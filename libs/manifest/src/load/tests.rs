use serde_json::json;

use crate::*;

pub(super) const MINIMAL: &str = "id: a.b\ntransport: {kind: stdio, command: x}\n";

pub(super) const FULL: &str = r#"
id: shelf.keep
title: Keep things
version: 1
shape: both
acl: always
raw_tool_names: true
help: no effect
requires: [pager]
connectors: ["pager:send"]
permissions: [data:read]
visitor_tools:
  - item_list
  - {name: item_add, requires: ["pager:send"], idempotency: required, permission: data:read, rbac_permission: shelf.keep:add}
owner_tools:
  - name: shelf.purge
    tool: item_purge
    input_schema: '{"type":"object"}'
config:
  - {key: daily, type: int, default: 5, operator_only: true}
  - {key: token, type: secret}
code_config:
  - {key: max_items, type: int, default: "null", min: 0}
quota: {config_key: max_items, collection: items, subject_field: subject_id, tools: [item_add]}
quotas:
  - {config_key: daily, per: call, window: day, scope: tenant}
claim_gate: {tool: item_add, tools: [item_purge], phrases: ["i’ve saved", ""]}
transport:
  kind: sandbox_stdio
  command: python3
  args: [--port, 8080, 1.10, +4930, true]
  env: {DEBUG: 1}
  timeout_s: 0.5
  outcome: is_error
  multiplex: true
  questions: [url_elicitation, roots]
  secrets: {TOKEN: "Bearer {token}"}
  sandbox:
    host_ops: [capstore.insert]
    state: true
    isolation: subject
    egress: ["*.Example.com", "[::1]:8080", bücher.example:81]
    limits: {memory_mb: 64}
    mounts: [/opt/python]
"#;

pub(super) fn clean(text: &str) -> Manifest {
    let report = load(text.as_bytes(), Trust::Operator);
    assert_eq!(report.findings, []);
    report.manifest.unwrap()
}

pub(super) fn rendered(report: &Report) -> String {
    report.findings.iter().map(|finding| finding.render("m")).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub(super) fn assert_refused(bytes: impl AsRef<[u8]>, trust: Trust, expected: &str) {
    let report = load(bytes.as_ref(), trust);
    assert!(report.manifest.is_none(), "{expected}: loaded");
    assert!(rendered(&report).contains(expected), "{expected}: got {}", rendered(&report));
}

#[test]
fn every_key_reaches_the_model() {
    let manifest = serde_json::to_value(clean(FULL)).unwrap();
    let process = "/transport/server/process";
    for (pointer, expected) in [
        ("/acl", json!("always")),
        ("/connectors", json!(["pager:send"])),
        (
            "/visitor_tools/1/rules",
            json!({"requires": ["pager:send"], "idempotency_required": true, "approval_required": false,
                   "permission": "data:read", "rbac_permission": "shelf.keep:add"}),
        ),
        ("/owner_tools/0/input_schema", json!({"type": "object"})),
        ("/config/0/operator_only", json!(true)),
        (
            "/quotas",
            json!([
                {"name": "max_items", "config_key": "max_items", "tools": ["item_add"], "scope": "subject",
                 "meter": {"rows": {"collection": "items", "subject_field": "subject_id"}}, "zero_is_unlimited": true},
                {"name": "daily", "config_key": "daily", "tools": [], "scope": "tenant",
                 "meter": {"calls": {"window": "day"}}, "zero_is_unlimited": false},
            ]),
        ),
        ("/claim_gate", json!({"tools": ["item_add", "item_purge"], "phrases": ["i’ve saved"]})),
        ("/transport/timeout_s", json!(0.5)),
        ("/transport/outcome_by_is_error", json!(true)),
        ("/transport/questions", json!(["url_elicitation", "roots"])),
        ("/transport/secrets", json!({"TOKEN": "Bearer {token}"})),
        (&format!("{process}/args"), json!(["--port", "8080", "1.10", "+4930", "true"])),
        (&format!("{process}/env"), json!({"DEBUG": "1"})),
        (
            &format!("{process}/sandbox"),
            json!({
                "plugin_dir": "", "host_ops": ["capstore.insert"], "allow_net": false, "workspace": false,
                "state": true, "per_subject": true, "mounts": ["/opt/python"],
                "limits": {"memory_mb": 64, "processes": null, "workspace_mb": null},
                "egress": [
                    {"host": "example.com", "subdomains": true, "port": null},
                    {"host": "::1", "subdomains": false, "port": 8080},
                    {"host": "xn--bcher-kva.example", "subdomains": false, "port": 81},
                ],
            }),
        ),
    ] {
        assert_eq!(manifest.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn calls_events_hooks_and_approval_reach_the_model() {
    let manifest = clean(
        "id: a
visitor_tools: [{name: t, approval: required}]
calls: [b, b/t, b_t]
events:
  publishes: [made]
  subscribes: [{type: made, tool: own}, {source: b, type: made, tool: other}]
hooks: {on_disable: off}
transport: {kind: stdio, command: x, sandbox: {host_ops: [capability.invoke, events.publish]}}",
    );
    assert!(manifest.visitor_tools[0].rules.approval_required);
    assert_eq!(manifest.calls, ["b", "b/t", "b_t"]);
    let receivers = ["a", "b", "c"].map(|source| manifest.events.receiver(source, "made"));
    assert_eq!(receivers, [Some("own"), Some("other"), None]);
    assert_eq!(manifest.internal_tools().collect::<Vec<_>>(), ["own", "other", "off"]);
}

#[test]
fn a_bom_crlf_and_utf16_read_like_a_clean_file() {
    let utf16 =
        |unit: fn(u16) -> [u8; 2], text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
    let saved = |text: &str| -> [Vec<u8>; 4] {
        let crlf = text.replace('\n', "\r\n");
        [format!("\u{feff}{text}").into(), utf16(u16::to_le_bytes, &crlf), utf16(u16::to_be_bytes, text), crlf.into()]
    };
    for bytes in saved(FULL) {
        assert_eq!(load(&bytes, Trust::Operator).manifest, Some(clean(FULL)));
    }
    for bytes in saved(&format!("{MINIMAL}shape: bth\n")) {
        assert_refused(bytes, Trust::Operator, "m:3: error: shape: `bth` is not known here; did you mean `both`?");
    }
    assert_refused(b"id: a\ntitle: caf\xe9\n", Trust::Operator, "m:2: error: this is not UTF-8 text");
}

#[test]
fn each_spelling_of_a_default_means_the_same() {
    for (kind, spellings, expected) in [
        ("time", &[r#"'"09:00"'"#, r#""09:00""#, "09:00"][..], json!("09:00")),
        ("int", &[r#""2""#, "2"], json!(2)),
        ("int", &[r#""null""#, "null", r#""""#, ""], json!(null)),
        ("bool", &[r#""true""#, "true", "True"], json!(true)),
        ("string_list", &[r#"'["mon"]'"#, "[mon]"], json!(["mon"])),
        ("string", &["1.10", r#""1.10""#, r#"'"1.10"'"#], json!("1.10")),
        ("string", &[r#"'""'"#], json!("")),
    ] {
        for spelling in spellings {
            let manifest = clean(&format!("{MINIMAL}config:\n  - key: k\n    type: {kind}\n    default: {spelling}\n"));
            assert_eq!(manifest.config[0].default, expected, "{kind} {spelling}");
        }
    }
}

#[test]
fn an_error_names_its_line_its_key_and_what_to_write() {
    for (lines, expected) in [
        ("version: 2", "m:3: error: version:"),
        ("id: again", "m:3: error: id: this key is given twice"),
        ("raw_tool_names: yes", "m:3: error: raw_tool_names: must be true or false"),
        ("title:\u{a0}x\nacl: always", "a no-break space"),
        ("```", "remove the ``` lines"),
        ("requires: pager", "m:3: error: requires: must be a list"),
        ("title: \"a\\0b\"", "U+0000"),
        ("config:\n\t- key: k", "indent with spaces, not tabs"),
        ("config:\n- key: k\n  type: time\n  default: 99:99", "m:6: error: config[0].default: the default of `k`"),
        ("config: [{key: k, type: int, min: 1, default: 0}]", "must be at least 1"),
        ("config:\n- key: k\n- key: k", "m:5: error: config[1].key: `k` is declared twice"),
        ("config: [{key: k}]\ncode_config: [{key: k, type: int}]", "m:4: error: code_config[0].type:"),
        ("config: [{key: k, type: secret, default: x}]", "a secret has no default"),
        ("role_config: [{key: k, type: secret}]", "a role cannot hold a secret"),
        ("visitor_tools:\n- t\n- t", "m:5: error: visitor_tools[1]: `t` is listed twice"),
        ("visitor_tools: [{name: t, permission: data:read}]", "listed in the manifest's `permissions`"),
        ("visitor_tools: [{name: t, rbac_permission: c:add}]", "must have the form a.b:<verb>"),
        ("visitor_tools: [{name: t, approval: true}]", "write one of: required"),
        ("visitor_tools: [{name: t, approval: }]", "write `approval: required`"),
        ("calls: ['/t']", "calls[0]: `/t` must be"),
        ("events: {publishes: ['a b']}", "events.publishes[0]: `a b` must be"),
        ("events: {subscribes: [{source: c, type: made}]}", "events.subscribes[0].tool: is missing"),
        ("events: {subscribes: [{type: made, tool: t}]}", "is not in `events.publishes`"),
        ("events: {subscribes: [&s {source: c, type: made, tool: t}, *s]}", "has a tool already"),
        ("visitor_tools: [t]\nhooks: {on_enable: t}", "hooks.on_enable: only the host calls"),
        ("owner_tools: [{name: p, tool: t}]\nevents: {subscribes: [{source: c, type: x, tool: t}]}", "only the host"),
        ("hooks: {on_enabled: t}", "did you mean `on_enable`?"),
        ("owner_tools: [{name: t, input_schema: '{'}]", "input_schema: is not JSON"),
        ("owner_tools: [{name: t, input_schema: {required: 1}}]", "is not a valid JSON Schema"),
        ("owner_tools: [{name: p, tool: t}]\nclaim_gate: {tool: p, phrases: [x]}", "write `t`"),
        ("permissions: [root]", "must be data:read or data:write"),
        ("quota: {config_key: k, collection: c, subject_field: s}", "add `- {key: k, type: int}`"),
        ("config: [{key: k}]\nquotas: [{config_key: k, per: call}]", "`k` must have `type: int`"),
        ("config: [{key: k, type: int}]\nquotas: [{config_key: k}]", "write either `collection"),
        ("config: [{key: k, type: int}]\nquotas: [{config_key: k, collection: capconfig}]", "is reserved"),
        ("code_config: [{key: k, type: int}]\nquotas: [{config_key: k, per: call, scope: tenant}]", "in `config`"),
        ("config: [{key: k, type: int}]\nquotas: [&q {config_key: k, per: call}, *q]", "two quotas are named `k`"),
    ] {
        assert_refused(format!("{MINIMAL}{lines}\n"), Trust::Operator, expected);
    }
    for (table, expected) in [
        ("{name: Items, columns: []}", "tables[0].name: `Items` must be"),
        ("{name: t}", "list the table's columns"),
        ("{name: t, columns: [{name: tenant_id, type: string}]}", "`tenant_id` is taken"),
        ("{name: t, columns: [{name: c, type: text}]}", "columns[0].type"),
        ("{name: t, columns: [{name: c, type: int, default: many}]}", "must be a whole number"),
        ("{name: t, columns: [{name: cost, type: int}], unique: [cots]}", "has no column `cots`"),
        ("{name: t, columns: [], uniqe: []}", "did you mean `unique`?"),
    ] {
        assert_refused(format!("{MINIMAL}tables: [{table}]"), Trust::Operator, expected);
    }
    for key in ["provides", "page_only"] {
        assert_refused(format!("{MINIMAL}{key}: [x]"), Trust::Operator, &format!("{key}: is not supported"));
    }
    for id in ["..", "a/b", "é", &"a".repeat(129)] {
        assert_refused(MINIMAL.replace("a.b", id), Trust::Operator, "m:1: error: id:");
    }
    for text in ["", "# nothing\n", "words", "[a]"] {
        assert_refused(text, Trust::Operator, "a manifest is a mapping");
    }
}

#[test]
fn a_bad_transport_is_refused_and_the_id_is_still_known() {
    for (keys, expected) in [
        ("kind: openapi, spec: ../x", "must be a file inside the package"),
        ("kind: openapi, spec: x, url: 'https://a:b@example.com'", "must not hold credentials"),
        ("kind: openapi, spec: x, sandbox: {allow_net: true}", "does not apply"),
        ("kind: stdio, command: x, spec: y", "transport.spec: does not apply"),
        ("kind: stdio", "transport.command: is missing"),
        ("kind: stdio, command: x, timeout_s: 601", "at most 600"),
        ("kind: stdio, command: x, url: y", "transport.url: does not apply"),
        ("kind: stdio, command: x, env: {CAPMESH_HOST_SOCKET: y}", "is set by the host"),
        ("kind: stdio, command: x, secrets: {T: '{token}'}", "add `- {key: token, type: secret}`"),
        ("kind: stdio, command: x, secrets: {T: plain}", "must name a `secret` setting"),
        ("kind: stdio, command: x, sandbox: {egress: ['https://example.com']}", "with no scheme or path"),
        ("kind: stdio, command: x, sandbox: {egress: ['tcp://localhost:3128']}", "its HTTP proxy"),
        ("kind: stdio, command: x, sandbox: {egress: ['*']}", "with no scheme or path"),
        ("kind: stdio, command: x, sandbox: {egress: [example.com], allow_net: true}", "keep one"),
        ("kind: stdio, command: x, sandbox: {mounts: [/]}", "mounts[0]"),
        ("kind: stdio, command: x, sandbox: {mounts: [/state/x]}", "mounts[0]"),
        ("kind: stdio, command: x, sandbox: {limits: {processes: 0}}", "must be from 1"),
        ("kind: http, url: 'file:///x'", "must start with http"),
        ("kind: http, url: 'https://u:p@example.com'", "must not hold credentials"),
        ("kind: http, url: 'https://example.com', headers: {A: \"b\\r\\nC: d\"}", "must be one line"),
    ] {
        let text = format!("id: a\ntransport: {{{keys}}}");
        assert_refused(&text, Trust::Operator, expected);
        assert_eq!(load(text.as_bytes(), Trust::Operator).id.as_deref(), Some("a"));
    }
}

#[test]
fn egress_takes_hosts_only_from_a_tenant_wide_list() {
    let text = |settings: &str| {
        format!("id: a\n{settings}\ntransport: {{kind: stdio, command: x, sandbox: {{egress: ['{{h}}']}}}}")
    };
    let list = "config: [{key: h, type: string_list}]";
    let manifest = clean(&text(list));
    let setting = manifest.egress_settings().next().unwrap();
    assert!(setting.check(&json!(["a.example:81"])).is_ok() && setting.check(&json!(["*"])).is_err());
    for (settings, expected) in [
        ("config: [{key: h}]", "must be a `string_list` setting"),
        ("config: [{key: h, type: string_list, default: [a/b]}]", "item 1 must be a host"),
        (&format!("{list}\nrole_{list}"), "only in `config`"),
        (&format!("{list}\ncode_config: [{{key: t, type: secret}}]"), "where a subject's secret goes"),
    ] {
        assert_refused(text(settings), Trust::Operator, expected);
    }
}

#[test]
fn a_tenant_may_not_write_what_reaches_the_host() {
    for (keys, key) in [
        ("kind: stdio, command: x, sandbox: {allow_net: true}", "allow_net"),
        ("kind: stdio, command: x, sandbox: {mounts: [/opt]}", "mounts"),
        ("kind: stdio, command: x, sandbox: {plugin_dir: /opt}", "plugin_dir"),
        ("kind: stdio, command: x, sandbox: {plugin_dir: a/../..}", "plugin_dir"),
        ("kind: http, url: 'https://example.com', send_context: true", "send_context"),
    ] {
        let text = format!("id: a\ntransport: {{{keys}}}");
        clean(&text);
        assert_refused(&text, Trust::Owner, &format!(".{key}: "));
    }
}

#[test]
fn unknown_keys_and_incomplete_gates_load_with_a_warning() {
    let text = format!("{MINIMAL}titel: 1\nquota: {{config_key: k}}\nclaim_gate: {{tool: t}}\nacl: alway\n");
    let report = load(text.as_bytes(), Trust::Operator);
    assert_eq!(report.manifest, Some(clean(MINIMAL)));
    assert_eq!(
        rendered(&report),
        "m:3: warning: titel: unknown key; did you mean `title`?\n\
         m:4: warning: quota: is incomplete, so it limits nothing; add collection and subject_field\n\
         m:5: warning: claim_gate: is incomplete, so it checks nothing; add phrases\n\
         m:6: warning: acl: `alway` is read as role_granted; did you mean `always`?"
    );
}

#[test]
fn many_warnings_never_hide_an_error() {
    let strangers: String = (0..500).map(|n| format!("k{n}: 1\n")).collect();
    assert_refused(format!("{MINIMAL}{strangers}shape: x"), Trust::Operator, "m:503: error: shape");
}

#[test]
fn merge_keys_fill_in_what_a_mapping_lacks() {
    let manifest =
        clean(&format!("{MINIMAL}config:\n- &base {{key: a, type: int, min: 1}}\n- {{<<: *base, key: b}}\n"));
    assert_eq!(manifest.config[1], Setting { key: "b".into(), ..manifest.config[0].clone() });
}

#[test]
fn aliases_depth_and_size_are_bounded() {
    let wide = format!("a: &a [{}]\nb: [{}]", "x,".repeat(2000), "*a,".repeat(2000));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
    for bomb in [wide, long] {
        assert_refused(bomb, Trust::Operator, "once its aliases are expanded");
    }
    let nested: String = (1..12).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9))).collect();
    assert_refused(format!("k0: &k0 x\n{nested}"), Trust::Operator, "once its aliases are expanded");
    assert_refused("a: &a [*a]", Trust::Operator, "limit of 64");
    assert_refused(format!("a: {}{}", "[".repeat(99), "]".repeat(99)), Trust::Operator, "limit of 64");
    assert_refused("#".repeat(MAX_MANIFEST_BYTES + 1), Trust::Operator, "over the limit of 1048576 bytes");
}

#[test]
fn a_pointer_finds_its_line_or_its_nearest_parent() {
    let document = Document::parse(b"a:\n  b/c:\n    - 1\n    - 2\n  7: x\n", 1024).unwrap();
    let lines = ["/a/b~1c/1", "/a/7", "/a/7/0", "/a/b~1c/9", "/a/gone/deeper"].map(|at| document.at(at).line());
    assert_eq!(lines, [4, 5, 5, 2, 1]);
}

#[test]
fn auth_gives_the_token_a_place_and_a_subject_its_own_child() {
    let remote = clean("{id: a, transport: {kind: http, url: 'https://a.example/mcp', auth: {kind: oauth}}}");
    assert_eq!(json!(remote.transport.secrets), json!({"Authorization": "Bearer {access_token}"}));
    assert_eq!(remote.setting(Scope::Tenant, Auth::CLIENT_SECRET).unwrap().kind, SettingType::Secret);
    for (holder, per_subject) in [("subject", true), ("tenant", false)] {
        let auth = format!("{{kind: oauth, issuer: 'https://i.example', holder: {holder}}}");
        let local = clean(&format!(
            "{{id: a, transport: {{kind: stdio, command: x, env: {{T: '{{access_token}}'}}, auth: {auth}}}}}"
        ));
        let process = local.process().unwrap();
        assert_eq!(
            (process.sandbox.per_subject, process.env.len(), local.transport.secrets.len()),
            (per_subject, 0, 1)
        );
    }
}

#[test]
fn a_mistake_in_auth_is_an_error_that_says_what_to_write() {
    let (remote, local) =
        ("kind: http, url: 'https://a.example'", "kind: stdio, command: x, env: {T: '{access_token}'}");
    for (server, rest, phrase) in [
        (remote, "auth: oauth", "mapping"),
        (remote, "auth: {}", "`kind: oauth`"),
        (remote, "auht: {kind: oauth}", "did you mean `auth`?"),
        (remote, "auth: {kind: oauth, holdr: tenant}", "did you mean `holder`?"),
        (remote, "auth: {kind: oauth, scopes: [read write]}", "one scope"),
        (remote, "auth: {kind: oauth, params: {state: x}}", "set by the host"),
        (remote, "auth: {kind: oauth, token_url: 'https://i.example/t'}", "authorization_url"),
        (remote, "auth: {kind: oauth, issuer: 'ftp://i.example'}", "https URL"),
        (remote, "auth: {kind: oauth, grant: client_credentials, holder: subject}", "belong to the tenant"),
        (remote, "auth: {kind: oauth}, headers: {authorization: x}", "has another value"),
        (remote, "auth: {kind: oauth}, secrets: {X: '{oauth_client_secret}'}", "only to the issuer"),
        (local, "auth: {kind: oauth}", "or only `issuer`"),
        (local, "auth: {kind: oauth, issuer: 'https://i.example'}, sandbox: {isolation: tenant}", "holder: tenant"),
        (
            local,
            "auth: {kind: oauth, issuer: 'https://i.example'}, sandbox: {egress: ['{hosts}']}",
            "a subject's secret goes",
        ),
        ("kind: stdio, command: x", "auth: {kind: oauth, issuer: 'https://i.example'}", "never get the token"),
    ] {
        let report = load(format!("{{id: a, transport: {{{server}, {rest}}}}}").as_bytes(), Trust::Operator);
        assert!(report.manifest.is_none() && rendered(&report).contains(phrase), "{rest}: {}", rendered(&report));
    }
}

#[test]
fn a_directory_is_one_statement_on_declared_tables() {
    let tables = "tables: [{name: users, columns: [{name: id, type: string}]}]";
    let transport = "transport: {kind: stdio, command: x, sandbox: {host_ops: [data.query]}}";
    let with = |directory: &str| format!("id: a\n{transport}\n{tables}\ndirectory: {directory}");
    assert_eq!(clean(&with("{sql: SELECT 1}")).directory_sql.as_deref(), Some("SELECT 1"));
    assert_eq!(clean(MINIMAL).directory_sql, None);
    for (text, expected) in [
        (with("{}"), "error: directory.sql"),
        (with("{sql: ''}"), "error: directory.sql"),
        (with("{sql: SELECT 1, query: x}"), "error: directory.query: unknown key"),
        (with("SELECT 1"), "error: directory"),
        (format!("{MINIMAL}directory: {{sql: SELECT 1}}"), "declare them in `tables`"),
    ] {
        assert_refused(text, Trust::Operator, expected);
    }
}
