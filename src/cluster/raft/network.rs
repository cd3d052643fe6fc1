//! Makes openraft's calls to other nodes.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, LocalBoxFuture, ready, select};
use futures_util::stream::{LocalBoxStream, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};

use super::rpc::{RaftCall, Reply, Request, TrafficClass};
use super::storage::Storage;
use super::types::{RaftSnapshot, Types, Vote};
use super::{Peers, Snapshot, Stamp};
use crate::cluster::proposal::RaftGroupId;
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};

/// How many of a stripe's calls to one node may be under way.
const PIPELINE_DEPTH: usize = 2;

type RpcResult<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    pub storage: Storage,
    pub peers: Rc<dyn Peers>,
    /// The entries below this index are to be purged. openraft puts that off while it sends them,
    /// so a slow node could otherwise make the journal grow without limit.
    pub purge_until: Rc<Cell<u64>>,
}

pub struct Client {
    network: Network,
    target: NodeId,
    /// For `append_entries`.
    lane: TrafficClass,
}

impl Network {
    pub fn accept_stamp(&self, sender: NodeId, stamp: Stamp) -> Result<()> {
        if self.storage.log().accept_stamp(sender, stamp) {
            return Ok(());
        }
        self.peers.note_outdated();
        Err(Error::new(
            ErrorKind::Damaged,
            "the node's data is outdated",
        ))
    }

    /// Finds out if `target` has seen this node write more than it has.
    pub async fn probe(&self, target: NodeId) {
        let client = self.client(target, TrafficClass::Control);
        client
            .call(TrafficClass::Control, Request::Probe)
            .await
            .ok();
    }

    fn client(&self, target: NodeId, lane: TrafficClass) -> Client {
        Client {
            network: self.clone(),
            target,
            lane,
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, _: &()) -> Client {
        self.client(target, TrafficClass::Entries)
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, _: &()) -> Client {
        self.client(target, TrafficClass::Control)
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::from_string(cause)
}

fn wrong_reply() -> Unreachable<Types> {
    unreachable("the reply does not match the request")
}

impl Client {
    async fn call(
        &self,
        lane: TrafficClass,
        request: Request,
    ) -> Result<Reply, Unreachable<Types>> {
        let Network { storage, peers, .. } = &self.network;
        let call = RaftCall {
            group: storage.group,
            stamp: storage.log().stamp_for(self.target),
            request,
        };
        let answer = peers.call(self.target, lane, call).await;
        let answer = answer.map_err(unreachable)?;
        (self.network.accept_stamp(self.target, answer.stamp)).map_err(unreachable)?;
        Ok(answer.reply)
    }

    async fn append(&self, rpc: AppendEntriesRequest<Types>) -> RpcResult<AppendResult<Types>> {
        let is_too_old = rpc.prev_log_id.next_index() < self.network.purge_until.get();
        if is_too_old && !rpc.entries.is_empty() {
            return Err(unreachable("the entries are about to be purged").into());
        }
        match self.call(self.lane, Request::Append { rpc }).await? {
            Reply::Appended { last } => Ok(Ok(last)),
            Reply::Conflict { log_id, hint } => Ok(Err(AppendError::Conflict {
                log_id,
                hint: hint.map(ConflictHint::new),
            })),
            Reply::HigherVote { vote } => Ok(Err(AppendError::HigherVote(vote))),
            _ => Err(wrong_reply().into()),
        }
    }

    async fn ask_for_vote(&self, request: Request) -> RpcResult<VoteResponse<Types>> {
        self.network.peers.wait_until_probed().await;
        match self.call(TrafficClass::Control, request).await? {
            Reply::Voted { response } => Ok(response),
            _ => Err(wrong_reply().into()),
        }
    }

    async fn send_snapshot(&self, vote: Vote) -> Result<Vote, Unreachable<Types>> {
        let storage = &self.network.storage;
        let snapshot = storage.replica.export(self.target).await;
        let snapshot = snapshot.map_err(unreachable)?;
        let request = Request::Install { vote, snapshot };
        match self.call(TrafficClass::Snapshots, request).await? {
            Reply::Installed { vote } => Ok(vote),
            _ => Err(wrong_reply()),
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        self.append(rpc).await
    }

    /// A stripe's calls are pipelined. It leaves out those that only announce a commit, since the
    /// next entries or the next heartbeat do that. The catalog's are all made, one at a time,
    /// because stripes wait for its commits.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> LocalBoxFuture<'s, RpcResult<LocalBoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static,
    {
        let this = &*self;
        let is_catalog = this.network.storage.group == RaftGroupId::Catalog;
        let answers = (requests.enumerate())
            .filter(move |(place, rpc)| ready(is_catalog || *place == 0 || !rpc.entries.is_empty()))
            .map(|(_, rpc)| this.append(rpc))
            .buffered(if is_catalog { 1 } else { PIPELINE_DEPTH });
        Box::pin(ready(Ok(answers.boxed_local())))
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(Request::Vote { rpc }).await
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(Request::PreVote { rpc }).await
    }

    /// What it sends is newer than the snapshot that openraft gives it, which does no harm.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        match select(pin!(cancel), pin!(self.send_snapshot(vote))).await {
            Either::Left((closed, _)) => Err(closed.into()),
            Either::Right((vote, _)) => Ok(SnapshotResponse::new(vote?)),
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        match self
            .call(TrafficClass::Control, Request::TransferLeader { rpc })
            .await?
        {
            Reply::Done => Ok(Ok(())),
            _ => Err(wrong_reply().into()),
        }
    }
}
