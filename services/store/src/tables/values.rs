//! JSON to a statement's parameters, and its rows to JSON.

use std::collections::HashSet;

use capmesh_platform::error::invalid;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use sqlx::{
    Arguments, Column, Decode, Encode, Postgres, Row, Type, TypeInfo, ValueRef,
    error::BoxDynError,
    postgres::{PgArguments, PgColumn, PgRow, PgTypeInfo, PgValueRef},
    types::{
        Json,
        chrono::{DateTime, NaiveDate, NaiveDateTime, Utc},
    },
};
use tonic::Status;
use uuid::Uuid;

/// Calls `$convert::<T>` with the Rust type for a PostgreSQL type's name.
macro_rules! by_type {
    ($name:expr, $convert:ident $arguments:tt) => {
        match $name {
            "BOOL" => $convert::<bool> $arguments,
            "INT2" => $convert::<i16> $arguments,
            "INT4" => $convert::<i32> $arguments,
            "INT8" => $convert::<i64> $arguments,
            "FLOAT4" => $convert::<f32> $arguments,
            "FLOAT8" => $convert::<f64> $arguments,
            "TEXT" | "VARCHAR" | "NAME" => $convert::<String> $arguments,
            "UUID" => $convert::<Uuid> $arguments,
            "DATE" => $convert::<NaiveDate> $arguments,
            "TIMESTAMP" => $convert::<NaiveDateTime> $arguments,
            "TIMESTAMPTZ" => $convert::<DateTime<Utc>> $arguments,
            "JSONB" => $convert::<Json<Box<RawValue>>> $arguments,
            "TEXT[]" => $convert::<Vec<Option<String>>> $arguments,
            "INT4[]" => $convert::<Vec<Option<i32>>> $arguments,
            "INT8[]" => $convert::<Vec<Option<i64>>> $arguments,
            "UUID[]" => $convert::<Vec<Option<Uuid>>> $arguments,
            other => Err(format!("the type {other} has no JSON form here; cast it through text or jsonb").into()),
        }
    };
}

pub fn arguments(types: &[PgTypeInfo], params: &[String]) -> Result<PgArguments, Status> {
    if types.len() != params.len() {
        return Err(invalid(format!("the statement takes {} `params`, not {}", types.len(), params.len())));
    }
    let mut arguments = PgArguments::default();
    for (index, (kind, json)) in types.iter().zip(params).enumerate() {
        by_type!(kind.name(), bind(&mut arguments, json))
            .map_err(|error| invalid(format!("${} must be {}: {error}", index + 1, kind.name())))?;
    }
    Ok(arguments)
}

fn bind<T>(arguments: &mut PgArguments, json: &str) -> Result<(), BoxDynError>
where
    T: DeserializeOwned + for<'q> Encode<'q, Postgres> + Type<Postgres>,
{
    arguments.add(serde_json::from_str::<Option<T>>(json)?)
}

/// An object could hold only one of two columns with the same name.
pub fn check_names(columns: &[PgColumn]) -> Result<(), Status> {
    let mut seen = HashSet::new();
    match columns.iter().map(Column::name).find(|name| !seen.insert(*name)) {
        Some(name) => Err(invalid(format!("two columns are called `{name}`; rename one with AS"))),
        None => Ok(()),
    }
}

/// A JSON object on one line.
pub fn object(row: &PgRow) -> Result<String, Status> {
    let field = |index: usize, kind: &str| -> Result<String, BoxDynError> {
        let value = row.try_get_raw(index)?;
        match kind {
            _ if value.is_null() => Ok("null".into()),
            "NUMERIC" => numeric(value.as_bytes()?).ok_or("the number is not finite".into()),
            "FLOAT4" | "FLOAT8" => match by_type!(kind, write(value))? {
                text if text == "null" => Err("the number is not finite".into()),
                text => Ok(text),
            },
            // Unlike jsonb, json keeps the line breaks between its tokens.
            "JSON" => Ok(value.as_str()?.replace(['\n', '\r'], " ")),
            "DATE" | "TIMESTAMP" | "TIMESTAMPTZ" if !is_representable(value.as_bytes()?) => {
                Err("the time is out of range".into())
            }
            _ => by_type!(kind, write(value)),
        }
    };
    let fields = row.columns().iter().map(|column| match field(column.ordinal(), column.type_info().name()) {
        Ok(json) => Ok(format!("{}:{json}", Value::from(column.name()))),
        Err(error) => Err(invalid(format!("the column `{}`: {error}", column.name()))),
    });
    Ok(format!("{{{}}}", fields.collect::<Result<Vec<_>, _>>()?.join(",")))
}

fn write<T: Serialize + for<'r> Decode<'r, Postgres>>(value: PgValueRef) -> Result<String, BoxDynError> {
    Ok(serde_json::to_string(&T::decode(value)?)?)
}

/// PostgreSQL counts days or microseconds from 2000, and has `infinity`. Decoding panics beyond the year 262,000.
fn is_representable(bytes: &[u8]) -> bool {
    const DAYS: u64 = 250_000 * 365;
    match (bytes.try_into().map(i32::from_be_bytes), bytes.try_into().map(i64::from_be_bytes)) {
        (Ok(days), _) => u64::from(days.unsigned_abs()) < DAYS,
        (_, micros) => micros.is_ok_and(|micros| micros.unsigned_abs() / 86_400_000_000 < DAYS),
    }
}

/// `sum` and `avg` give this type: a count, a weight, a sign and a scale, and then digits of base 10,000.
fn numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|pair| i16::from_be_bytes(*pair)).collect();
    let ([_, weight, sign @ (0 | 0x4000), scale], digits) = words.split_first_chunk()? else { return None };
    let group = |power: i32| {
        let digit = usize::try_from(i32::from(*weight) - power).ok().and_then(|index| digits.get(index));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let whole: String = (0..=i32::from(*weight)).rev().map(group).collect();
    let fraction: String = (1..=(i32::from(*scale) + 3) / 4).map(|place| group(-place)).collect();
    let (minus, point) = (if *sign == 0 { "" } else { "-" }, if *scale > 0 { "." } else { "" });
    Some(format!(
        "{minus}{:0>1}{point}{}",
        whole.trim_start_matches('0'),
        fraction.get(..usize::try_from(*scale).ok()?)?
    ))
}
