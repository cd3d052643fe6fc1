//! A broker's processes and directory: starting them, reading their CPU time, and ending them.
//!
//! One server runs at a time, so its processes are all the descendants of this one, orphans
//! included.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use tempfile::TempDir;

const START_LIMIT: Duration = Duration::from_secs(60);

/// Dropping it ends the processes, and then removes the directory.
pub struct Server {
    /// Where it listens, on loopback.
    pub port: u16,
    directory: TempDir,
}

impl Server {
    /// The directory is inside the build directory. The system's temporary directory may be in
    /// memory, where a sync costs nothing.
    pub fn new() -> io::Result<Self> {
        // Orphans then pass to this process, which can wait for them to end.
        set_child_subreaper(Some(getpid()))?;
        let directory = TempDir::with_prefix_in("peers-", env!("CARGO_TARGET_TMPDIR"))?;
        Ok(Self {
            port: free_port()?,
            directory,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs `command` in the directory, and waits until it listens on `port`.
    pub fn spawn(&self, command: &mut Command, port: u16) -> io::Result<()> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))?;
        command
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut child = command.spawn()?;
        let started = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if child.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
                let program = command.get_program().display();
                let log = fs::read_to_string(self.path("log"))?;
                return Err(io::Error::other(format!("{program} did not start:\n{log}")));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// User and kernel CPU time, summed over the server's processes.
    pub fn cpu_time(&self) -> Duration {
        descendants()
            .iter()
            .map(|process| process.cpu_time + process.children_cpu_time)
            .sum()
    }
}

/// The CPU time of the process or thread with this `directory` in /proc.
pub fn own_cpu_time(directory: &Path) -> Duration {
    Process::read(directory)
        .map(|it| it.cpu_time)
        .unwrap_or_default()
}

/// Lists this process's descendants, parents first.
fn descendants() -> Vec<Process> {
    let entries = fs::read_dir("/proc").expect("Linux has /proc").flatten();
    let all = Vec::from_iter(entries.filter_map(|entry| Process::read(&entry.path())));
    let children_of = |id| all.iter().filter(move |it| it.parent == id).copied();
    let mut family = Vec::from_iter(children_of(std::process::id()));
    let mut searched = 0;
    while let Some(&Process { id, .. }) = family.get(searched) {
        family.extend(children_of(id));
        searched += 1;
    }
    family
}

impl Drop for Server {
    fn drop(&mut self) {
        // The list is read again each time, in case a process has forked meanwhile.
        while let Some(pid) = descendants()
            .first()
            .and_then(|child| Pid::from_raw(child.id as i32))
        {
            kill_process(pid, Signal::KILL).ok();
            waitpid(Some(pid), WaitOptions::empty()).ok();
        }
    }
}

#[derive(Clone, Copy)]
struct Process {
    id: u32,
    parent: u32,
    cpu_time: Duration,
    /// The CPU time of the children that have ended.
    children_cpu_time: Duration,
}

impl Process {
    fn read(directory: &Path) -> Option<Self> {
        let stat = fs::read_to_string(directory.join("stat")).ok()?;
        // proc_pid_stat(5) numbers the fields from 1. The second is a name, which may hold
        // anything.
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let ticks_per_second = rustix::param::clock_ticks_per_second() as u32;
        let time = |user: usize| {
            Some(Duration::from_secs(field(user)? + field(user + 1)?) / ticks_per_second)
        };
        let id = stat.split_once(' ')?.0.parse().ok()?;
        Some(Self {
            id,
            parent: field(4)? as u32,
            cpu_time: time(14)?,
            children_cpu_time: time(16)?,
        })
    }
}

pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port())
}

/// Looks for `name` on PATH. If it is missing, the error passes on how to `install` it.
pub fn find(name: &str, install: &str) -> io::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path)
        .map(|directory| directory.join(name))
        .find(|file| file.is_file());
    std::path::absolute(
        found.ok_or_else(|| io::Error::other(format!("{name} is not on PATH; {install}")))?,
    )
}

/// The first thing like 1.2.3 that `command` prints.
pub fn version(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let found = text
        .split(|it: char| !it.is_ascii_digit() && it != '.')
        .find(|word| word.split('.').count() == 3);
    found
        .map(str::to_owned)
        .ok_or_else(|| io::Error::other(format!("{command:?} gave no version: {output:?}")))
}
