//! Starting, signalling, killing and restarting `tolva serve`.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::{NamedTempFile, TempDir};
use tolva::client::ClientBuilder;

use super::{Client, eventually};

/// `tolva serve` in `directory`, with none of the caller's variables, and the native protocol on
/// any free port.
pub fn serve(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tolva"));
    command
        .arg("serve")
        .current_dir(directory)
        .env_clear()
        .env("TOLVA_NATIVE", "127.0.0.1:0");
    command
}

/// Forbids io_uring as Docker does. A filter binds the thread that installs it, and that thread's
/// children.
pub fn without_io_uring<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    const IO_URING_SETUP: i64 = 425;
    let refusal = SeccompAction::Errno(rustix::io::Errno::PERM.raw_os_error() as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        [(IO_URING_SETUP, vec![])].into(),
        SeccompAction::Allow,
        refusal,
        architecture,
    );
    let confined = || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

/// A child process and its log. Dropping it kills it.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self {
            child: command.stderr(log.reopen().unwrap()).spawn().unwrap(),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until it serves, and returns the address that it has bound for `scheme`.
    pub fn address(&mut self, scheme: &str) -> String {
        eventually("the server to listen", || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "the server has exited"
            );
            let log = self.log();
            Some(
                log.split_once(&format!("listening on {scheme}://"))?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        })
    }

    /// The most memory that it has had.
    pub fn peak_mib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
            >> 10
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops it, and waits until every thread has.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
    }

    /// Waits for it to end. `None` means that a signal killed it.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the server to exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}

/// A server on a free loopback port, with a directory of its own. It dereferences to a client.
pub struct Server {
    pub process: Process,
    client: Client,
    command: Command,
    directory: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(flags: &[&str]) -> Self {
        Self::start_in_environment(flags, &[])
    }

    pub fn start_in_environment(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = serve(directory.path());
        // As variables, so that `flags` can override them. Small journals are quick to make.
        command
            .env("TOLVA_HTTP", "127.0.0.1:0")
            .env("TOLVA_JOURNAL_SIZE", "256KiB")
            .args(flags);
        command.envs(variables.iter().copied());
        let mut process = Process::spawn(&mut command);
        Self {
            client: Client::new(process.address("http")),
            process,
            command,
            directory,
        }
    }

    /// A client of the native protocol.
    pub fn native(&mut self) -> ClientBuilder {
        tolva::client::Client::builder(&self.process.address("tolva"))
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("tolva-data")
    }

    /// Starts it again once it has exited. Its port is a new one.
    pub fn restart(&mut self) {
        self.process.exit_code();
        self.process = Process::spawn(&mut self.command);
        self.client.follow(self.process.address("http"));
    }

    /// `kill -9`, and a new start.
    pub fn crash_and_restart(&mut self) {
        self.process.signal(Signal::KILL);
        self.restart();
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
