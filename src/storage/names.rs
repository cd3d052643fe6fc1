//! The names of the files in a data directory. They are made of ids, never of a user's text.

use std::fmt;

use crate::model::ids::{Epoch, PartitionId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Catalog,
    /// A catalog being written, to be renamed when it is whole.
    NewCatalog,
    /// The catalog of a restore that has not finished.
    RestoredCatalog,
    /// Says which node of which cluster the directory belongs to. A lone broker has none.
    Node,
    NewNode,
    /// Space that is freed when the disk becomes full.
    Reserve,
    Journal {
        epoch: Epoch,
        shard: u32,
        number: u64,
    },
    Checkpoint {
        epoch: Epoch,
        shard: u32,
    },
    NewCheckpoint {
        epoch: Epoch,
        shard: u32,
    },
    Segment {
        partition: PartitionId,
        number: u64,
    },
    Index {
        partition: PartitionId,
        number: u64,
    },
}

impl FileName {
    /// Whether a directory may have it before it has a catalog, and so no data.
    pub fn precedes_catalog(&self) -> bool {
        matches!(self, Self::NewCatalog | Self::Node | Self::NewNode)
    }

    /// `None` for a file that is not Tolva's, which is left alone.
    pub fn parse(text: &str) -> Option<Self> {
        let (stem, kind) = text.split_once('.').unwrap_or(("", text));
        let fields: Vec<&str> = stem.split('-').collect();
        let partition = |topic, index: &str| {
            Some(PartitionId {
                topic: TopicId(u64::from_str_radix(topic, 16).ok()?),
                index: index.parse().ok()?,
            })
        };
        let name = match (kind, &fields[..]) {
            ("catalog", _) => Self::Catalog,
            ("new", ["catalog"]) => Self::NewCatalog,
            ("restoring", ["catalog"]) => Self::RestoredCatalog,
            ("node", _) => Self::Node,
            ("new", ["node"]) => Self::NewNode,
            ("reserve", _) => Self::Reserve,
            ("journal", [epoch, shard, number]) => Self::Journal {
                epoch: Epoch(epoch.parse().ok()?),
                shard: shard.parse().ok()?,
                number: number.parse().ok()?,
            },
            ("checkpoint", [epoch, shard]) => Self::Checkpoint {
                epoch: Epoch(epoch.parse().ok()?),
                shard: shard.parse().ok()?,
            },
            ("checkpoint.new", [epoch, shard]) => Self::NewCheckpoint {
                epoch: Epoch(epoch.parse().ok()?),
                shard: shard.parse().ok()?,
            },
            ("segment", [topic, index, number]) => Self::Segment {
                partition: partition(topic, index)?,
                number: u64::from_str_radix(number, 16).ok()?,
            },
            ("index", [topic, index, number]) => Self::Index {
                partition: partition(topic, index)?,
                number: u64::from_str_radix(number, 16).ok()?,
            },
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }

    /// The name that the file has once it is in use.
    pub fn finished(self) -> Self {
        match self {
            Self::NewCatalog | Self::RestoredCatalog => Self::Catalog,
            Self::NewNode => Self::Node,
            Self::NewCheckpoint { epoch, shard } => Self::Checkpoint { epoch, shard },
            name => name,
        }
    }

    /// The generation that a journal or a checkpoint belongs to.
    pub fn epoch(self) -> Option<Epoch> {
        match self.finished() {
            Self::Journal { epoch, .. } | Self::Checkpoint { epoch, .. } => Some(epoch),
            _ => None,
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => write!(f, "catalog"),
            Self::NewCatalog => write!(f, "catalog.new"),
            Self::RestoredCatalog => write!(f, "catalog.restoring"),
            Self::Node => write!(f, "node"),
            Self::NewNode => write!(f, "node.new"),
            Self::Reserve => write!(f, "reserve"),
            Self::Journal {
                epoch,
                shard,
                number,
            } => write!(f, "{}-{shard}-{number}.journal", epoch.0),
            Self::Checkpoint { epoch, shard } => write!(f, "{}-{shard}.checkpoint", epoch.0),
            Self::NewCheckpoint { epoch, shard } => write!(f, "{}-{shard}.checkpoint.new", epoch.0),
            Self::Segment { partition, number } => {
                write!(
                    f,
                    "{:x}-{}-{number:x}.segment",
                    partition.topic.0, partition.index
                )
            }
            Self::Index { partition, number } => {
                write!(
                    f,
                    "{:x}-{}-{number:x}.index",
                    partition.topic.0, partition.index
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_parse() {
        let epoch = Epoch(3);
        let partition = PartitionId {
            topic: TopicId(0xabc),
            index: 12,
        };
        for name in [
            FileName::Catalog,
            FileName::NewCatalog,
            FileName::RestoredCatalog,
            FileName::Node,
            FileName::NewNode,
            FileName::Reserve,
            FileName::Journal {
                epoch,
                shard: 1,
                number: 20,
            },
            FileName::Checkpoint { epoch, shard: 1 },
            FileName::NewCheckpoint { epoch, shard: 1 },
            FileName::Segment {
                partition,
                number: 0x3_0000_001f,
            },
            FileName::Index {
                partition,
                number: 7,
            },
        ] {
            assert_eq!(FileName::parse(&name.to_string()), Some(name));
        }
        for foreign in [
            "notes.txt",
            "my.catalog",
            "catalog.bak",
            "3-1-020.journal",
            "lost+found",
            "",
        ] {
            assert_eq!(FileName::parse(foreign), None);
        }
    }
}
