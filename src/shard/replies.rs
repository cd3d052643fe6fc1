//! The replies that a partition owes, and how durable its records must be before each goes out.

use super::delivery::{PendingAnswer, Stale};
use super::operation::FinishedOperation;
use super::promise::Resolver;
use crate::model::error::Error;
use crate::model::outcome::Appended;
use crate::model::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DurabilityWait {
    /// The reply goes out at the end of the poll.
    #[default]
    Nothing,
    /// As durable as the topic promises.
    TopicDurability,
    /// The same, for a reply that no one is waiting for. Its records go with the next write.
    Deferred,
    /// Synced, even where the topic promises only that they are written.
    Synced,
}

pub enum PendingReply {
    Appended(Resolver<Appended>, Appended, AppendStats),
    Settled(Resolver<Stale>, Stale),
    Leased(Box<PendingAnswer>),
    Operation(Box<FinishedOperation>),
}

/// A batch that has been taken from the mailbox.
#[derive(Clone, Copy)]
pub struct AppendStats {
    pub bytes: usize,
    /// How many of its messages were stored.
    pub messages: u64,
    pub begun_at: Time,
}

/// The replies of one poll.
#[derive(Default)]
pub struct Replies(Vec<(DurabilityWait, PendingReply)>);

impl PendingReply {
    pub fn send(self) {
        match self {
            Self::Appended(resolver, appended, _) => resolver.resolve(Ok(appended)),
            Self::Settled(resolver, stale) => resolver.resolve(Ok(stale)),
            Self::Leased(answer) => answer.send(),
            Self::Operation(operation) => operation.send(),
        }
    }

    /// For a partition that ends before the reply is due.
    pub fn fail(self, reason: Error) {
        match self {
            Self::Appended(resolver, ..) => resolver.resolve(Err(reason)),
            Self::Settled(resolver, _) => resolver.resolve(Err(reason)),
            Self::Leased(answer) => answer.fail(reason),
            Self::Operation(operation) => operation.fail(reason),
        }
    }
}

impl Replies {
    pub fn push(&mut self, wait: DurabilityWait, reply: PendingReply) {
        self.0.push((wait, reply));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes out those that must wait for the journal.
    pub fn take_waiting(&mut self) -> impl Iterator<Item = (DurabilityWait, PendingReply)> {
        self.0
            .extract_if(.., |(wait, _)| *wait != DurabilityWait::Nothing)
    }

    /// Takes out all, in the order to send them: a consumer that waits for a message hears before
    /// its producer does.
    pub fn take_all(&mut self) -> impl Iterator<Item = PendingReply> {
        self.0.sort_by_key(|(_, reply)| {
            matches!(
                reply,
                PendingReply::Appended(..) | PendingReply::Settled(..)
            )
        });
        self.0.drain(..).map(|(_, reply)| reply)
    }
}
