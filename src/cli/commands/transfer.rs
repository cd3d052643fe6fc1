//! `tolva export` and `tolva import`: messages as JSON lines, with all of their attributes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::resource::Resource;
use crate::blocking::block_on;
use crate::cli::cannot;
use crate::cli::config::units;
use crate::cli::lines::Lines;
use crate::cli::output::{counted, json_line, note, progress, write};
use crate::cli::remote::{QueueOrGroup, Remote};
use crate::client::{Client, escape};
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_MESSAGES};
use crate::server::ExportedMessage;
use crate::{Error, ErrorKind, Result};

/// A request takes no more lines once it is this large.
const REQUEST_BYTES: usize = 1 << 20;

/// Export the messages of a queue, group or topic as JSON lines, without removing them.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva export jobs --output jobs.jsonl")]
pub struct Export {
    #[command(flatten)]
    source: QueueOrGroup,

    /// The file to create. It appears only when it is complete [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    pace: RateLimit,

    #[command(flatten)]
    remote: Remote,
}

/// Import exported messages, with their ids, times and other attributes.
///
/// Every line is validated before any message is sent.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva import jobs jobs.jsonl --rate 1000/s")]
pub struct Import {
    /// The queue or topic
    queue: String,

    /// The file, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Start at this line, to resume an interrupted import
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::count::<u64>)]
    from_line: u64,

    #[command(flatten)]
    pace: RateLimit,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct RateLimit {
    /// The maximum number of messages per second
    #[arg(long, value_parser = units::rate)]
    rate: Option<f64>,
}

impl RateLimit {
    /// The messages of a tenth of a second.
    fn batch_size(&self) -> usize {
        let most = self.rate.map_or(usize::MAX, |rate| (rate / 10.0) as usize);
        most.clamp(1, MAX_BATCH_MESSAGES)
    }

    /// Sleeps until a batch that began at `start` has had its time.
    fn finish(&self, start: Instant, messages: usize) {
        let seconds = self.rate.map_or(0.0, |rate| messages as f64 / rate);
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        std::thread::sleep(time.saturating_sub(start.elapsed()));
    }
}

impl Export {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let count = match &self.output {
            None => self.copy(&client, write)?,
            Some(path) => self.copy_to_file(&client, path)?,
        };
        note(format_args!("exported {}", counted(count, "message")));
        Ok(())
    }

    fn copy_to_file(&self, client: &Client, path: &Path) -> Result<u64> {
        let unwritable = |error| cannot("write", path, error);
        if path.exists() {
            let message = format!("{} already exists; choose a new file name", path.display());
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let absolute = std::path::absolute(path).map_err(unwritable)?;
        let directory = absolute.parent().unwrap_or(&absolute);
        let mut file = tempfile::NamedTempFile::new_in(directory).map_err(unwritable)?;
        let count = self.copy(client, |lines| {
            file.write_all(lines).map(|()| true).map_err(unwritable)
        })?;
        file.as_file().sync_all().map_err(unwritable)?;
        file.persist_noclobber(path)
            .map_err(|it| unwritable(it.error))?;
        File::open(directory)
            .and_then(|it| it.sync_all())
            .map_err(unwritable)?;
        Ok(count)
    }

    /// `put` returns false if its reader has gone.
    fn copy(&self, client: &Client, mut put: impl FnMut(&[u8]) -> Result<bool>) -> Result<u64> {
        let name = &self.source.queue;
        let (source, total) = match Resource::consumed(&self.remote, client, &self.source) {
            Ok(group) => (group, "/stats/lag"),
            Err(_) if self.source.group.is_none() && client.open_topic(name).is_ok() => (
                Resource::topic(&self.remote, client, name),
                "/stats/messages",
            ),
            Err(error) => return Err(error),
        };
        let total = source.get("")?.pointer(total).and_then(Value::as_u64);
        let bar = progress::counter("exporting".to_owned(), total);
        let mut after = Some(String::new());
        while let Some(query) = after {
            let start = Instant::now();
            let mut most = self.pace.batch_size();
            let page = loop {
                match source.get(&format!("/export?maxMessages={most}{query}")) {
                    Err(error) if error.kind() == ErrorKind::TooLarge && most > 1 => most /= 2,
                    page => break page?,
                }
            };
            let messages = page["messages"].as_array().map_or(&[][..], Vec::as_slice);
            let lines = String::from_iter(messages.iter().map(|it| json_line(it) + "\n"));
            if !put(lines.as_bytes())? {
                break;
            }
            bar.inc(messages.len() as u64);
            after = page["next"]
                .as_str()
                .map(|next| format!("&after={}", escape(next)));
            after
                .iter()
                .for_each(|_| self.pace.finish(start, messages.len()));
        }
        Ok(bar.position())
    }
}

struct Line {
    number: u64,
    text: String,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        client.open_topic(&self.queue)?;
        let file = self.open()?;
        let mut total = 0;
        for line in self.lines(&file)? {
            let Line { number, text } = line?;
            ExportedMessage::check_line(text.as_bytes())
                .map_err(|error| self.blame(number, &error))?;
            total += 1;
        }
        let bar = progress::counter("importing".to_owned(), Some(total));
        let mut lines = self.lines(&file)?.peekable();
        let mut batch = VecDeque::new();
        let mut bytes = 0;
        while lines.peek().is_some() || !batch.is_empty() {
            let start = Instant::now();
            while batch.len() < self.pace.batch_size()
                && let Some(line) = lines.next_if(|it| {
                    bytes == 0
                        || it
                            .as_ref()
                            .is_ok_and(|it| bytes + it.text.len() <= REQUEST_BYTES)
                })
            {
                let line = line?;
                bytes += line.text.len();
                batch.push_back(line);
            }
            let stored = self
                .send(&client, &batch)
                .map_err(|error| explain_interruption(&error, bar.position(), &batch))?;
            bytes -= batch.drain(..stored).map(|it| it.text.len()).sum::<usize>();
            bar.inc(stored as u64);
            if bar.position() < total {
                self.pace.finish(start, stored);
            }
        }
        drop(bar);
        self.remote.report(&json!({"imported": total}), || {
            format!(
                "imported {} into {:?}",
                counted(total, "message"),
                self.queue
            )
        })
    }

    /// The file is read twice, so a pipe is first copied to a temporary one.
    fn open(&self) -> Result<File> {
        let spool = |pipe: &mut dyn io::Read| {
            let mut copy = tempfile::tempfile()?;
            io::copy(pipe, &mut copy).map(|_| copy)
        };
        let opened = match self.file.as_os_str() == "-" {
            true => spool(&mut io::stdin()),
            false => File::open(&self.file).and_then(|mut file| match file.metadata()?.is_file() {
                true => Ok(file),
                false => spool(&mut file),
            }),
        };
        opened.map_err(|error| cannot("read", self.name(), error))
    }

    fn name(&self) -> &Path {
        match self.file.as_os_str() == "-" {
            true => Path::new("standard input"),
            false => &self.file,
        }
    }

    fn lines<'a>(&'a self, mut file: &'a File) -> Result<impl Iterator<Item = Result<Line>>> {
        let unreadable = |error| cannot("read", self.name(), error);
        file.rewind().map_err(unreadable)?;
        let lines = Lines::new(BufReader::new(file)).map_err(unreadable)?;
        let lines = lines.with_limit(MAX_BATCH_BYTES);
        let wanted = lines.filter(|it| !matches!(it, Ok((number, _)) if *number < self.from_line));
        Ok(wanted.map(move |line| {
            let (number, bytes) = line.map_err(unreadable)?;
            let not_text = |_| self.blame(number, &Error::invalid("it is not UTF-8"));
            let text = String::from_utf8(bytes).map_err(not_text)?;
            Ok(Line { number, text })
        }))
    }

    /// Returns how many were stored, from the first on.
    fn send(&self, client: &Client, batch: &VecDeque<Line>) -> Result<usize> {
        let lines = Vec::from_iter(batch.iter().map(|it| it.text.as_str()));
        let body = format!("{{\"messages\":[{}]}}", lines.join(","));
        let path = format!("/v1/topics/{}/import", escape(&self.queue));
        let reply = block_on(client.call_with_text("POST", &path, &body)).map_err(|error| {
            let message = error.to_string();
            let located = message.strip_prefix("messages[").and_then(|rest| {
                let (index, cause) = rest.split_once("]: ")?;
                Some((batch.get(index.parse().ok()?)?.number, cause))
            });
            match located {
                Some((number, cause)) => self.blame(number, &Error::new(error.kind(), cause)),
                None => error,
            }
        })?;
        let stored = reply["imported"].as_u64().map(|it| it as usize);
        let unreadable = || Error::new(ErrorKind::Io, "cannot read the server's reply");
        stored
            .filter(|it| (1..=batch.len()).contains(it))
            .ok_or_else(unreadable)
    }

    fn blame(&self, line: u64, error: &Error) -> Error {
        Error::new(
            error.kind(),
            format!("{}, line {line}: {error}", self.name().display()),
        )
    }
}

/// Says how to go on after `batch` has failed.
fn explain_interruption(error: &Error, imported: u64, batch: &VecDeque<Line>) -> Error {
    let first = batch[0].number;
    let last = batch[batch.len() - 1].number;
    let is_refused = !matches!(
        error.kind(),
        ErrorKind::Unreachable | ErrorKind::OutcomeUnknown | ErrorKind::Closed | ErrorKind::Failed
    );
    let advice = match is_refused {
        true => format!("resume with --from-line {first}"),
        false => format!(
            "lines {first} to {last} may also have been stored, so resuming with --from-line \
             {first} may duplicate them"
        ),
    };
    let done = counted(imported, "message");
    Error::new(
        error.kind(),
        format!("{error}. Imported so far: {done}; {advice}"),
    )
}
