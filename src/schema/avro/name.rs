//! The full name of a named type, and the specification's rules for spelling one.

use std::fmt;
use std::sync::Arc;

use crate::model::limits::MAX_NAME_BYTES;
use crate::schema::fault::{CheckResult, SchemaFault};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    short: Box<str>,
    /// Empty for the null namespace. The names in a record share the record's.
    namespace: Arc<str>,
}

impl Name {
    /// A name with a dot has a namespace of its own.
    pub fn new(written: &str, enclosing: &Arc<str>) -> CheckResult<Self> {
        let (namespace, short) = match written.rsplit_once('.') {
            Some((namespace, short)) => (namespace.into(), short),
            None => (enclosing.clone(), written),
        };
        if written.len().max(namespace.len()) > MAX_NAME_BYTES {
            return Err(SchemaFault::over_limit(format_args!(
                "a name is longer than the limit of {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(Self {
            short: short.into(),
            namespace,
        })
    }

    /// Aliases are exempt, so that a later version can correct a name that was not valid.
    pub fn check_spelling(&self) -> CheckResult {
        let parts = self
            .namespace
            .split('.')
            .filter(|_| !self.namespace.is_empty());
        parts.chain([self.short()]).try_for_each(check_identifier)
    }

    pub fn short(&self) -> &str {
        &self.short
    }

    pub fn namespace(&self) -> &Arc<str> {
        &self.namespace
    }
}

pub fn check_identifier(name: &str) -> CheckResult {
    let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_');
    match is_valid {
        true => Ok(()),
        false => Err(SchemaFault::new(format_args!(
            "\"{name:.80}\" is not a valid name; use ASCII letters, digits and _, and do not start \
             with a digit"
        ))),
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.short),
            namespace => write!(f, "{namespace}.{}", self.short),
        }
    }
}
