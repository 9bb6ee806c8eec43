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

#[test]
fn a_damaged_line_is_read_as_json_reads_it_or_refused_in_one_line() {
    let mut refused = 0;
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let mut line: Vec<_> = any_line(&mut rng).0.chars().collect();
        let start = rng.usize(..line.len());
        let end = line.len().min(start + rng.choice([0, 1, 1, 500]).unwrap());
        line.splice(start..end, rng.choice("{}[]\",:\\\n\0 0é".chars().collect::<Vec<_>>()));
        let line = String::from_iter(line);
        let plainly = serde_json::from_str::<Value>(&line).ok();
        match Fields::parse(&line) {
            Ok((op, fields)) => {
                assert!(plainly.is_none_or(|request| request["op"] == op), "seed {seed}: {line}");
                assert!(CONTEXT_FIELDS.iter().all(|name| fields.raw(name).is_none()), "seed {seed}: {line}");
            }
            Err(failure) => {
                assert!(plainly.is_none_or(|request| !request["op"].is_string()), "seed {seed}: {line}");
                assert!(failure.code == "invalid" && !failure.line().contains('\n'), "seed {seed}: {failure:?}");
                refused += 1;
            }
        }
    }
    assert!((1000..4500).contains(&refused), "{refused} of {CASES} were refused");
}
