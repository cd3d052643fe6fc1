//! From a schema's text to its types.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{
    Aliases, DecimalSchema, FixedSchema, InnerDecimalSchema, Name, RecordField, UuidSchema,
};
use serde_json::Value;

use super::{Field, Id, Shape, Type};
use crate::model::limits::MAX_NAME_BYTES;
use crate::schema::budget::{BYTES_PER_STEP, StepBudget};
use crate::schema::fault::{CheckResult, SchemaFault};
use crate::schema::json;

/// A field's default is moved to this key, to hide it from the library. The library would expand
/// it, which can take exponential memory.
const HIDDEN_DEFAULT: &str = "tolva.default";

pub fn types(text: &str) -> CheckResult<Vec<Type>> {
    let budget = StepBudget::new();
    let mut source = json::parse(text.as_bytes(), &budget)?.value;
    prepare(&mut source)?;
    let mut table = Table::default();
    table.add(&Schema::parse(source).map_err(SchemaFault::new)?)?;
    for Type { shape, names, .. } in &table.types {
        let Shape::Record(fields) = shape else {
            continue;
        };
        for Field {
            name, of, default, ..
        } in fields
        {
            if !default
                .as_ref()
                .map_or(Ok(true), |default| table.holds(*of, default, &budget))?
            {
                return Err(SchemaFault::new(format_args!(
                    "the default of {}.{name} is not of the field's type",
                    names[0]
                )));
            }
        }
    }
    Ok(table.types)
}

/// Removes or refuses whatever would make the library use a lot of memory for a short text.
fn prepare(source: &mut Value) -> CheckResult {
    let object = match source {
        Value::Array(branches) => return branches.iter_mut().try_for_each(prepare),
        Value::Object(object) => object,
        _ => return Ok(()),
    };
    let text = |key| object.get(key).and_then(Value::as_str).unwrap_or_default();
    if text("name").len().max(text("namespace").len()) > MAX_NAME_BYTES {
        return Err(SchemaFault::over_limit(format_args!(
            "a name is longer than the limit of {MAX_NAME_BYTES} bytes"
        )));
    }
    if text("type") == "record" && !object.contains_key("fields") {
        return Err(SchemaFault::new("a record has no \"fields\""));
    }
    let fields = object.get_mut("fields").and_then(Value::as_array_mut);
    for field in fields
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        field.remove(HIDDEN_DEFAULT);
        let default = field.remove("default");
        field.extend(default.map(|default| (HIDDEN_DEFAULT.to_owned(), default)));
    }
    let mut inner = object
        .iter_mut()
        .filter(|(key, _)| matches!(key.as_str(), "type" | "fields" | "items" | "values"));
    inner.try_for_each(|(_, inner)| prepare(inner))
}

#[derive(Default)]
struct Table {
    types: Vec<Type>,
    named: HashMap<String, Id>,
}

impl Table {
    fn add(&mut self, schema: &Schema) -> CheckResult<Id> {
        if let Schema::Ref { name } = schema {
            let unknown = || {
                SchemaFault::new(format_args!(
                    "the type {name} is not defined; give it its own name"
                ))
            };
            return self
                .named
                .get(&name.fullname(None))
                .copied()
                .ok_or_else(unknown);
        }
        let id = self.types.len();
        self.types.push(Type {
            shape: Shape::Null,
            logical_type: logical_type(schema),
            names: Vec::new(),
        });
        self.types[id].shape = self.shape(id, schema)?;
        Ok(id)
    }

    fn shape(&mut self, id: Id, schema: &Schema) -> CheckResult<Shape> {
        Ok(match schema {
            Schema::Null | Schema::Ref { .. } => Shape::Null,
            Schema::Boolean => Shape::Boolean,
            Schema::Int | Schema::Date | Schema::TimeMillis => Shape::Int,
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Shape::Long,
            Schema::Float => Shape::Float,
            Schema::Double => Shape::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Shape::String,
            Schema::Bytes
            | Schema::BigDecimal
            | Schema::Uuid(UuidSchema::Bytes)
            | Schema::Decimal(DecimalSchema {
                inner: InnerDecimalSchema::Bytes,
                ..
            }) => Shape::Bytes,
            Schema::Fixed(fixed)
            | Schema::Duration(fixed)
            | Schema::Uuid(UuidSchema::Fixed(fixed))
            | Schema::Decimal(DecimalSchema {
                inner: InnerDecimalSchema::Fixed(fixed),
                ..
            }) => {
                let FixedSchema {
                    name,
                    aliases,
                    size,
                    ..
                } = fixed;
                self.name(id, name, aliases)?;
                Shape::Fixed(*size)
            }
            Schema::Enum(it) => {
                self.name(id, &it.name, &it.aliases)?;
                Shape::Enum {
                    symbols: it.symbols.iter().cloned().collect(),
                    default: it.default.clone().map(Value::from),
                }
            }
            Schema::Array(array) => Shape::Array(self.add(&array.items)?),
            Schema::Map(map) => Shape::Map(self.add(&map.types)?),
            Schema::Union(it) => Shape::Union(
                it.variants()
                    .iter()
                    .map(|it| self.add(it))
                    .collect::<CheckResult<_>>()?,
            ),
            Schema::Record(record) => {
                self.name(id, &record.name, &record.aliases)?;
                Shape::Record(
                    record
                        .fields
                        .iter()
                        .map(|field| self.field(field))
                        .collect::<CheckResult<_>>()?,
                )
            }
        })
    }

    fn field(
        &mut self,
        RecordField {
            name,
            aliases,
            schema,
            custom_attributes,
            ..
        }: &RecordField,
    ) -> CheckResult<Field> {
        let default = custom_attributes.get(HIDDEN_DEFAULT).cloned();
        Ok(Field {
            name: name.clone(),
            aliases: aliases.clone(),
            of: self.add(schema)?,
            default,
        })
    }

    fn name(&mut self, id: Id, name: &Name, aliases: &Aliases) -> CheckResult {
        let aliases = aliases.iter().flatten().map(|alias| alias.name());
        self.types[id].names = [name.name()]
            .into_iter()
            .chain(aliases)
            .map(str::to_owned)
            .collect();
        match self.named.insert(name.fullname(None), id) {
            None => Ok(()),
            Some(_) => Err(SchemaFault::new(format_args!(
                "the type {name} is defined twice"
            ))),
        }
    }

    /// Whether `value` is the JSON form of a default for the type.
    fn holds(&self, id: Id, value: &Value, budget: &StepBudget) -> CheckResult<bool> {
        budget.spend(1 + value.as_str().map_or(0, str::len) / BYTES_PER_STEP)?;
        let holds = |id, value| self.holds(id, value, budget);
        let is_binary = |text: &str| {
            text.chars()
                .all(|character| u8::try_from(character).is_ok())
        };
        Ok(match (&self.types[id].shape, value) {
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
            (Shape::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains(symbol),
            (Shape::Array(of), Value::Array(items)) => {
                all(items.iter().map(|item| holds(*of, item)))?
            }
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
}

fn all(mut answers: impl Iterator<Item = CheckResult<bool>>) -> CheckResult<bool> {
    answers
        .find(|answer| !matches!(answer, Ok(true)))
        .unwrap_or(Ok(true))
}

fn logical_type(schema: &Schema) -> Option<String> {
    let name = match schema {
        Schema::Decimal(DecimalSchema {
            precision, scale, ..
        }) => &format!("decimal({precision}, {scale})"),
        Schema::BigDecimal => "big-decimal",
        Schema::Uuid(_) => "uuid",
        Schema::Date => "date",
        Schema::TimeMillis => "time-millis",
        Schema::TimeMicros => "time-micros",
        Schema::TimestampMillis => "timestamp-millis",
        Schema::TimestampMicros => "timestamp-micros",
        Schema::TimestampNanos => "timestamp-nanos",
        Schema::LocalTimestampMillis => "local-timestamp-millis",
        Schema::LocalTimestampMicros => "local-timestamp-micros",
        Schema::LocalTimestampNanos => "local-timestamp-nanos",
        Schema::Duration(_) => "duration",
        _ => return None,
    };
    Some(name.to_owned())
}
