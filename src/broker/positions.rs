//! Groups that are only a stored position in each partition, for readers that fetch the log by
//! offset.
//!
//! Such a group is listed, has a lag, and can be moved or deleted like any other. It hands out
//! nothing, and does not affect what its topic retains.

use super::catalog::Declaration;
use super::{Group, Topic};
use crate::model::error::Result;
use crate::model::rights::Right;
use crate::partition::StoredPosition;
use crate::shard::operation;

impl Topic {
    /// It takes only the right to consume, and creates the group if need be. So the caller must
    /// give these groups names of a form that no other group has.
    pub(crate) async fn set_position(
        &self,
        name: &str,
        partition: u32,
        offset: i64,
        metadata: &str,
    ) -> Result<()> {
        self.require(Right::Consume)?;
        let handle = self.handle(partition)?;
        let mut group = match self.open_group(name) {
            Ok(group) if group.is_position() => group,
            _ => self.declare_position(name).await?,
        };
        loop {
            let id = group.id();
            let set = operation::SetPosition {
                group: id,
                offset,
                metadata: metadata.to_owned(),
            };
            if !handle.call(set).await? {
                return Ok(());
            }
            // A group with no position may have been deleted meanwhile. The catalog's writer knows
            // for sure.
            group = self.declare_position(name).await?;
            if group.id() == id {
                return Ok(());
            }
        }
    }

    async fn declare_position(&self, name: &str) -> Result<Group> {
        let declaration = Declaration::Position(name.into());
        self.broker()
            .unrestricted()
            .declare(self.name(), Some(self), declaration)
            .await?
            .open_group(name)
    }

    pub(crate) async fn position(
        &self,
        name: &str,
        partition: u32,
    ) -> Result<Option<StoredPosition>> {
        self.require(Right::Consume)?;
        let Ok(id) = self.open_group(name).map(|group| group.id()) else {
            return Ok(None);
        };
        self.handle(partition)?
            .call(operation::GetPosition { group: id })
            .await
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
