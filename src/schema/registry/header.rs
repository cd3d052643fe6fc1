//! Checks a key or a body that a registry's serializer has written: a zero byte, a schema's id in
//! four bytes with the highest first, and then a value of that schema.

use super::Registry;
use crate::model::error::{Error, Result};

/// The subject under which a value's schema must be registered.
pub enum SubjectRule {
    Exactly(String),
    /// This prefix, and then the full name of the value's type.
    RecordName(String),
}

#[cfg(feature = "schemas")]
impl Registry {
    /// `what` names the value in an error. No error names a subject, since that would give away
    /// the topic that an exchange has led to.
    pub fn check_value(&self, what: &str, rule: &SubjectRule, value: &[u8]) -> Result<()> {
        let Some(([0, id @ ..], payload)) = value.split_first_chunk::<5>() else {
            return Err(Error::invalid(format!(
                "the {what} does not start with the schema registry's header (a zero byte and a \
                 4-byte id); write it with a schema registry serializer"
            )));
        };
        let id = super::record::SchemaId(u32::from_be_bytes(*id));
        let unregistered = |place: &str| {
            Error::invalid(format!(
                "the {what} has the schema id {id}, which is not registered under {place}"
            ))
        };
        let refusal = |fault: crate::schema::fault::SchemaFault| {
            let verdict = fault.verdict_on_body();
            let message = format!("the {what} {verdict} registered schema {id}: {fault}");
            Error::new(fault.kind(), message)
        };
        let checker = match (rule, self.definition(id)) {
            (SubjectRule::Exactly(subject), Some(it)) if self.is_registered(id, subject) => {
                self.checker(it)?
            }
            (SubjectRule::Exactly(_), _) => return Err(unregistered("the topic's subject")),
            (SubjectRule::RecordName(prefix), definition) => {
                let unnamed = || unregistered("the subject for its record's name");
                let checker = self.checker(definition.ok_or_else(unnamed)?)?;
                let name = checker.record_name(payload).map_err(refusal)?;
                let is_registered = |name| self.is_registered(id, &format!("{prefix}{name}"));
                name.is_some_and(is_registered)
                    .then_some(checker)
                    .ok_or_else(unnamed)?
            }
        };
        checker.check(payload).map_err(refusal)
    }
}

#[cfg(not(feature = "schemas"))]
impl Registry {
    pub fn check_value(&self, what: &str, _: &SubjectRule, _: &[u8]) -> Result<()> {
        let message = format!(
            "this build of Tolva cannot check a {what} against the schema registry; build it with the Cargo feature \"schemas\""
        );
        Err(Error::new(crate::ErrorKind::Unsupported, message))
    }
}
