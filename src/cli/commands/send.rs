//! `tolva send`: one thread reads and sends, while another waits for the confirms.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde_json::json;

use crate::cli::cannot;
use crate::cli::config::units;
use crate::cli::lines::Lines;
use crate::cli::output::{counted, json_line, note, print};
use crate::cli::remote::Remote;
use crate::client::{Confirm, Producer};
use crate::limits::MAX_BODY_BYTES;
use crate::{Error, ErrorKind, Message, Published, Result};

const MAX_UNCONFIRMED: usize = 10_000;
const LONG_WAIT: Duration = Duration::from_secs(5);
const REFUSAL_CHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// Publish messages to a queue or topic.
///
/// The body comes from an argument or a file. If you give neither, each line of standard input is
/// published as a separate message.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva send jobs hello
  tolva send jobs --file order.json --ordering-key customer-7
  ls *.png | tolva send jobs")]
pub struct Send {
    /// The queue or topic
    queue: String,

    /// The message body. If omitted, each line of standard input is sent as a message
    #[arg(group = "input", allow_negative_numbers = true)]
    body: Option<OsString>,

    /// Send this whole file, unchanged, as one message. Use - for standard input
    #[arg(short, long, group = "input")]
    file: Option<PathBuf>,

    /// Send each non-blank line of this file as a message
    #[arg(short, long, group = "input", value_name = "FILE")]
    lines: Option<PathBuf>,

    /// Send a reference to a body that is stored elsewhere
    #[arg(long, group = "input", value_name = "REFERENCE")]
    body_ref: Option<String>,

    #[command(flatten)]
    remote: Remote,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Message options")]
pub struct Options {
    /// The ordering key. Messages with the same key are delivered in order, one at a time
    #[arg(short = 'k', long, visible_alias = "key", value_name = "KEY")]
    ordering_key: Option<String>,

    /// A message header. Repeat the flag for more headers
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,

    /// The dedupe key. A message that repeats a recent key is not stored. Lines get the keys KEY:1,
    /// KEY:2 and so on, so you can safely resend a file
    #[arg(long, value_name = "KEY")]
    dedupe_key: Option<String>,

    /// The tenant that the message belongs to. A queue delivers to its tenants in turn
    #[arg(long)]
    tenant: Option<String>,

    /// The priority, from 0 to 255. Higher priorities are delivered first
    #[arg(long)]
    priority: Option<u8>,

    /// Delay delivery for this long, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    delay: Option<Duration>,

    /// Delay delivery until this time, such as 2027-01-31T09:00:00Z. It can be at most a year ahead
    #[arg(long, value_name = "TIME", value_parser = units::time, conflicts_with = "delay")]
    at: Option<SystemTime>,

    /// Expire the message this long after it becomes due
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    ttl: Option<Duration>,

    /// Publish to this partition instead of the one that the ordering key selects
    #[arg(long)]
    partition: Option<u32>,

    /// Validate the message against this schema version instead of the newest
    #[arg(long, value_name = "VERSION")]
    schema_version: Option<u32>,
}

pub fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.contains(": "))
        .or_else(|| text.split_once(": "))
        .unzip();
    let name = name.map(str::trim).filter(|name| !name.is_empty());
    name.zip(value)
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write a header as NAME=VALUE")
}

impl Options {
    /// `place` is the message's position, if the messages come from lines.
    pub fn apply(&self, message: Message, place: Option<u64>) -> Message {
        let dedupe_key = self
            .dedupe_key
            .iter()
            .map(|key| place.map_or(key.clone(), |place| format!("{key}:{place}")));
        let message = dedupe_key.fold(message, Message::dedupe_key);
        let message = self.header.iter().fold(message, |message, (name, value)| {
            message.header(name, value.as_str())
        });
        let message = self
            .ordering_key
            .iter()
            .fold(message, Message::ordering_key);
        let message = self.tenant.iter().fold(message, Message::tenant);
        let message = self.priority.into_iter().fold(message, Message::priority);
        let message = self.delay.into_iter().fold(message, Message::delay);
        let message = self.at.into_iter().fold(message, Message::deliver_at);
        let message = self.ttl.into_iter().fold(message, Message::ttl);
        let message = self
            .schema_version
            .into_iter()
            .fold(message, Message::schema_version);
        self.partition.into_iter().fold(message, Message::partition)
    }
}

#[derive(Default)]
struct SendCounts {
    sent: u64,
    duplicates: u64,
    failed: u64,
    first_error: Option<Error>,
    last_line: u64,
}

impl Send {
    pub fn run(self) -> Result<()> {
        if self.body.as_ref().is_some_and(|body| body == "-") {
            let advice = "omit it to send each line of standard input, or use --file - to send all \
                          of standard input as one message";
            return Err(Error::invalid(format!(
                "- is not accepted as a message body; {advice}"
            )));
        }
        let client = self.remote.connect()?;
        let topic = match client.open_topic(&self.queue) {
            // If neither exists, the user probably wants a queue, and this error says how to create
            // one.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                client.open_queue(&self.queue)?.topic().clone()
            }
            opened => opened?,
        };
        let message = match (&self.body, &self.file, &self.body_ref) {
            (Some(body), ..) => Message::new(body.clone().into_vec()),
            (_, Some(path), _) => Message::new(read_whole(path)?),
            (.., Some(reference)) => Message::from_body_ref(reference),
            _ => return self.send_lines(&topic.producer()),
        };
        let producer = topic.producer();
        let confirm = producer.send(self.options.apply(message, None))?;
        let published = wait(&producer, &confirm)?;
        let remark = if published.duplicate {
            " (a duplicate, which was not stored again)"
        } else {
            ""
        };
        self.remote
            .report(&json!(published), || format!("{}{remark}", published.id))
    }

    fn send_lines(&self, producer: &Producer) -> Result<()> {
        let (sent, confirms) = flume::bounded(MAX_UNCONFIRMED);
        let (refused, refusals) = flume::bounded(1);
        let (reading, counts) = thread::scope(|scope| {
            let confirming = scope.spawn(|| self.confirm(producer, confirms, refused));
            let reading = self.read_and_send(producer, sent, &refusals);
            (
                reading,
                confirming.join().expect("confirming does not panic"),
            )
        });
        let SendCounts {
            sent,
            duplicates,
            failed,
            first_error,
            last_line,
        } = counts?;
        let repeats = if duplicates > 0 {
            format!(
                ", with {} not stored again",
                counted(duplicates, "duplicate")
            )
        } else {
            String::new()
        };
        let summary = format!("sent {}{repeats}", counted(sent, "message"));
        match first_error.map_or(reading, Err) {
            Ok(()) if self.remote.json => Ok(()),
            Ok(()) => print(summary),
            Err(error) if last_line == 0 => Err(error),
            Err(error) => {
                let message = format!(
                    "{error}\n{summary}; {failed} failed, and nothing after line {last_line} was sent"
                );
                Err(Error::new(error.kind(), message))
            }
        }
    }

    fn read_and_send(
        &self,
        producer: &Producer,
        sent: flume::Sender<(u64, Confirm<Published>)>,
        refusals: &flume::Receiver<()>,
    ) -> Result<()> {
        let path = self.lines.as_deref().unwrap_or(Path::new("-"));
        if self.lines.is_none() && io::stdin().is_terminal() {
            note("type one message per line, and press Ctrl-D to finish");
        }
        let unreadable = |error| cannot("read", path, error);
        let input = BufReader::new(UntilRefused {
            file: open(path).map_err(unreadable)?,
            refusals,
        });
        for (place, line) in (1..).zip(Lines::new(input).map_err(unreadable)?) {
            let (number, body) = line.map_err(unreadable)?;
            if refusals.is_disconnected() {
                break;
            }
            let confirm = producer.send(self.options.apply(Message::new(body), Some(place)));
            sent.send((number, confirm.map_err(|error| at_line(number, &error))?))
                .ok();
        }
        Ok(())
    }

    /// Waits for the confirm of every line that was sent. Dropping `refused` tells the reading
    /// thread to stop.
    fn confirm(
        &self,
        producer: &Producer,
        confirms: flume::Receiver<(u64, Confirm<Published>)>,
        refused: flume::Sender<()>,
    ) -> Result<SendCounts> {
        let mut counts = SendCounts::default();
        let mut refused = Some(refused);
        for (line, confirm) in confirms {
            let outcome = wait(producer, &confirm);
            counts.last_line = line;
            match &outcome {
                Ok(published) => {
                    counts.sent += 1;
                    counts.duplicates += u64::from(published.duplicate);
                }
                Err(error) => {
                    drop(refused.take());
                    counts.failed += 1;
                    counts
                        .first_error
                        .get_or_insert_with(|| at_line(line, error));
                }
            }
            if self.remote.json {
                let failure = |error: Error| json!({"error": {"code": error.kind().code(), "message": error.to_string()}});
                let mut result = outcome.map_or_else(failure, |published| json!(published));
                result["line"] = line.into();
                print(json_line(&result))?;
            } else if outcome.is_ok() && refused.is_none() {
                note(format_args!(
                    "line {line} was stored, although an earlier line failed"
                ));
            }
        }
        Ok(counts)
    }
}

fn wait(producer: &Producer, confirm: &Confirm<Published>) -> Result<Published> {
    match confirm.wait_timeout(LONG_WAIT) {
        Err(error) if error.kind() == ErrorKind::Timeout => {
            note(if producer.is_connected() {
                "still waiting for the server to accept the message; a queue that is full accepts \
                 more when its messages are consumed"
            } else {
                "still waiting, because the connection to the server was lost"
            });
            confirm.wait()
        }
        outcome => outcome,
    }
}

fn at_line(number: u64, error: &Error) -> Error {
    Error::new(error.kind(), format!("line {number}: {error}"))
}

/// A reader that stops waiting for input once a line has failed, so that an idle pipe or terminal
/// does not delay the error.
struct UntilRefused<'a> {
    file: File,
    refusals: &'a flume::Receiver<()>,
}

impl Read for UntilRefused<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while retry_on_intr(|| {
            poll(
                &mut [PollFd::new(&self.file, PollFlags::IN)],
                Some(&REFUSAL_CHECK),
            )
        })? == 0
        {
            if self.refusals.is_disconnected() {
                return Err(io::Error::other("an earlier line has failed"));
            }
        }
        self.file.read(buffer)
    }
}

pub fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    }
}

pub fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let read =
        open(path).and_then(|input| input.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body));
    if read.map_err(|error| cannot("read", path, error))? > MAX_BODY_BYTES {
        let advice = "is over 16 MiB, which is the size limit for a message; send it with --lines \
                      or --body-ref";
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("{} {advice}", path.display()),
        ));
    }
    Ok(body)
}
