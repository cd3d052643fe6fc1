//! The server's side of a SCRAM login (RFC 5802), with no channel binding.
//!
//! A user that does not exist, or has no keys, gets a salt like any other, and fails at the proof.

use std::sync::Arc;

use base64::prelude::*;
use subtle::ConstantTimeEq;

use crate::server::users::User;
use crate::server::users::scram::{ITERATIONS, Keys, Mechanism, SALT};
use crate::server::{offload, random_bytes};

pub struct ClientFirst<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// A login that waits for the client's proof.
pub struct Challenge {
    pub name: String,
    mechanism: Mechanism,
    /// What the client's last message must begin with, and the nonce that it must have.
    binding: String,
    nonce: String,
    /// The two messages so far.
    transcript: String,
}

impl<'a> ClientFirst<'a> {
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(token).ok()?;
        let (acts_as, bare) =
            (text.strip_prefix("n,").or(text.strip_prefix("y,"))?).split_once(',')?;
        let mut fields = bare.split(',');
        let user = fields.next()?.strip_prefix("n=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        (acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(user)).then(|| Self {
            user: user.replace("=2C", ",").replace("=3D", "="),
            header: &text[..text.len() - bare.len()],
            bare,
            nonce,
        })
    }

    /// Returns the server's first message too.
    pub fn challenge(self, mechanism: Mechanism) -> (Challenge, String) {
        let nonce = format!("{}{}", self.nonce, hex::encode(random_bytes::<16>()));
        let message = format!(
            "r={nonce},s={},i={ITERATIONS}",
            BASE64_STANDARD.encode(SALT)
        );
        let challenge = Challenge {
            name: self.user,
            mechanism,
            binding: format!("c={},r=", BASE64_STANDARD.encode(self.header)),
            nonce,
            transcript: format!("{},{message}", self.bare),
        };
        (challenge, message)
    }
}

impl Challenge {
    async fn keys_of(&self, user: &User) -> Option<Keys> {
        let mechanism = self.mechanism;
        if let Some(stored) = &user.scram {
            return Some(stored.keys(mechanism));
        }
        let secret = user.secret.clone()?;
        Some(offload::run(move || mechanism.keys_of(secret.as_bytes())).await)
    }

    /// Returns the server's last message if the proof is right.
    pub async fn answer(&self, token: &[u8], user: &Arc<User>) -> Option<String> {
        self.check(token, &self.keys_of(user).await?)
    }

    pub fn check(&self, token: &[u8], keys: &Keys) -> Option<String> {
        let (unproven, proof) = str::from_utf8(token).ok()?.rsplit_once(",p=")?;
        let nonce = unproven.strip_prefix(&self.binding)?.split(',').next()?;
        let proof = BASE64_STANDARD.decode(proof).ok()?;
        let signed = format!("{},{unproven}", self.transcript);
        let signature = self.mechanism.sign(&keys.stored, signed.as_bytes());
        let client_key = Vec::from_iter(proof.iter().zip(&signature).map(|(a, b)| a ^ b));
        let is_right: bool = self.mechanism.hash(&client_key).ct_eq(&keys.stored).into();
        // Older librdkafka puts its own nonce in front a second time.
        (is_right && proof.len() == signature.len() && nonce.ends_with(&self.nonce)).then(|| {
            let own = self.mechanism.sign(&keys.server, signed.as_bytes());
            format!("v={}", BASE64_STANDARD.encode(own))
        })
    }
}
