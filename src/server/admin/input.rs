//! Turns JSON and query strings into typed input, with errors that name the field at fault.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::whole_numbers::WholeNumbers;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::server::spelling;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NOT_A_CHOICE: &str = "expected value";

/// The input of a route that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "EmptyRequest")]
pub struct NoInput {}

/// An empty body reads as `{}`.
pub fn from_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let json = match body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body) {
        blank if blank.trim_ascii().is_empty() => b"{}",
        json => json,
    };
    // serde would fill a struct from an array too, field by field.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid(
            "the body is not a JSON object; it must be of the form {\"field\": value}",
        ));
    }
    serde_json::from_slice(json).or_else(|error| {
        // serde_json reports a number in place of an enum as bad syntax.
        let is_wrong_type = error.to_string().starts_with(NOT_A_CHOICE)
            && serde_json::from_slice::<IgnoredAny>(json).is_ok();
        if error.is_data() || is_wrong_type {
            // Tracking the path and accepting `5.0` as an integer are slow, so they are done only
            // in a second pass, after an error.
            return deserialize_with_path(&mut serde_json::Deserializer::from_slice(json));
        }
        Err(Error::invalid(format!(
            "the body is not valid JSON: {error}"
        )))
    })
}

pub fn from_query<'a, T: Deserialize<'a>>(query: &'a str) -> Result<T> {
    deserialize_with_path(serde_urlencoded::Deserializer::new(form_urlencoded::parse(
        query.as_bytes(),
    )))
}

pub fn deserialize_with_path<'a, T: Deserialize<'a>>(source: impl Deserializer<'a>) -> Result<T> {
    serde_path_to_error::deserialize(WholeNumbers(source)).map_err(|error| {
        let message = error.inner().to_string();
        // A message can quote a whole value, which may be megabytes long.
        let cause =
            spelling::suggest(&message).unwrap_or_else(|| format!("{:.300}", reword(&message)));
        match error.path().to_string() {
            path if path == "." || cause.starts_with(&format!("unknown field {path:?}")) => {
                Error::invalid(cause)
            }
            path => Error::invalid(format!("{path:.120}: {cause}")),
        }
    })
}

/// Removes the line and column, because the path is more useful, and replaces Rust's type names
/// with plain words.
fn reword(message: &str) -> String {
    const TYPES: [(&str, &str); 6] = [
        (
            NOT_A_CHOICE,
            "expected one of its choices, as a string or as an object of one field",
        ),
        ("expected u8", "expected a whole number from 0 to 255"),
        (
            "expected u32",
            "expected a whole number from 0 to 4294967295",
        ),
        ("expected u64", "expected a whole number, 0 or more"),
        ("expected usize", "expected a whole number, 0 or more"),
        ("expected f64", "expected a number"),
    ];
    let message = message
        .rsplit_once(" at line ")
        .map_or(message, |(cause, _)| cause);
    let reworded = TYPES
        .iter()
        .find_map(|(rust, plain)| Some(format!("{}{plain}", message.strip_suffix(rust)?)));
    reworded.unwrap_or_else(|| message.to_owned())
}

/// Passes an optional field on to a builder.
pub fn with<B, T>(builder: B, field: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match field {
        Some(value) => set(builder, value),
        None => builder,
    }
}

/// Says which element of a list an error is about.
pub fn at(list: &str, index: usize, error: &Error) -> Error {
    Error::new(error.kind(), format!("{list}[{index}]: {error}"))
}

/// A value that travels as an opaque string: a receipt, an id or a cursor.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source)?
            .parse()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for Parsed<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// A list of up to [`MAX_BATCH_MESSAGES`] items. Further items are counted but not kept, so a list
/// that is too long takes no extra memory.
pub struct Batch<T> {
    items: Vec<T>,
    surplus: usize,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            surplus: 0,
        }
    }
}

impl<T> Batch<T> {
    pub fn within_limit(self, what: &str) -> Result<Vec<T>> {
        if self.surplus == 0 {
            return Ok(self.items);
        }
        let count = self.items.len() + self.surplus;
        let message = format!(
            "the request has {count} {what}; the limit is {MAX_BATCH_MESSAGES}, so split it"
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Batch<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_seq(BatchVisitor(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Batch<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Batch", T::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": generator.subschema_for::<T>(), "maxItems": MAX_BATCH_MESSAGES})
    }
}

struct BatchVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for BatchVisitor<T> {
    type Value = Batch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Batch<T>, A::Error> {
        let mut batch = Batch::default();
        while batch.items.len() < MAX_BATCH_MESSAGES {
            let Some(item) = list.next_element()? else {
                return Ok(batch);
            };
            batch.items.push(item);
        }
        while list.next_element::<IgnoredAny>()?.is_some() {
            batch.surplus += 1;
        }
        Ok(batch)
    }
}
