//! What a check found, and where.

use std::fmt::{self, Display};
use std::panic::{UnwindSafe, catch_unwind};

use crate::model::error::{Error, ErrorKind};
use crate::model::schema::SchemaFormat;

/// A name or a library's error can be as long as the body or the schema that it comes from.
const MAX_SEGMENT_CHARS: usize = 80;
const MAX_PATH_CHARS: usize = 300;
const MAX_REASON_CHARS: usize = 400;

pub type CheckResult<T = ()> = Result<T, SchemaFault>;

#[derive(Debug)]
pub struct SchemaFault {
    pub finding: Finding,
    /// The reference that it is in, unless it is in a body or in the schema itself.
    file: Option<Box<str>>,
    /// A JSON pointer, in every format. It is built on the way out of a walk, so a body that fits
    /// pays nothing for it.
    path: String,
    reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Mismatch,
    Undecided,
    OverLimit,
}

impl SchemaFault {
    pub fn new(reason: impl Display) -> Self {
        Self {
            finding: Finding::Mismatch,
            file: None,
            path: String::new(),
            reason: shortened(reason, MAX_REASON_CHARS),
        }
    }

    pub fn undecided(reason: impl Display) -> Self {
        Self {
            finding: Finding::Undecided,
            ..Self::new(reason)
        }
    }

    pub fn over_limit(reason: impl Display) -> Self {
        Self {
            finding: Finding::OverLimit,
            ..Self::new(reason)
        }
    }

    /// The same fault, as seen from the value that holds `segment`.
    pub fn at(self, segment: impl Display) -> Self {
        let segment = shortened(segment, MAX_SEGMENT_CHARS)
            .replace('~', "~0")
            .replace('/', "~1");
        Self {
            path: format!("/{segment}{}", self.path),
            ..self
        }
    }

    pub fn in_file(self, name: Option<&str>) -> Self {
        Self {
            file: name.map(|name| shortened(name, MAX_SEGMENT_CHARS).into()),
            ..self
        }
    }

    /// Adds what may fix it.
    pub fn advise(self, advice: &str) -> Self {
        Self {
            reason: format!("{}; {advice}", self.reason),
            ..self
        }
    }

    /// Goes between "the body" and a schema.
    pub fn verdict_on_body(&self) -> &'static str {
        match self.finding {
            Finding::Mismatch => "does not match",
            Finding::Undecided | Finding::OverLimit => "cannot be checked against",
        }
    }

    /// Goes between "the schema" and "compatible".
    pub fn verdict_on_schema(&self) -> &'static str {
        match self.finding {
            Finding::Mismatch => "is not",
            Finding::Undecided | Finding::OverLimit => "cannot be shown to be",
        }
    }

    /// The error for a schema that this fault keeps from compiling.
    pub fn unusable_as(self, format: SchemaFormat) -> Error {
        let message = format!("the schema cannot be used as {format}: {self}");
        Error::new(self.kind(), message)
    }

    pub fn kind(&self) -> ErrorKind {
        if self.finding == Finding::OverLimit {
            ErrorKind::TooLarge
        } else {
            ErrorKind::Invalid
        }
    }
}

impl Display for SchemaFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "in {file}: ")?;
        }
        match &*self.path {
            "" => f.write_str(&self.reason),
            path => write!(f, "at {}: {}", shortened(path, MAX_PATH_CHARS), self.reason),
        }
    }
}

/// A panic in a third-party parser must not stop the broker.
pub fn contain_panic<T>(parse: impl FnOnce() -> Result<T, Error> + UnwindSafe) -> Result<T, Error> {
    catch_unwind(parse).unwrap_or_else(|_| {
        Err(Error::invalid(
            "the schema cannot be used: the parser failed on it",
        ))
    })
}

fn shortened(text: impl Display, most_chars: usize) -> String {
    let text = text.to_string();
    text.char_indices()
        .nth(most_chars)
        .map(|(end, _)| format!("{}…", &text[..end]))
        .unwrap_or(text)
}
