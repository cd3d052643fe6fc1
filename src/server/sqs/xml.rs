//! The query protocol's replies, made from the JSON protocol's.

use serde_json::{Map, Value, json};

use super::content::is_allowed;
use super::fault::Fault;

const PROLOGUE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";

pub fn reply(action: &str, json: &[u8], request_id: &str) -> Vec<u8> {
    let output: Value = serde_json::from_slice(json).expect("every action gives JSON");
    let members = [
        (&*format!("{action}Result"), output),
        ("ResponseMetadata", json!({"RequestId": request_id})),
    ];
    document(&format!("{action}Response"), action, members)
}

pub fn fault(fault: &Fault, request_id: &str) -> Vec<u8> {
    let error = json!({"Type": fault.culprit(), "Code": fault.legacy_code(), "Message": fault.message, "Detail": {}});
    document(
        "ErrorResponse",
        "",
        [("Error", error), ("RequestId", request_id.into())],
    )
}

fn document(root: &str, action: &str, members: [(&str, Value); 2]) -> Vec<u8> {
    let mut writer = Writer {
        out: format!(r#"{PROLOGUE}<{root} xmlns="{NAMESPACE}">"#),
        action,
    };
    members
        .iter()
        .for_each(|(name, value)| writer.element(name, value));
    (writer.out + "</" + root + ">").into()
}

struct Writer<'a> {
    out: String,
    action: &'a str,
}

impl Writer<'_> {
    fn element(&mut self, name: &str, value: &Value) {
        self.within(name, |this| match value {
            Value::Object(members) => members
                .iter()
                .for_each(|(name, value)| this.member(name, value)),
            Value::String(text) => this.text(text),
            other => this.out += &other.to_string(),
        });
    }

    fn within(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.out.extend(["<", name, ">"]);
        content(self);
        self.out.extend(["</", name, ">"]);
    }

    /// Lists and maps have no element of their own, and their items have other names than in JSON.
    fn member(&mut self, name: &str, value: &Value) {
        match (name, value) {
            ("Attributes", Value::Object(entries)) => self.map(("Attribute", "Name"), entries),
            ("MessageAttributes", Value::Object(entries)) => {
                self.map(("MessageAttribute", "Name"), entries)
            }
            ("Tags", Value::Object(entries)) => self.map(("Tag", "Key"), entries),
            (_, Value::Array(items)) => {
                let item_name = match name {
                    "Messages" => "Message".to_owned(),
                    "QueueUrls" | "queueUrls" => "QueueUrl".to_owned(),
                    "Failed" => "BatchResultErrorEntry".to_owned(),
                    _ => format!("{}ResultEntry", self.action),
                };
                items.iter().for_each(|item| self.element(&item_name, item));
            }
            _ => self.element(name, value),
        }
    }

    fn map(&mut self, (entry_name, key_name): (&str, &str), entries: &Map<String, Value>) {
        for (key, value) in entries {
            self.within(entry_name, |this| {
                this.within(key_name, |this| this.text(key));
                this.element("Value", value);
            });
        }
    }

    fn text(&mut self, text: &str) {
        for character in text.chars() {
            match character {
                '&' => self.out += "&amp;",
                '<' => self.out += "&lt;",
                '>' => self.out += "&gt;",
                // A parser would turn a bare one into a line feed, and the body's checksum would
                // fail.
                '\r' => self.out += "&#xD;",
                other => self.out.push(if is_allowed(other) {
                    other
                } else {
                    char::REPLACEMENT_CHARACTER
                }),
            }
        }
    }
}
