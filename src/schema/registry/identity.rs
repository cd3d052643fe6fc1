//! Decides when two schemas are the same, and so share an id.
//!
//! It compares hashes of normal forms. They are worked out at first use and never stored, so the
//! rules may be refined without a change of format.

use std::hash::Hash;

use serde_json::Value;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::{Definition, Reason, Reference, Registry, RegistryResult};
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_SCHEMA_BYTES};
use crate::model::schema::{Schema, SchemaFormat};
use crate::schema::avro::normal;
use crate::schema::fault::contain_panic;
use crate::schema::file::File;
use crate::schema::protobuf::descriptor::{self, Forms};

/// Random keys, so that no user can make a schema that passes for another's.
static KEYS: std::sync::LazyLock<[u64; 2]> = std::sync::LazyLock::new(|| {
    use std::hash::BuildHasher;
    let state = std::hash::RandomState::new();
    [state.hash_one(0), state.hash_one(1)]
});

/// Three hashes, from the strictest to the loosest. They differ only for Protobuf.
pub struct Identity {
    as_written: u128,
    normalized: u128,
    types: u128,
    descriptor: Option<String>,
}

impl Identity {
    fn of(schema: &Schema, references: &[Reference]) -> Result<Self> {
        let mut references = references.to_vec();
        references.sort();
        let context = (schema.format.to_string(), references);
        let files = File::all_of(schema);
        if schema.format == SchemaFormat::Protobuf {
            let forms = Forms::of(&files).map_err(|fault| fault.unusable_as(schema.format))?;
            return Ok(Self {
                as_written: hash((&context, &forms.tokens)),
                normalized: hash((&context, &forms.types, &forms.options)),
                types: hash((&context, &forms.types)),
                descriptor: Some(forms.descriptor),
            });
        }
        let mut value: Value = serde_json::from_str(files[0].text)
            .map_err(|error| Error::invalid(format!("the schema is not JSON: {error}")))?;
        if schema.format == SchemaFormat::Avro {
            normal::normalize(&mut value, "");
        }
        value.sort_all_objects();
        let only = hash((&context, value.to_string()));
        Ok(Self {
            as_written: only,
            normalized: only,
            types: only,
            descriptor: None,
        })
    }
}

fn hash(value: impl Hash) -> u128 {
    let mut hasher = SipHasher13::new_with_keys(KEYS[0], KEYS[1]);
    value.hash(&mut hasher);
    hasher.finish128().as_u128()
}

impl Definition {
    /// A schema as a client has sent it. A Protobuf descriptor becomes text, which is slow.
    pub fn new(
        format: SchemaFormat,
        mut text: String,
        references: Vec<Reference>,
    ) -> RegistryResult<Self> {
        limits::check_size("the schema", text.len(), MAX_SCHEMA_BYTES).map_err(invalid)?;
        let is_from_descriptor =
            format == SchemaFormat::Protobuf && descriptor::is_descriptor(&text);
        if is_from_descriptor {
            let print = || descriptor::to_text(&text).map_err(|fault| fault.unusable_as(format));
            text = contain_panic(print).map_err(invalid)?;
        }
        Ok(Self {
            format,
            text,
            references,
            is_from_descriptor,
            checker: Default::default(),
            identity: Default::default(),
        })
    }

    /// A Protobuf schema as a descriptor in base64, if that has been worked out already.
    pub fn known_descriptor(&self) -> Option<&str> {
        self.identity.get()?.as_ref().ok()?.descriptor.as_deref()
    }
}

pub(super) fn invalid(error: Error) -> super::RegistryError {
    Reason::InvalidSchema.error(error)
}

impl Registry {
    /// A Protobuf schema as a descriptor in base64, and any other as its text. This is slow.
    pub fn serialized<'a>(&self, definition: &'a Definition) -> RegistryResult<&'a str> {
        let identity = self.identity(definition).map_err(invalid)?;
        Ok(identity.descriptor.as_deref().unwrap_or(&definition.text))
    }

    /// The first of `candidates` that is written as `wanted` is, or else the first that is
    /// equivalent to it. It fails if `wanted` is not a usable schema.
    pub(super) fn best_match<'a, T>(
        &self,
        wanted: &Definition,
        normalizes: bool,
        candidates: impl Iterator<Item = (T, &'a Definition)>,
    ) -> RegistryResult<Option<T>> {
        self.checker(wanted).map_err(invalid)?;
        let own = self.identity(wanted).map_err(invalid)?;
        let mut equivalent = None;
        for (key, candidate) in candidates.filter(|(_, it)| it.format == wanted.format) {
            let Ok(other) = self.identity(candidate) else {
                continue;
            };
            if own.as_written == other.as_written {
                return Ok(Some(key));
            }
            // A descriptor has lost its custom options, so only its types can be compared.
            let has_descriptor = wanted.is_from_descriptor || candidate.is_from_descriptor;
            if (has_descriptor && own.types == other.types)
                || (normalizes && own.normalized == other.normalized)
            {
                equivalent.get_or_insert(key);
            }
        }
        Ok(equivalent)
    }

    fn identity<'a>(&self, definition: &'a Definition) -> Result<&'a Identity> {
        let references = &definition.references;
        self.derive(definition, &definition.identity, |schema| {
            contain_panic(|| Identity::of(schema, references))
        })
    }
}
