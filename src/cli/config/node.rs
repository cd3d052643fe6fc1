//! Checks the settings that make a server a node of a cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::peer::TcpNetwork;
use crate::cluster::{ClusterKey, Formats, NodeConfig, Timing};
use crate::model::limits;
use crate::model::time::to_ms;
use crate::{Error, Result};

pub struct NodeSettings<'a> {
    pub peer: Option<&'a str>,
    pub join: &'a [String],
    pub cluster_key: Option<&'a Path>,
    pub election_timeout: Option<Duration>,
}

impl NodeSettings<'_> {
    /// Binds the peer address. `None` for a lone broker.
    pub fn bind(self) -> Result<Option<NodeConfig>> {
        self.into_config(TcpNetwork::bind)
    }

    /// For calling the other nodes, while this one may be running.
    pub fn unbound(self) -> Result<Option<NodeConfig>> {
        self.into_config(|_, key| Ok(TcpNetwork::unbound(key)))
    }

    fn into_config(
        self,
        network: impl FnOnce(&str, &ClusterKey) -> Result<TcpNetwork>,
    ) -> Result<Option<NodeConfig>> {
        let join = self.join.iter().map(|it| it.trim());
        let join = Vec::from_iter(join.filter(|it| !it.is_empty()));
        let (peer, key_file) = match (self.peer, self.cluster_key, join.is_empty()) {
            (None, None, true) => return Ok(None),
            (Some(peer), Some(key_file), false) => (peer, key_file),
            _ => {
                let message = "--peer, --join and --cluster-key must be used together; give all \
                               three or none";
                return Err(Error::invalid(message));
            }
        };
        let election = self.election_timeout.unwrap_or(Timing::default().election);
        limits::check_range("the election timeout in ms", to_ms(election), 100, 60_000)?;
        let peer = address("--peer", peer.trim())?;
        let join = join.into_iter().map(|it| address("--join", it));
        let key = ClusterKey::read(key_file)?;
        Ok(Some(NodeConfig {
            join: join.collect::<Result<_>>()?,
            timing: Timing { election },
            formats: Formats::OF_THIS_RELEASE,
            key_fingerprint: key.fingerprint(),
            network: Arc::new(network(&peer, &key)?),
            peer,
        }))
    }
}

/// Nodes compare addresses as text, so this gives one spelling of each.
fn address(flag: &str, text: &str) -> Result<String> {
    let url = url::Url::parse(&format!("peer://{text}")).ok();
    let parts = url.as_ref().and_then(|url| {
        let is_bare = url.path().is_empty() && !text.contains(['@', '?', '#']);
        url.host_str().zip(url.port()).filter(|_| is_bare)
    });
    let (host, port) = parts.ok_or_else(|| {
        Error::invalid(format!(
            "{flag} contains {text:?}, which is not a host and a port; use a form such as \
             10.0.0.1:7690"
        ))
    })?;
    Ok(format!("{}:{port}", host.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling_and_needs_a_port() {
        for (typed, meant) in [("Box-1:7690", "box-1:7690"), ("[0:0::1]:01", "[::1]:1")] {
            assert_eq!(address("--peer", typed).unwrap(), meant);
        }
        for wrong in [
            "box",
            "box:",
            ":1",
            "box:1/",
            "tolva://box:1",
            "me@box:1",
            "a:1 b:2",
        ] {
            assert!(address("--peer", wrong).is_err(), "{wrong}");
        }
    }
}
