//! Starts RabbitMQ on loopback.

use std::ffi::OsString;
use std::io;
use std::net::Ipv4Addr;
use std::process::Command;

use crate::amqp;
use crate::contender::Class;
use crate::driver::Driver;
use crate::network::Network;
use crate::process::{self, Server, free_port};

/// Keeps Erlang's distribution port on loopback, and the socket that its syslog client opens even
/// when unused.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} -syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}";

/// What a server's processes share, in order to find and trust each other.
type Environment = [(&'static str, OsString); 3];

fn program(name: &str) -> io::Result<Command> {
    let install = "install the package rabbitmq-server; with Debian's, put /usr/lib/rabbitmq/bin first on PATH";
    process::find(name, install).map(Command::new)
}

/// Reads the version from a server's handshake, because `rabbitmqctl version` leaves a port mapper
/// running.
pub fn version() -> io::Result<String> {
    let server = Server::new()?;
    launch(&server)?;
    amqp::version(server.port)
}

pub fn launch(server: &Server) -> io::Result<()> {
    let environment = start_port_mapper(server)?;
    launch_node(server, &environment, 0, server.port, free_port()?)
}

/// The queue's leader is on the first node, where it is declared.
pub fn start_cluster(server: &Server, network: &Network) -> io::Result<Driver> {
    let environment = start_port_mapper(server)?;
    for (number, port) in [server.port, free_port()?, free_port()?]
        .into_iter()
        .enumerate()
    {
        let distribution_port = free_port()?;
        network.add((Ipv4Addr::LOCALHOST, distribution_port).into())?;
        launch_node(server, &environment, number, port, distribution_port)?;
    }
    let driver = amqp::connect(server.port, Class::Amqp, "quorum")?;
    let mut command = program("rabbitmqctl")?;
    command.args(["--node", &node_name(0), "list_queues", "online"]);
    command.env("RABBITMQ_CTL_ERL_ARGS", ERLANG_FLAGS);
    let output = command.envs(environment).output()?;
    let replicas = String::from_utf8_lossy(&output.stdout);
    match (0..3).all(|number| replicas.contains(&node_name(number))) {
        true => Ok(driver),
        false => Err(io::Error::other(format!(
            "the queue lacks a replica: {output:?}"
        ))),
    }
}

fn node_name(number: usize) -> String {
    format!("peers{number}@localhost")
}

/// By default Erlang starts one that listens on every interface and outlives the server.
fn start_port_mapper(server: &Server) -> io::Result<Environment> {
    let port = free_port()?;
    let environment = [
        ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
        ("ERL_EPMD_PORT", port.to_string().into()),
        ("HOME", server.path("").into()),
    ];
    server.spawn(program("epmd")?.envs(environment.clone()), port)?;
    Ok(environment)
}

/// Any node but the first joins the first.
fn launch_node(
    server: &Server,
    environment: &Environment,
    number: usize,
    port: u16,
    distribution_port: u16,
) -> io::Result<()> {
    let path = |name: &str| server.path(&format!("{number}-{name}"));
    let mut config = format!(
        "listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"
    );
    for member in (0..=number).filter(|_| number > 0) {
        let name = node_name(member);
        config += &format!("cluster_formation.classic_config.nodes.{member} = {name}\n");
    }
    std::fs::write(path("rabbitmq.conf"), config)?;
    let paths = [
        ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
        ("RABBITMQ_LOG_BASE", "logs"),
        ("RABBITMQ_MNESIA_BASE", "data"),
    ];
    let mut command = program("rabbitmq-server")?;
    command
        .envs(environment.clone())
        .envs(paths.map(|(variable, name)| (variable, path(name))))
        .env("RABBITMQ_NODENAME", node_name(number))
        .env("RABBITMQ_DIST_PORT", distribution_port.to_string())
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS);
    server.spawn(&mut command, port)
}
