//! `tolva user`: adding, changing, listing and removing users.

mod file;
pub mod rabbitmq;

use std::path::PathBuf;

use base64::prelude::*;
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use toml_edit::{Array, ArrayOfTables, Table, value};

use self::file::edit;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{json_line, note, print};
use crate::model::rights::Grant;
use crate::server::{Users, digest_of};
use crate::{Error, ErrorKind, Result};

const COLUMNS: &[Column] = &[
    ("NAME", "/name"),
    ("PUBLISH", "/publish"),
    ("CONSUME", "/consume"),
    ("ADMIN", "/admin"),
    ("MONITOR", "/monitor"),
    ("NAMESPACES", "/namespaces"),
];

/// Add, change and remove users.
///
/// These commands edit the users file. To make a running server reload the file, send it SIGHUP.
///
/// Rights are given as name patterns, in which * matches any sequence of characters. Repeat a flag
/// to give several patterns.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva user add root --admin '*' --publish '*' --consume '*'
  tolva user add shop --publish 'orders.*'")]
pub struct User {
    #[command(subcommand)]
    action: Action,
    /// The users file
    #[arg(
        long,
        global = true,
        env = "TOLVA_USERS",
        value_name = "FILE",
        default_value = "users.toml"
    )]
    users: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user, and print its new secret
    Add {
        name: String,
        #[command(flatten)]
        grants: Grants,
        /// Let the user log in with a client certificate that has this name, instead of a secret
        #[arg(long, value_name = "NAME", conflicts_with = "plain")]
        certificate: Option<String>,
        #[command(flatten)]
        storage: SecretStorage,
    },
    /// Change a user's rights
    ///
    /// Each right that you give is replaced, and the other rights are unchanged. To remove a right,
    /// give its flag without a pattern.
    Set {
        name: String,
        #[command(flatten)]
        grants: Grants,
    },
    /// Replace a user's secret, and print the new secret
    Rotate {
        name: String,
        #[command(flatten)]
        storage: SecretStorage,
    },
    /// Remove a user. The last user cannot be removed
    #[command(alias = "rm", alias = "delete")]
    Remove { name: String },
    /// List the users and their rights
    #[command(alias = "ls")]
    List,
}

/// Each takes a pattern in which * is any run of characters, and may be repeated. With none, `set`
/// takes the right away.
#[derive(clap::Args)]
struct Grants {
    /// The names that the user may publish to, such as 'orders.*'
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    publish: Option<Vec<String>>,
    /// The names that the user may consume from, peek at and read
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    consume: Option<Vec<String>>,
    /// The names that the user may create, change, purge and delete
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    admin: Option<Vec<String>>,
    /// The names whose stats and metrics the user may see. This gives no access to messages
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    monitor: Option<Vec<String>>,
    /// The namespaces in which these rights apply [default: all]
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    namespace: Option<Vec<String>>,
}

#[derive(clap::Args)]
struct SecretStorage {
    /// Store the secret in plain text instead of as a hash. This is required to verify signed SQS
    /// requests
    #[arg(long)]
    plain: bool,
}

impl User {
    pub fn run(self) -> Result<()> {
        let (name, secret) = match &self.action {
            Action::List => return self.list(),
            Action::Add {
                name,
                grants,
                certificate,
                storage,
            } => (
                name,
                edit(&self.users, |users| {
                    add(users, name, grants, certificate.as_deref(), storage)
                })?,
            ),
            Action::Set { name, grants } => (
                name,
                edit(&self.users, |users| {
                    grants.write(find(users, name)?).map(|()| None)
                })?,
            ),
            Action::Rotate { name, storage } => (
                name,
                edit(&self.users, |users| {
                    storage.renew(find(users, name)?).map(Some)
                })?,
            ),
            Action::Remove { name } => (
                name,
                edit(&self.users, |users| remove(users, name).map(|()| None))?,
            ),
        };
        let shown_once = if secret.is_some() {
            " The secret will not be shown again."
        } else {
            ""
        };
        note(format_args!(
            "Wrote {}; send SIGHUP to a running server to reload it.{shown_once}",
            self.users.display()
        ));
        match secret {
            _ if self.json => print(json_line(&json!({"name": name, "secret": secret}))),
            Some(secret) => print(secret),
            None => Ok(()),
        }
    }

    fn list(&self) -> Result<()> {
        let users = Users::read_even_if_empty(&self.users)?;
        let mut rights = Vec::from_iter(users.all().map(|user| &user.rights));
        rights.sort_by_key(|it| &it.user);
        // A user whose rights differ by namespace has a row for each grant and permission.
        let row = |name: &str, it: &Grant| {
            json!({
                "name": name,
                "publish": it.publish,
                "consume": it.consume,
                "admin": it.admin,
                "monitor": it.monitor,
                "namespaces": it.namespaces,
            })
        };
        let mut rows = Vec::new();
        for user in rights {
            let count = rows.len();
            rows.extend(user.grants.iter().map(|it| row(&user.user, it)));
            for (namespace, permission) in &user.permissions {
                let [admin, publish, consume] =
                    permission.expressions().map(|it| vec![format!("/{it}/")]);
                let shown = Grant {
                    publish,
                    consume,
                    admin,
                    monitor: Vec::new(),
                    namespaces: vec![namespace.clone()],
                };
                rows.push(row(&user.user, &shown));
            }
            rows.extend((rows.len() == count).then(|| row(&user.user, &Grant::default())));
        }
        print(if self.json {
            json_line(&json!({"users": rows}))
        } else {
            table(COLUMNS, &rows)
        })
    }
}

fn place_of(users: &ArrayOfTables, name: &str) -> Result<usize> {
    let place = users
        .iter()
        .position(|user| user.get("name").and_then(|it| it.as_str()) == Some(name));
    place.ok_or_else(|| {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no user named {name:?}; run `tolva user list` to see the users"),
        )
    })
}

fn find<'a>(users: &'a mut ArrayOfTables, name: &str) -> Result<&'a mut Table> {
    let at = place_of(users, name)?;
    Ok(users.get_mut(at).expect("it was just found"))
}

fn add(
    users: &mut ArrayOfTables,
    name: &str,
    grants: &Grants,
    certificate: Option<&str>,
    storage: &SecretStorage,
) -> Result<Option<String>> {
    if place_of(users, name).is_ok() {
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("user {name:?} already exists; change it with `set` or `rotate`"),
        ));
    }
    if [
        &grants.publish,
        &grants.consume,
        &grants.admin,
        &grants.monitor,
        &grants.namespace,
    ]
    .contains(&&Some(Vec::new()))
    {
        return Err(Error::invalid(
            "a right with no pattern would grant nothing; give a pattern, such as --admin '*'",
        ));
    }
    let mut user = Table::from_iter([("name", name)]);
    let secret = match certificate {
        Some(certificate) => {
            user["certificate"] = value(certificate);
            None
        }
        None => Some(storage.renew(&mut user)?),
    };
    grants.write(&mut user)?;
    users.push(user);
    Ok(secret)
}

/// Refuses to remove the last user. A server rejects a file with no users, so it would keep
/// accepting that one.
fn remove(users: &mut ArrayOfTables, name: &str) -> Result<()> {
    let at = place_of(users, name)?;
    if users.len() == 1 {
        let advice =
            "add another user first, or revoke this user's secret with `tolva user rotate`";
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("{name:?} is the last user, and a server needs at least one; {advice}"),
        ));
    }
    users.remove(at);
    Ok(())
}

impl Grants {
    fn write(&self, user: &mut Table) -> Result<()> {
        let all = [
            ("publish", &self.publish),
            ("consume", &self.consume),
            ("admin", &self.admin),
            ("monitor", &self.monitor),
            ("namespaces", &self.namespace),
        ];
        if all.iter().all(|(_, patterns)| patterns.is_none()) {
            return Err(Error::invalid(
                "give the user's rights with --publish, --consume, --admin or --monitor, such as \
                 --publish 'orders.*'",
            ));
        }
        for (key, patterns) in all {
            patterns
                .iter()
                .for_each(|patterns| user[key] = value(Array::from_iter(patterns)));
        }
        Ok(())
    }
}

impl SecretStorage {
    /// Generates a new secret. If the old one was stored in plain text, so is the new one, because
    /// SQS signatures need that.
    fn renew(&self, user: &mut Table) -> Result<String> {
        let random = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| {
            Error::new(
                ErrorKind::Io,
                "cannot get random bytes from the operating system",
            )
        })?;
        // The prefix keeps it from starting with a dash, and lets scanners find one that has
        // leaked.
        let secret = format!("tolva_{}", BASE64_URL_SAFE_NO_PAD.encode(random.expose()));
        user.remove("password_hash");
        if self.plain || user.contains_key("secret") {
            user.remove("secret_sha256");
            user.remove("scram");
            user["secret"] = value(&secret);
        } else {
            user["secret_sha256"] = value(hex::encode(digest_of(secret.as_bytes())));
            user["scram"] = value(crate::server::StoredKeys::text_for(secret.as_bytes()));
        }
        Ok(secret)
    }
}
