//! `tables`. An unknown key is an error here, since a table that is once made cannot be changed.

use serde_json::Value;

use crate::finding::{excerpt, suggestion};
use crate::{Column, ColumnType, Field, Severity, TENANT_COLUMN, Table, is_sql_name};

const MAX_TABLES: usize = 64;
const MAX_COLUMNS: usize = 100;
const MAX_KEYS: usize = 16;
const TYPES: [(&str, ColumnType); 9] = [
    ("string", ColumnType::String),
    ("int", ColumnType::Int),
    ("float", ColumnType::Float),
    ("bool", ColumnType::Bool),
    ("timestamp", ColumnType::Timestamp),
    ("date", ColumnType::Date),
    ("uuid", ColumnType::Uuid),
    ("json", ColumnType::Json),
    ("string_list", ColumnType::StringList),
];
/// The host's, and PostgreSQL's own.
const TAKEN_COLUMNS: [&str; 7] = [TENANT_COLUMN, "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub(super) fn read(field: &Field) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for item in at_most(field, MAX_TABLES) {
        item.known_keys(&["name", "columns", "unique", "indexes"], Severity::Error);
        let mut columns: Vec<Column> = Vec::new();
        for field in at_most(&item.get("columns"), MAX_COLUMNS) {
            let taken = columns.iter().map(|column| column.name.as_str()).chain(TAKEN_COLUMNS);
            columns.extend(column(&field, name(&field, taken)));
        }
        if !item.get("columns").is_list() {
            item.get("columns").error("list the table's columns, such as `- {name: title, type: string}`");
        }
        let name = name(&item, tables.iter().map(|table| table.name.as_str()));
        let [unique, indexes] = ["unique", "indexes"].map(|key| keys(&item.get(key), &columns));
        tables.push(Table { name, columns, unique, indexes });
    }
    tables
}

fn at_most<'a>(field: &Field<'a>, limit: usize) -> Vec<Field<'a>> {
    let items = field.items();
    if items.len() > limit {
        field.error(format!("holds more than the limit of {limit}"));
    }
    items
}

fn name<'a>(item: &Field, mut taken: impl Iterator<Item = &'a str>) -> String {
    let field = item.get("name");
    let Some(name) = field.required_text("a name such as `title`") else { return String::new() };
    if !is_sql_name(name) {
        field.error(format!("`{}` must be 1 to 63 of a-z 0-9 _, from a letter and not from pg_", excerpt(name)));
    } else if taken.any(|other| other == name) {
        field.error(format!("`{name}` is taken; choose another name"));
    }
    name.into()
}

fn column(item: &Field, name: String) -> Option<Column> {
    item.known_keys(&["name", "type", "required", "default"], Severity::Error);
    item.get("type").required_text("a type such as `string`")?;
    let (kind, field) = (item.get("type").choice(&TYPES)?, item.get("default"));
    let default = match field.json() {
        Value::Number(_) | Value::Bool(_) if kind == ColumnType::String => field.text().into(),
        value => value,
    };
    let (fits, wanted) = match kind {
        ColumnType::String => (default.is_string(), "text"),
        ColumnType::Int => (default.is_i64(), "a whole number"),
        ColumnType::Float => (default.is_number(), "a number"),
        ColumnType::Bool => (default.is_boolean(), "true or false"),
        ColumnType::Timestamp | ColumnType::Date => (default == "now", "`now`"),
        ColumnType::Uuid => (default == "random", "`random`"),
        ColumnType::Json => (true, ""),
        ColumnType::StringList => {
            (default.as_array().is_some_and(|all| all.iter().all(Value::is_string)), "a list of texts")
        }
    };
    if !fits && !default.is_null() {
        field.error(format!("must be {wanted}"));
    }
    Some(Column { name, kind, required: item.get("required").flag().unwrap_or_default(), default })
}

/// Each is a list of columns, or one column alone.
fn keys(field: &Field, columns: &[Column]) -> Vec<Vec<String>> {
    let known: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let key = |item: &Field| {
        let names = if item.is_list() { item.names() } else { item.text().map(str::to_owned).into_iter().collect() };
        if !(1..=MAX_KEYS).contains(&names.len()) {
            item.error(format!("name 1 to {MAX_KEYS} columns"));
        }
        for unknown in names.iter().filter(|name| !known.contains(&name.as_str())) {
            item.error(format!("the table has no column `{}`; {}", excerpt(unknown), suggestion(unknown, &known)));
        }
        names
    };
    at_most(field, MAX_KEYS).iter().map(key).collect()
}
