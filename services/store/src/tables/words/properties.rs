//! The filter, which has no parser, against a lexer that follows PostgreSQL's rules.

use capmesh_fuzz::Target;
use capmesh_platform::error::{Reason, reason_of};

use super::*;

const CLOSED: [&str; 5] = ["set_config", "lo_import", "query_to_xml", "regclass", "information_schema"];

/// The names and keywords that PostgreSQL finds in a statement, folded as it folds them.
fn names(sql: &str) -> Vec<String> {
    let starts_name = |each: char| each.is_ascii_alphabetic() || each == '_' || !each.is_ascii();
    let span = |text: &str, within: &dyn Fn(char) -> bool| text.find(|each| !within(each)).unwrap_or(text.len());
    let (mut names, mut rest) = (Vec::new(), sql);
    while let Some(first) = rest.chars().next() {
        let word = span(rest, &|each| starts_name(each) || each.is_ascii_digit() || each == '$');
        let length = match first {
            '-' if rest.starts_with("--") => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            '/' if rest.starts_with("/*") => comment(rest),
            '\'' => quoted(rest, false),
            'e' | 'E' if rest[1..].starts_with('\'') => 1 + quoted(&rest[1..], true),
            '"' => {
                let length = quoted(rest, false);
                names.extend(rest[1..length].strip_suffix('"').map(|name| name.replace("\"\"", "\"")));
                length
            }
            // A word that touches a number is an error, or on older servers an alias.
            '0'..='9' => span(rest, &|each| each.is_ascii_alphanumeric() || each == '_'),
            '$' => {
                let tag = 1 + span(&rest[1..], &|each| starts_name(each) || each.is_ascii_digit());
                match rest[tag..].starts_with('$') && !rest[1..].starts_with(|each: char| each.is_ascii_digit()) {
                    true => rest[tag + 1..].find(&rest[..=tag]).map_or(rest.len(), |end| end + 2 * (tag + 1)),
                    false => 1,
                }
            }
            _ if starts_name(first) => {
                names.push(rest[..word].to_ascii_lowercase());
                word
            }
            _ => 1,
        };
        rest = &rest[length..];
    }
    names
}

/// The length of the quoted text at the start, or of all that is left.
fn quoted(text: &str, backslashes: bool) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() {
        match bytes[at] {
            b'\\' if backslashes => at += 2,
            byte if byte == bytes[0] && bytes.get(at + 1) == Some(&byte) => at += 2,
            byte if byte == bytes[0] => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}

/// Block comments nest.
fn comment(text: &str) -> usize {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        match pair {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" if depth == 1 => return at + 2,
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    text.len()
}

fn check(input: &[u8]) -> bool {
    let sql = String::from_utf8_lossy(input);
    let vocabulary = Vocabulary(CLOSED.map(Into::into).into());
    let verdict = vocabulary.check(&sql);
    assert_eq!(verdict.as_ref().ok(), vocabulary.check(&sql.to_ascii_uppercase()).as_ref().ok(), "case matters");
    let writes = match verdict {
        Ok(writes) => writes,
        Err(refusal) => {
            assert!(reason_of(&refusal) == Some(Reason::InvalidInput) && refusal.message().len() < 200, "{refusal}");
            return false;
        }
    };
    let names = names(&sql);
    for name in &names {
        assert!(!CLOSED.contains(&name.as_str()), "`{name}` got through");
        assert!(!["pg_", "_pg_", "_host_"].iter().any(|prefix| name.starts_with(prefix)), "`{name}` got through");
        assert!(writes || !WRITES.contains(&name.as_str()), "`{name}` counts as a read");
    }
    // A first word with more letters than the filter saw, such as `selecté`, starts no statement at all.
    assert!(STATEMENTS.iter().any(|statement| names[0].contains(statement)), "it starts with `{}`", names[0]);
    assert!(!sql.contains('\0') && !sql.to_ascii_lowercase().contains("u&\""), "a name can be spelled with escapes");
    true
}

#[test]
fn fuzz_sql_words() {
    let seeds: &[&[u8]] = &[
        b"SELECT name, \"Stock\" FROM items WHERE name = $1 AND stock > 1.5e3 -- few\nORDER BY 1",
        b"WITH gone AS (DELETE FROM items RETURNING *) SELECT count(*) /* a /* b */ c */ FROM gone",
        b"(VALUES ('it''s', E'a\\'b', $x$ text $x$, $$t$$, 'a'::text))",
        b"INSERT INTO items (name) SELECT lower(name) FROM items ON CONFLICT (tenant_id, name) DO UPDATE SET stock = 2",
        b"\xc2\xa0(VALUES (1))",
        b"select\"pg_sleep\"(1), U&\"pg\\005fsleep\"(1), 'items'::regclass",
    ];
    let syntax =
        ["'", "\"", "$$", "$1", "--", "/*", "*/", "\n", "\\", "U&", "(", ".", ";", "1", "é", "\u{a0}", "\0", " "];
    let words = [&CLOSED[..], &WRITES, &syntax, &["pg_sleep", "PG_Class", "_host_enter", "_pg_expandarray", "call"]];
    Target { seeds, words: &words.concat(), cases: 20_000 }.run(check);
}
