//! Groups that are only a stored position in each partition, for readers that fetch the log by
//! offset.
//!
//! Such a group is listed, has a lag, and can be moved or deleted like any other. It hands out
//! nothing, and does not affect what its topic retains.

use super::catalog::Declaration;
use super::{Group, Topic};
use crate::model::error::Result;
use crate::model::message::ProducerEpoch;
use crate::model::rights::Right;
use crate::partition::{FoundPosition, StoredPosition};
use crate::shard::operation;

impl Topic {
    /// It takes only the right to consume, and creates the group if need be. So the caller must
    /// give these groups names of a form that no other group has.
    ///
    /// With a `producer`, the position is stored only when that one's open transaction commits.
    pub(crate) async fn set_position(
        &self,
        name: &str,
        partition: u32,
        position: StoredPosition,
        producer: Option<ProducerEpoch>,
    ) -> Result<()> {
        self.require(Right::Consume)?;
        let handle = self.handle(partition)?;
        let mut found = match self.open_group(name) {
            Ok(group) if group.is_position() => group,
            _ => self.declare_position(name).await?,
        };
        loop {
            let group = found.id();
            let position = position.clone();
            let is_new = match producer {
                None => {
                    handle
                        .call(operation::SetPosition { group, position })
                        .await?
                }
                Some(producer) => {
                    let position = Some(position);
                    handle
                        .call(operation::StagePosition {
                            producer,
                            group,
                            position,
                        })
                        .await??
                }
            };
            if !is_new {
                return Ok(());
            }
            // A group with no position may have been deleted meanwhile. The catalog's writer knows
            // for sure.
            found = self.declare_position(name).await?;
            if found.id() == group {
                return Ok(());
            }
        }
    }

    /// Takes back what [`Self::set_position`] has added to a transaction.
    pub(crate) async fn unstage_position(
        &self,
        name: &str,
        partition: u32,
        producer: ProducerEpoch,
    ) -> Result<()> {
        self.require(Right::Consume)?;
        let unstage = operation::StagePosition {
            producer,
            group: self.open_group(name)?.id(),
            position: None,
        };
        self.handle(partition)?.call(unstage).await?.map(drop)
    }

    /// The group goes with the last of its positions.
    pub(crate) async fn forget_position(&self, name: &str, partition: u32) -> Result<()> {
        self.require(Right::Admin)?;
        let group = match self.open_group(name) {
            Ok(group) if group.is_position() => group.id(),
            Ok(_) => self.declare_position(name).await?.id(),
            Err(_) => return Ok(()),
        };
        self.handle(partition)?
            .call(operation::ForgetPosition { group })
            .await?;
        let broker = self.broker().unrestricted();
        let deleting = broker.declare(
            self.name(),
            Some(self),
            Declaration::NoUnusedPosition(group),
        );
        deleting.await.map(drop)
    }

    async fn declare_position(&self, name: &str) -> Result<Group> {
        let declaration = Declaration::Position(name.into());
        self.broker()
            .unrestricted()
            .declare(self.name(), Some(self), declaration)
            .await?
            .open_group(name)
    }

    /// If an operator has created an ordinary group of that name, its position is its first
    /// unsettled message.
    pub(crate) async fn position(&self, name: &str, partition: u32) -> Result<FoundPosition> {
        self.require(Right::Consume)?;
        let Ok(group) = self.open_group(name) else {
            return Ok(FoundPosition {
                stored: None,
                is_staged: false,
            });
        };
        let handle = self.handle(partition)?;
        let mut found = handle
            .call(operation::GetPosition { group: group.id() })
            .await?;
        if found.stored.is_none() && !group.is_position() {
            let group = group.to_ref()?;
            let offsets = handle.call(operation::GetGroupOffsets { group }).await?;
            found.stored = Some(StoredPosition::new(offsets.committed.cast_signed(), ""));
        }
        Ok(found)
    }
}

impl Group {
    /// Forgets the positions that are `age_ms` old and outside the log. The group goes with the
    /// last of them.
    pub(crate) async fn forget_stale_positions(&self, age_ms: u64) -> Result<()> {
        let topic = self.topic();
        let id = self.id();
        let are_gone = topic
            .ask_all(operation::ForgetStalePosition { group: id, age_ms })
            .await?;
        if !are_gone.contains(&false) {
            topic
                .broker()
                .declare(topic.name(), Some(topic), Declaration::NoUnusedPosition(id))
                .await?;
        }
        Ok(())
    }
}
