//! One shard's connections to other nodes, and the calls that it makes on them.
//!
//! It has a connection for each lane and for each of the other node's shards that it talks to. So a
//! call goes straight to the shard that has its group, whatever number of cores each node has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::CallError;
use super::link::Link;
use super::message::{Request, Response, Welcome};
use crate::cluster::node::Node;
use crate::cluster::proposal::RaftGroupId;
use crate::cluster::raft::{Peers, RaftAnswer, RaftCall, TrafficClass};
use crate::cluster::replica::{Manifest, Wanted};
use crate::cluster::view::Status;
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::Host;
use crate::shard::replication::Piece;

pub struct Links {
    node: Arc<Node>,
    host: Rc<dyn Host>,
    /// A node's address never changes.
    addresses: RefCell<BTreeMap<NodeId, Rc<str>>>,
    destinations: RefCell<BTreeMap<Rc<str>, Rc<Destination>>>,
}

/// The connections to one address.
struct Destination {
    address: Rc<str>,
    /// As the last welcome gave it.
    shards: std::cell::Cell<u32>,
    links: RefCell<BTreeMap<LinkKey, Rc<Link>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LinkKey {
    lane: TrafficClass,
    shard: u32,
}

fn unexpected() -> CallError {
    CallError::Unreachable("its response does not match the request".to_owned())
}

impl Links {
    pub fn new(node: &Arc<Node>, host: &Rc<dyn Host>) -> Rc<Self> {
        Rc::new(Self {
            node: node.clone(),
            host: host.clone(),
            addresses: RefCell::default(),
            destinations: RefCell::default(),
        })
    }

    pub async fn ask_for_status(&self, address: &str) -> Result<Status, CallError> {
        let destination = self.destination(address);
        let (link, _) =
            (self.open(&destination, TrafficClass::Control, RaftGroupId::Catalog)).await?;
        let peer = self.node.config.peer.clone();
        match link.call(&self.node, Request::Status { peer }).await? {
            Response::Status { status } => Ok(status),
            Response::Refused { refusal } => Err(CallError::Refused(refusal)),
            _ => Err(unexpected()),
        }
    }

    pub async fn offer(&self, to: NodeId, stripe: u32, manifest: Manifest) -> Result<Wanted> {
        let request = Request::Offer { stripe, manifest };
        let group = RaftGroupId::Stripe(stripe);
        match self
            .request(to, TrafficClass::Snapshots, group, request)
            .await?
        {
            Response::Wanted { wanted } => Ok(wanted),
            _ => Err(unexpected().at(&self.address_of(to)?)),
        }
    }

    pub async fn send_pieces(&self, to: NodeId, stripe: u32, pieces: Vec<Piece>) -> Result<()> {
        let request = Request::Pieces { stripe, pieces };
        let group = RaftGroupId::Stripe(stripe);
        match self
            .request(to, TrafficClass::Snapshots, group, request)
            .await?
        {
            Response::Done => Ok(()),
            _ => Err(unexpected().at(&self.address_of(to)?)),
        }
    }

    pub async fn pause_forwarding(&self, to: NodeId) -> Result<()> {
        let request = Request::PauseForwarding;
        let answer = self.request(to, TrafficClass::Control, RaftGroupId::Catalog, request);
        answer.await.map(drop)
    }

    async fn request(
        &self,
        to: NodeId,
        lane: TrafficClass,
        group: RaftGroupId,
        request: Request,
    ) -> Result<Response> {
        let address = self.address_of(to)?;
        let destination = self.destination(&address);
        let calling = async {
            let (link, welcome) = self.open(&destination, lane, group).await?;
            if welcome.node != to {
                let cause = "it has been replaced by a new node";
                return Err(CallError::Unreachable(cause.to_owned()));
            }
            if self.node.is_outdated() {
                return Err(CallError::Unreachable("this node has stopped".to_owned()));
            }
            match link.call(&self.node, request).await? {
                Response::Failed { cause } => Err(CallError::Unreachable(cause)),
                response => Ok(response),
            }
        };
        calling.await.map_err(|error| error.at(&address))
    }

    fn address_of(&self, node: NodeId) -> Result<Rc<str>> {
        let mut addresses = self.addresses.borrow_mut();
        if let Some(address) = addresses.get(&node) {
            return Ok(address.clone());
        }
        let address = Rc::from(self.node.address_of(node)?);
        Ok(addresses.entry(node).or_insert(address).clone())
    }

    fn destination(&self, address: &str) -> Rc<Destination> {
        let mut destinations = self.destinations.borrow_mut();
        if let Some(destination) = destinations.get(address) {
            return destination.clone();
        }
        let destination = Rc::new(Destination {
            address: address.into(),
            shards: 1.into(),
            links: RefCell::default(),
        });
        destinations.insert(destination.address.clone(), destination.clone());
        destination
    }

    /// The first connection may show that the group is on another shard than was assumed.
    async fn open(
        &self,
        destination: &Rc<Destination>,
        lane: TrafficClass,
        group: RaftGroupId,
    ) -> Result<(Rc<Link>, Welcome), CallError> {
        loop {
            let shard = group.shard(destination.shards.get() as usize) as u32;
            let link = self.link(destination, LinkKey { lane, shard });
            let welcome = link.opened().await?;
            destination.shards.set(welcome.shards);
            if group.shard(welcome.shards as usize) as u32 == shard {
                return Ok((link, welcome));
            }
        }
    }

    /// A link that has failed stays for a moment, so that calls do not connect again and again.
    fn link(&self, destination: &Rc<Destination>, key: LinkKey) -> Rc<Link> {
        let mut links = destination.links.borrow_mut();
        let start = || {
            let link = Rc::new(Link::default());
            let running = link.clone();
            let node = self.node.clone();
            let host = self.host.clone();
            let destination = destination.clone();
            self.host.spawn(Box::pin(async move {
                (running.run(&node, &host, &destination.address, key.shard)).await;
                host.sleep(node.timing().retry()).await;
                destination.links.borrow_mut().remove(&key);
            }));
            link
        };
        links.entry(key).or_insert_with(start).clone()
    }
}

impl Peers for Links {
    fn call(
        &self,
        to: NodeId,
        lane: TrafficClass,
        call: RaftCall,
    ) -> LocalBoxFuture<'_, Result<RaftAnswer>> {
        Box::pin(async move {
            let group = call.group;
            match self
                .request(to, lane, group, Request::Raft { call })
                .await?
            {
                Response::Raft { answer } => self.node.check_current().map(|()| answer),
                _ => Err(Error::new(
                    ErrorKind::Unreachable,
                    "the response is not a Raft message",
                )),
            }
        })
    }

    fn wait_until_probed(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.node.wait_until(|| self.node.has_probed()))
    }

    fn note_outdated(&self) {
        self.node.note_outdated();
    }
}
