//! A cluster of real `tolva serve` processes. The fault test and the benchmarks use it too.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tolva::client::Client;

const PATIENCE: Duration = Duration::from_secs(240);

pub struct Nodes {
    pub nodes: Vec<Node>,
    directory: TempDir,
}

/// One machine. It has an address of its own, so all use the same ports.
pub struct Node {
    pub host: String,
    pub data_dir: PathBuf,
    pub key_file: PathBuf,
    pub join: String,
    /// What comes before the binary, such as `ip netns exec NAME`.
    pub launcher: Vec<String>,
    pub flags: Vec<String>,
    log: PathBuf,
    child: Option<Child>,
}

pub fn binary() -> PathBuf {
    std::env::var_os("TOLVA").map_or(env!("CARGO_BIN_EXE_tolva").into(), PathBuf::from)
}

/// Loopback addresses that no other cluster on this machine has.
pub fn loopback_hosts(count: usize) -> Vec<String> {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let [low, high, ..] = std::process::id().to_le_bytes();
    let host = |_| format!("127.{}.{low}.{}", high | 1, NEXT.fetch_add(1, Relaxed));
    (0..count).map(host).collect()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Nodes {
    /// Nothing is started.
    pub fn new(hosts: Vec<String>, flags: &[&str]) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let join = Vec::from_iter(hosts.iter().map(|host| format!("{host}:7690"))).join(",");
        let node = |host: String| Node {
            data_dir: directory.path().join(&host),
            key_file: directory.path().join("key"),
            join: join.clone(),
            launcher: Vec::new(),
            flags: flags.iter().map(ToString::to_string).collect(),
            log: directory.path().join(format!("{host}.log")),
            child: None,
            host,
        };
        Self {
            nodes: hosts.into_iter().map(node).collect(),
            directory,
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Makes the first node's directory that of a new cluster.
    pub fn init(&self, flags: &[&str]) {
        let first = &self.nodes[0];
        let mut command = Command::new(binary());
        command.args(["cluster", "init"]).args(flags).env_clear();
        command.arg("--data-dir").arg(&first.data_dir);
        let output = command.arg("--cluster-key").arg(&first.key_file).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    pub fn start_all(&mut self) -> usize {
        self.nodes.iter_mut().for_each(Node::start);
        self.wait_until_whole()
    }

    /// Waits until every running node sees one primary and the others as standbys that lag little.
    /// Returns the primary's place.
    pub fn wait_until_whole(&self) -> usize {
        let running = Vec::from_iter(self.nodes.iter().filter(|it| it.child.is_some()));
        let is_whole = |report: &Value| {
            running.iter().all(|node| {
                let mut members = report["nodes"].as_array().unwrap().iter();
                let member = members.find(|it| it["peer"] == node.peer());
                member.is_some_and(|it| {
                    matches!(it["role"].as_str(), Some("primary" | "standby"))
                        && it["lagBytes"].as_u64() < Some(4 << 20)
                })
            })
        };
        wait_for("the cluster to be whole", || {
            let is_ready = |node: &&Node| node.get("/readyz").is_some();
            let sees_all = |node: &&Node| node.get("/v1/cluster").is_some_and(|it| is_whole(&it));
            (running.iter().all(|it| is_ready(it) && sees_all(it))).then(|| self.primary())?
        })
    }

    pub fn primary(&self) -> Option<usize> {
        let is_primary =
            |node: &Node| node.child.is_some() && node.role().as_deref() == Some("primary");
        self.nodes.iter().position(is_primary)
    }

    pub fn url(&self) -> String {
        let hosts = Vec::from_iter(self.nodes.iter().map(|it| it.host.as_str()));
        format!("tolva://{}", hosts.join(","))
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap()
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            node.kill();
            if std::thread::panicking() {
                let log = node.log();
                let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(6000))..];
                eprintln!("The log of {}:\n{tail}", node.host);
            }
        }
    }
}

impl Node {
    pub fn peer(&self) -> String {
        format!("{}:7690", self.host)
    }

    pub fn http(&self) -> String {
        format!("{}:7680", self.host)
    }

    /// As a lone broker.
    pub fn command(&self) -> Command {
        let mut words = self.launcher.iter().map(PathBuf::from).chain([binary()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("serve").args(&self.flags);
        command
            .env_clear()
            .envs(std::env::var("PATH").map(|it| ("PATH", it)));
        command.env("TOLVA_DATA_DIR", &self.data_dir);
        command.env("TOLVA_HTTP", self.http());
        command.env("TOLVA_NATIVE", format!("{}:7681", self.host));
        command
    }

    pub fn start(&mut self) {
        let mut command = self.command();
        command.args(["--peer", &self.peer(), "--join", &self.join]);
        command.arg("--cluster-key").arg(&self.key_file);
        self.spawn(command);
    }

    pub fn spawn(&mut self, mut command: Command) {
        assert!(self.child.is_none(), "it is running");
        let log = File::options().create(true).append(true).open(&self.log);
        self.child = Some(command.stderr(log.unwrap()).spawn().unwrap());
    }

    pub fn process_id(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(&self.data_dir).unwrap();
    }

    /// Waits for it to end. `None` means that a signal killed it.
    pub fn exit_code(&mut self) -> Option<i32> {
        let child = self.child.as_mut().unwrap();
        let status = wait_for("a node to exit", || child.try_wait().unwrap());
        self.child = None;
        status.code()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// `None` unless it answers with 200.
    pub fn get(&self, path: &str) -> Option<Value> {
        let config = ureq::Agent::config_builder().proxy(None);
        let agent = ureq::Agent::from(config.timeout_global(Some(Duration::from_secs(2))).build());
        let response = agent.get(format!("http://{}{path}", self.http())).call();
        serde_json::from_slice(&response.ok()?.body_mut().read_to_vec().ok()?).ok()
    }

    pub fn role(&self) -> Option<String> {
        Some(self.get("/v1/cluster")?["role"].as_str()?.to_owned())
    }

    /// The first of its files whose name ends in `suffix`.
    pub fn file(&self, suffix: &str) -> PathBuf {
        let entries = std::fs::read_dir(&self.data_dir).unwrap();
        let mut paths = entries.map(|entry| entry.unwrap().path());
        paths
            .find(|path| path.to_string_lossy().ends_with(suffix))
            .unwrap()
    }

    /// It must have been stopped.
    pub fn damage_checkpoints(&self) {
        for entry in std::fs::read_dir(&self.data_dir).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|it| it == "checkpoint") {
                let mut bytes = std::fs::read(&path).unwrap();
                bytes[40] ^= 1;
                std::fs::write(&path, bytes).unwrap();
            }
        }
    }
}
