//! A database, a broker and relays of a test's own.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use postgres::{GenericClient, NoTls};
use tolva::client::{Client, Topic};
use tolva::{Position, StoredMessage, TopicConfig};

use crate::support::{self, Process, Server, eventually};

pub fn from_suite(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; use `tests/interop/run postgres`"))
}

/// Runs a statement outside every test's database.
pub fn administer(sql: &str) {
    postgres::Client::connect(&from_suite("DATABASE_URL"), NoTls)
        .unwrap()
        .batch_execute(sql)
        .unwrap();
}

pub struct Rig {
    pub server: Server,
    /// A Unix socket, which stays where it is through a restart.
    broker_url: String,
    pub database: String,
    pub url: String,
    pub sql: postgres::Client,
}

impl Rig {
    /// With an empty table, `outbox`.
    pub fn new() -> Self {
        Self::with_encoding("UTF8")
    }

    pub fn with_encoding(encoding: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let database = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        administer(&format!(
            "CREATE DATABASE {database} TEMPLATE template0 ENCODING '{encoding}'"
        ));
        let url = format!(
            "{}/{database}",
            from_suite("DATABASE_URL").rsplit_once('/').unwrap().0
        );
        let server = Server::start_with(&["--unix", "t.sock"]);
        let broker_url = format!(
            "unix:{}",
            server.data_dir().with_file_name("t.sock").display()
        );
        let mut rig = Self {
            server,
            broker_url,
            database,
            sql: postgres::Client::connect(&url, NoTls).unwrap(),
            url,
        };
        rig.create_table(&["--ddl"]);
        rig
    }

    pub fn create_table(&mut self, flags: &[&str]) {
        self.run(&support::finish(self.command(flags)).stdout);
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.sql.batch_execute(sql).unwrap();
    }

    pub fn session(&self) -> postgres::Client {
        postgres::Client::connect(&self.url, NoTls).unwrap()
    }

    pub fn topic(&self, name: &str, config: TopicConfig) -> Topic {
        Client::connect(&self.broker_url)
            .unwrap()
            .topic(name, config)
            .unwrap()
    }

    /// `tolva relay`, with no database but the one in `arguments`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = support::command(Path::new("/"), &["relay"]);
        command.args(arguments).env("TOLVA_URL", &self.broker_url);
        command
    }

    pub fn spawn_relay(&self, flags: &[&str]) -> Process {
        let url = format!("{}?sslmode=disable", self.url);
        Process::spawn(
            self.command(flags)
                .env("TOLVA_DATABASE_URL", url)
                .stdout(Stdio::null()),
        )
    }

    /// Returns once it has the lock.
    pub fn relay(&self, flags: &[&str]) -> Process {
        let relay = self.spawn_relay(flags);
        logs(&relay, "relaying");
        relay
    }

    /// The ids of the rows that the outbox holds.
    pub fn left(&mut self) -> Vec<i64> {
        self.sql
            .query_one("SELECT ARRAY(SELECT id FROM outbox ORDER BY id)", &[])
            .unwrap()
            .get(0)
    }

    /// Commits these, each a topic, a key and a body, at once.
    pub fn insert(&mut self, rows: &[(&str, &str, &str)]) {
        let mut transaction = self.sql.transaction().unwrap();
        rows.iter().for_each(|row| insert(&mut transaction, *row));
        transaction.commit().unwrap();
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        let query = format!("SELECT coalesce(({condition}), false)");
        eventually(condition, || {
            self.sql
                .query_one(&query, &[])
                .unwrap()
                .get::<_, bool>(0)
                .then_some(())
        });
    }

    /// Until the outbox holds just these ids.
    #[track_caller]
    pub fn wait_until_left(&mut self, ids: &[i64]) {
        self.wait_until(&format!(
            "ARRAY(SELECT id FROM outbox ORDER BY id) = ARRAY{ids:?}::bigint[]"
        ));
    }

    /// Starts a relay, and returns once it has published row 1 and waits to delete it. The session
    /// holds it up.
    pub fn relay_stuck_on_first_row(&mut self, flags: &[&str]) -> (Process, postgres::Client) {
        let mut obstacle = self.session();
        obstacle
            .batch_execute("BEGIN; SELECT FROM outbox WHERE id = 1 FOR UPDATE")
            .unwrap();
        let relay = self.relay(flags);
        self.wait_until(&format!(
            "EXISTS (SELECT {} AND wait_event = 'transactionid')",
            self.relay_sessions()
        ));
        (relay, obstacle)
    }

    /// Returns once they have ended.
    pub fn end_relay_sessions(&mut self) {
        self.run(&format!(
            "SELECT pg_terminate_backend(pid, 30000) {}",
            self.relay_sessions()
        ));
    }

    pub fn relay_sessions(&self) -> String {
        format!(
            "FROM pg_stat_activity WHERE datname = '{}' AND application_name = 'tolva relay'",
            self.database
        )
    }
}

pub fn insert(session: &mut impl GenericClient, (topic, key, body): (&str, &str, &str)) {
    let sql = "INSERT INTO outbox (topic, ordering_key, body) VALUES ($1, $2, $3)";
    session.execute(sql, &[&topic, &key, &body]).unwrap();
}

#[track_caller]
pub fn logs(process: &Process, text: &str) {
    eventually(text, || process.log().contains(text).then_some(()));
}

/// Waits for a relay to stop by itself, and asserts that its log has each of `parts`.
#[track_caller]
pub fn assert_stops(mut relay: Process, parts: &[&str]) {
    assert_eq!(relay.exit_code(), Some(1));
    support::assert_mentions(&relay.log(), parts);
}

/// All that a topic holds, partition by partition.
pub fn messages(topic: &Topic) -> Vec<StoredMessage> {
    let mut messages = Vec::new();
    for partition in 0..topic.config().unwrap().partitions {
        let mut from = Position::Earliest;
        loop {
            let page = topic.read(partition, from, 1000).unwrap();
            if page.messages.is_empty() {
                break;
            }
            from = Position::Offset(page.next_offset);
            messages.extend(page.messages);
        }
    }
    messages
}

pub fn bodies(topic: &Topic) -> Vec<String> {
    messages(topic)
        .iter()
        .map(|message| String::from_utf8_lossy(message.body()).into_owned())
        .collect()
}
