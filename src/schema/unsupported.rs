//! What stands in for a compiled schema in a build without the `schemas` feature.

use super::fault::CheckResult;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::schema::Schema;

pub enum Compiled {}

impl Compiled {
    pub fn new(_: &Schema) -> Result<Self> {
        let message =
            "this build of Tolva cannot check schemas; build it with the Cargo feature \"schemas\"";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn memory_bytes(&self, _: usize) -> usize {
        match *self {}
    }

    pub fn check(&self, _: &[u8]) -> CheckResult {
        match *self {}
    }

    pub fn keeps_meaning(&self, _: &Self, _: &Self) -> CheckResult {
        match *self {}
    }

    pub fn can_read(&self, _: &Self) -> CheckResult {
        match *self {}
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::ErrorKind;
    use crate::schema::{Schemas, Version};

    #[test]
    fn stored_version_is_kept_whole_and_lets_nothing_through() {
        let stored = r#"{"version":3,"format":"protobuf","schema":"message M {}","message":"M","compatibility":"full"}"#;
        let mut schemas = Schemas::default();
        schemas.insert(serde_json::from_str::<Arc<Version>>(stored).unwrap());
        let error = schemas.check("t", None, Some(b"")).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains("feature \"schemas\""),
            "{error}"
        );
        assert_eq!(serde_json::to_string(&schemas.kept()[0]).unwrap(), stored);
    }
}
