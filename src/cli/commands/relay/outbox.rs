//! A session on the outbox table, and the SQL that reads and changes its rows.
//!
//! The advisory lock belongs to the session. So if a statement succeeds, the lock was still held
//! when it was sent.

use std::fmt;
use std::time::{Duration, Instant};

use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::Type;
use postgres::{GenericClient, Statement};

use super::access::{Access, Deletes};
use super::database::{Database, cause};
use super::encoding::{Encoding, stored_bytes};
use super::failure::{RelayError, RelayResult};
use super::pooler;
use super::row::{Row, RowId, StoredRow};
use super::table::{CHANNEL_PREFIX, Table};
use crate::limits::MAX_BODY_BYTES;
use crate::{Error, ErrorKind};

const BATCH_ROWS: usize = 2000;
/// A batch ends with the first row that makes it larger than this.
const BATCH_BYTES: usize = 8 << 20;
/// The first half of the advisory lock's key. The second is the table's OID.
const LOCK_CLASS: i32 = i32::from_be_bytes(*b"tolv");

/// An outbox alternates between empty and huge, so its statistics mislead the planner. These
/// settings force index scans. A custom plan lets PostgreSQL hash the array parameters of each
/// call.
const PLANNING: &str = "SET enable_seqscan = off; SET enable_sort = off; SET jit = off; SET plan_cache_mode = force_custom_plan";

/// Everything that is needed to open a session.
pub struct Location {
    pub database: Database,
    pub table: Table,
    pub takeover: Duration,
}

pub struct Outbox {
    session: postgres::Client,
    access: Access,
    encoding: Encoding,
    takeover: Duration,
    /// The session cannot time out before this.
    alive_until: Instant,
    read: Statement,
    delete: Statement,
    hold: Statement,
    count: Statement,
}

impl Location {
    pub fn open(&self) -> RelayResult<Outbox> {
        let mut session = self.database.connect().map_err(RelayError::Connect)?;
        pooler::check(&mut session, &self.database)?;
        Outbox::prepare(session, self)
    }

    pub fn explain(&self, failure: &RelayError) -> Error {
        let error = match failure {
            RelayError::Connect(error) => return error.clone(),
            RelayError::Replaced => {
                return Error::new(ErrorKind::Io, format!("{self} has been replaced"));
            }
            RelayError::Misconfigured(cause) => {
                return Error::new(ErrorKind::Conflict, format!("cannot use {self}: {cause}"));
            }
            RelayError::Sql(error) => error,
        };
        let (kind, advice) = match error.code() {
            Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME) => (
                ErrorKind::NotFound,
                "; check --table, or create it with the SQL from `tolva relay --ddl`",
            ),
            Some(&SqlState::UNDEFINED_COLUMN) => {
                (ErrorKind::Conflict, "; compare it with `tolva relay --ddl`")
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                (ErrorKind::Io, "; grant SELECT, UPDATE and DELETE on it")
            }
            Some(&SqlState::UNDEFINED_OBJECT) => (
                ErrorKind::Unsupported,
                "; the relay needs PostgreSQL 14 or newer",
            ),
            _ => (ErrorKind::Io, ""),
        };
        Error::new(kind, format!("cannot use {self}: {}{advice}", cause(error)))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.table, self.database)
    }
}

impl Outbox {
    fn prepare(
        mut session: postgres::Client,
        Location {
            table, takeover, ..
        }: &Location,
    ) -> RelayResult<Self> {
        // Make PostgreSQL end the session of a relay that hangs. Such a relay is either idle or is
        // not reading a reply.
        let ms = takeover.as_millis();
        session.batch_execute(&format!(
            "SET idle_session_timeout = {ms}; SET idle_in_transaction_session_timeout = {ms};
             SET tcp_user_timeout = {ms}; {PLANNING}"
        ))?;
        let access = Access::prepare(&mut session, table)?;
        access.check(&mut session)?;
        let read = Self::prepare_read(&mut session, table)?;
        let these_rows = "id = ANY($1) AND uid::text = ANY($2)";
        let delete = session.prepare(&format!("DELETE FROM {table} WHERE {these_rows}"))?;
        let hold = session.prepare(&format!(
            "UPDATE {table}
             SET attempts = attempts + 1, error = ($3::text[])[array_position($1, id)],
                 retry_at = now() + least(0.25 * 2 ^ least(attempts, 7), 30) * interval '1 second'
             WHERE {these_rows}"
        ))?;
        let count = session.prepare(&format!("SELECT count(*) FROM {table} WHERE {these_rows}"))?;
        let encoding = Encoding::of(&mut session)?;
        let alive_until = Instant::now();
        let mut outbox = Self {
            session,
            access,
            encoding,
            takeover: *takeover,
            alive_until,
            read,
            delete,
            hold,
            count,
        };
        // Privileges are checked only when a statement runs, and a row that cannot be deleted must
        // not be published.
        outbox.delete(&[])?;
        outbox.hold(&[])?;
        Ok(outbox)
    }

    fn prepare_read(session: &mut postgres::Client, table: &Table) -> RelayResult<Statement> {
        let is_binary = *session
            .prepare(&format!("SELECT body FROM {table}"))?
            .columns()[0]
            .type_()
            == Type::BYTEA;
        let body = if is_binary { "body" } else { "body::text" };
        let body_bytes = if is_binary {
            "body".to_owned()
        } else {
            stored_bytes("body")
        };
        let texts = ["topic", "ordering_key", "headers"]
            .map(|it| format!("{} AS {it}", stored_bytes(it)))
            .join(", ");
        Ok(session.prepare(&format!(
            "SELECT id, uid::text, {texts}, size, {is_binary} AS is_binary,
                    CASE WHEN size <= {MAX_BODY_BYTES} THEN {body_bytes} END AS body
             FROM (
                 SELECT *, sum(size::bigint + coalesce(octet_length(headers), 0))
                           OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                 FROM (
                     SELECT id, uid, topic, ordering_key, headers::text, {body},
                            coalesce(octet_length({body}), 0) AS size
                     FROM {table} candidate
                     WHERE topic <> ALL($1) AND (retry_at IS NULL OR retry_at <= now())
                       AND (ordering_key IS NULL OR NOT EXISTS (
                           SELECT FROM {table} held
                           WHERE held.topic = candidate.topic AND held.ordering_key = candidate.ordering_key
                             AND held.retry_at > now()))
                     ORDER BY id LIMIT {BATCH_ROWS}
                 ) ready
             ) summed
             WHERE coalesce(before, 0) < {BATCH_BYTES} ORDER BY id"
        ))?)
    }

    /// Takes the table's lock unless another relay has it, and then listens for new rows.
    pub fn try_lock(&mut self) -> RelayResult<bool> {
        let key = (LOCK_CLASS, self.access.oid().cast_signed());
        let is_taken = self
            .session
            .query_one("SELECT pg_try_advisory_lock($1, $2)", &[&key.0, &key.1])?
            .try_get(0)?;
        if is_taken {
            self.session
                .batch_execute(&format!("LISTEN {CHANNEL_PREFIX}{}", self.access.oid()))?;
        }
        Ok(is_taken)
    }

    /// Fails if another relay may have taken the lock. An old reply proves nothing, because this
    /// process may have been paused before reading it.
    pub fn check_lock(&mut self) -> RelayResult<()> {
        while self.alive_until <= Instant::now() {
            self.alive_until = Instant::now() + self.takeover;
            self.session.batch_execute("SELECT")?;
        }
        Ok(())
    }

    /// Reads the oldest rows that may be sent, in order. It skips `except_topics`, and every key
    /// that is held back.
    pub fn read(&mut self, except_topics: &[&str]) -> RelayResult<Vec<Row>> {
        let deletes = self.access.check(&mut self.session)?;
        // Discard pending notifications, because this read will see their rows.
        self.session.notifications().iter().count()?;
        let stored = self.session.query(&self.read, &[&except_topics])?;
        let mut stored = stored
            .iter()
            .map(StoredRow::read)
            .collect::<Result<Vec<_>, _>>()?;
        self.encoding.convert(
            &mut self.session,
            stored.iter_mut().flat_map(StoredRow::texts),
        )?;
        let rows = Vec::from_iter(stored.into_iter().map(Row::from));
        if deletes == Deletes::Intercepted && !rows.is_empty() {
            self.try_deleting(&rows)?;
        }
        Ok(rows)
    }

    /// Fails unless a DELETE, which is rolled back, removes all of these. A row that would stay
    /// must not be published.
    fn try_deleting(&mut self, rows: &[Row]) -> RelayResult<()> {
        let (ids, uids) = columns(rows.iter().map(|row| &row.id));
        let mut trial = self.session.transaction()?;
        trial.execute(&self.delete, &[&ids, &uids])?;
        let left = count(&mut trial, &self.count, &ids, &uids)?;
        trial.rollback()?;
        if left == 0 {
            Ok(())
        } else {
            Err(skips_rows("DELETE leaves rows in the table"))
        }
    }

    /// Waits up to `timeout` for a notification. Returns whether one has arrived since the last
    /// read.
    pub fn wait_for_rows(&mut self, timeout: Duration) -> RelayResult<bool> {
        let is_announced = self
            .session
            .notifications()
            .timeout_iter(timeout)
            .next()?
            .is_some();
        // If the session has ended, the next read reports that.
        Ok(is_announced || self.session.is_closed())
    }

    pub fn delete(&mut self, rows: &[RowId]) -> RelayResult<()> {
        let (ids, uids) = columns(rows.iter());
        let deleted = self.session.execute(&self.delete, &[&ids, &uids])?;
        if deleted < rows.len() as u64 && self.recount(&ids, &uids)? > 0 {
            return Err(skips_rows("DELETE leaves rows in the table"));
        }
        Ok(())
    }

    /// Records why each row was rejected, and holds back the row and its key. The delay doubles
    /// with each rejection.
    pub fn hold(&mut self, refused: &[(RowId, String)]) -> RelayResult<()> {
        let (ids, uids) = columns(refused.iter().map(|(row, _)| row));
        // A reason may quote the body. Only ASCII without NUL fits every database's encoding.
        let fitted = |it: char| {
            if it.is_ascii() && it != '\0' {
                it.into()
            } else {
                it.escape_default().to_string()
            }
        };
        let errors = refused
            .iter()
            .map(|(_, reason)| String::from_iter(reason.chars().map(fitted)));
        let updated = self
            .session
            .execute(&self.hold, &[&ids, &uids, &Vec::from_iter(errors)])?;
        if updated < refused.len() as u64 && self.recount(&ids, &uids)? > updated {
            return Err(skips_rows("UPDATE leaves rows unchanged"));
        }
        Ok(())
    }

    /// Counts how many of these rows still exist, after a statement has missed some. It is not an
    /// error if someone else deleted them.
    fn recount(&mut self, ids: &[i64], uids: &[&str]) -> RelayResult<u64> {
        // A new policy may hide them from the count too.
        self.access.check(&mut self.session)?;
        count(&mut self.session, &self.count, ids, uids)
    }
}

fn count(
    session: &mut impl GenericClient,
    statement: &Statement,
    ids: &[i64],
    uids: &[&str],
) -> RelayResult<u64> {
    Ok(session
        .query_one(statement, &[&ids, &uids])?
        .try_get::<_, i64>(0)?
        .cast_unsigned())
}

fn skips_rows(symptom: &str) -> RelayError {
    RelayError::Misconfigured(format!(
        "{symptom}; remove the trigger or rule that cancels it"
    ))
}

fn columns<'a>(rows: impl Iterator<Item = &'a RowId>) -> (Vec<i64>, Vec<&'a str>) {
    rows.map(|row| (row.id, row.uid.as_str())).unzip()
}
