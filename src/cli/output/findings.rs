//! What a check or a repair found, for people and as JSON.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use serde::Serialize;

use super::counted;
use crate::broker::{COORDINATOR_TOPICS, INTERNAL_NAMESPACE};
use crate::model::ids::Offset;
use crate::storage::salvage::Survey;

/// The text report shows this many ranges for each partition. The JSON report has all of them.
const SHOWN_RANGES: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub sound: bool,
    topics: usize,
    messages: u64,
    faults: Vec<Fault>,
    losses: Vec<Loss>,
    made_up_names: Vec<Name>,
    /// Whether a transaction may have ended in the records that are lost.
    transactions_in_doubt: bool,
    /// A cluster node's journal is verified, but its records may not have committed, so `messages`
    /// is the count at the last checkpoint.
    cluster_node: bool,
    /// Where a repair has kept the files that it replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub originals: Option<String>,
}

#[derive(Serialize)]
struct Fault {
    file: String,
    position: u64,
    problem: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Loss {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    topic: String,
    partition: u32,
    gone: Vec<Offsets>,
    maybe_gone: Vec<Offsets>,
    may_repeat: bool,
}

/// A range of offsets. It is open-ended if `last` is `None`.
#[derive(Serialize)]
struct Offsets {
    first: u64,
    last: Option<u64>,
}

#[derive(Serialize)]
struct Name {
    topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
}

impl Findings {
    pub fn of(survey: &Survey) -> Self {
        let offsets = |run: &Range<Offset>| Offsets {
            first: run.start.0,
            last: Some(run.end.0 - 1),
        };
        let faults = survey.faults.iter().map(|fault| Fault {
            file: fault.file.to_string(),
            position: fault.position,
            problem: fault.what.clone(),
        });
        let losses = survey.losses().map(|(topic, partition, loss)| {
            let endless = loss.unknown_from.map(|first| Offsets {
                first: first.0,
                last: None,
            });
            Loss {
                namespace: topic.namespace.to_string(),
                topic: topic.name.to_string(),
                partition,
                gone: loss.gone.iter().map(offsets).collect(),
                maybe_gone: loss.unknown.iter().map(offsets).chain(endless).collect(),
                may_repeat: loss.may_repeat,
            }
        });
        let names = survey.generated_names.iter();
        let names = names.map(|(topic, group)| Name {
            topic: topic.to_string(),
            group: group.as_deref().map(Into::into),
        });
        Self {
            sound: survey.faults.is_empty(),
            topics: survey.topic_count(),
            messages: survey.message_count(),
            faults: faults.collect(),
            losses: losses.collect(),
            made_up_names: names.collect(),
            transactions_in_doubt: survey.may_lack_records()
                && survey.has_topics_in(INTERNAL_NAMESPACE, &COORDINATOR_TOPICS),
            cluster_node: survey.is_of_cluster(),
            originals: None,
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("findings are plain data")
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Fault {
            file,
            position,
            problem,
        } in &self.faults
        {
            writeln!(f, "{file}, at byte {position}: {problem}")?;
        }
        if self.faults.iter().any(|fault| fault.file == "catalog") {
            writeln!(
                f,
                "the catalog is damaged: settings may be out of date or reset to their defaults, \
                 and empty topics may be lost"
            )?;
            writeln!(
                f,
                "exchanges and bindings may also be lost, and deleted ones may reappear"
            )?;
        }
        for Name { topic, group } in &self.made_up_names {
            match group {
                Some(group) => writeln!(
                    f,
                    "a group of {topic:?} has lost its name; its new name is {group:?}"
                )?,
                None => writeln!(f, "a topic has lost its name; its new name is {topic:?}")?,
            }
        }
        self.losses.iter().try_for_each(|loss| loss.fmt(f))?;
        if self.transactions_in_doubt {
            writeln!(
                f,
                "transactions may be incomplete: one whose commit is lost is aborted, possibly in \
                 only some topics, and the messages of an aborted one may come back"
            )?;
        }
        let mut contents = format!(
            "{} in {}",
            counted(self.messages, "message"),
            counted(self.topics as u64, "topic")
        );
        if self.cluster_node {
            contents += " at the last checkpoint. Newer messages are in the cluster's journal, \
                         which was verified but not counted";
        }
        let faults = counted(self.faults.len() as u64, "fault");
        match &self.originals {
            _ if self.sound => write!(f, "sound: {contents}"),
            None if self.cluster_node => write!(
                f,
                "damaged: {faults}. Empty the directory and start the node, which then copies the \
                 other nodes' data"
            ),
            None => {
                write!(
                    f,
                    "damaged: {faults}. Restore a backup, or run `tolva repair`, which would keep {contents}"
                )
            }
            Some(folder) => {
                write!(
                    f,
                    "repaired {faults}, and kept {contents}. The original files and this report \
                     are in {folder}"
                )
            }
        }
    }
}

impl Display for Loss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let space = if self.namespace.is_empty() {
            String::new()
        } else {
            format!(" in {:?}", self.namespace)
        };
        writeln!(
            f,
            "topic {:?}{space}, partition {}:",
            self.topic, self.partition
        )?;
        for (verdict, ranges) in [
            ("lost", &self.gone),
            ("lost, if they existed", &self.maybe_gone),
        ] {
            let mut shown =
                Vec::from_iter(ranges.iter().take(SHOWN_RANGES).map(Offsets::to_string));
            shown.extend(
                (ranges.len() > SHOWN_RANGES)
                    .then(|| format!("and {} more in --json", ranges.len() - SHOWN_RANGES)),
            );
            if !shown.is_empty() {
                writeln!(f, "  {verdict}: offsets {}", shown.join(", "))?;
            }
        }
        if self.may_repeat {
            writeln!(f, "  acks may be lost, so messages may be delivered again")?;
        }
        Ok(())
    }
}

impl Display for Offsets {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.last {
            Some(last) if last == self.first => write!(f, "{last}"),
            Some(last) => write!(f, "{} to {last}", self.first),
            None => write!(f, "{} and up", self.first),
        }
    }
}
