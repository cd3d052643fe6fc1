//! Reading an action's input, and the checks that several actions share.

use crate::server::offload;
use std::borrow::Cow;
use std::ops::{Deref, RangeInclusive};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error::{ErrorCode, SqsError, SqsResult};

/// No valid request has this many values. A parsed value takes much more memory than its text.
pub const MAX_VALUES: usize = 4096;

/// The initial size of a reply's buffer. Ten short messages fit without reallocating.
const REPLY_BYTES: usize = 4096;

/// A string that borrows from the request, unless it contains an escape.
#[derive(PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct BorrowedStr<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for BorrowedStr<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The output of an action that has none.
#[derive(Serialize)]
pub struct Empty {}

/// An output that its action has encoded already.
pub struct Encoded(pub Vec<u8>);

/// What an action returns.
pub trait ActionOutput {
    fn into_json(self) -> Vec<u8>;
}

impl<T: Serialize> ActionOutput for T {
    fn into_json(self) -> Vec<u8> {
        encode(&self)
    }
}

impl ActionOutput for Encoded {
    fn into_json(self) -> Vec<u8> {
        self.0
    }
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> SqsResult<T> {
    serde_json::from_str(checked(json)?).map_err(unreadable)
}

/// Parses a large request on the helper thread. It is read as a stream, so that no string borrows
/// from it.
pub async fn parse_large<T: Deserialize<'static> + Send + 'static>(json: &Bytes) -> SqsResult<T> {
    let parse = |json: &Bytes| {
        let mut source = serde_json::Deserializer::from_reader(checked(json)?.as_bytes());
        let input = T::deserialize(&mut source).map_err(unreadable)?;
        source.end().map(|()| input).map_err(unreadable)
    };
    offload::read(json, parse).await
}

fn checked(json: &[u8]) -> SqsResult<&str> {
    let json = if json.trim_ascii().is_empty() {
        b"{}"
    } else {
        json.trim_ascii()
    };
    // serde would fill a struct from a list too.
    if !json.starts_with(b"{") {
        return Err(SqsError::new(
            ErrorCode::SerializationException,
            "The request is not a JSON object.",
        ));
    }
    if json.len() > 16 * MAX_VALUES && count_values(json) > MAX_VALUES {
        return Err(too_many_values());
    }
    // Validating UTF-8 once is faster than validating each string.
    str::from_utf8(json).map_err(unreadable)
}

fn unreadable(cause: impl ToString) -> SqsError {
    SqsError::new(
        ErrorCode::SerializationException,
        format!("The request cannot be read: {:.200}.", cause.to_string()),
    )
}

pub fn too_many_values() -> SqsError {
    SqsError::invalid(format!(
        "The request has more than {MAX_VALUES} parameters."
    ))
}

/// Estimates the number of values by counting the commas outside strings.
fn count_values(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut is_quoted = false;
    let mut commas = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' if !is_quoted => commas += 1,
            _ => {}
        }
    }
    commas
}

pub fn encode(output: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(REPLY_BYTES);
    serde_json::to_writer(&mut json, output).expect("every output is plain data");
    json
}

/// Returns a required parameter. An empty value counts as missing.
pub fn required<'a>(name: &str, value: &'a Option<impl Deref<Target = str>>) -> SqsResult<&'a str> {
    value
        .as_deref()
        .filter(|value| !value.is_empty())
        .ok_or_else(|| SqsError::missing(name))
}

pub fn within(
    name: &str,
    value: Option<i64>,
    range: RangeInclusive<u64>,
) -> SqsResult<Option<u64>> {
    let check = |value: i64| {
        let reason = || {
            format!(
                "Must be between {} and {}, if provided",
                range.start(),
                range.end()
            )
        };
        u64::try_from(value)
            .ok()
            .filter(|it| range.contains(it))
            .ok_or_else(|| SqsError::bad_value(name, value, &reason()))
    };
    value.map(check).transpose()
}

/// A queue's name, a batch entry's id and a permission's label all have this form.
pub fn is_identifier(text: &str) -> bool {
    (1..=80).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// Validates a message group id, a deduplication id or a receive attempt id.
pub fn check_token(name: &str, token: &str) -> SqsResult<()> {
    if (1..=128).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(SqsError::bad_value(
        name,
        token,
        &format!(
            "{name} can only include alphanumeric and punctuation characters. 1 to 128 in length"
        ),
    ))
}
