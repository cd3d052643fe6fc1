//! The secret that a cluster's nodes share. Whoever has it can read and change all the data.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::hmac;
use ring::rand::SystemRandom;

use crate::model::error::{Error, ErrorKind, Result};
use crate::{secret_file, text};

const MIN_CHARACTERS: usize = 32;
const MAX_FILE_BYTES: u64 = 4 << 10;

pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    /// The key is the file's text without its white space, so it survives being copied and pasted.
    pub fn read(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!(
                "cannot use the cluster key {}: {cause}; use a copy of the key file that `tolva \
                 cluster init` used",
                path.display()
            ))
        };
        let file = File::open(path).map_err(|error| unusable(&error))?;
        let mut limited = io::Read::take(file, MAX_FILE_BYTES + 1);
        let text = text::read(&mut limited);
        if limited.limit() == 0 {
            return Err(unusable(&"it is too long to be a key"));
        }
        let text = text.map_err(|error| unusable(&error))?;
        let secret = String::from_iter(text.split_whitespace());
        if secret.len() < MIN_CHARACTERS {
            let cause = format!("it has fewer than {MIN_CHARACTERS} characters");
            return Err(unusable(&cause));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
    }

    /// Writes a new key, unless the file exists. Returns whether it has.
    pub fn create_if_missing(path: &Path) -> Result<bool> {
        let secret = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
        let secret = hex::encode(secret.expect("the kernel has randomness").expose());
        let create = || {
            let mut options = OpenOptions::new();
            let mut file = (options.write(true).create_new(true).mode(0o600)).open(path)?;
            secret_file::share_with_service(&file, path)?;
            writeln!(file, "{secret}")?;
            file.sync_all()?;
            let path = path.canonicalize()?;
            File::open(path.parent().unwrap_or(&path))?.sync_all()
        };
        match create() {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            Err(error) => {
                let message = format!("cannot write the cluster key {}: {error}", path.display());
                Err(Error::new(ErrorKind::Io, message))
            }
        }
    }

    fn derive<const N: usize>(&self, purpose: &str) -> [u8; N] {
        let tag = hmac::sign(&self.0, purpose.as_bytes());
        *tag.as_ref().first_chunk().expect("a tag has 32 bytes")
    }

    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(self.derive("tolva fingerprint"))
    }

    pub(super) fn tls_seed(&self) -> [u8; 32] {
        self.derive("tolva peer identity")
    }
}
