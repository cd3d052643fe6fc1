//! What the API's description says of the model, where it cannot be derived.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::config::Retention;
use super::ids::MessageId;
use super::limits::MAX_NAME_BYTES;
use super::page::Cursor;
use super::receipt::Receipt;

/// With no control character.
pub const PRINTABLE: &str = r"^[^\x00-\x1f\x7f-\x9f]*$";
/// With its padding, and with no stray bits in the last digit.
const BASE64: &str =
    "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?$";

/// Stands for a string that `limits::check_name` must pass.
pub struct Name;

/// Stands for a string of bytes in base64.
pub struct Base64;

macro_rules! strings {
    ($($type:ident => $schema:tt)+) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let mut schema = json_schema!($schema);
                schema.insert("type".to_owned(), "string".into());
                schema
            }
        }
    )+};
}

strings! {
    Name => {"minLength": 1, "maxLength": MAX_NAME_BYTES, "pattern": PRINTABLE}
    Base64 => {"contentEncoding": "base64", "pattern": BASE64}
    MessageId => {"description": "A message's id, exactly as it was returned."}
    Receipt => {"description": "A receipt, exactly as the lease returned it."}
    Cursor => {"description": "The `next` value of the previous page."}
}

/// Matches an object that has all of `fields`. One that is `null` counts as left out.
pub fn given(fields: &[&str]) -> Value {
    let properties = Value::from_iter(
        fields
            .iter()
            .map(|field| (*field, json!({"not": {"type": "null"}}))),
    );
    json!({"required": fields, "properties": properties})
}

/// A queue has no choice of retention.
pub fn only_acked(queue_config: &mut Schema) {
    queue_config.ensure_object()["properties"]["retention"] =
        json!({"title": "QueueRetention", "type": "string", "enum": [Retention::Acked]});
}
