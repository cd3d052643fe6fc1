//! What an operator sees and does: connections, single messages, tasks, searches and topology.

mod connections;
mod definitions;
mod grants;
mod messages;
mod policies;
mod search;
mod tasks;
mod tenants;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{Client, Resource, Server};

const HOUR_MS: u64 = 3_600_000;

/// A server with these users. The secret of each is its name.
fn server_with_users(users: &str, flags: &[&str]) -> (Server, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    let root =
        "[[user]]\nname = 'root'\nsecret = 'root'\nadmin = '*'\npublish = '*'\nconsume = '*'\n";
    std::fs::write(&file, format!("{root}{users}")).unwrap();
    let users_flag = ["--users", file.path().to_str().unwrap()];
    (Server::start_with(&[&users_flag, flags].concat()), file)
}

fn as_user(server: &Server, name: &str) -> Client {
    server.with("authorization", format!("Bearer {name}"))
}

fn fail_permanently(queue: &Resource, bodies: &[&str]) {
    queue.publish_all(bodies);
    queue.settle("/nack", &queue.lease_all(), json!({"permanent": true}));
    queue.await_stat("moving", 0);
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}
