//! Both ends of a tunnel. Its greeting tells the primary about the client, so that it sees that
//! client's address and not the standby's.

use std::rc::Rc;

use crate::cluster::Node;
use crate::cluster::peer::{TcpConnection, Tunnel, open_tunnel};
use crate::model::cluster::NodeId;
use crate::model::codec::{Codec, Reader, codec_enum, codec_struct};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::net::{Origin, Stream};
use crate::server::context::ShardContext;
use crate::server::listener::{self, FrontEnd};
use crate::server::supervisor::Supervisor;

struct Client {
    front_end: FrontEnd,
    /// The address that it has reached, and its own.
    addresses: Option<(String, String)>,
    has_tls: bool,
    /// Whether the standby has users.
    must_log_in: bool,
    certificate: Option<Vec<u8>>,
}

codec_struct!(Client {
    front_end,
    addresses,
    has_tls,
    must_log_in,
    certificate
});
codec_enum!(FrontEnd {
    1 => Http,
    2 => Native,
    3 => Sqs,
    4 => Amqp,
    5 => Kafka,
    6 => RabbitMqApi,
    7 => SchemaRegistry,
});

fn has_users(context: &ShardContext) -> bool {
    context.connection_policy.users.load().is_some()
}

pub async fn open(
    node: &Node,
    supervisor: &Supervisor,
    primary: NodeId,
    front_end: FrontEnd,
) -> Result<Stream> {
    let addresses = supervisor.peer.addresses();
    let client = Client {
        front_end,
        addresses: addresses.map(|(local, remote)| (local.to_string(), remote.to_string())),
        has_tls: supervisor.peer.has_tls(),
        must_log_in: has_users(&supervisor.context),
        certificate: supervisor.peer.certificate(),
    };
    let mut origin = Vec::new();
    client.put(&mut origin);
    let connection = open_tunnel(node, &supervisor.context.host, primary, origin.into()).await?;
    Ok(TcpConnection::stream_of(connection))
}

/// Gives the tunnels to the shards in turn.
pub async fn serve_all(context: &Rc<ShardContext>, node: &Node) {
    let tunnels = node.tunnels();
    for shard in (0..context.shard_count()).cycle() {
        let Ok(tunnel) = tunnels.recv_async().await else {
            return;
        };
        if let Err(error) = serve(context, shard, tunnel) {
            tracing::warn!(%error, "refused a client connection that another node forwarded");
        }
    }
}

fn serve(context: &Rc<ShardContext>, shard: usize, tunnel: Tunnel) -> Result<()> {
    let connection = (tunnel.connection)(&context.host);
    let connection = connection.map_err(|error| Error::new(ErrorKind::Io, error.to_string()))?;
    let stream = TcpConnection::stream_of(connection);
    let client = Reader(&tunnel.origin).get::<Client>();
    let client = client.map_err(|what| Error::invalid(what.to_string()))?;
    if client.must_log_in && !has_users(context) {
        let cause = "the forwarding node has users, but this node has none; give every node the \
                     same --users";
        return Err(Error::invalid(cause));
    }
    let parse = |(local, remote): (String, String)| local.parse().ok().zip(remote.parse().ok());
    stream.set_origin(Origin {
        addresses: client.addresses.and_then(parse),
        has_tls: client.has_tls,
        certificate: client.certificate,
    });
    listener::serve_tunnel(context, shard, client.front_end, stream);
    Ok(())
}
