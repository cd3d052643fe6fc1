//! Everything that travels over a shard's channel.
//!
//! The channel keeps order across senders: a command that was sent before its sender woke another
//! thread is handled before anything that the woken thread sends.

use std::rc::Rc;

use super::delivery::GroupCommand;
use super::ingress::batch::Batch;
use super::ingress::capacity::Load;
use super::ingress::loan::{Loan, LoanRequest};
use super::operation::PendingOperation;
use super::overflow::{DropOrder, LoadReport};
use super::shared::Shared;
use super::{Shard, local};
use crate::model::error::Error;
use crate::model::ids::{GroupId, PartitionId};

type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

pub enum Command {
    ForPartition(PartitionId, PartitionCommand),
    /// Work on the shard as a whole, such as a change of the catalog.
    Run(Job),
    /// The broker has been closed, or has failed.
    Stop,
}

pub enum PartitionCommand {
    /// Something waits in the partition's mailbox.
    Poll,
    /// Messages that another shard has admitted.
    Publish(Vec<Batch>),
    Call(Box<PendingOperation>),
    Group(GroupId, GroupCommand),
    DropOldest(DropOrder),

    // The rest go to a topic's first partition, whose shard owns the limits that span partitions.
    /// Another partition holds more or less of the topic's capacity than it did.
    LoadChanged {
        old: Load,
        new: Load,
    },
    Borrow(LoanRequest),
    Repay(Loan),
    /// What a partition of a `dropOldest` topic holds.
    LoadReport(LoadReport),
    #[cfg(feature = "server")]
    Subscribers(Box<super::subscribers::SubscriberCommand>),
}

impl PartitionCommand {
    /// Tells whoever waits on a command that it will not be carried out.
    pub fn refuse(self, reason: Error, shared: &Shared) {
        match self {
            Self::Publish(batches) => {
                let shard = local::current_index().unwrap_or(0);
                for batch in batches {
                    shared.budget.release(shard, batch.memory_bytes);
                    batch.resolver.resolve(Err(reason.clone()));
                }
            }
            Self::Call(pending) => pending.refuse(reason),
            Self::Group(_, command) => command.refuse(reason),
            Self::Borrow(request) => request.refuse(reason),
            #[cfg(feature = "server")]
            Self::Subscribers(_) => {}
            Self::Poll
            | Self::DropOldest(_)
            | Self::LoadChanged { .. }
            | Self::Repay(_)
            | Self::LoadReport(_) => {}
        }
    }
}
