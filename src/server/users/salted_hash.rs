//! RabbitMQ's password hashes: four bytes of salt, and then the hash of the salt and the password.

use base64::prelude::*;
use md5::{Digest, Md5};
use ring::digest::{SHA256, SHA512, digest};
use subtle::ConstantTimeEq;

use crate::model::error::{Error, Result};

const SALT_BYTES: usize = 4;

/// Its length says which of MD5, SHA-256 and SHA-512 made it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct SaltedHash(Vec<u8>);

impl SaltedHash {
    pub fn parse(base64: &str) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(base64.trim()).unwrap_or_default();
        match bytes.len().checked_sub(SALT_BYTES) {
            Some(16 | 32 | 64) => Ok(Self(bytes)),
            _ => Err(Error::invalid(
                "password_hash must be a salted SHA-256, SHA-512 or MD5 hash in base64, as RabbitMQ exports it",
            )),
        }
    }

    pub fn is_of(&self, password: &[u8]) -> bool {
        let (salt, hash) = self.0.split_at(SALT_BYTES);
        let salted = [salt, password].concat();
        let is_equal = match hash.len() {
            16 => hash.ct_eq(&Md5::digest(&salted)),
            32 => hash.ct_eq(digest(&SHA256, &salted).as_ref()),
            _ => hash.ct_eq(digest(&SHA512, &salted).as_ref()),
        };
        is_equal.into()
    }
}

/// The text of a new hash.
#[cfg(feature = "cli")]
pub fn hash_password(password: &str) -> String {
    let salt = crate::server::random_bytes::<SALT_BYTES>();
    let hash = digest(&SHA256, &[&salt, password.as_bytes()].concat());
    BASE64_STANDARD.encode([&salt, hash.as_ref()].concat())
}

#[cfg(test)]
mod tests {
    use super::SaltedHash;

    #[test]
    fn each_algorithm_takes_only_its_password() {
        for hash in [
            "c2FsdOqwpAhCD0uKD++LAzViKPs=",
            "c2FsdOorEbhS1T9W/KsOby6ERPqJQ342yUTLspM2aOl1JRO4",
            "c2FsdAvYK3Jf1p8B5x3bUdrNOs/GIyScSGOUUoL/SU7xSefS07NzR8+b2rW5nuoJ8RKx/5HPIX4HVunNvurLgtJny/0=",
        ] {
            let hash = SaltedHash::parse(hash).unwrap();
            assert!(hash.is_of("pässword".as_bytes()) && !hash.is_of(b"password"));
        }
        assert!(SaltedHash::parse("").is_err() && SaltedHash::parse("AAAAAAAA").is_err());
    }
}
