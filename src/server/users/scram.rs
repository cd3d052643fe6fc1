//! The keys that SCRAM (RFC 5802) checks a login with.
//!
//! They cannot be made from a secret's hash, so `tolva user` stores them beside it. They begin with
//! a tag that is made from that hash. So keys that are left over from an earlier secret are
//! noticed, and not used.

use std::num::NonZeroU32;

use base64::prelude::*;
use ring::{digest, hmac, pbkdf2};

use super::{Digest, digest_of};

pub const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Every name gets the same one, so a challenge does not show which users exist. Keys are stored
/// only for secrets of 256 random bits, which no salt would make harder to guess.
pub const SALT: &[u8] = b"tolva scram salt";
const TAG_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Sha256,
    Sha512,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    pub stored: Vec<u8>,
    pub server: Vec<u8>,
}

/// A user's keys for each mechanism.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredKeys(Vec<u8>);

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn key_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    pub fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes)
            .as_ref()
            .to_vec()
    }

    pub fn sign(self, key: &[u8], bytes: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), bytes)
            .as_ref()
            .to_vec()
    }

    /// It takes a few milliseconds.
    pub fn keys_of(self, secret: &[u8]) -> Keys {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.key_bytes()];
        pbkdf2::derive(algorithm, ITERATIONS, SALT, secret, &mut salted);
        Keys {
            stored: self.hash(&self.sign(&salted, b"Client Key")),
            server: self.sign(&salted, b"Server Key"),
        }
    }
}

fn tag_of(digest: &[u8]) -> Vec<u8> {
    Mechanism::Sha256.sign(digest, b"")[..TAG_BYTES].to_vec()
}

impl StoredKeys {
    /// The text for a secret of 256 random bits. With a password, the tag would help to guess it.
    pub fn text_for(secret: &[u8]) -> String {
        let tag = tag_of(&digest_of(secret));
        let keys = Mechanism::ALL.map(|it| it.keys_of(secret));
        let keys = keys
            .into_iter()
            .flat_map(|it| [it.stored, it.server])
            .flatten();
        BASE64_STANDARD.encode(Vec::from_iter(tag.into_iter().chain(keys)))
    }

    /// `None` unless they were made for the secret that has this hash.
    pub fn parse(text: &str, digest: &Digest) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok()?;
        let key_bytes: usize = Mechanism::ALL.iter().map(|it| 2 * it.key_bytes()).sum();
        let keys = bytes.strip_prefix(&tag_of(digest)[..])?;
        (keys.len() == key_bytes).then_some(Self(bytes))
    }

    pub fn keys(&self, mechanism: Mechanism) -> Keys {
        let earlier = Mechanism::ALL.into_iter().take_while(|it| *it != mechanism);
        let start = TAG_BYTES + earlier.map(|it| 2 * it.key_bytes()).sum::<usize>();
        let (stored, server) =
            self.0[start..][..2 * mechanism.key_bytes()].split_at(mechanism.key_bytes());
        Keys {
            stored: stored.to_vec(),
            server: server.to_vec(),
        }
    }
}
