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

/// Add, change and remove users. A running server takes the changes on SIGHUP.
#[derive(clap::Args)]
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
        /// Have it log in with a client certificate that has this name, and give it no secret
        #[arg(long, value_name = "NAME", conflicts_with = "plain")]
        certificate: Option<String>,
        #[command(flatten)]
        storage: SecretStorage,
    },
    /// Replace those of a user's rights that are given
    Set {
        name: String,
        #[command(flatten)]
        grants: Grants,
    },
    /// Give a user a new secret, and print it
    Rotate {
        name: String,
        #[command(flatten)]
        storage: SecretStorage,
    },
    /// Remove a user, unless it is the last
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
    /// The names that it may publish to, such as 'orders.*'
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    publish: Option<Vec<String>>,
    /// The names that it may consume from, peek at and read
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    consume: Option<Vec<String>>,
    /// The names that it may create, change, purge and delete
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    admin: Option<Vec<String>>,
    /// The names whose stats and metrics it may see, without their messages
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    monitor: Option<Vec<String>>,
    /// The namespaces in which those hold [default: all]
    #[arg(long, value_name = "PATTERN", num_args = 0..=1)]
    namespace: Option<Vec<String>>,
}

#[derive(clap::Args)]
struct SecretStorage {
    /// Keep the secret itself in the file, and not its hash, as signing SQS requests needs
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
            " The secret is shown only this once."
        } else {
            ""
        };
        note(format_args!(
            "Wrote {}; send a running server SIGHUP.{shown_once}",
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
            format!("there is no user named {name:?}; `tolva user list` shows them"),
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
            format!("user {name:?} exists; change it with `set` or `rotate`"),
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
            "a right with no pattern would grant nothing; give one, such as --admin '*'",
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
        let advice = "add another user first, or end this one's access with `tolva user rotate`";
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("{name:?} is the last user, and a server needs one; {advice}"),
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
                "give its rights with --publish, --consume, --admin or --monitor, such as --publish 'orders.*'",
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
        let random = generate::<[u8; 32]>(&SystemRandom::new())
            .map_err(|_| Error::new(ErrorKind::Io, "the system gives no random bytes"))?;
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
