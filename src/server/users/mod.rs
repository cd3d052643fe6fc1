//! The users file, and telling who a client is.
//!
//! No error or log line here quotes a value of the file, since it may be a secret in the wrong
//! place.

mod permissions;
mod salted_hash;
pub mod scram;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use event_listener::Event;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use toml::{Table, Value};

use self::salted_hash::SaltedHash;
#[cfg(feature = "cli")]
pub use self::salted_hash::hash_password;
use super::spelling;
use crate::model::error::{Error, Result};
use crate::model::limits;
use crate::model::rights::{Grant, Rights};
use crate::text;

const GRANT_KEYS: [&str; 5] = ["publish", "consume", "admin", "monitor", "namespaces"];
const OWN_KEYS: [&str; 8] = [
    "name",
    "secret",
    "secret_sha256",
    "scram",
    "password_hash",
    "certificate",
    "grant",
    "permission",
];

type Digest = [u8; 32];

/// Who may connect, and what each may do, as a users file gives it.
#[derive(Clone, Default)]
pub struct Users {
    by_name: HashMap<String, Arc<User>>,
    /// `None` for a secret that several users share, since it does not say which is meant.
    by_digest: HashMap<Digest, Option<String>>,
    /// The user that each name in a client certificate stands for.
    by_certificate: HashMap<String, String>,
}

pub struct User {
    pub rights: Arc<Rights>,
    digest: Option<Digest>,
    /// For a user that has come from RabbitMQ.
    password_hash: Option<SaltedHash>,
    pub scram: Option<scram::StoredKeys>,
    pub certificate: Option<String>,
    /// A signature can be checked only with the secret itself.
    pub secret: Option<String>,
    is_revoked: AtomicBool,
    revoked: Event,
}

pub fn digest_of(secret: &[u8]) -> Digest {
    digest(&SHA256, secret)
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

fn unusable(path: &Path, cause: impl fmt::Display) -> Error {
    Error::invalid(format!(
        "cannot read the users in {}: {cause}",
        path.display()
    ))
}

impl Users {
    /// Reads a users file, in UTF-8 or in UTF-16 with a byte order mark.
    ///
    /// A file with no users is an error. It would lock everyone out, and it is what a failed copy
    /// leaves behind.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let users = Self::read_even_if_empty(path)?;
        if users.is_empty() {
            return Err(unusable(
                path,
                "it contains no users, so nobody could connect; add one with `tolva user add`",
            ));
        }
        Ok(users)
    }

    /// For editing the file, which starts out empty.
    pub(crate) fn read_even_if_empty(path: &Path) -> Result<Self> {
        let text = text::read_file(path).map_err(|error| unusable(path, error))?;
        Self::parse(&text).map_err(|error| unusable(path, error))
    }

    /// Reads the text of one: `[[user]]` tables with `name`; `secret`, `secret_sha256`,
    /// `password_hash` or `certificate`; and the lists of patterns `publish`, `consume`, `admin`,
    /// `monitor` and `namespaces`. Each `[[user.grant]]` table has those lists again, for other
    /// namespaces. A `[[user.permission]]` table has one of RabbitMQ's permissions.
    pub fn parse(text: &str) -> Result<Self> {
        let mut file: Table = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(0, |before| before.matches('\n').count());
            Error::invalid(format!("line {}: {}", line + 1, error.message()))
        })?;
        let shape =
            || Error::invalid("it must contain only [[user]] tables, written with double brackets");
        let tables = file
            .remove("user")
            .map_or(Ok(Vec::new()), Value::try_into::<Vec<Table>>)
            .map_err(|_| shape())?;
        if !file.is_empty() {
            return Err(shape());
        }
        let mut users = Self::default();
        for (number, table) in (1..).zip(&tables) {
            let user = User::of(table)
                .map_err(|error| Error::invalid(format!("user number {number}: {error}")))?;
            let name = user.rights.user.clone();
            if let Some(digest) = user.digest {
                let holder = users.by_digest.entry(digest);
                holder
                    .and_modify(|it| *it = None)
                    .or_insert(Some(name.clone()));
            }
            if let Some(certificate) = user.certificate.clone()
                && let Some(other) = users.by_certificate.insert(certificate, name.clone())
            {
                return Err(Error::invalid(format!(
                    "users {other:?} and {name:?} have the same certificate"
                )));
            }
            if users.by_name.insert(name.clone(), user.into()).is_some() {
                return Err(Error::invalid(format!("user {name:?} is defined twice")));
            }
        }
        Ok(users)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    /// The same for two files that give the same users, in whatever order and layout.
    #[cfg(feature = "cluster")]
    pub(super) fn digest(&self) -> Digest {
        use std::collections::BTreeSet;
        let describe = |user: &Arc<User>| {
            let describe_grant = |it: &Grant| {
                let lists = [
                    &it.publish,
                    &it.consume,
                    &it.admin,
                    &it.monitor,
                    &it.namespaces,
                ];
                lists.map(|list| BTreeSet::from_iter(list.clone()))
            };
            let grants = BTreeSet::from_iter(user.rights.grants.iter().map(describe_grant));
            let permissions = format!("{:?}", user.rights.permissions);
            let login = (
                user.digest,
                &user.password_hash,
                user.secret.is_some(),
                &user.certificate,
            );
            serde_json::json!([user.rights.user, login, grants, permissions]).to_string()
        };
        let mut users = Vec::from_iter(self.all().map(describe));
        users.sort();
        digest_of(users.concat().as_bytes())
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<User>> {
        self.by_name.get(name)
    }

    pub(super) fn with_certificate(&self, name: &str) -> Option<&Arc<User>> {
        self.by_name.get(self.by_certificate.get(name)?)
    }

    /// With no name, the secret alone says who it is. Only digests are compared, so no time depends
    /// on a secret.
    pub(super) fn authenticate(&self, name: Option<&str>, secret: &[u8]) -> Option<&Arc<User>> {
        let digest = digest_of(secret);
        let name = name.or_else(|| self.by_digest.get(&digest)?.as_deref())?;
        self.by_name
            .get(name)
            .filter(|user| match &user.password_hash {
                Some(hash) => hash.is_of(secret),
                None => user.digest.is_some_and(|it| it.ct_eq(&digest).into()),
            })
    }

    /// Takes over those of `old`'s users that are unchanged, so that their connections go on.
    pub(super) fn carry_over(&mut self, old: &Self) {
        for (name, user) in &mut self.by_name {
            let is_same = |it: &&Arc<User>| {
                (
                    &it.rights,
                    it.digest,
                    &it.password_hash,
                    &it.secret,
                    &it.certificate,
                ) == (
                    &user.rights,
                    user.digest,
                    &user.password_hash,
                    &user.secret,
                    &user.certificate,
                ) && it.scram == user.scram
            };
            if let Some(kept) = old.by_name.get(name).filter(is_same) {
                *user = kept.clone();
            }
        }
    }

    /// Ends the connections of every user that `new` has not carried over.
    pub(super) fn revoke_all_but(&self, new: &Self) {
        for (name, user) in &self.by_name {
            if !new
                .by_name
                .get(name)
                .is_some_and(|kept| Arc::ptr_eq(kept, user))
            {
                user.is_revoked.store(true, SeqCst);
                user.revoked.notify(usize::MAX);
            }
        }
    }
}

impl User {
    fn of(table: &Table) -> Result<Self> {
        check_keys(table, &[&OWN_KEYS[..], &GRANT_KEYS].concat())?;
        let text = |key| {
            table
                .get(key)
                .map(|it| {
                    it.as_str()
                        .ok_or_else(|| Error::invalid(format!("{key} must be in quotes")))
                })
                .transpose()
        };
        let name = text("name")?.ok_or_else(|| Error::invalid("it has no name"))?;
        limits::check_name("user", name)?;
        if name.contains(':') {
            return Err(Error::invalid(
                "its name contains a colon, which HTTP Basic authentication does not allow",
            ));
        }
        let certificate = text("certificate")?.map(str::to_owned);
        let password_hash = text("password_hash")?.map(SaltedHash::parse).transpose()?;
        let (secret, digest) = match (text("secret")?, text("secret_sha256")?) {
            (None, None) if password_hash.is_some() => (None, None),
            _ if password_hash.is_some() => {
                return Err(Error::invalid("it has both a password_hash and a secret"));
            }
            (Some(""), None) => return Err(Error::invalid("its secret is empty")),
            (Some(secret), None) => (Some(secret.to_owned()), Some(digest_of(secret.as_bytes()))),
            (None, Some(digits)) => {
                let digest = hex::FromHex::from_hex(digits.trim());
                let digest = digest
                    .map_err(|_| Error::invalid("secret_sha256 must be 64 hexadecimal digits"))?;
                (None, Some(digest))
            }
            (None, None) if certificate.is_some() => (None, None),
            _ => {
                return Err(Error::invalid(
                    "it needs exactly one of secret and secret_sha256, or a certificate",
                ));
            }
        };
        let rights = Arc::new(Rights {
            user: name.to_owned(),
            grants: grants_of(table)?,
            permissions: (table
                .get("permission")
                .map(permissions::parse)
                .transpose()?)
            .unwrap_or_default(),
        });
        Ok(Self {
            rights,
            digest,
            password_hash,
            scram: text("scram")?
                .zip(digest)
                .and_then(|(it, digest)| scram::StoredKeys::parse(it, &digest)),
            certificate,
            secret,
            is_revoked: AtomicBool::new(false),
            revoked: Event::new(),
        })
    }

    /// Waits until the user is removed, or its secret or rights change.
    pub async fn revoked(&self) {
        let revoked = self.revoked.listen();
        if !self.is_revoked.load(SeqCst) {
            revoked.await;
        }
    }
}

fn check_keys(table: &Table, known: &[&str]) -> Result<()> {
    match table.keys().find(|key| !known.contains(&key.as_str())) {
        Some(typed) => Err(Error::invalid(spelling::unknown("key", typed, known))),
        None => Ok(()),
    }
}

/// A user that has only `[[user.grant]]` and `[[user.permission]]` tables may enter only their namespaces.
fn grants_of(user: &Table) -> Result<Vec<Grant>> {
    let tables = user
        .get("grant")
        .cloned()
        .map(Value::try_into::<Vec<Table>>);
    let shape = |_| {
        Error::invalid("each grant must be a [[user.grant]] table, written with double brackets")
    };
    let tables = tables.transpose().map_err(shape)?.unwrap_or_default();
    let has_own = (tables.is_empty() && !user.contains_key("permission"))
        || GRANT_KEYS.iter().any(|key| user.contains_key(*key));
    let mut grants = Vec::from_iter(has_own.then(|| grant_of(user)).transpose()?);
    for table in &tables {
        check_keys(table, &GRANT_KEYS)?;
        if !table.contains_key("namespaces") {
            return Err(Error::invalid(
                "a [[user.grant]] table must list its namespaces",
            ));
        }
        grants.push(grant_of(table)?);
    }
    Ok(grants)
}

fn grant_of(table: &Table) -> Result<Grant> {
    let patterns = |key| match table.get(key) {
        None => Ok(None),
        Some(Value::String(one)) => Ok(Some(vec![one.clone()])),
        Some(list) => list.clone().try_into().map_err(|_| {
            Error::invalid(format!(
                "{key} must be a list such as [\"jobs\", \"orders.*\"]"
            ))
        }),
    };
    Ok(Grant {
        publish: patterns("publish")?.unwrap_or_default(),
        consume: patterns("consume")?.unwrap_or_default(),
        admin: patterns("admin")?.unwrap_or_default(),
        monitor: patterns("monitor")?.unwrap_or_default(),
        namespaces: patterns("namespaces")?.unwrap_or_else(|| vec!["*".to_owned()]),
    })
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.by_name.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC_SHA256: &str = "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD";

    #[test]
    fn secret_alone_names_its_user_unless_it_is_shared() {
        let user = |name, secret: &str| format!("[[user]]\r\nname = \"{name}\"\r\n{secret}\r\n");
        let text = [
            "\u{feff}".to_owned(),
            user("a", &format!("secret_sha256 = '{ABC_SHA256}'")),
            user("b", "secret = 'x'"),
            user("c", "secret = 'x'"),
        ];
        let users = Users::parse(&text.concat()).unwrap();
        let who = |name, secret: &str| {
            users
                .authenticate(name, secret.as_bytes())
                .map(|user| user.rights.user.clone())
        };
        assert_eq!(
            [who(None, "abc"), who(Some("c"), "x")],
            [Some("a".into()), Some("c".into())]
        );
        assert_eq!(
            [
                who(None, "x"),
                who(Some("b"), "abc"),
                who(Some("a"), ABC_SHA256),
                who(Some("d"), "x")
            ],
            [const { None }; 4]
        );
    }

    #[test]
    fn mistakes_are_named_and_quote_no_secret() {
        for (fields, cause) in [
            ("secret = 7654321", "in quotes"),
            ("secret = 7654321x", "line 3"),
            ("secret = \"7654321", "line 3"),
            ("secret_sha256 = '7654321'", "64 hexadecimal"),
            ("secret = ''", "empty"),
            ("", "exactly one"),
            (
                "secret = '7654321'\npublsh = []",
                "did you mean \"publish\"",
            ),
            ("secret = 'x'\nadmin = [7654321]", "a list such as"),
            ("secret = 'x'\n[[user]]\nname = 'a'\nsecret = 'y'", "twice"),
            ("secret = 'x'\n[[users]]", "[[user]]"),
        ] {
            let error = Users::parse(&format!("[[user]]\nname = 'a'\n{fields}"))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(cause) && !error.contains("7654321"),
                "{error}"
            );
        }
    }
}
