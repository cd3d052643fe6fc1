//! Starts RabbitMQ on loopback.

use std::io;
use std::process::Command;

use crate::amqp;
use crate::process::{self, Server, free_port};

/// Keeps Erlang's distribution port on loopback, and the socket that its syslog client opens even
/// when unused.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} -syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}";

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
    let mut command = program("rabbitmq-server")?;
    // By default Erlang starts a port mapper that listens on every interface and outlives the
    // server.
    let epmd_port = free_port()?;
    let epmd = [
        ("ERL_EPMD_ADDRESS", "127.0.0.1".to_owned()),
        ("ERL_EPMD_PORT", epmd_port.to_string()),
    ];
    server.spawn(program("epmd")?.envs(epmd.clone()), epmd_port)?;
    let config = format!(
        "listeners.tcp.1 = 127.0.0.1:{}\ndistribution.listener.interface = 127.0.0.1\n",
        server.port
    );
    std::fs::write(server.path("rabbitmq.conf"), config)?;
    let paths = [
        ("HOME", ""),
        ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
        ("RABBITMQ_LOG_BASE", "logs"),
        ("RABBITMQ_MNESIA_BASE", "data"),
    ];
    command
        .envs(epmd)
        .envs(paths.map(|(variable, name)| (variable, server.path(name))))
        .env("RABBITMQ_NODENAME", "peers@localhost")
        .env("RABBITMQ_DIST_PORT", free_port()?.to_string())
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS);
    server.spawn(&mut command, server.port)
}
