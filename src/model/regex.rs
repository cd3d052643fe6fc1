//! Regular expressions as RabbitMQ uses them: one matches a name if it matches any part of it. They
//! match bytes, so `\w` and the other classes have only ASCII.
//!
//! Invariant: the size of an expression and the work of one match are bounded.

use std::fmt;

use fancy_regex::{BytesMode, RegexBuilder};

use super::error::{Error, Result};

/// What a compiled expression may take, and how much more for each byte of its text.
const BASE_COMPILED_BYTES: usize = 256 << 10;
const COMPILED_BYTES_PER_BYTE: usize = 128;
/// Only look-arounds and back references backtrack. An ordinary one needs a step for each byte.
const MAX_BACKTRACKING_STEPS: usize = 10_000;

#[derive(Clone)]
pub struct Regex(fancy_regex::Regex);

impl Regex {
    pub fn new(text: &str) -> Result<Self> {
        // The limit applies to each look-around by itself.
        let parts = 1 + text.matches("(?").count() - text.matches("(?:").count();
        let built = RegexBuilder::new(text)
            .bytes_mode(BytesMode::Ascii)
            .delegate_size_limit(
                (BASE_COMPILED_BYTES + COMPILED_BYTES_PER_BYTE * text.len()) / parts,
            )
            .backtrack_limit(MAX_BACKTRACKING_STEPS)
            .build();
        built.map(Self).map_err(|error| invalid(text, &error))
    }

    /// It is much cheaper than [`Self::new`], and does not notice an expression that is too large.
    #[cfg(feature = "server")]
    pub fn check_syntax(text: &str) -> Result<()> {
        let parsed = fancy_regex::Expr::parse_tree(text);
        parsed.map(drop).map_err(|error| invalid(text, &error))
    }

    /// A name that takes too many steps does not match.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes()).unwrap_or(false)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

fn invalid(text: &str, error: &fancy_regex::Error) -> Error {
    Error::invalid(format!(
        "\"{text:.255}\" is not a valid regular expression: {error}"
    ))
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Regex {}

impl fmt::Debug for Regex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::Regex;

    #[test]
    fn it_matches_anywhere_and_may_look_ahead() {
        let matches = |text, name: &str| Regex::new(text).unwrap().matches(name);
        assert!(matches("orders", "eu.orders.paid") && matches("", "any"));
        assert!(matches(r"^(?!amq\.).*", "jobs") && !matches(r"^(?!amq\.).*", "amq.gen-1"));
        assert!(matches(r"^(?!.*\.dlq$).*", &"a".repeat(255)));
        assert!(!matches(r"^(a|aa)+\1(?=b)", &"a".repeat(255)));
        assert!(matches(r"^[\w-]{1,255}$", "a-1") && !matches(r"^u\w+$", "ué"));
        assert!(matches(r"^größe\.[^.]+$", "größe.é"));
        assert!(Regex::new("*").is_err() && Regex::new("(a{999}){999}").is_err());
    }
}
