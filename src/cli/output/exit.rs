//! Exit codes of client commands, and errors that suggest a command instead of an HTTP request.

use std::process::ExitCode;

use percent_encoding::percent_decode_str;

use super::note;
use crate::{Error, ErrorKind};

pub const NOTHING_RECEIVED: u8 = 6;
pub const INCOMPLETE_BACKUP: u8 = 9;

pub const CODES: &str = "Exit codes of client commands:
  0  Success
  1  Any failure that is not listed here
  2  An argument is invalid
  3  The queue, topic or other named item does not exist
  4  The server is unreachable
  5  The queue or disk is full, or the publish rate limit is reached
  6  `tolva recv` received no message
  7  The message is unroutable
  8  The credentials are wrong, or the user lacks a right
  9  The backup is incomplete";

pub fn failed(error: Error) -> ExitCode {
    note(format_args!("error: {}", reworded(&error.to_string())));
    ExitCode::from(match error.kind() {
        ErrorKind::Invalid | ErrorKind::TooLarge => 2,
        ErrorKind::NotFound => 3,
        ErrorKind::Unauthenticated | ErrorKind::Forbidden => 8,
        ErrorKind::Unreachable => 4,
        ErrorKind::Full | ErrorKind::RateLimited | ErrorKind::DiskFull => 5,
        ErrorKind::Unroutable => 7,
        _ => 1,
    })
}

/// Adds a hint to the error for naming a topic where a queue was expected.
pub fn suggest_group(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Conflict => {
            let message = error.to_string();
            let cause = message
                .rsplit_once("; ")
                .map_or(&*message, |(cause, _)| cause);
            Error::invalid(format!("{cause}; name one of its groups with --group"))
        }
        _ => error,
    }
}

pub fn reworded(message: &str) -> String {
    let Some((cause, path)) = message.rsplit_once("; create it with PUT /v1/") else {
        return message.to_owned();
    };
    let segments = Vec::from_iter(
        path.split('/')
            .map(|it| quoted(&percent_decode_str(it).decode_utf8_lossy())),
    );
    match &segments[..] {
        [kind, name] => format!(
            "{cause}; create it with `tolva {} create {name}`",
            kind.trim_end_matches('s')
        ),
        [_, topic, _, group] => {
            format!("{cause}; create it with `tolva group create {topic} {group}`")
        }
        _ => message.to_owned(),
    }
}

/// Quotes a name for a shell, if it needs quotes.
fn quoted(name: &str) -> String {
    match name
        .chars()
        .all(|it| it.is_alphanumeric() || "-_./:".contains(it))
    {
        true => name.to_owned(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}
