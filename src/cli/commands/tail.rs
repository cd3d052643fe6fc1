//! `tolva tail`: reads all of a topic's partitions concurrently, without a group.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::blocking::block_on_for;
use crate::cli::config::units;
use crate::cli::output::{MessageFormat, write};
use crate::cli::remote::Remote;
use crate::{Position, Result};

const PAGE_MESSAGES: usize = 500;
/// How often it looks for partitions that have been added.
const GROWTH_CHECK: Duration = Duration::from_secs(1);

/// Print a topic's messages as they arrive, without consuming them.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva tail events
  tolva tail events --from \"10m ago\" --no-follow")]
pub struct Tail {
    /// The topic. For a queue, messages that are acked before they can be read are not shown
    topic: String,

    /// Where to start: earliest, latest, an offset, a time, or a relative time such as "10m ago"
    /// [default: latest, or earliest with --no-follow]
    #[arg(long, value_name = "POSITION", value_parser = units::position)]
    from: Option<Position>,

    /// Read only this partition
    #[arg(long)]
    partition: Option<u32>,

    /// Stop after this many messages
    #[arg(short = 'n', long, value_parser = units::count::<u64>)]
    count: Option<u64>,

    /// Exit at the end of the topic instead of waiting for new messages
    #[arg(long)]
    no_follow: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Tail {
    pub fn run(self) -> Result<()> {
        let topic = self.remote.connect()?.open_topic(&self.topic)?;
        let partitions = match self.partition {
            Some(partition) => vec![partition],
            None => Vec::from_iter(0..topic.config()?.partitions),
        };
        let mut known = partitions.len() as u32;
        let mut checked = Instant::now();
        let read = async |partition, from| match self.no_follow {
            true => (
                partition,
                topic.read_async(partition, from, PAGE_MESSAGES).await,
            ),
            false => (
                partition,
                topic.tail_async(partition, from, PAGE_MESSAGES).await,
            ),
        };
        let from = self.from.unwrap_or(if self.no_follow {
            Position::Earliest
        } else {
            Position::Latest
        });
        let mut reads = FuturesUnordered::from_iter(
            partitions
                .into_iter()
                .map(|partition| read(partition, from)),
        );
        let format = MessageFormat::new(self.remote.json, false);
        let mut left = self.count.unwrap_or(u64::MAX);
        while !reads.is_empty() {
            if self.partition.is_none() && !self.no_follow && checked.elapsed() >= GROWTH_CHECK {
                let grown = topic.config()?.partitions;
                reads.extend((known..grown).map(|partition| read(partition, Position::Earliest)));
                known = grown;
                checked = Instant::now();
            }
            let Some((partition, page)) = block_on_for(GROWTH_CHECK, reads.next()).flatten() else {
                continue;
            };
            let page = page?;
            for message in &page.messages {
                left -= 1;
                if !write(&format.render(message, None))? || left == 0 {
                    return Ok(());
                }
            }
            if !page.messages.is_empty() {
                reads.push(read(partition, Position::Offset(page.next_offset)));
            }
        }
        Ok(())
    }
}
