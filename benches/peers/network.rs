//! The network between a cluster's nodes: plain loopback, or loopback with a delay.
//!
//! For a delay, the benchmark runs in a network namespace of its own, where nftables sends each
//! connection between nodes through a proxy. That works for any broker, and on kernels without netem.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

/// Set once the benchmark has started itself again in its namespace.
const IN_NAMESPACE: &str = "TOLVA_BENCH_IN_NAMESPACE";
/// Connections from this address are not redirected.
const PROXY_IP: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 99);

pub struct Network {
    one_way: Option<Duration>,
}

fn run(program: &str, arguments: &[&str]) -> io::Result<()> {
    match Command::new(program).args(arguments).status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("{program} {arguments:?} failed"))),
    }
}

/// Replaces this process, unless it is in the namespace already.
pub fn enter_own_namespace() -> io::Result<()> {
    if std::env::var_os(IN_NAMESPACE).is_none() {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net"]);
        command.arg(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1));
        return Err(command.env(IN_NAMESPACE, "1").exec());
    }
    run("ip", &["link", "set", "lo", "up"])?;
    let chain = "add chain ip delay output { type nat hook output priority -100; }";
    run("nft", &[&format!("add table ip delay; {chain}")])
}

impl Network {
    pub fn new(round_trip: Option<Duration>) -> io::Result<Self> {
        let network = Self {
            one_way: round_trip.map(|it| it / 2),
        };
        if round_trip.is_some() {
            run("nft", &["flush chain ip delay output"])?;
            let measured = network.measure_round_trip()?;
            eprintln!("A round trip between nodes takes {measured:.2?}.");
        }
        Ok(network)
    }

    /// Has the delay apply to connections to `node`.
    pub fn add(&self, node: SocketAddr) -> io::Result<()> {
        let Some(delay) = self.one_way else {
            return Ok(());
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let rule = format!(
            "add rule ip delay output ip saddr != {PROXY_IP} ip daddr {} tcp dport {} redirect to :{}",
            node.ip(),
            node.port(),
            listener.local_addr()?.port()
        );
        run("nft", &[&rule])?;
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                // The node may not have started yet. Its caller then tries again.
                proxy(caller, node, delay).ok();
            }
        });
        Ok(())
    }

    /// The median of some echoes.
    fn measure_round_trip(&self) -> io::Result<Duration> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        self.add(listener.local_addr()?)?;
        let mut caller = TcpStream::connect(listener.local_addr()?)?;
        let (echo, _) = listener.accept()?;
        thread::spawn(move || io::copy(&mut &echo, &mut &echo));
        let mut times = Vec::new();
        for _ in 0..101 {
            let started = Instant::now();
            caller.write_all(&[0])?;
            caller.read_exact(&mut [0])?;
            times.push(started.elapsed());
        }
        times.sort();
        Ok(times[times.len() / 2])
    }
}

fn proxy(caller: TcpStream, node: SocketAddr, delay: Duration) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((PROXY_IP, 0)).into())?;
    socket.connect(&node.into())?;
    let callee = TcpStream::from(socket);
    copy_later(caller.try_clone()?, callee.try_clone()?, delay)?;
    copy_later(callee, caller, delay)
}

/// One thread reads and another writes, so that the delay does not limit the throughput.
fn copy_later(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && (sender.send((Instant::now() + delay, buffer[..length].to_vec()))).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
