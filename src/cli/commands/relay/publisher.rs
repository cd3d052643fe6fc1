//! The broker side of the relay. It publishes rows in rounds, and keeps their results until they
//! are recorded in the table.
//!
//! While a topic is slow, full or missing, its rows are not read, so the other topics are not
//! blocked.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::row::{KeyQueue, Row, RowId};
use crate::blocking::block_on_for;
use crate::cli::output::exit::reworded;
use crate::client::{Client, Confirm, Producer};
use crate::{Error, ErrorKind, Published, Result};

/// How long a round waits for confirms before it goes on without the topics that still lack some.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a round may spend on opening topics.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic is paused after an error that its next row would also get.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PRODUCERS: usize = 1000;

pub struct Publisher {
    client: Client,
    producers: HashMap<String, Producer>,
    pub outcomes: Outcomes,
}

/// Results that are not yet recorded in the table. They outlive a database session, so that losing
/// the session does not resend rows.
#[derive(Default)]
pub struct Outcomes {
    /// Rows to delete.
    pub confirmed: Vec<RowId>,
    /// Rows to hold back, each with the reason.
    pub refused: Vec<(RowId, String)>,
    /// Confirms that have not arrived yet, by topic. Their rows are not resent, because the copies
    /// would pile up behind a full topic.
    late: HashMap<String, Vec<(RowId, Confirm<Published>)>>,
    paused_until: HashMap<String, Instant>,
}

enum SendOutcome {
    Sent(Confirm<Published>),
    /// The client's window is full, and this round will empty it.
    Deferred,
    Failed,
}

impl Publisher {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            producers: HashMap::new(),
            outcomes: Outcomes::default(),
        }
    }

    /// Publishes the first row of each queue, and returns what is left of the queues that may go
    /// on.
    pub fn publish_round(&mut self, queues: Vec<KeyQueue>) -> Vec<KeyQueue> {
        let open_by = Instant::now() + OPEN_TIMEOUT;
        let sendings = Vec::from_iter(queues.iter().map(|queue| self.send(&queue[0], open_by)));
        let confirm_by = Instant::now() + CONFIRM_TIMEOUT;
        let outcomes = &mut self.outcomes;
        let rest =
            queues
                .into_iter()
                .zip(sendings)
                .filter_map(|(mut queue, sending)| match sending {
                    SendOutcome::Sent(confirm) => {
                        let Row { id, topic, .. } = queue.pop_front()?;
                        confirm
                            .wait_timeout(confirm_by.saturating_duration_since(Instant::now()))
                            .ok();
                        outcomes.follow(id, &topic, confirm).then_some(queue)
                    }
                    SendOutcome::Deferred => Some(queue),
                    SendOutcome::Failed => None,
                });
        let mut rest = Vec::from_iter(rest);
        rest.retain(|queue| {
            queue
                .front()
                .is_some_and(|row| !outcomes.is_waiting(&row.topic))
        });
        rest
    }

    fn send(&mut self, row: &Row, open_by: Instant) -> SendOutcome {
        if self.outcomes.is_waiting(&row.topic) {
            return SendOutcome::Failed;
        }
        match row
            .message()
            .and_then(|message| Ok(self.producer(&row.topic, open_by)?.try_send(message)))
        {
            Ok(Ok(confirm)) => SendOutcome::Sent(confirm),
            Ok(Err(error)) if error.kind() == ErrorKind::Full => SendOutcome::Deferred,
            Ok(Err(error)) | Err(error) => {
                self.outcomes.fail(row.id.clone(), &row.topic, error);
                SendOutcome::Failed
            }
        }
    }

    fn producer(&mut self, topic: &str, open_by: Instant) -> Result<&Producer> {
        if !self.producers.contains_key(topic) {
            let timeout = open_by.saturating_duration_since(Instant::now());
            let silent = || {
                Err(Error::new(
                    ErrorKind::Unreachable,
                    "the server has not answered",
                ))
            };
            let opened = block_on_for(timeout, self.client.open_topic_async(topic))
                .unwrap_or_else(silent)?;
            if self.producers.len() == MAX_PRODUCERS {
                self.producers.clear();
            }
            self.producers.insert(topic.to_owned(), opened.producer());
        }
        Ok(&self.producers[topic])
    }

    /// Disconnects, after waiting a few seconds for late confirms. Also returns how many rows are
    /// still unconfirmed.
    pub fn close(self) -> (Outcomes, usize) {
        let Self {
            client,
            producers,
            mut outcomes,
        } = self;
        drop((client, producers));
        let is_in_doubt =
            |confirm: &Confirm<_>| confirm.wait().is_err_and(|error| is_outage(&error));
        let late = outcomes.late.values_mut();
        let in_doubt = late
            .map(|rows| {
                rows.extract_if(.., |(_, confirm)| is_in_doubt(confirm))
                    .count()
            })
            .sum();
        outcomes.catch_up();
        (outcomes, in_doubt)
    }
}

impl Outcomes {
    /// Collects late confirms, and ends expired pauses. Returns whether a topic can be read again.
    pub fn catch_up(&mut self) -> bool {
        let waiting = self.waiting_topics().len();
        let now = Instant::now();
        self.paused_until.retain(|_, until| now < *until);
        for (topic, rows) in std::mem::take(&mut self.late) {
            rows.into_iter()
                .for_each(|(row, confirm)| _ = self.follow(row, &topic, confirm));
        }
        self.waiting_topics().len() < waiting
    }

    /// The topics whose rows must not be read now.
    pub fn waiting_topics(&self) -> Vec<&str> {
        self.late
            .keys()
            .chain(self.paused_until.keys())
            .map(String::as_str)
            .collect()
    }

    fn is_waiting(&self, topic: &str) -> bool {
        self.late.contains_key(topic) || self.paused_until.contains_key(topic)
    }

    /// Records a row as confirmed, rejected or late. Returns whether it is stored.
    fn follow(&mut self, row: RowId, topic: &str, confirm: Confirm<Published>) -> bool {
        match confirm.try_wait() {
            Some(Ok(_)) => {
                self.confirmed.push(row);
                return true;
            }
            Some(Err(error)) => self.fail(row, topic, error),
            None => self
                .late
                .entry(topic.to_owned())
                .or_default()
                .push((row, confirm)),
        }
        false
    }

    fn fail(&mut self, row: RowId, topic: &str, error: Error) {
        use ErrorKind::{DiskFull, Full, NotFound, RateLimited};
        let is_topic_wide =
            is_outage(&error) || matches!(error.kind(), NotFound | Full | RateLimited | DiskFull);
        let starts_pause = is_topic_wide
            && self
                .paused_until
                .insert(topic.into(), Instant::now() + PAUSE)
                .is_none();
        if !is_outage(&error) {
            self.refused.push((row, reworded(&error.to_string())));
        } else if starts_pause {
            tracing::warn!(topic, "waiting for the broker: {error}");
        }
    }
}

/// Whether the error is about the broker and not the row. The row may even have been stored.
fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unreachable | ErrorKind::Closed | ErrorKind::Failed
    )
}
