//! Keeps a statement to its rows by the words in it.
//!
//! PostgreSQL lets any role sleep, change settings, take advisory locks, store large objects, read the catalogue and
//! end its own other connections, and only a superuser could revoke that. But each needs a name, and a name stands
//! verbatim in the text in every spelling but `U&"…"`. Older servers let a word follow a number without a space, but
//! the grammar has no place where a function, type or table follows a number. So no parser is needed,
//! and none can disagree with the server's.
//! The price is that such a word cannot stand in a comment or a literal either.

use std::collections::HashSet;

use capmesh_platform::{error::invalid, pool::Pool};
use tonic::Status;

const STATEMENTS: [&str; 6] = ["select", "insert", "update", "delete", "with", "values"];
const WRITES: [&str; 3] = ["insert", "update", "delete"];

/// Functions that are not marked immutable, but depend only on the clock, chance, time zone or locale; and common
/// words that happen to name a harmless one.
const HARMLESS: &str = "age array_to_json array_to_string clock_timestamp concat concat_ws convert convert_from \
    convert_to current_user date date_add date_part date_subtract date_trunc extract format gen_random_uuid generate_series \
    json_agg json_build_array json_build_object json_object_agg json_populate_record json_populate_recordset \
    json_to_record json_to_recordset json_to_tsvector jsonb_agg jsonb_build_array jsonb_build_object jsonb_object_agg \
    jsonb_populate_record jsonb_populate_recordset jsonb_to_record jsonb_to_recordset jsonb_to_tsvector length \
    make_timestamptz money now numeric overlaps phraseto_tsquery plainto_tsquery quote_literal quote_nullable random \
    row_to_json statement_timestamp system text time timestamp timestamptz timetz timezone to_char to_date to_json \
    to_jsonb to_number to_timestamp to_tsquery to_tsvector transaction_timestamp ts_headline version \
    websearch_to_tsquery xml";

/// The words that no statement may hold.
pub struct Vocabulary(HashSet<String>);

impl Vocabulary {
    /// From the server itself, so that a newer PostgreSQL's functions are closed until they are listed as harmless.
    /// Other schemas' functions are off the search path, and so are closed with their schemas' names.
    pub async fn read(pool: &Pool) -> sqlx::Result<Self> {
        let words: Vec<String> = sqlx::query_scalar(
            "SELECT proname::text FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND provolatile <> 'i'
             UNION SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typname ~ '^_?(reg|aclitem)'
             UNION SELECT lower(nspname) FROM pg_namespace WHERE has_schema_privilege('public', oid, 'USAGE')",
        )
        .fetch_all(pool)
        .await?;
        Ok(Self(words.into_iter().filter(|word| !HARMLESS.split(' ').any(|harmless| harmless == word)).collect()))
    }

    pub fn forbids(&self, word: &str) -> bool {
        ["pg_", "_pg_", "_host_"].iter().any(|prefix| word.starts_with(prefix)) || self.0.contains(word)
    }

    /// Says whether the statement may write.
    pub fn check(&self, sql: &str) -> Result<bool, Status> {
        let sql = sql.to_ascii_lowercase();
        if sql.contains("u&") || sql.contains('\0') {
            return Err(invalid("`sql` cannot hold U& escapes or the character \\u0000"));
        }
        let is_separator = |each: char| !each.is_ascii_alphanumeric() && each != '_';
        // To PostgreSQL, a space beyond ASCII is a letter.
        let is_lead_in = |each: char| each == '(' || (each.is_ascii() && each.is_whitespace());
        let first = sql.trim_start_matches(is_lead_in).split(is_separator).next();
        if !STATEMENTS.contains(&first.unwrap_or_default()) {
            return Err(invalid("`sql` must start with SELECT, INSERT, UPDATE, DELETE, WITH or VALUES"));
        }
        if let Some(word) = sql.split(is_separator).find(|word| self.forbids(word)) {
            return Err(invalid(format!(
                "`sql` cannot hold the word `{word:.63}`; if it is data, pass it in `params`"
            )));
        }
        Ok(sql.split(is_separator).any(|word| WRITES.contains(&word)))
    }
}

#[cfg(test)]
mod properties;
