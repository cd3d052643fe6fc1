//! `tolva user`: editing the users file. Its comments and its order stay as they are.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use base64::prelude::*;
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Table, value};

use crate::cli::cannot;
use crate::cli::output::table::{Column, table};
use crate::cli::output::{json_line, note, print};
use crate::server::{Users, digest_of};
use crate::{Error, ErrorKind, Result, secret_file, text};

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
                self.edit(|users| add(users, name, grants, certificate.as_deref(), storage))?,
            ),
            Action::Set { name, grants } => (
                name,
                self.edit(|users| grants.write(find(users, name)?).map(|()| None))?,
            ),
            Action::Rotate { name, storage } => (
                name,
                self.edit(|users| storage.renew(find(users, name)?).map(Some))?,
            ),
            Action::Remove { name } => {
                (name, self.edit(|users| remove(users, name).map(|()| None))?)
            }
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
        // A user whose rights differ by namespace has a row for each grant.
        let grants = rights
            .iter()
            .flat_map(|it| it.grants.iter().map(|grant| (&it.user, grant)));
        let rows = Vec::from_iter(grants.map(|(name, it)| {
            json!({
                "name": name,
                "publish": it.publish,
                "consume": it.consume,
                "admin": it.admin,
                "monitor": it.monitor,
                "namespaces": it.namespaces,
            })
        }));
        print(if self.json {
            json_line(&json!({"users": rows}))
        } else {
            table(COLUMNS, &rows)
        })
    }

    /// Edits the file atomically, under a lock.
    fn edit<T>(&self, change: impl FnOnce(&mut ArrayOfTables) -> Result<T>) -> Result<T> {
        let unwritable = |error| cannot("write", &self.users, error);
        let path = fs::canonicalize(&self.users)
            .or_else(|_| std::path::absolute(&self.users))
            .map_err(unwritable)?;
        let directory = File::open(path.parent().unwrap_or(&path))
            .and_then(|it| it.lock().map(|()| it))
            .map_err(unwritable)?;
        let text = match text::read_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => Users::read_even_if_empty(&self.users).and(text.map_err(unwritable))?,
        };
        let by_hand = || {
            Error::invalid(format!(
                "{} does not list its users as [[user]] tables; edit it by hand",
                path.display()
            ))
        };
        let mut file: DocumentMut = text.parse().map_err(|_| by_hand())?;
        let output = change(
            file.entry("user")
                .or_insert(ArrayOfTables::new().into())
                .as_array_of_tables_mut()
                .ok_or_else(by_hand)?,
        )?;
        Users::parse(&file.to_string())?;
        replace(&path, &file.to_string())
            .and_then(|()| directory.sync_all())
            .map_err(unwritable)
            .map(|()| output)
    }
}

/// The new file has the old one's owner, and its group if that could read it. So the server can still
/// read what root has edited.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let own = new.as_file().metadata()?;
    if let Ok(old) = fs::metadata(path) {
        let is_for_group = old.mode() & 0o044 == 0o040;
        if old.uid() != own.uid() || is_for_group && old.gid() != own.gid() {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        if is_for_group {
            new.as_file()
                .set_permissions(Permissions::from_mode(0o640))?;
        }
    }
    secret_file::share_with_service(new.as_file(), path)?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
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
        if self.plain || user.contains_key("secret") {
            user.remove("secret_sha256");
            user["secret"] = value(&secret);
        } else {
            user["secret_sha256"] = value(hex::encode(digest_of(secret.as_bytes())));
        }
        Ok(secret)
    }
}
