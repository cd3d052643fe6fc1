//! Output for terminals and pipes. Control codes in a message or a name are escaped before they
//! reach a terminal.

pub(super) mod consent;
pub(super) mod exit;
pub(super) mod findings;
pub(super) mod logging;
pub(super) mod progress;
pub(super) mod sink;
pub(super) mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde_json::Value;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::debug_fn;

use crate::server::MessageOut;
use crate::{Error, ErrorKind, Result, StoredMessage};

/// Prints text and a newline, with control codes other than newline and tab escaped. It is not an
/// error if the reader, such as `head`, has closed the pipe.
pub fn print(text: impl Display) -> Result<()> {
    write((escaped(&text.to_string(), &['\n', '\t']) + "\n").as_bytes()).map(drop)
}

/// Returns false if the reader has gone.
pub fn write(bytes: &[u8]) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
            ) =>
        {
            Ok(false)
        }
        Err(error) => Err(unwritable(error)),
    }
}

pub fn unwritable(cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot write to standard output: {cause}"),
    )
}

/// Prints a line on standard error.
pub fn note(text: impl Display) {
    io::stderr()
        .write_all((escaped(&text.to_string(), &['\n']) + "\n").as_bytes())
        .ok();
}

/// Formats log fields with control codes escaped. The default formatter does not escape `%` fields,
/// and errors quote user-chosen names.
pub fn log_fields() -> impl for<'a> FormatFields<'a> {
    let show = debug_fn(|line, field, value| {
        let text = escaped(&format!("{value:?}"), &[]);
        if field.name() == "message" {
            line.write_str(&text)
        } else {
            write!(line, "{field}={text}")
        }
    });
    show.delimited(" ")
}

/// Control codes, and the marks that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_unsafe(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            safe += &replacement(character)
        } else {
            safe.push(character)
        }
    }
    safe
}

pub fn escaped(text: &str, allowed: &[char]) -> String {
    replace_unsafe(text, |it| {
        if allowed.contains(&it) {
            it.into()
        } else {
            it.escape_default().collect()
        }
    })
}

/// JSON itself escapes only the first 32 control codes.
pub fn json_line(json: &Value) -> String {
    escape_in_json(&json.to_string())
}

/// Indented JSON.
pub fn json_text(json: &Value) -> String {
    Vec::from_iter(format!("{json:#}").split('\n').map(escape_in_json)).join("\n")
}

fn escape_in_json(json: &str) -> String {
    replace_unsafe(json, |it| format!("\\u{:04x}", u32::from(it)))
}

/// A message in the HTTP API's JSON format.
pub fn message_json(message: &StoredMessage) -> Value {
    serde_json::json!(MessageOut::from(message.clone()))
}

/// How `recv` and `tail` print a message. A pipe or a file gets a body's exact bytes.
pub struct MessageFormat {
    is_json: bool,
    is_raw: bool,
    is_terminal: bool,
}

impl MessageFormat {
    pub fn new(is_json: bool, is_raw: bool) -> Self {
        Self {
            is_json,
            is_raw,
            is_terminal: io::stdout().is_terminal(),
        }
    }

    pub fn render(&self, message: &StoredMessage, attempt: Option<u32>) -> Vec<u8> {
        if self.is_json {
            let mut json = message_json(message);
            attempt.inspect(|attempt| json["attempt"] = (*attempt).into());
            return (json_line(&json) + "\n").into_bytes();
        }
        let body = message.body_ref().map_or(message.body(), str::as_bytes);
        match self.is_terminal {
            true => (escaped_bytes(body) + "\n").into_bytes(),
            false if self.is_raw => body.to_vec(),
            false => [body, b"\n"].concat(),
        }
    }
}

/// Bytes that are not UTF-8 are shown as `\xff`, because the terminal may have the only copy of an
/// acked message.
fn escaped_bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks
        .map(|chunk| {
            format!(
                "{}{}",
                escaped(chunk.valid(), &['\n', '\t']),
                chunk.invalid().escape_ascii()
            )
        })
        .collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_spelled_out() {
        let hostile = "é\x1b[2J\u{9b}\u{202e}\x7f\r\n";
        assert_eq!(
            escaped(hostile, &['\n']),
            "é\\u{1b}[2J\\u{9b}\\u{202e}\\u{7f}\\r\n"
        );
        let line = json_line(&hostile.into());
        assert!(!line.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }

    #[test]
    fn bytes_that_are_not_text_are_spelled_out() {
        assert_eq!(
            escaped_bytes(b"\xc3\xa9\xff\x9b\x07\n"),
            "é\\xff\\x9b\\u{7}\n"
        );
    }
}
