//! Checks that each field's default is of the field's type. A default is never expanded, since that
//! can take exponential memory.

use serde_json::Value;

use super::{Field, Id, Shape, Type};
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};

pub fn check(types: &[Type], budget: &StepBudget) -> CheckResult {
    for record in types {
        let Shape::Record(fields) = &record.shape else {
            continue;
        };
        for Field {
            name, of, default, ..
        } in fields
        {
            if let Some(default) = default
                && !holds(types, *of, default, budget)?
            {
                return Err(SchemaFault::new(format_args!(
                    "the default of {}.{name} does not match the field's type",
                    record.short_name().unwrap_or_default()
                )));
            }
        }
    }
    Ok(())
}

/// Whether `value` is the JSON form of a default for the type.
fn holds(types: &[Type], id: Id, value: &Value, budget: &StepBudget) -> CheckResult<bool> {
    budget.spend(1 + value.as_str().map_or(0, str::len) / BYTES_PER_STEP)?;
    let holds = |id, value| holds(types, id, value, budget);
    let is_binary = |text: &str| {
        text.chars()
            .all(|character| u8::try_from(character).is_ok())
    };
    Ok(match (&types[id].shape, value) {
        (Shape::Null, Value::Null)
        | (Shape::Boolean, Value::Bool(_))
        | (Shape::String, Value::String(_)) => true,
        (Shape::Int, _) => value
            .as_i64()
            .is_some_and(|number| i32::try_from(number).is_ok()),
        (Shape::Long, _) => value.is_i64(),
        (Shape::Float | Shape::Double, Value::String(text)) => {
            text.parse::<f64>().is_ok_and(|it| !it.is_finite())
        }
        (Shape::Float | Shape::Double, _) => value.is_number(),
        (Shape::Bytes, Value::String(text)) => is_binary(text),
        (Shape::Fixed(size), Value::String(text)) => {
            is_binary(text) && text.chars().count() == *size
        }
        (Shape::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains_key(symbol),
        (Shape::Array(of), Value::Array(items)) => all(items.iter().map(|item| holds(*of, item)))?,
        (Shape::Map(of), Value::Object(entries)) => {
            all(entries.values().map(|entry| holds(*of, entry)))?
        }
        (Shape::Union(branches), _) => !all(branches
            .iter()
            .map(|it| holds(*it, value).map(|holds| !holds)))?,
        (Shape::Record(fields), Value::Object(given)) => {
            all(fields.iter().map(|field| match given.get(&field.name) {
                Some(value) => holds(field.of, value),
                None => budget.spend(1).map(|()| field.default.is_some()),
            }))?
        }
        _ => false,
    })
}

fn all(mut answers: impl Iterator<Item = CheckResult<bool>>) -> CheckResult<bool> {
    answers
        .find(|answer| !matches!(answer, Ok(true)))
        .unwrap_or(Ok(true))
}
