//! The query protocol's requests, rewritten as the JSON protocol's.
//!
//! Lists and maps are flattened there: `Attribute.1.Name=a&Attribute.1.Value=b` is
//! `{"Attributes": {"a": "b"}}`.

use std::collections::BTreeMap;

use percent_encoding::percent_decode;
use serde_json::{Map, Value};

use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{MAX_VALUES, too_many_values};

/// The depth of `Entry.1.MessageAttribute.1.Value.StringListValue.1`, the deepest valid parameter.
const MAX_DEPTH: usize = 7;

const NUMBERS: [&str; 6] = [
    "DelaySeconds",
    "MaxNumberOfMessages",
    "MaxNumberOfMessagesPerSecond",
    "MaxResults",
    "VisibilityTimeout",
    "WaitTimeSeconds",
];

enum Collection {
    List,
    /// The string names the field that holds each entry's key.
    Map(&'static str),
}

/// A flattened member's name and shape in JSON. An empty one is sent under that name.
fn json_member(name: &str) -> Option<(&'static str, Collection)> {
    Some(match name {
        "Attribute" | "Attributes" => ("Attributes", Collection::Map("Name")),
        "MessageAttribute" | "MessageAttributes" => ("MessageAttributes", Collection::Map("Name")),
        "MessageSystemAttribute" | "MessageSystemAttributes" => {
            ("MessageSystemAttributes", Collection::Map("Name"))
        }
        "Tag" | "Tags" => ("Tags", Collection::Map("Key")),
        "AttributeName" | "AttributeNames" => ("AttributeNames", Collection::List),
        "MessageAttributeName" | "MessageAttributeNames" => {
            ("MessageAttributeNames", Collection::List)
        }
        "MessageSystemAttributeName" | "MessageSystemAttributeNames" => {
            ("MessageSystemAttributeNames", Collection::List)
        }
        "TagKey" | "TagKeys" => ("TagKeys", Collection::List),
        "AWSAccountId" | "AWSAccountIds" => ("AWSAccountIds", Collection::List),
        "ActionName" | "Actions" => ("Actions", Collection::List),
        "StringListValue" | "StringListValues" => ("StringListValues", Collection::List),
        "BinaryListValue" | "BinaryListValues" => ("BinaryListValues", Collection::List),
        name if name == "Entries" || name.ends_with("BatchRequestEntry") => {
            ("Entries", Collection::List)
        }
        _ => return None,
    })
}

#[derive(Default)]
struct ParameterTree {
    text: Option<String>,
    named: BTreeMap<String, ParameterTree>,
    numbered: BTreeMap<u32, ParameterTree>,
}

/// The parameters of a form or of a URL's query, decoded.
pub fn pairs(form: &[u8]) -> impl Iterator<Item = SqsResult<(String, String)>> {
    let decode = |part: &[u8]| {
        let spaced = Vec::from_iter(
            part.iter()
                .map(|byte| if *byte == b'+' { b' ' } else { *byte }),
        );
        String::from_utf8(percent_decode(&spaced).collect()).map_err(|_| {
            SqsError::new(
                ErrorCode::MalformedQueryString,
                "A parameter is not percent-encoded UTF-8.",
            )
        })
    };
    form.split(|byte| *byte == b'&')
        .filter(|pair| !pair.is_empty())
        .map(move |pair| {
            let mut parts = pair.splitn(2, |byte| *byte == b'=');
            Ok((
                decode(parts.next().unwrap_or_default())?,
                decode(parts.next().unwrap_or_default())?,
            ))
        })
}

/// Returns the action, and its input.
pub fn to_json(query: &[u8], body: &[u8]) -> SqsResult<(String, Vec<u8>)> {
    let mut root = ParameterTree::default();
    for (count, pair) in pairs(query).chain(pairs(body)).enumerate() {
        let (name, value) = pair?;
        if count == MAX_VALUES {
            return Err(too_many_values());
        }
        if name.split('.').nth(MAX_DEPTH).is_some() {
            return Err(SqsError::new(
                ErrorCode::MalformedQueryString,
                format!("The parameter {name:.80} has too many parts."),
            ));
        }
        name.split('.').fold(&mut root, ParameterTree::child).text = Some(value);
    }
    let action = root.named.remove("Action").and_then(|action| action.text);
    let action = action.ok_or_else(|| {
        SqsError::new(
            ErrorCode::MissingAction,
            "The request must contain the parameter Action.",
        )
    })?;
    Ok((action, root.into_object()?.to_string().into()))
}

impl ParameterTree {
    fn child(&mut self, part: &str) -> &mut Self {
        match part.parse() {
            Ok(number) => self.numbered.entry(number).or_default(),
            Err(_) => self.named.entry(part.to_owned()).or_default(),
        }
    }

    fn into_value(mut self) -> SqsResult<Value> {
        self.text
            .take()
            .map_or_else(|| self.into_object(), |text| Ok(text.into()))
    }

    fn into_object(self) -> SqsResult<Value> {
        let member = |(name, node): (String, Self)| {
            Ok(
                match (
                    json_member(&name),
                    node.text
                        .as_deref()
                        .and_then(|text| text.parse::<i64>().ok()),
                ) {
                    (Some((json_member, Collection::List)), _) => (
                        json_member.to_owned(),
                        node.into_items()
                            .map(Self::into_value)
                            .collect::<SqsResult<_>>()?,
                    ),
                    (Some((json_member, Collection::Map(key))), _) => {
                        (json_member.to_owned(), node.into_map(&name, key)?)
                    }
                    (None, Some(number)) if NUMBERS.contains(&name.as_str()) => {
                        (name, number.into())
                    }
                    (None, _) => (name, node.into_value()?),
                },
            )
        };
        self.named
            .into_iter()
            .map(member)
            .collect::<SqsResult<Map<_, _>>>()
            .map(Value::Object)
    }

    /// A single item may omit its index. An empty list is sent as just its name.
    fn into_items(mut self) -> impl Iterator<Item = Self> {
        let numbered = std::mem::take(&mut self.numbered);
        let is_item =
            self.text.as_ref().is_some_and(|text| !text.is_empty()) || !self.named.is_empty();
        is_item
            .then_some(self)
            .into_iter()
            .chain(numbered.into_values())
    }

    fn into_map(self, name: &str, key: &str) -> SqsResult<Value> {
        let entry = |mut item: Self| {
            let key = item
                .named
                .remove(key)
                .and_then(|key| key.text)
                .ok_or_else(|| SqsError::missing(&format!("{name}.N.{key}")))?;
            Ok((
                key,
                item.named
                    .remove("Value")
                    .map_or(Ok("".into()), Self::into_value)?,
            ))
        };
        self.into_items()
            .map(entry)
            .collect::<SqsResult<Map<_, _>>>()
            .map(Value::Object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(form: &str) -> Result<Value, ErrorCode> {
        let (_, json) = to_json(b"Action=A", form.as_bytes()).map_err(|error| error.code)?;
        Ok(serde_json::from_slice(&json).unwrap())
    }

    #[test]
    fn flattened_members_become_lists_and_maps() {
        let entry = "SendMessageBatchRequestEntry";
        let attribute = format!("{entry}.10.MessageAttribute.1");
        let batch = format!(
            "{entry}.10.Id=b&{entry}.9.Id=7&{entry}.9.DelaySeconds=7&{attribute}.Name=n&{attribute}.Value.DataType=String"
        );
        for (form, json) in [
            (
                "MessageBody=a+b%2B%C3%A9%26=",
                json!({"MessageBody": "a b+é&="}),
            ),
            (
                "Attribute.Name=a&Attribute.Value=1",
                json!({"Attributes": {"a": "1"}}),
            ),
            (
                "Tag.1.Key=k&&AttributeName=All",
                json!({"Tags": {"k": ""}, "AttributeNames": ["All"]}),
            ),
            (
                "SendMessageBatchRequestEntry=&MaxResults=x",
                json!({"Entries": [], "MaxResults": "x"}),
            ),
            (
                "Entries=&MessageAttributeNames=&TagKeys=&Actions=",
                json!({"Entries": [], "MessageAttributeNames": [], "TagKeys": [], "Actions": []}),
            ),
            (
                &batch,
                json!({"Entries": [{"Id": "7", "DelaySeconds": 7}, {"Id": "b", "MessageAttributes": {"n": {"DataType": "String"}}}]}),
            ),
        ] {
            assert_eq!(read(form), Ok(json), "{form}");
        }
    }

    #[test]
    fn malformed_forms_are_refused() {
        assert_eq!(
            read("MessageBody=%ff"),
            Err(ErrorCode::MalformedQueryString)
        );
        assert_eq!(
            read(&"a.".repeat(100_000)),
            Err(ErrorCode::MalformedQueryString)
        );
        assert_eq!(
            read("Attribute.1.Value=1"),
            Err(ErrorCode::MissingRequiredParameterException)
        );
        assert_eq!(
            read(&"a=&".repeat(MAX_VALUES)),
            Err(ErrorCode::InvalidParameterValueException)
        );
        assert_eq!(
            to_json(b"", b"Version=1").unwrap_err().code,
            ErrorCode::MissingAction
        );
    }
}
