//! The client commands against the real server.

mod managing;
mod messages;
mod operating;
mod pipes;
mod questions;
mod routing;
#[cfg(feature = "schemas")]
mod schemas;
mod terminal;
mod working;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ran, Server, command, finish};

/// A server with a queue named `jobs`, and a directory to run commands in.
struct Shell {
    server: Server,
    url: String,
    directory: TempDir,
}

impl Shell {
    fn new() -> Self {
        let mut server = Server::start_with(&["--unix", "t.sock"]);
        let url = format!("tolva://{}", server.process.address("tolva"));
        let shell = Self {
            server,
            url,
            directory: TempDir::new().unwrap(),
        };
        shell
            .run("queue create jobs --backoff 0 --max-attempts 2")
            .exits(0, &["created queue \"jobs\""]);
        shell
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = command(self.directory.path(), &Vec::from_iter(line.split(' ')));
        command
            .env("TOLVA_URL", &self.url)
            .env("PATH", "/usr/bin:/bin");
        command
    }

    fn run(&self, line: &str) -> Ran {
        finish(self.command(line))
    }

    fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Ran {
        let mut command = self.command(line);
        self.write("input", input);
        command.stdin(fs::File::open(self.directory.path().join("input")).unwrap());
        finish(command)
    }

    /// What a terminal is sent, on standard output and standard error alike. `script` provides the
    /// terminal.
    fn on_terminal(&self, line: &str, typed: &str) -> String {
        self.write("typed", typed);
        let mut script = Command::new("script");
        script.args([
            "--quiet",
            "--command",
            &format!("\"$TOLVA\" {line}"),
            "/dev/null",
        ]);
        script.stdin(fs::File::open(self.directory.path().join("typed")).unwrap());
        script
            .current_dir(self.directory.path())
            .env_clear()
            .env("SHELL", "/bin/sh");
        script
            .env("TOLVA", env!("CARGO_BIN_EXE_tolva"))
            .env("TOLVA_URL", &self.url);
        finish(script).stdout.replace("\r\n", "\n")
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        let ran = self.run(line);
        ran.exits(0, &[]);
        ran.stdout
    }

    fn stats(&self) -> Value {
        self.run("queue show jobs --json").json()["stats"].take()
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.directory.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.directory.path().join(file)).ok()
    }
}
