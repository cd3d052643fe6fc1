//! Keeps a redrive from returning a dead letter ahead of an earlier one with the same ordering key.
//!
//! A letter that is in flight cannot be moved, and a consumer of the dead-letter queue may lease
//! one at any moment. So a batch is moved in rounds, each with at most one letter of a key. When a
//! letter stays behind, its key is blocked for the rest of the task.

use std::collections::{HashMap, HashSet};

use crate::broker::Queue;
use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::page::Cursor;
use crate::model::stored::StoredMessage;

/// The ordering keys, of each source group, for which a letter has stayed behind.
#[derive(Default)]
pub struct BlockedKeys {
    keys: HashMap<GroupId, HashSet<Vec<u8>>>,
    has_held_back: bool,
}

impl BlockedKeys {
    /// Whether a letter was skipped because its key was blocked.
    pub fn has_held_back(&self) -> bool {
        self.has_held_back
    }

    /// Removes the letters whose keys are blocked.
    pub fn remove_from(&mut self, round: &mut Vec<StoredMessage>, source: GroupId) {
        let Some(keys) = self.keys.get(&source) else {
            return;
        };
        let count = round.len();
        round.retain(|letter| letter.ordering_key().is_none_or(|key| !keys.contains(key)));
        self.has_held_back |= round.len() < count;
    }

    /// Blocks the key of each letter of `round` that is still in the dead-letter `queue`.
    pub async fn add_unmoved(
        &mut self,
        queue: &Queue,
        round: &[StoredMessage],
        source: GroupId,
    ) -> Result<()> {
        for letter in round {
            if let Some(key) = letter.ordering_key()
                && is_unsettled(queue, letter).await?
            {
                self.keys.entry(source).or_default().insert(key.to_vec());
            }
        }
        Ok(())
    }
}

async fn is_unsettled(queue: &Queue, letter: &StoredMessage) -> Result<bool> {
    let cursor = Cursor {
        partition: letter.partition(),
        offset: letter.offset,
    };
    let page = queue.peek_async(cursor, 1).await?;
    Ok(page
        .messages
        .first()
        .is_some_and(|found| found.partition == letter.partition && found.offset == letter.offset))
}

/// Round `n` has the `n`th letter of each key. Letters with no key are all in the first round.
pub fn into_rounds(letters: Vec<StoredMessage>) -> Vec<Vec<StoredMessage>> {
    let mut rounds: Vec<Vec<_>> = Vec::new();
    let mut last_round_of_key = HashMap::new();
    for letter in letters {
        let round = letter.ordering_key().map_or(0, |key| {
            *last_round_of_key
                .entry(key.to_vec())
                .and_modify(|last| *last += 1)
                .or_insert(0)
        });
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(letter);
    }
    rounds
}
