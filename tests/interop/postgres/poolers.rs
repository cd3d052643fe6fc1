//! The relay behind PgBouncer.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use postgres::{NoTls, SimpleQueryMessage};
use tempfile::TempDir;
use tolva::TopicConfig;

use crate::rig::{Rig, assert_stops, bodies, from_suite, logs};
use crate::support::Process;

/// How many settings, locks, channels and prepared statements a session has of its own.
const SESSION_STATE: &str = "
    SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name')
         + (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
         + (SELECT count(*) FROM pg_listening_channels())
         + (SELECT count(*) FROM pg_prepared_statements)";
const POOL_SIZE: usize = 3;

/// It listens on a Unix socket, in front of a rig's database.
struct PgBouncer {
    _process: Process,
    directory: TempDir,
}

impl PgBouncer {
    fn start(rig: &Rig, settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        std::fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
        let database: postgres::Config = rig.url.parse().unwrap();
        let config = format!(
            "[databases]\nshop = host=127.0.0.1 port={} dbname={} user=tolva password={}\n\
             [pgbouncer]\nunix_socket_dir = {}\nlisten_port = 5432\nauth_type = any\nserver_tls_sslmode = disable\n\
             default_pool_size = {POOL_SIZE}\n{settings}\n",
            database.get_ports()[0],
            rig.database,
            str::from_utf8(database.get_password().unwrap()).unwrap(),
            directory.path().display(),
        );
        let file = directory.path().join("pgbouncer.ini");
        std::fs::write(&file, config).unwrap();
        let mut command = Command::new(from_suite("PGBOUNCER"));
        if rustix::process::getuid().is_root() {
            command.args(["--user", "postgres"]);
        }
        let process = Process::spawn(command.arg(file));
        logs(&process, "process up");
        Self {
            _process: process,
            directory,
        }
    }

    fn url(&self) -> String {
        format!(
            "postgres:///shop?user=tolva&host={}",
            self.directory.path().display()
        )
    }

    /// Takes every session of the pool at once, and returns the state that each has.
    fn session_states(&self, begin: &str) -> Vec<String> {
        let mut clients =
            [(); POOL_SIZE].map(|()| postgres::Client::connect(&self.url(), NoTls).unwrap());
        let mut states = Vec::new();
        for client in &mut clients {
            for message in client
                .simple_query(&format!("{begin} {SESSION_STATE}"))
                .unwrap()
            {
                if let SimpleQueryMessage::Row(row) = message {
                    states.push(row.get(0).unwrap().to_owned());
                }
            }
        }
        clients
            .iter_mut()
            .for_each(|client| client.batch_execute("ROLLBACK").unwrap());
        states
    }
}

#[test]
fn a_pooler_that_shares_sessions_stops_the_relay_and_its_sessions_are_left_as_they_were() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.insert(&[("events", "a", "1")]);
    for (settings, begin) in [
        ("pool_mode = transaction", "BEGIN;"),
        ("pool_mode = transaction\nserver_round_robin = 1", "BEGIN;"),
        ("pool_mode = statement", ""),
    ] {
        let pooler = PgBouncer::start(&rig, settings);
        // The pool is empty the first time. Reading the states fills it.
        for _ in 0..2 {
            assert_stops(
                Process::spawn(&mut rig.command(&[&pooler.url()])),
                &["pooler", "session mode"],
            );
            assert_eq!(pooler.session_states(begin), ["0"; POOL_SIZE], "{settings}");
        }
    }
    assert!(bodies(&events).is_empty());
    assert_eq!(rig.left(), [1]);
}

#[test]
fn transaction_pooling_is_detected_when_connections_are_spread_over_two_poolers() {
    let rig = Rig::new();
    let poolers = [(); 2].map(|()| PgBouncer::start(&rig, "pool_mode = transaction"));
    let url = format!(
        "{}&host={}&load_balance_hosts=random",
        poolers[0].url(),
        poolers[1].directory.path().display()
    );
    for _ in 0..5 {
        assert_stops(
            Process::spawn(&mut rig.command(&[&url])),
            &["pooler", "session mode"],
        );
    }
    for pooler in &poolers {
        assert_eq!(pooler.session_states("BEGIN;"), ["0"; POOL_SIZE]);
    }
}

#[test]
fn transaction_pooling_is_detected_when_another_client_keeps_the_pool_busy() {
    let mut rig = Rig::new();
    let pooler = PgBouncer::start(&rig, "pool_mode = transaction\nmax_db_connections = 1");
    let relay_url = pooler.url();
    let mut client = postgres::Client::connect(&relay_url, NoTls).unwrap();
    // Each query outlasts the relay's first wait for a probe. The loop ends when the pooler does.
    let load =
        std::thread::spawn(move || while client.batch_execute("SELECT pg_sleep(2.5)").is_ok() {});
    rig.wait_until(
        "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep')",
    );
    assert_stops(
        Process::spawn(&mut rig.command(&[&relay_url])),
        &["pooler", "session mode"],
    );
    drop(pooler);
    load.join().unwrap();
}

#[test]
fn the_relay_works_through_a_pooler_in_session_mode_even_if_it_gets_the_only_session() {
    for limit in ["", "max_db_connections = 1", "max_client_conn = 1"] {
        let mut rig = Rig::new();
        let events = rig.topic("events", TopicConfig::default());
        let pooler = PgBouncer::start(&rig, &format!("pool_mode = session\n{limit}"));
        let relay = Process::spawn(&mut rig.command(&[&pooler.url()]));
        logs(&relay, "relaying");
        rig.insert(&[("events", "a", "1")]);
        rig.wait_until_left(&[]);
        assert_eq!(bodies(&events), ["1"], "{limit}");
    }
}
