//! Starts three nodes of Tolva, with the default settings.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/server/support/nodes.rs"]
mod nodes;

use self::nodes::{Nodes, loopback_hosts};
use crate::Outcome;
use crate::network::Network;
use crate::process::free_port;

/// Also returns the primary's port for AMQP.
pub fn start(network: &Network) -> Outcome<(Nodes, u16)> {
    let mut cluster = Nodes::new(loopback_hosts(3), &[]);
    let mut ports = Vec::new();
    for node in &mut cluster.nodes {
        let port = free_port()?;
        node.flags.push(format!("--amqp=127.0.0.1:{port}"));
        network.add(node.peer().parse()?)?;
        ports.push(port);
    }
    cluster.init(&[]);
    let primary = cluster.start_all();
    Ok((cluster, ports[primary]))
}
