//! `min.insync.replicas`: how many nodes must have a batch before `acks=all` is answered.
//!
//! A confirm already means that a majority has it, so only a higher number takes any work.

use std::rc::Rc;

use super::brokers::{Brokers, ReplicaState, ids_in};
use super::error::{ErrorCode, KafkaResult};
use crate::broker::Topic;
use crate::model::config::Durability;
use crate::server::context::ShardContext;

/// What is still to be waited for once a batch has been confirmed.
pub struct ReplicaWait {
    context: Rc<ShardContext>,
    topic: Topic,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    index: u32,
    copies: usize,
}

impl ReplicaWait {
    /// `None` if the confirm is enough. It fails if too few replicas are in sync.
    pub fn of(
        context: &Rc<ShardContext>,
        topic: &Topic,
        index: u32,
        copies: usize,
    ) -> KafkaResult<Option<Self>> {
        let config = topic.shared_config();
        let confirmed_copies = match config.durability {
            Some(Durability::Memory) => 1,
            _ => majority(context),
        };
        if copies <= confirmed_copies {
            return Ok(None);
        }
        let wanted = Self {
            context: context.clone(),
            topic: topic.clone(),
            index,
            copies,
        };
        wanted.check_in_sync(ErrorCode::NotEnoughReplicas)?;
        Ok(Some(wanted))
    }

    fn check_in_sync(&self, code: ErrorCode) -> KafkaResult<()> {
        let brokers = Brokers::of(&self.context);
        let replicas = brokers.replicas_of(&self.topic.shared_config());
        match ids_in(ReplicaState::InSync, replicas).len() {
            count if count >= self.copies => Ok(()),
            count => Err(code.with_message(format!(
                "min.insync.replicas is {}, but the number of in-sync replicas is {count}",
                self.copies
            ))),
        }
    }

    pub async fn wait(self) -> KafkaResult<()> {
        self.check_in_sync(ErrorCode::NotEnoughReplicasAfterAppend)?;
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.context.cluster {
            let partition = crate::model::ids::PartitionId {
                topic: self.topic.id(),
                index: self.index,
            };
            if cluster.node.wait_for_copies(partition, self.copies).await {
                return Ok(());
            }
        }
        Err(ErrorCode::NotEnoughReplicasAfterAppend
            .with_message("the batch was stored, but on fewer nodes than min.insync.replicas"))
    }
}

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
fn majority(context: &ShardContext) -> usize {
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &context.cluster {
        return cluster.node.majority();
    }
    1
}
