//! What holds for any manifest. Each case follows from its seed, which a failure names.

use std::{panic::catch_unwind, path::Path};

use fastrand::Rng;
use serde_json::{Value, json};

use super::tests::FULL;
use crate::*;

const REMOTE: &str = r#"{id: far, title: Far, config: [{key: token, type: secret}], transport: {kind: http,
    url: "https://example.com/mcp", headers: {x-a: b}, secrets: {authorization: "Bearer {token}"}, send_context: true}}"#;
const TEXTS: [&str; 20] = [
    "",
    ".",
    "..",
    "a/../../b",
    "/etc",
    "é😀",
    "a\nb\u{1b}[2J",
    "\0",
    "{token}",
    "{",
    "*.",
    "[::1",
    "h:99999",
    "capconfig",
    "max_items",
    "item_add",
    "null",
    "1e999",
    "call",
    "secret",
];
const SYNTAX: [&str; 15] =
    ["&a ", "*a", "<<: ", "!!binary ", "? ", "- ", ": ", "\n", "\t", "\r", "---\n", "[", "}", "\"", "|\n"];

fn for_each_seed(cases: u64, check: fn(&mut Rng)) {
    for seed in 0..cases {
        assert!(catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok(), "failed with seed {seed}");
    }
}

fn any_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.choice([json!(0), json!(-1), json!(0.5), json!(1e300), json!(i64::MIN), json!(u64::MAX)]).unwrap(),
        3 => "x".repeat(rng.usize(..300)).into(),
        4 | 5 => rng.choice(TEXTS).unwrap().into(),
        6 => (0..rng.u8(..4)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (rng.choice(TEXTS).unwrap(), any_value(rng, depth - 1))).collect(),
    }
}

/// Replaces, removes or repeats one node, somewhere below this one.
fn mutate(rng: &mut Rng, node: &mut Value) {
    match (node, rng.u8(..12)) {
        (Value::Object(map), choice @ 1..) if !map.is_empty() => {
            let key = rng.choice(map.keys()).unwrap().clone();
            if choice <= 2 { drop(map.shift_remove(&key)) } else { mutate(rng, &mut map[&key]) }
        }
        (Value::Array(items), choice @ 1..) if !items.is_empty() => {
            let index = rng.usize(..items.len());
            if choice <= 2 { items.push(items[index].clone()) } else { mutate(rng, &mut items[index]) }
        }
        (node, _) => *node = any_value(rng, 2),
    }
}

/// A good manifest with a few changes. About a third of them still load.
fn nearly_good(rng: &mut Rng) -> Value {
    let source = if rng.u8(..4) == 0 { REMOTE } else { FULL };
    let mut manifest = Document::parse(source.as_bytes(), MAX_MANIFEST_BYTES).unwrap().root().json();
    if let Some(sandbox) = manifest["transport"].get_mut("sandbox").filter(|_| rng.bool()) {
        *sandbox = json!({"allow_net": rng.bool(), "plugin_dir": rng.choice(TEXTS)});
    }
    for _ in 0..rng.u8(1..3) {
        mutate(rng, &mut manifest);
    }
    manifest
}

/// What every report promises, and what the services take for granted in a manifest that has loaded.
fn check(bytes: &[u8], trust: Trust) -> Report {
    let report = load(bytes, trust);
    assert_eq!(report.manifest.is_none(), report.errors().next().is_some(), "{report:?}");
    for finding in &report.findings {
        assert!(finding.line >= 1 && !finding.message.is_empty(), "{finding:?}");
        assert!(!finding.render("m").contains(char::is_control), "{finding:?}");
    }
    let Some(manifest) = &report.manifest else { return report };
    assert!(is_id(&manifest.id) && report.id.as_ref() == Some(&manifest.id));
    assert_eq!(&serde_json::from_str::<Manifest>(&serde_json::to_string(manifest).unwrap()).unwrap(), manifest);
    assert!(manifest.transport.timeout_s.is_none_or(|seconds| seconds > 0.0 && seconds <= MAX_TIMEOUT_S));
    for (index, quota) in manifest.quotas.iter().enumerate() {
        let scopes = [Scope::Tenant, Scope::Role, Scope::Subject];
        let limit = scopes.into_iter().find_map(|scope| manifest.setting(scope, &quota.config_key));
        assert_eq!(limit.map(|setting| setting.kind), Some(SettingType::Int), "{quota:?}");
        assert!(manifest.quotas[..index].iter().all(|earlier| earlier.name != quota.name), "{quota:?}");
    }
    match (&manifest.transport.server, trust) {
        (_, Trust::Operator) => {}
        (Server::Remote(remote), _) => assert!(!remote.send_context),
        (Server::Process(process), _) => {
            let Sandbox { allow_net, mounts, plugin_dir, .. } = &process.sandbox;
            assert!(!allow_net && mounts.is_empty() && Path::new(plugin_dir).is_relative(), "{process:?}");
            assert!(plugin_dir.split('/').all(|part| part != ".."), "{plugin_dir}");
        }
    }
    report
}

#[test]
fn a_manifest_loads_sound_or_is_refused_with_a_place_and_a_reason() {
    for_each_seed(1500, |rng| {
        let text = format!("{:#}", nearly_good(rng));
        let [operator, owner] = [Trust::Operator, Trust::Owner].map(|trust| check(text.as_bytes(), trust));
        assert!(owner.manifest.is_none() || operator.manifest.is_some(), "a tenant may do more than the operator");
        assert!(operator.findings.iter().all(|finding| finding.line <= text.lines().count()));
    });
}

#[test]
fn the_cases_fall_on_both_sides() {
    let loads = |seed: &u64| {
        load(nearly_good(&mut Rng::with_seed(*seed)).to_string().as_bytes(), Trust::Operator).manifest.is_some()
    };
    let loaded = (0..200).filter(loads).count();
    assert!((40..160).contains(&loaded), "{loaded} of 200 load");
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    for_each_seed(300, |rng| {
        let text = format!("{:#}\n", nearly_good(rng));
        let clean = load(text.as_bytes(), Trust::Operator);
        let text = format!("\u{feff}{}", text.replace('\n', rng.choice(["\n", "\r\n"]).unwrap()));
        let bytes = match rng.u8(..3) {
            0 => text.into_bytes(),
            1 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        let saved = load(&bytes, Trust::Operator);
        assert_eq!((saved.manifest, saved.findings), (clean.manifest, clean.findings));
    });
}

/// A manifest that loads has the guards that a plain YAML reader finds in it.
fn check_guards(bytes: &[u8], manifest: &Manifest) {
    let Ok(mut plain) = serde_yaml::from_slice::<serde_yaml::Value>(bytes) else { return };
    let Ok(()) = plain.apply_merge() else { return };
    let written = plain["visitor_tools"].as_sequence().map_or(&[][..], Vec::as_slice);
    assert_eq!(written.len(), manifest.visitor_tools.len());
    for (written, VisitorTool { rules, .. }) in written.iter().zip(&manifest.visitor_tools) {
        assert!(rules.approval_required || written["approval"].is_null(), "{written:?}");
        assert!(rules.idempotency_required || written["idempotency"] != "required", "{written:?}");
        assert!(rules.permission.is_some() || written["permission"].is_null(), "{written:?}");
    }
    let listed = plain["quotas"].as_sequence().map_or(0, Vec::len);
    assert_eq!(manifest.quotas.iter().filter(|quota| !quota.zero_is_unlimited).count(), listed);
    let per_subject = manifest.process().is_some_and(|process| process.sandbox.per_subject);
    assert!(per_subject || plain["transport"]["sandbox"]["isolation"] != "subject");
    for misplaced in [&plain["approval"], &plain["sandbox"], &plain["transport"]["isolation"]] {
        assert!(misplaced.is_null(), "{misplaced:?}");
    }
}

fn check_any_text(bytes: &[u8]) -> bool {
    let Some(manifest) = check(bytes, Trust::Operator).manifest else { return false };
    assert!(check(bytes, Trust::Owner).manifest.is_none_or(|own| own == manifest), "trust changes the meaning");
    check_guards(bytes, &manifest);
    true
}

#[test]
fn fuzz_manifest() {
    let anchors = "id: a\nx-rule: &r {approval: required}\nvisitor_tools:\n- <<: *r\n  name: t\ncalls: [b/t]\n\
        events: {publishes: [e], subscribes: [{type: e, tool: u}]}\nhooks: {on_enable: h}\n\
        tables: [{name: t, columns: [{name: c, type: int, default: 1}], unique: [c]}]\n\
        transport: {kind: openapi, spec: a.json, url: 'https://example.com', operations: [o]}\n";
    let seeds = [FULL, REMOTE, anchors].map(str::as_bytes);
    let keys = ["approval", "aproval", "required", "isolation", "sandbox", "allow_net", "plugin_dir", "true", "  "];
    let words = [&TEXTS[1..], &SYNTAX, &keys].concat();
    capmesh_fuzz::Target { seeds: &seeds, words: &words, cases: 1500 }.run(check_any_text);
}
