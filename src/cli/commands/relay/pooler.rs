//! Detects a pooler that shares PostgreSQL's sessions between its clients, as PgBouncer does in
//! transaction mode.
//!
//! The relay's lock, settings and LISTEN would stay on such sessions for other clients to find. So
//! this check comes first, and uses only queries that leave nothing behind. A pooler does not
//! report its mode, so the check observes it: a connection that has a session of its own always
//! reaches that session, and no other connection does.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::database::Database;
use super::failure::{RelayError, RelayResult};

/// One probe is enough for a single pooler. Behind a load balancer, it takes more to reach the
/// pooler that the relay uses.
const PROBES: usize = 24;
/// A pooler in session mode keeps a probe waiting if it has no free session.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails if `connection` has no PostgreSQL session of its own.
pub fn check(connection: &mut Client, database: &Database) -> RelayResult<()> {
    if is_direct(connection, database)? {
        return Ok(());
    }
    let own = session_id(connection)?;
    let mut is_probing = true;
    for _ in 0..PROBES {
        let probe = is_probing.then(|| start_probe(database));
        let answer = || probe.as_ref()?.recv_timeout(PROBE_TIMEOUT).ok();
        let early = answer();
        if session_id(connection)? != own {
            return Err(shared_session());
        }
        // A busy pooler in transaction mode serves its clients in turn, so it has served the probe
        // by now.
        match early.or_else(answer) {
            Some(other) if other == own => return Err(shared_session()),
            Some(_) => {}
            None => is_probing = false,
        }
    }
    Ok(())
}

pub fn shared_session() -> RelayError {
    let cause =
        "a pooler in transaction or statement mode shares the relay's session with other clients";
    RelayError::Misconfigured(format!(
        "{cause}; connect to PostgreSQL directly, or through a pool in session mode"
    ))
}

/// Whether PostgreSQL has read this connection's own startup message. A pooler sends its own, and
/// then uses SET.
fn is_direct(connection: &mut Client, database: &Database) -> RelayResult<bool> {
    let sql =
        "SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client'";
    Ok(first_row(connection, sql)?.is_some_and(|row| row.get(0) == database.application_name()))
}

/// Opens another connection on a new thread. The receiver gets the id of the session that it
/// reaches.
fn start_probe(database: &Database) -> Receiver<String> {
    let database = database.clone();
    let (sender, receiver) = mpsc::channel();
    // The driver cannot abandon a query. The thread ends when the pooler answers or closes the
    // connection.
    thread::spawn(move || {
        if let Some(session) = database
            .connect()
            .ok()
            .and_then(|mut connection| session_id(&mut connection).ok())
        {
            sender.send(session).ok();
        }
    });
    receiver
}

/// Identifies the session. It includes the start time, because a URL with several hosts can reach
/// different servers.
fn session_id(connection: &mut Client) -> RelayResult<String> {
    let row = first_row(
        connection,
        "SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time())",
    )?;
    Ok(row
        .as_ref()
        .and_then(|row| row.get(0))
        .unwrap_or_default()
        .to_owned())
}

/// Uses the simple query protocol, because a prepared statement would remain on the session.
fn first_row(connection: &mut Client, sql: &str) -> RelayResult<Option<SimpleQueryRow>> {
    Ok(connection
        .simple_query(sql)?
        .into_iter()
        .find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        }))
}
