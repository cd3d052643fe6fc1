//! The query protocol's replies, made from the JSON protocol's.

use std::io;

use quick_xml::events::{BytesDecl, BytesText, Event};
use serde_json::{Map, Value, json};

use super::content::is_allowed;
use super::error::SqsError;

const NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";

type Writer = quick_xml::Writer<Vec<u8>>;

pub fn reply(action: &str, json: &[u8], request_id: &str) -> Vec<u8> {
    let output: Value = serde_json::from_slice(json).expect("every action gives JSON");
    let members = [
        (&*format!("{action}Result"), output),
        ("ResponseMetadata", json!({"RequestId": request_id})),
    ];
    document(&format!("{action}Response"), action, members)
}

pub fn error(error: &SqsError, request_id: &str) -> Vec<u8> {
    let error = json!({
        "Type": error.error_type(),
        "Code": error.legacy_code(),
        "Message": error.message,
        "Detail": {},
    });
    document(
        "ErrorResponse",
        "",
        [("Error", error), ("RequestId", request_id.into())],
    )
}

fn document(root: &str, action: &str, members: [(&str, Value); 2]) -> Vec<u8> {
    let mut out = Writer::new(Vec::new());
    let mut write = || {
        out.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let root = out
            .create_element(root)
            .with_attribute(("xmlns", NAMESPACE));
        root.write_inner_content(|out| {
            members
                .iter()
                .try_for_each(|(name, value)| element(out, action, name, value))
        })
        .map(drop)
    };
    write().expect("writing to memory cannot fail");
    out.into_inner()
}

fn element(out: &mut Writer, action: &str, name: &str, value: &Value) -> io::Result<()> {
    let content = |out: &mut Writer| match value {
        Value::Object(members) => members
            .iter()
            .try_for_each(|(name, value)| member(out, action, name, value)),
        Value::String(string) => text(out, string),
        other => text(out, &other.to_string()),
    };
    out.create_element(name)
        .write_inner_content(content)
        .map(drop)
}

/// Writes one member. Lists and maps have no wrapping element, and their items have different names
/// than in JSON.
fn member(out: &mut Writer, action: &str, name: &str, value: &Value) -> io::Result<()> {
    match (name, value) {
        ("Attributes", Value::Object(entries)) => map(out, "Attribute", "Name", entries),
        ("MessageAttributes", Value::Object(entries)) => {
            map(out, "MessageAttribute", "Name", entries)
        }
        ("Tags", Value::Object(entries)) => map(out, "Tag", "Key", entries),
        (_, Value::Array(items)) => {
            let item_name = match name {
                "Messages" => "Message".to_owned(),
                "QueueUrls" | "queueUrls" => "QueueUrl".to_owned(),
                "Failed" => "BatchResultErrorEntry".to_owned(),
                _ => format!("{action}ResultEntry"),
            };
            items
                .iter()
                .try_for_each(|item| element(out, action, &item_name, item))
        }
        _ => element(out, action, name, value),
    }
}

fn map(
    out: &mut Writer,
    entry_name: &str,
    key_name: &str,
    entries: &Map<String, Value>,
) -> io::Result<()> {
    for (key, value) in entries {
        out.create_element(entry_name).write_inner_content(|out| {
            out.create_element(key_name)
                .write_inner_content(|out| text(out, key))?;
            element(out, "", "Value", value)
        })?;
    }
    Ok(())
}

/// XML 1.0 has no way to write most control characters, so they are replaced.
fn text(out: &mut Writer, text: &str) -> io::Result<()> {
    let text = text.replace(|character| !is_allowed(character), "\u{FFFD}");
    // SQS spells a carriage return in hexadecimal.
    let escaped = quick_xml::escape::partial_escape(&*text).replace("&#13;", "&#xD;");
    out.write_event(Event::Text(BytesText::from_escaped(escaped)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A parser would turn a bare carriage return into a line feed, and the body's checksum would
    /// fail.
    #[test]
    fn body_stays_text() {
        let json = json!({"Messages": [{"Body": "<a>&\r\n\u{1}"}]}).to_string();
        let xml = String::from_utf8(reply("ReceiveMessage", json.as_bytes(), "1")).unwrap();
        assert!(
            xml.contains("<Message><Body>&lt;a&gt;&amp;&#xD;\n\u{FFFD}</Body></Message>"),
            "{xml}"
        );
    }
}
