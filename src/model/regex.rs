//! Regular expressions as RabbitMQ uses them: one matches a name if it matches any part of it.
//!
//! Invariant: the size of an expression and the work of one match are bounded.

use std::fmt;

use fancy_regex::RegexBuilder;

use super::error::{Error, Result};

const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Only look-arounds and back references backtrack. An ordinary one needs a step for each byte.
const MAX_BACKTRACKING_STEPS: usize = 10_000;

#[derive(Clone)]
pub struct Regex(fancy_regex::Regex);

impl Regex {
    pub fn new(text: &str) -> Result<Self> {
        let built = RegexBuilder::new(text)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .backtrack_limit(MAX_BACKTRACKING_STEPS)
            .build();
        built.map(Self).map_err(|error| {
            Error::invalid(format!(
                "\"{text:.255}\" is not a valid regular expression: {error}"
            ))
        })
    }

    /// A name that takes too many steps does not match.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name).unwrap_or(false)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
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
        assert!(Regex::new("*").is_err() && Regex::new("(a{999}){999}").is_err());
    }
}
