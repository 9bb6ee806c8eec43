//! What holds for any line from a child. Each case follows from its seed, which a failure names.

use fastrand::Rng;
use serde_json::Value;

use super::*;

const CASES: u64 = 5000;
const OWN_FIELDS: [&str; 7] = ["doc", "filter", "mode", "Owner_id", "owner_id ", "é\"\\", ""];
const VALUES: [&str; 9] = [
    "null",
    "-0",
    "1.10",
    "123456789012345678901234567890",
    "1E+300",
    r#""a\nb\u0000😀""#,
    r#""\",\"owner_id\":\"x""#,
    r#"{ "owner_id" : "inner", "op":[ ] }"#,
    "[[[true]],\t{}]",
];

/// One of the many ways to write `text` as a JSON string.
fn spelled(rng: &mut Rng, text: &str) -> String {
    let mut spell = |each: char| match each {
        _ if rng.u8(..6) == 0 => format!("\\u{:04x}", each as u32),
        '"' | '\\' => format!("\\{each}"),
        _ => each.to_string(),
    };
    format!("\"{}\"", text.chars().map(&mut spell).collect::<String>())
}

/// A request, with the fields that must come out of it. Of a repeated name the last counts.
fn any_line(rng: &mut Rng) -> (String, BTreeMap<&'static str, &'static str>) {
    let (mut members, mut own) = (Vec::new(), BTreeMap::new());
    for _ in 0..rng.u8(..8) {
        let name = if rng.bool() { rng.choice(OWN_FIELDS) } else { rng.choice(CONTEXT_FIELDS) }.unwrap();
        let value = rng.choice(VALUES).unwrap();
        members.push(format!("{}{}:{value}", spelled(rng, name), rng.choice(["", " ", "\t"]).unwrap()));
        if OWN_FIELDS.contains(&name) {
            own.insert(name, value);
        }
    }
    let op = format!("{}: {}", spelled(rng, "op"), spelled(rng, "a.b"));
    members.insert(rng.usize(..=members.len()), op);
    (format!("{{{}}}{}", members.join(" ,"), rng.choice(["", "\n", "\r\n"]).unwrap()), own)
}

#[test]
fn no_spelling_gets_a_context_field_through_and_every_other_value_stays_as_written() {
    for seed in 0..CASES {
        let (line, own) = any_line(&mut Rng::with_seed(seed));
        let (op, fields) = Fields::parse(&line).unwrap_or_else(|failure| panic!("seed {seed}: {failure:?}"));
        let passed_on = fields.to_json().unwrap();
        let passed_on: BTreeMap<String, &RawValue> = serde_json::from_str(&passed_on).unwrap();
        let passed_on: BTreeMap<_, _> = passed_on.iter().map(|(name, value)| (&**name, value.get())).collect();
        assert_eq!((&*op, passed_on), ("a.b", own), "seed {seed}: {line}");
    }
}

/// The reference is serde_json's own tree, wherever that can hold the line.
fn check(input: &[u8]) -> bool {
    let line = String::from_utf8_lossy(input);
    let plainly = serde_json::from_str::<Value>(&line).ok();
    let (op, fields) = match Fields::parse(&line) {
        Ok(parsed) => parsed,
        Err(failure) => {
            assert!(plainly.is_none_or(|request| !request["op"].is_string()), "a good request is refused");
            assert!(failure.code == "invalid" && !failure.line().contains('\n'), "{failure:?}");
            return false;
        }
    };
    let passed_on = fields.to_json().unwrap();
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(&passed_on).unwrap();
    for (name, value) in members {
        assert!(name != "op" && !CONTEXT_FIELDS.contains(&name.as_str()), "`{name}` got through");
        assert!(line.contains(value.get()), "`{name}` was rewritten");
    }
    if let Some(mut request) = plainly {
        assert_eq!(request["op"], op);
        request.as_object_mut().unwrap().retain(|name, _| name != "op" && !CONTEXT_FIELDS.contains(&name.as_str()));
        assert_eq!(serde_json::from_str::<Value>(&passed_on).unwrap(), request);
    }
    true
}

#[test]
fn fuzz_host_op() {
    let lines: Vec<_> = (0..16).map(|seed| any_line(&mut Rng::with_seed(seed)).0).collect();
    let seeds: Vec<_> = lines.iter().map(String::as_bytes).collect();
    let words = [&CONTEXT_FIELDS[..], &VALUES, &["op", "\\u005f", "\\ud800", "1e999", "\"", ",", "{", "}", "\n"]];
    capmesh_fuzz::Target { seeds: &seeds, words: &words.concat(), cases: CASES }.run(check);
}
