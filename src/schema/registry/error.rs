//! Why the registry refuses a request, in as much detail as its clients tell apart.

use crate::model::error::{Error, ErrorKind};

pub type RegistryResult<T> = Result<T, RegistryError>;

#[derive(Debug)]
pub struct RegistryError {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    NoSubject,
    NoVersion,
    NoSchema,
    SubjectHidden,
    SubjectNotHidden,
    VersionHidden,
    VersionNotHidden,
    NoOwnConfig,
    NoOwnMode,
    Incompatible,
    InvalidSchema,
    InvalidVersion,
    InvalidLevel,
    InvalidMode,
    InvalidSubject,
    NotPermitted,
    Referenced,
    /// One that is not particular to the registry.
    General(ErrorKind),
}

impl Reason {
    pub fn error(self, message: impl ToString) -> RegistryError {
        RegistryError {
            reason: self,
            message: message.to_string(),
        }
    }
}

impl From<Error> for RegistryError {
    fn from(error: Error) -> Self {
        Reason::General(error.kind()).error(error)
    }
}
