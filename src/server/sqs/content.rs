//! Converts a message's body and attributes between SQS and the engine.
//!
//! | Attribute                   | Header                                         |
//! |-----------------------------|------------------------------------------------|
//! | `String`, `Binary`          | text, bytes                                    |
//! | `Number`, a plain whole one | a whole number                                 |
//! | anything else               | a table of its `DataType` and its value        |

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::*;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize, Serializer};

use super::error::{ErrorCode, SqsError, SqsResult};
use crate::model::header::{Header, HeaderValue};
use crate::model::stored::StoredMessage;
use crate::server::header_json;

/// The header that stores the system attribute `AWSTraceHeader`. User attributes may not start with
/// `AWS.`.
pub const TRACE_HEADER: &str = "AWS.TraceHeader";
/// The attribute that says how a body was encoded, if SQS cannot carry it as it is.
const ENCODING: &str = "Tolva.BodyEncoding";
const MAX_ATTRIBUTES: usize = 10;

/// A message attribute as it appears in a request or a reply.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct WireAttribute {
    data_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
    #[serde(skip_serializing)]
    string_list_values: Option<Vec<String>>,
    #[serde(skip_serializing)]
    binary_list_values: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Attribute {
    data_type: String,
    /// Text, unless the type starts with `Binary`.
    value: Vec<u8>,
}

/// Message attributes, sorted by name as their checksum requires.
#[derive(Default)]
pub struct MessageAttributes(pub BTreeMap<String, Attribute>);

/// An MD5 digest. It serializes as hex.
pub struct Checksum([u8; 16]);

impl Serialize for Checksum {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0, &mut digits).expect("each byte takes two digits");
        out.serialize_str(str::from_utf8(&digits).expect("digits are ASCII"))
    }
}

/// Whether XML, and therefore SQS, allows this character.
pub fn is_allowed(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

fn is_text(text: &str) -> bool {
    // With no early exit, the compiler can vectorize this loop.
    text.bytes().fold(true, |is_plain, byte| {
        is_plain & (b' '..0x80).contains(&byte)
    }) || text.chars().all(is_allowed)
}

pub fn check_body(body: &str) -> SqsResult<()> {
    let rule = "Invalid characters found. Valid unicode characters are #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF";
    if is_text(body) {
        Ok(())
    } else {
        Err(SqsError::new(ErrorCode::InvalidMessageContents, rule))
    }
}

pub fn md5(bytes: &[u8]) -> Checksum {
    Checksum(Md5::digest(bytes).into())
}

/// Returns the body as SQS text. If it had to be encoded, also returns the attribute that says how.
pub fn body_of(message: &StoredMessage) -> (Cow<'_, str>, Option<(String, Attribute)>) {
    let marked = |body, encoding| {
        (
            body,
            Some((ENCODING.to_owned(), Attribute::new("String", encoding))),
        )
    };
    let bytes = message.body_ref().map_or(message.body(), str::as_bytes);
    match (
        str::from_utf8(bytes).ok().filter(|text| is_text(text)),
        message.body_ref(),
    ) {
        (Some(""), None) => marked(
            "".into(),
            if message.packed().body().is_some() {
                "empty"
            } else {
                "null"
            },
        ),
        (Some(text), None) => (text.into(), None),
        (Some(reference), Some(_)) => marked(reference.into(), "reference"),
        (None, None) => marked(BASE64_STANDARD.encode(bytes).into(), "base64"),
        (None, Some(_)) => marked(BASE64_STANDARD.encode(bytes).into(), "reference,base64"),
    }
}

impl MessageAttributes {
    pub fn of_user(wire: Option<BTreeMap<String, WireAttribute>>) -> SqsResult<Self> {
        let Some(wire) = wire else {
            return Ok(Self::default());
        };
        if wire.len() > MAX_ATTRIBUTES {
            return Err(SqsError::invalid(format!(
                "Number of message attributes [{}] exceeds the allowed maximum [{MAX_ATTRIBUTES}].",
                wire.len()
            )));
        }
        let check = |(name, wire): (String, WireAttribute)| {
            check_name(&name)
                .and_then(|()| wire.check(&name))
                .map(|it| (name, it))
        };
        wire.into_iter()
            .map(check)
            .collect::<SqsResult<_>>()
            .map(Self)
    }

    pub fn of_system(wire: Option<BTreeMap<String, WireAttribute>>) -> SqsResult<Self> {
        let Some(wire) = wire else {
            return Ok(Self::default());
        };
        let check = |(name, wire): (String, WireAttribute)| match wire.check(&name)? {
            attribute if name == "AWSTraceHeader" && attribute.data_type == "String" => {
                Ok((name, attribute))
            }
            _ => Err(SqsError::invalid(format!(
                "Message system attribute name '{name:.80}' is invalid, or is not a String."
            ))),
        };
        wire.into_iter()
            .map(check)
            .collect::<SqsResult<_>>()
            .map(Self)
    }

    /// The headers that `is_wanted` accepts. The values of a repeated name become one list.
    pub fn of_headers(headers: Vec<Header>, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers
            .into_iter()
            .filter(|(name, _)| name != TRACE_HEADER && is_text(name) && is_wanted(name))
        {
            by_name.entry(name).or_default().push(value);
        }
        let one = |mut values: Vec<_>| {
            if values.len() == 1 {
                values.remove(0)
            } else {
                HeaderValue::List(values)
            }
        };
        Self(
            by_name
                .into_iter()
                .map(|(name, values)| (name, Attribute::of_header(one(values))))
                .collect(),
        )
    }

    /// The bytes that the attributes add to a message's size.
    pub fn bytes(&self) -> usize {
        self.0
            .iter()
            .map(|(name, it)| name.len() + it.data_type.len() + it.value.len())
            .sum()
    }

    pub fn md5(&self) -> Option<Checksum> {
        let with_length = |sum: Md5, bytes: &[u8]| {
            sum.chain_update((bytes.len() as u32).to_be_bytes())
                .chain_update(bytes)
        };
        let add = |sum, (name, it): (&String, &Attribute)| {
            let sum = with_length(with_length(sum, name.as_bytes()), it.data_type.as_bytes());
            with_length(sum.chain_update([1 + u8::from(it.is_binary())]), &it.value)
        };
        (!self.0.is_empty())
            .then(|| Checksum(self.0.iter().fold(Md5::new(), add).finalize().into()))
    }

    pub fn into_wire(self) -> BTreeMap<String, WireAttribute> {
        self.0
            .into_iter()
            .map(|(name, attribute)| (name, attribute.into_wire()))
            .collect()
    }
}

fn check_name(name: &str) -> SqsResult<()> {
    let lower = name.to_ascii_lowercase();
    let rule = if lower.starts_with("aws.") || lower.starts_with("amazon.") {
        "You can't use message attribute names beginning with 'AWS.' or 'Amazon.'. These strings are reserved for internal use."
    } else if name.chars().count() > 256 || name.split('.').any(str::is_empty) {
        "Message (user) attribute names must have 1 to 256 characters, and no period at either end or beside another."
    } else if !name
        .chars()
        .all(|it| it.is_alphanumeric() || "-_.".contains(it))
    {
        "Message (user) attribute names can only contain upper and lower case letters, digits, periods, hyphens and underscores."
    } else {
        return Ok(());
    };
    Err(SqsError::invalid(format!(
        "The message attribute name '{name:.80}' is invalid. {rule}"
    )))
}

/// Up to 38 digits of precision, from 10^-128 to 10^126.
fn is_number(text: &str) -> bool {
    let digits = String::from_iter(
        text.chars()
            .take_while(|it| !matches!(it, 'e' | 'E'))
            .filter(char::is_ascii_digit),
    );
    let is_in_range = |number: f64| number == 0.0 || (1e-128..=1e126).contains(&number.abs());
    digits.trim_matches('0').len() <= 38 && text.parse().is_ok_and(is_in_range)
}

impl WireAttribute {
    fn check(self, name: &str) -> SqsResult<Attribute> {
        let refused =
            |rule: &str| SqsError::invalid(format!("The message attribute '{name:.80}' {rule}."));
        if [&self.string_list_values, &self.binary_list_values]
            .into_iter()
            .flatten()
            .any(|list| !list.is_empty())
        {
            return Err(refused("has a list of values, which is not supported"));
        }
        let data_type = self
            .data_type
            .filter(|it| !it.is_empty())
            .ok_or_else(|| refused("must contain a non-empty attribute type"))?;
        let kind = data_type
            .split('.')
            .next()
            .filter(|_| data_type.len() <= 256 && is_text(&data_type));
        let value = match (kind, self.string_value, self.binary_value) {
            (Some("String"), Some(text), None) if !is_text(&text) => {
                return Err(refused("contains invalid characters"));
            }
            (Some("Number"), Some(text), None) if !is_number(&text) => {
                return Err(refused("has a value that cannot be cast to a number"));
            }
            (Some("String" | "Number"), Some(text), None) => text.into_bytes(),
            (Some("Binary"), None, Some(text)) => BASE64_STANDARD
                .decode(text)
                .map_err(|_| refused("has a BinaryValue that is not base64"))?,
            (Some("String" | "Number" | "Binary"), ..) => Vec::new(),
            _ => {
                return Err(refused(
                    "has an invalid message attribute type, the set of supported type prefixes is Binary, Number, and String",
                ));
            }
        };
        if value.is_empty() {
            return Err(refused(&format!(
                "must contain a non-empty message attribute value for message attribute type '{data_type}'"
            )));
        }
        Ok(Attribute { data_type, value })
    }
}

impl Attribute {
    fn new(data_type: &str, value: impl Into<Vec<u8>>) -> Self {
        Self {
            data_type: data_type.to_owned(),
            value: value.into(),
        }
    }

    fn is_binary(&self) -> bool {
        self.data_type.starts_with("Binary")
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.value).into_owned()
    }

    fn into_wire(self) -> WireAttribute {
        let (string_value, binary_value) = if self.is_binary() {
            (None, Some(BASE64_STANDARD.encode(&self.value)))
        } else {
            (Some(self.text()), None)
        };
        WireAttribute {
            data_type: Some(self.data_type),
            string_value,
            binary_value,
            ..WireAttribute::default()
        }
    }

    pub fn into_header(self) -> HeaderValue {
        let whole = str::from_utf8(&self.value)
            .ok()
            .and_then(|text| text.parse::<i64>().ok().filter(|it| it.to_string() == text));
        let (name, value) = if self.is_binary() {
            ("BinaryValue", self.value.clone().into())
        } else {
            ("StringValue", self.text().into())
        };
        match (self.data_type.as_str(), whole) {
            ("String" | "Binary", _) => value,
            ("Number", Some(whole)) => whole.into(),
            _ => HeaderValue::Table(vec![
                ("DataType".to_owned(), self.data_type.into()),
                (name.to_owned(), value),
            ]),
        }
    }

    fn of_header(value: HeaderValue) -> Self {
        match value {
            HeaderValue::Text(text) if !text.is_empty() => {
                Self::new(if is_text(&text) { "String" } else { "Binary" }, text)
            }
            HeaderValue::Bytes(bytes) if !bytes.is_empty() => Self::new("Binary", bytes),
            HeaderValue::Int(number) => Self::new("Number", number.to_string()),
            HeaderValue::Float(number) if number.is_finite() => {
                Self::new("Number", format!("{number:?}"))
            }
            other => Self::of_table(&other).unwrap_or_else(|| {
                let json = header_json::to_json(&other)
                    .replace('\u{fffe}', "\\ufffe")
                    .replace('\u{ffff}', "\\uffff");
                Self::new("String.json", json)
            }),
        }
    }

    /// The reverse of [`Self::into_header`], for a table that a send would have accepted.
    fn of_table(value: &HeaderValue) -> Option<Self> {
        let HeaderValue::Table(fields) = value else {
            return None;
        };
        let [(type_name, HeaderValue::Text(data_type)), (name, value)] = &fields[..] else {
            return None;
        };
        let (string_value, binary_value) = match (&**type_name, &**name, value) {
            ("DataType", "StringValue", HeaderValue::Text(text)) => (Some(text.clone()), None),
            ("DataType", "BinaryValue", HeaderValue::Bytes(bytes)) => {
                (None, Some(BASE64_STANDARD.encode(bytes)))
            }
            _ => return None,
        };
        WireAttribute {
            data_type: Some(data_type.clone()),
            string_value,
            binary_value,
            ..WireAttribute::default()
        }
        .check("")
        .ok()
    }
}
