//! Adds the users of a RabbitMQ export to the users file, with their password hashes and permissions.
//!
//! Invariant: no user gets a right that it did not have, or could not give itself, in RabbitMQ.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Table, value};

use super::{file, place_of};
use crate::server::{Users, is_rabbitmq_export};
use crate::{Error, Result};

const LOCAL_USER: &str = "guest";
const SECTIONS: [&str; 3] = ["users", "permissions", "topic_permissions"];

#[derive(Deserialize)]
pub struct ExportedUsers {
    #[serde(default)]
    users: Vec<ExportedUser>,
    #[serde(default)]
    permissions: Vec<ExportedPermission>,
    #[serde(default)]
    topic_permissions: Vec<ExportedPermission>,
}

#[derive(Deserialize)]
struct ExportedUser {
    name: String,
    password_hash: Option<String>,
    /// Only a file that was written by hand has one.
    password: Option<String>,
    /// A list, or in older exports one string with commas.
    #[serde(default)]
    tags: Value,
    #[serde(default)]
    limits: Value,
}

#[derive(Clone, Deserialize)]
struct ExportedPermission {
    user: String,
    vhost: String,
    /// Only a topic permission has one.
    #[serde(default)]
    exchange: String,
    #[serde(default)]
    configure: String,
    write: String,
    read: String,
}

/// What has become of the users.
#[derive(Default)]
pub struct Report {
    pub written: Vec<String>,
    pub skipped: Vec<String>,
}

/// If `text` is a RabbitMQ export, it takes the users out of it. Every line keeps its number.
pub fn take_users(text: &mut String) -> Result<Option<ExportedUsers>> {
    let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) else {
        return Ok(None);
    };
    if !is_rabbitmq_export(fields.iter().map(|(name, value)| (name, *value))) {
        return Ok(None);
    }
    // The cause is left out, since it could quote a password.
    let users = serde_json::from_str(text).map_err(|error| {
        Error::invalid(format!(
            "line {}: each user needs a name, and each permission needs user, vhost, write and \
             read; all of these must be strings",
            error.line()
        ))
    })?;
    let sections = SECTIONS.iter().filter_map(|name| fields.get(*name));
    let mut ranges = Vec::from_iter(sections.filter_map(|it| {
        let start = it.get().as_ptr().addr() - text.as_ptr().addr();
        it.get()
            .starts_with('[')
            .then(|| start + 1..start + it.get().len() - 1)
    }));
    ranges.sort_by_key(|range| std::cmp::Reverse(range.start));
    for range in ranges {
        let line_ends = String::from_iter(text[range.clone()].matches(['\r', '\n']));
        text.replace_range(range, &line_ends);
    }
    Ok(Some(users))
}

impl ExportedUsers {
    pub fn count(&self) -> usize {
        self.users.len()
    }

    /// A user of the same name is replaced only if it has come from RabbitMQ too.
    pub fn write(&self, path: &Path, is_dry_run: bool) -> Result<Report> {
        if !is_dry_run {
            return file::edit(path, |users| Ok(self.add_to(users)));
        }
        let text = match path.exists() {
            true => Users::read_even_if_empty(path).and_then(|_| {
                crate::text::read_file(path)
                    .map_err(|error| crate::cli::cannot("read", path, error))
            })?,
            false => String::new(),
        };
        let document: DocumentMut = text.parse().unwrap_or_default();
        let users = document.get("user").and_then(|it| it.as_array_of_tables());
        Ok(self.add_to(&mut users.cloned().unwrap_or_default()))
    }

    fn add_to(&self, users: &mut ArrayOfTables) -> Report {
        let permissions = by_user(&self.permissions);
        let topic_permissions = by_user(&self.topic_permissions);
        let mut report = Report::default();
        for user in &self.users {
            let name = &user.name;
            let of_user = |all: &ByUser<'_>| all.get(name.as_str()).cloned().unwrap_or_default();
            let mut skip = |cause: &str| report.skipped.push(format!("user {name:?}: {cause}"));
            if name == LOCAL_USER {
                skip(
                    "RabbitMQ allows this user to connect only from localhost, and Tolva cannot \
                     enforce that restriction",
                );
                continue;
            }
            let table = user.to_table(&of_user(&permissions), &of_user(&topic_permissions));
            let table = match table.and_then(checked) {
                Ok(table) => table,
                Err(error) => {
                    skip(&error.to_string());
                    continue;
                }
            };
            match place_of(users, name).ok().and_then(|at| users.get_mut(at)) {
                Some(current) if !current.contains_key("permission") => {
                    skip(
                        "the users file already contains a different user with this name, which \
                         was left unchanged",
                    );
                    continue;
                }
                Some(current) => {
                    current.clear();
                    current.extend(table);
                }
                None => users.push(table),
            }
            if user.has_tag("impersonator") {
                skip("the tag impersonator");
            }
            if user.limits.as_object().is_some_and(|it| !it.is_empty()) {
                skip("its limits");
            }
            report.written.push(name.clone());
        }
        report
    }
}

type ByUser<'a> = BTreeMap<&'a str, Vec<ExportedPermission>>;

fn by_user(permissions: &[ExportedPermission]) -> ByUser<'_> {
    let mut by_user = ByUser::new();
    for permission in permissions {
        by_user
            .entry(&permission.user)
            .or_default()
            .push(permission.clone());
    }
    by_user
}

/// One user that the server would refuse must not keep the others out of the file.
fn checked(user: Table) -> Result<Table> {
    let mut document = DocumentMut::new();
    document["user"] = ArrayOfTables::from_iter([user.clone()]).into();
    let unnumbered =
        |error: Error| Error::invalid(error.to_string().replace("user number 1: ", ""));
    Users::parse(&document.to_string()).map_err(unnumbered)?;
    Ok(user)
}

impl ExportedUser {
    fn has_tag(&self, tag: &str) -> bool {
        match &self.tags {
            Value::String(tags) => tags.split(',').any(|it| it.trim() == tag),
            Value::Array(tags) => tags.iter().any(|it| it == tag),
            _ => false,
        }
    }

    fn to_table(
        &self,
        permissions: &[ExportedPermission],
        topic_permissions: &[ExportedPermission],
    ) -> Result<Table> {
        let mut user = Table::from_iter([("name", self.name.as_str())]);
        match (self.password_hash.as_deref(), &self.password) {
            (Some(hash), _) if !hash.is_empty() => user["password_hash"] = value(hash),
            (_, Some(password)) => {
                user["password_hash"] = value(crate::server::hash_password(password))
            }
            _ => {
                return Err(Error::invalid(
                    "it has no password; if it logs in with a certificate, add it with `tolva user add --certificate`",
                ));
            }
        }
        let rights: &[&str] = if self.has_tag("administrator") {
            &["publish", "consume", "admin", "monitor"]
        } else if self.has_tag("monitoring") {
            &["monitor"]
        } else {
            &[]
        };
        for right in rights {
            user[right] = value(Array::from_iter(["*"]));
        }
        let tables = permissions
            .iter()
            .map(|it| self.permission_table(it, topic_permissions));
        // With the key there, a user that has no permission may enter no namespace.
        user["permission"] = match permissions {
            [] => value(Array::new()),
            _ => ArrayOfTables::from_iter(tables).into(),
        };
        Ok(user)
    }

    fn permission_table(
        &self,
        permission: &ExportedPermission,
        topic_permissions: &[ExportedPermission],
    ) -> Table {
        let vhost = permission.vhost.as_str();
        let mut table = Table::from_iter([
            ("vhost", vhost),
            ("configure", &permission.configure),
            ("write", &permission.write),
            ("read", &permission.read),
        ]);
        if self.has_tag("policymaker") {
            table["policymaker"] = value(true);
        }
        let expand = |keys: &str| {
            keys.replace("{username}", &self.name)
                .replace("{vhost}", vhost)
        };
        let topics = topic_permissions
            .iter()
            .filter(|it| it.vhost == vhost)
            .map(|it| {
                Table::from_iter([
                    ("exchange", it.exchange.clone()),
                    ("write", expand(&it.write)),
                    ("read", expand(&it.read)),
                ])
            });
        table["topic"] = ArrayOfTables::from_iter(topics).into();
        table
    }
}
