//! The steps of a move task that has no destination: each dead letter returns to the queue where it
//! failed.
//!
//! Invariant: no letter returns ahead of an earlier one of its message group. A letter that is in
//! flight cannot be moved, and a consumer may receive one at any moment. So each round moves at
//! most one letter of a group, and a group stops at its first letter that stays.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::broker::{Broker, Group, Queue};
use crate::model::error::{Error, Result};
use crate::model::ids::GroupId;
use crate::model::page::Cursor;
use crate::model::selection::Selection;
use crate::model::stored::StoredMessage;

/// A message group of one source queue.
type Sequence = (GroupId, Vec<u8>);

pub struct MoveBack<'a> {
    broker: &'a Broker,
    dead_letters: &'a Queue,
    /// The message groups in which a letter has stayed.
    blocked: HashSet<Sequence>,
    has_held_back: bool,
    has_unknown_source: bool,
}

impl<'a> MoveBack<'a> {
    pub fn new(broker: &'a Broker, dead_letters: &'a Queue) -> Self {
        Self {
            broker,
            dead_letters,
            blocked: HashSet::new(),
            has_held_back: false,
            has_unknown_source: false,
        }
    }

    /// Moves a page of letters. Returns how many went, and where the next page starts.
    pub async fn step(&mut self, from: Cursor, most: usize) -> Result<(u64, Option<Cursor>)> {
        let page = self.dead_letters.peek_async(from, most).await?;
        let mut by_source = BTreeMap::<GroupId, (Group, Vec<&StoredMessage>)>::new();
        for letter in &page.messages {
            match self.source_of(letter) {
                Some(source) => by_source
                    .entry(source.id())
                    .or_insert((source, Vec::new()))
                    .1
                    .push(letter),
                None => self.has_unknown_source = true,
            }
        }
        let mut moved = 0;
        for (source, letters) in by_source.into_values() {
            for round in in_rounds(letters) {
                moved += self.move_round(&source, round).await?;
            }
        }
        Ok((moved, page.next))
    }

    /// Why the task has failed, if it has. `is_short` says that it moved fewer letters than were
    /// visible at its start.
    pub fn outcome(&self, is_short: bool) -> Result<()> {
        if self.has_unknown_source {
            return Err(Error::invalid("CouldNotDetermineMessageSource"));
        }
        if self.has_held_back && is_short {
            Err(held_back())
        } else {
            Ok(())
        }
    }

    /// A queue that was deleted and created again is not the source of the old one's letters.
    fn source_of(&self, letter: &StoredMessage) -> Option<Group> {
        let dead = letter.dead_letter()?;
        let source = self
            .broker
            .open_topic(&dead.source)
            .and_then(|topic| topic.open_group(&dead.group));
        source.ok().filter(|source| source.id() == dead.home.1)
    }

    async fn move_round(
        &mut self,
        source: &Group,
        mut letters: Vec<&StoredMessage>,
    ) -> Result<u64> {
        let sequence_of =
            |letter: &StoredMessage| letter.ordering_key().map(|key| (source.id(), key.to_vec()));
        let offered = letters.len();
        letters.retain(|letter| {
            sequence_of(letter).is_none_or(|sequence| !self.blocked.contains(&sequence))
        });
        self.has_held_back |= letters.len() < offered;
        if letters.is_empty() {
            return Ok(0);
        }
        let ids = Selection::ids(letters.iter().map(|letter| letter.id()));
        let moved = source.replay_from(self.dead_letters, ids).await?;
        if moved < letters.len() as u64 {
            for letter in letters {
                if let Some(sequence) = sequence_of(letter)
                    && self.has_stayed(letter).await?
                {
                    self.blocked.insert(sequence);
                }
            }
        }
        Ok(moved)
    }

    async fn has_stayed(&self, letter: &StoredMessage) -> Result<bool> {
        let place = Cursor {
            partition: letter.partition(),
            offset: letter.offset,
        };
        let found = self.dead_letters.peek_async(place, 1).await?.messages;
        Ok(found
            .iter()
            .any(|found| found.partition() == letter.partition() && found.offset == letter.offset))
    }
}

pub fn held_back() -> Error {
    Error::invalid("Messages are held back, such as by one of their group that is in flight.")
}

/// Round `n` has the `n`th letter of each message group. Letters with no group are all in the
/// first.
fn in_rounds(letters: Vec<&StoredMessage>) -> Vec<Vec<&StoredMessage>> {
    let mut rounds: Vec<Vec<_>> = Vec::new();
    let mut last_rounds = HashMap::new();
    for letter in letters {
        let round = letter.ordering_key().map_or(0, |key| {
            *last_rounds
                .entry(key)
                .and_modify(|last| *last += 1)
                .or_insert(0)
        });
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(letter);
    }
    rounds
}
