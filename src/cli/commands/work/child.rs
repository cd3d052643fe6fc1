//! Starts the process that handles a message, and tracks the running ones.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::fs::{Access, MemfdFlags, access, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Work;
use crate::Job;
use crate::blocking::{LockGuard, lock};
use crate::cli::output::message_json;
use crate::model::config::DEFAULT_GROUP;

const HEADER_PREFIX: &str = "TOLVA_HEADER_";

/// Detects a mistyped program before any message is taken. If PATH is not set, the check passes,
/// because the C library then uses a default.
pub fn check_runnable(program: &OsStr) -> io::Result<()> {
    let check = |path: &Path| Ok(access(path, Access::EXEC_OK)?);
    match std::env::var_os("PATH") {
        _ if program.as_bytes().contains(&b'/') => check(Path::new(program)),
        Some(paths)
            if std::env::split_paths(&paths)
                .all(|directory| check(&directory.join(program)).is_err()) =>
        {
            Err(io::Error::new(
                io::ErrorKind::NotFound,
                "it is not on the PATH",
            ))
        }
        _ => Ok(()),
    }
}

pub fn command(work: &Work, job: &Job) -> io::Result<Command> {
    let mut command = Command::new(&work.command[0]);
    // A separate process group keeps it from receiving the Ctrl-C that stops the worker.
    command
        .args(&work.command[1..])
        .stdin(body_file(job)?)
        .process_group(0);
    if work.remote.json {
        command.stdout(io::stderr());
    }
    for (name, _) in std::env::vars_os()
        .filter(|(name, _)| name.as_bytes().starts_with(HEADER_PREFIX.as_bytes()))
    {
        command.env_remove(name);
    }
    for (name, value) in variables(work, job) {
        // A variable cannot contain a NUL. Remove missing ones, so that they are not inherited from
        // an outer worker.
        match value.filter(|value| !value.contains(&0)) {
            Some(value) => command.env(name, OsStr::from_bytes(&value)),
            None => command.env_remove(name),
        };
    }
    Ok(command)
}

/// Puts the body in an in-memory file. Unlike a pipe, it is complete even if the worker dies, and
/// it blocks nobody if it is never read.
fn body_file(job: &Job) -> io::Result<File> {
    let mut file = File::from(memfd_create("tolva-body", MemfdFlags::CLOEXEC)?);
    file.write_all(job.body())?;
    file.rewind().map(|()| file)
}

fn variables(work: &Work, job: &Job) -> Vec<(String, Option<Vec<u8>>)> {
    let text = |value: &dyn ToString| Some(value.to_string().into_bytes());
    let headers = &message_json(job)["headers"];
    let login = &work.remote.login;
    let credentials = login.credentials().unwrap_or_default();
    let fixed = [
        ("URL", login.url().ok().and_then(|url| text(url))),
        (
            "USER",
            credentials.as_ref().and_then(|it| text(it.user.as_ref()?)),
        ),
        (
            "SECRET",
            credentials.as_ref().and_then(|it| text(&it.secret)),
        ),
        (
            "CA_FILE",
            login
                .ca_file
                .as_ref()
                .map(|path| path.as_os_str().as_bytes().to_vec()),
        ),
        (
            "NAMESPACE",
            login.namespace.as_ref().and_then(|name| text(name)),
        ),
        ("QUEUE", text(&work.source.queue)),
        (
            "GROUP",
            text(&work.source.group.as_deref().unwrap_or(DEFAULT_GROUP)),
        ),
        ("MESSAGE_ID", text(&job.id())),
        ("ATTEMPT", text(&job.attempt())),
        ("PARTITION", text(&job.partition())),
        ("OFFSET", text(&job.offset())),
        (
            "SCHEMA_VERSION",
            job.schema_version().and_then(|version| text(&version)),
        ),
        ("PRIORITY", text(&job.priority())),
        ("ORDERING_KEY", job.ordering_key().map(Vec::from)),
        ("TENANT", job.tenant().map(Vec::from)),
        ("BODY_REF", job.body_ref().map(Vec::from)),
        ("EXCHANGE", job.exchange().map(Vec::from)),
        ("ROUTING_KEY", job.routing_key().map(Vec::from)),
        ("HEADERS", text(headers)),
    ];
    let each_header = headers
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| {
            let name = name
                .replace(|it: char| !it.is_ascii_alphanumeric(), "_")
                .to_ascii_uppercase();
            (
                format!("{HEADER_PREFIX}{name}"),
                value.as_str().map(Vec::from).or_else(|| text(value)),
            )
        });
    fixed
        .into_iter()
        .map(|(name, value)| (format!("TOLVA_{name}"), value))
        .chain(each_header)
        .collect()
}

pub struct Children(Mutex<ChildrenState>);

struct ChildrenState {
    running: Vec<Pid>,
    last_ended: Instant,
}

impl Children {
    pub fn new() -> Self {
        Self(Mutex::new(ChildrenState {
            running: Vec::new(),
            last_ended: Instant::now(),
        }))
    }

    /// Builds the command under the lock. It holds a descriptor for its body, so only one such
    /// descriptor is open at a time.
    pub fn run(&self, command: impl FnOnce() -> io::Result<Command>) -> io::Result<ExitStatus> {
        let mut state = self.state();
        let mut child = command()?.spawn()?;
        let pid = Pid::from_child(&child);
        state.running.push(pid);
        drop(state);
        let status = child.wait();
        let mut state = self.state();
        state.running.retain(|other| *other != pid);
        state.last_ended = Instant::now();
        status
    }

    /// How long no process has been running, or `None` if one is.
    pub fn idle_for(&self) -> Option<Duration> {
        let state = self.state();
        state.running.is_empty().then(|| state.last_ended.elapsed())
    }

    pub fn signal(&self, signal: Signal) {
        for pid in &self.state().running {
            kill_process_group(*pid, signal).ok();
        }
    }

    fn state(&self) -> LockGuard<'_, ChildrenState> {
        lock(&self.0)
    }
}
