//! A message's headers as a JSON object. Order and types are kept in both directions.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::model::error::{Error, Result};
use crate::model::header::{Header, HeaderValue};

/// What headers are to the API's description.
pub type Object = serde_json::Map<String, serde_json::Value>;

pub fn parse(json: &RawValue) -> Result<Vec<Header>> {
    match serde_json::from_str(json.get()) {
        Ok(Given(HeaderValue::Table(headers))) => Ok(headers),
        Ok(_) => Err(Error::invalid(
            "headers must be an object, such as {\"trace\": \"a41f\"}",
        )),
        Err(error) => Err(Error::invalid(format!("headers: {error}"))),
    }
}

/// About how much memory [`parse`] will take. Two bytes of JSON can make a whole value.
pub fn parsed_bytes(json: &RawValue) -> usize {
    json.get()
        .bytes()
        .filter(|byte| matches!(byte, b',' | b'[' | b'{'))
        .count()
        * size_of::<Header>()
}

struct Given(HeaderValue);

impl<'de> Deserialize<'de> for Given {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = HeaderValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a header's value")
    }

    fn visit_unit<E>(self) -> Result<HeaderValue, E> {
        Ok(HeaderValue::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<HeaderValue, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<HeaderValue, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<HeaderValue, E> {
        let too_large = |_| {
            E::custom(format!(
                "{value} is too large for a numeric header; send it as a string"
            ))
        };
        i64::try_from(value).map(Into::into).map_err(too_large)
    }

    fn visit_f64<E>(self, value: f64) -> Result<HeaderValue, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<HeaderValue, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<HeaderValue, A::Error> {
        let values = std::iter::from_fn(|| list.next_element().transpose());
        values
            .map(|value| value.map(|Given(value)| value))
            .collect::<Result<_, _>>()
            .map(HeaderValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<HeaderValue, A::Error> {
        let fields = std::iter::from_fn(|| table.next_entry().transpose());
        let fields = fields.map(|field| field.map(|(name, Given(value))| (name, value)));
        fields.collect::<Result<_, _>>().map(HeaderValue::Table)
    }
}

/// Most JSON readers keep only one value of a repeated name, so its values are shown as one list.
pub fn serialize<S: Serializer>(headers: &[Header], out: S) -> Result<S::Ok, S::Error> {
    let mut by_name = BTreeMap::<&str, Vec<Shown<'_>>>::new();
    headers
        .iter()
        .for_each(|(name, value)| by_name.entry(name).or_default().push(Shown(value)));
    out.collect_map(
        headers
            .iter()
            .filter_map(|(name, _)| Some((name, OneOrMany(by_name.remove(name.as_str())?)))),
    )
}

pub fn to_json(value: &HeaderValue) -> String {
    serde_json::to_string(&Shown(value)).expect("a header is plain data")
}

struct OneOrMany<'a>(Vec<Shown<'a>>);

impl Serialize for OneOrMany<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [one] => one.serialize(out),
            many => many.serialize(out),
        }
    }
}

struct Shown<'a>(&'a HeaderValue);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            HeaderValue::Null => out.serialize_unit(),
            HeaderValue::Bool(value) => out.serialize_bool(*value),
            HeaderValue::Int(value) => out.serialize_i64(*value),
            HeaderValue::Float(value) => out.serialize_f64(*value),
            HeaderValue::Text(text) => out.serialize_str(text),
            HeaderValue::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => out.serialize_str(text),
                Err(_) => out.collect_map([("base64", BASE64_STANDARD.encode(bytes))]),
            },
            HeaderValue::List(values) => out.collect_seq(values.iter().map(Shown)),
            HeaderValue::Table(fields) => serialize(fields, out),
        }
    }
}
