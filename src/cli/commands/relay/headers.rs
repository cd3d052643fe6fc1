//! Converts the JSON in a row's `headers` column to typed message headers.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Error, Header, HeaderValue, Result};

pub fn parse(json: &[u8]) -> Result<Vec<Header>> {
    let malformed = |error| Error::invalid(format!("headers: {error}"));
    // This parse also bounds the depth of the recursion below.
    match serde_json::from_slice(json).map_err(malformed)? {
        Value::Null => Ok(Vec::new()),
        Value::Object(_) => table(json).map_err(malformed),
        _ => Err(Error::invalid(
            "headers must be an object, such as {\"trace\": \"a41f\"}",
        )),
    }
}

fn table(json: &[u8]) -> serde_json::Result<Vec<Header>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
    fields
        .into_iter()
        .map(|(name, json)| Ok((name, value(json)?)))
        .collect()
}

/// Works on the JSON text, because a parsed number may already have lost digits.
fn value(json: &RawValue) -> serde_json::Result<HeaderValue> {
    let text = json.get();
    Ok(match text.as_bytes() {
        b"null" => HeaderValue::Null,
        b"true" => true.into(),
        b"false" => false.into(),
        [b'"', ..] => serde_json::from_str::<String>(text)?.into(),
        [b'{', ..] => HeaderValue::Table(table(text.as_bytes())?),
        [b'[', ..] => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            HeaderValue::List(items.into_iter().map(value).collect::<Result<_, _>>()?)
        }
        _ => number(text),
    })
}

/// A whole number that does not fit 64 bits is sent as text.
fn number(text: &str) -> HeaderValue {
    let parsed = match text.contains(['.', 'e', 'E']) {
        true => text.parse::<f64>().ok().map(HeaderValue::from),
        false => text.parse::<i64>().ok().map(HeaderValue::from),
    };
    parsed.unwrap_or_else(|| text.to_owned().into())
}
