//! A message that takes too long to copy in one step, between its admission and its partition.
//!
//! It has its room and its memory before the copy starts, so nothing but the end of its topic can
//! refuse it afterwards. Dropping it gives both back.

use super::admission::Refusal;
use super::batch::WholeBatch;
use super::capacity::{Credit, Load};
use super::handle::PartitionHandle;
use crate::model::message::Numbering;
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::shard::local::{ShardRef, pack_in_steps};
use crate::shard::promise::BatchEntry;

/// It is made, posted and dropped on one shard.
pub struct LargeMessage<'a> {
    handle: ShardRef<PartitionHandle>,
    message: Packing<'a>,
    /// `None` once it has been posted.
    whole: Option<WholeBatch>,
}

impl<'a> LargeMessage<'a> {
    /// For a message for which room has been `reserved` in the topic.
    pub fn admit(
        handle: ShardRef<PartitionHandle>,
        message: Packing<'a>,
        reserved: Credit,
    ) -> Result<Self, Refusal> {
        let bytes = message.packed_bytes();
        handle.charge_whole(bytes)?;
        let whole = WholeBatch {
            bytes,
            numbering: Numbering::Whole,
            reserved,
        };
        Ok(Self {
            handle,
            message,
            whole: Some(whole),
        })
    }

    pub async fn post(mut self) -> Result<BatchEntry<Appended>, Refusal> {
        let mut packed = Vec::new();
        pack_in_steps(&self.message, &mut packed).await;
        let whole = self.whole.expect("it is posted once");
        let entry = self.handle.post_charged(whole, packed, None)?;
        self.whole = None;
        Ok(entry)
    }
}

impl Drop for LargeMessage<'_> {
    fn drop(&mut self) {
        if let Some(whole) = self.whole {
            self.handle.release_whole(whole.bytes);
            let admission = self.handle.admission();
            admission.replace_load(whole.reserved.load(), Load::default());
        }
    }
}
