//! Formats the server's JSON for people. A field's name gives its unit: `leaseMs` shows as `30s`.

use std::time::{Duration, UNIX_EPOCH};

use indicatif::{HumanBytes, HumanCount};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::escaped;

const MAX_MESSAGE_CHARS: usize = 60;

/// A heading, and a JSON pointer to its field.
pub type Column = (&'static str, &'static str);

/// Columns of numbers are aligned to the right.
pub fn table(columns: &[Column], rows: &[Value]) -> String {
    let mut lines = vec![String::new(); rows.len() + 1];
    for (heading, pointer) in columns {
        let values = || {
            rows.iter()
                .map(|row| row.pointer(pointer).unwrap_or(&Value::Null))
        };
        let cells = values().map(|value| {
            if value.is_null() {
                "-".to_owned()
            } else {
                cell(pointer, value)
            }
        });
        let cells = Vec::from_iter([(*heading).to_owned()].into_iter().chain(cells));
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let is_numeric = values().any(Value::is_number) && !pointer.ends_with("AtMs");
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.width());
            *line += &if is_numeric {
                format!("{padding}{cell}  ")
            } else {
                format!("{cell}{padding}  ")
            };
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}

/// An object's fields, one a line, named as their flags are.
pub fn fields(object: &Value) -> String {
    let line = |(name, value): (&String, _)| format!("  {:<22}{}", label(name), cell(name, value));
    Vec::from_iter(object.as_object().into_iter().flatten().map(line)).join("\n")
}

fn label(field: &str) -> String {
    let mut label = String::new();
    for character in field
        .trim_end_matches("Ms")
        .trim_end_matches("PerSec")
        .chars()
    {
        label.extend(
            character
                .is_uppercase()
                .then_some('-')
                .into_iter()
                .chain(character.to_lowercase()),
        );
    }
    escaped(&label, &[])
}

fn cell(field: &str, value: &Value) -> String {
    let is = |endings: &[&str]| endings.iter().any(|ending| field.ends_with(ending));
    let join = |parts: Vec<String>| {
        if parts.is_empty() {
            "none".to_owned()
        } else {
            parts.join(", ")
        }
    };
    match (value, value.as_u64()) {
        (_, Some(ms)) if is(&["AtMs", "sinceMs", "timeMs", "timestampMs"]) => time(ms),
        (_, Some(ms)) if is(&["VisibleAgeMs"]) => {
            span(if ms < 1000 { ms } else { ms / 1000 * 1000 })
        }
        (_, Some(ms)) if is(&["Ms"]) => span(ms),
        (_, Some(bytes)) if is(&["bytes", "Bytes"]) => HumanBytes(bytes).to_string(),
        (_, Some(count)) => HumanCount(count).to_string(),
        (Value::Number(rate), _) if is(&["PerSec"]) => {
            format!("{}/s", rate.as_f64().unwrap_or(0.0))
        }
        (Value::String(text), _) if is(&["/body", "/reason"]) => escaped(&shortened(text), &[]),
        (Value::String(text), _) => escaped(text, &[]),
        (Value::Bool(is_so), _) => if *is_so { "yes" } else { "no" }.to_owned(),
        (Value::Array(items), _) => join(items.iter().map(|item| cell(field, item)).collect()),
        (Value::Object(parts), _) => join(
            parts
                .iter()
                .map(|(name, part)| format!("{} {}", label(name), cell(name, part)))
                .collect(),
        ),
        (Value::Null, _) => "none".to_owned(),
        (Value::Number(number), _) => number.to_string(),
    }
}

fn span(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}

fn time(ms: u64) -> String {
    const END_OF_9999_MS: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms.min(END_OF_9999_MS)))
        .to_string()
}

fn shortened(text: &str) -> String {
    text.char_indices()
        .nth(MAX_MESSAGE_CHARS)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn times_are_not_shown_as_durations() {
        for field in ["/publishedAtMs", "/sinceMs", "/timestampMs"] {
            assert_eq!(cell(field, &json!(1000)), "1970-01-01T00:00:01Z");
        }
    }

    #[test]
    fn columns_line_up_whatever_is_in_them() {
        let rows = [
            json!({"name": "注文", "n": 1200, "leaseMs": 90_000}),
            json!({"name": "a\nb", "n": 3}),
        ];
        let columns = [("NAME", "/name"), ("N", "/n"), ("LEASE", "/leaseMs")];
        assert_eq!(
            table(&columns, &rows),
            "NAME      N   LEASE\n注文  1,200  1m 30s\na\\nb      3       -"
        );
    }
}
