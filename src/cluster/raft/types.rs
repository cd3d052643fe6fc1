//! openraft's types as Tolva uses them, and their encoding.

use std::collections::BTreeSet;
use std::rc::Rc;

use openraft::raft::responder::Responder;
use openraft::{EntryPayload, LogIdOptionExt};

use super::runtime::ShardRuntime;
use crate::cluster::proposal::{Fencing, Proposal};
use crate::model::cluster::NodeId;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::gather::Gather;
use crate::model::ids::Epoch;

openraft::declare_raft_types!(
    /// The response to a proposal says whether it was accepted. Addresses are in the catalog.
    pub Types:
        D = Proposal,
        R = bool,
        NodeId = NodeId,
        Node = (),
        Responder<T> = Callback<T>,
        AsyncRuntime = ShardRuntime,
);

pub type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, NodeId>;
pub type LogId = openraft::LogId<LeaderId>;
pub type Vote = openraft::Vote<LeaderId>;
pub type Membership = openraft::Membership<NodeId, ()>;
pub type StoredMembership = openraft::StoredMembership<LeaderId, Membership>;
pub type SnapshotMeta = openraft::SnapshotMeta<LeaderId, Membership>;
pub type RaftSnapshot = openraft::Snapshot<LeaderId, Membership, super::Snapshot>;
pub type Payload = EntryPayload<Proposal, Membership>;
pub type Entry = openraft::Entry<LeaderId, Payload>;

pub struct Callback<T>(pub Box<dyn FnOnce(T)>);

impl<T: 'static> Responder<Types, T> for Callback<T> {
    fn on_complete(self, result: T) {
        self.0(result);
    }
}

/// How far a replica has followed its log, and what the entries so far have settled.
#[derive(Clone, Default)]
pub struct Applied {
    pub(super) log_id: Option<LogId>,
    pub(super) membership: Rc<StoredMembership>,
    fencing: Fencing,
}

impl Applied {
    /// Where a cluster's first node starts. The entries up to here stand for the data that it had
    /// as a lone broker, and never existed, so every other node begins with a snapshot.
    pub fn of_founder(founder: NodeId, last_epoch: Epoch) -> Self {
        let leader = LeaderId {
            term: 1,
            node_id: founder,
        };
        let log_id = Some(LogId::new(leader, 1));
        let membership = Membership::new_with_defaults(vec![[founder].into()], []);
        Self {
            log_id,
            membership: StoredMembership::new(log_id, membership).into(),
            fencing: Fencing::after(last_epoch),
        }
    }

    /// Zero before the first entry.
    pub fn index(&self) -> u64 {
        self.log_id.index().unwrap_or(0)
    }

    /// The latest epoch that has begun in the group.
    pub fn epoch(&self) -> Epoch {
        self.fencing.epoch
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }

    /// Counts the next entry. Returns its proposal, if it has one that takes effect.
    pub(super) fn advance<'a>(&mut self, entry: &'a Entry) -> Option<&'a Proposal> {
        self.log_id = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(proposal) => self.fencing.accept(proposal).then_some(proposal),
            EntryPayload::Membership(membership) => {
                self.membership = StoredMembership::new(self.log_id, membership.clone()).into();
                None
            }
        }
    }

    pub(super) fn meta(&self) -> SnapshotMeta {
        SnapshotMeta {
            last_log_id: self.log_id,
            last_membership: StoredMembership::clone(&self.membership),
        }
    }
}

/// About the memory that an entry takes.
pub fn entry_bytes(entry: &Entry) -> usize {
    let records_bytes = match &entry.payload {
        EntryPayload::Normal(proposal) => proposal.records.len(),
        EntryPayload::Blank | EntryPayload::Membership(_) => 0,
    };
    size_of::<Entry>() + records_bytes
}

codec_struct!(LeaderId { term, node_id });
codec_struct!(Vote {
    leader_id,
    committed
});
codec_struct!(Entry { log_id, payload });
codec_struct!(Applied {
    log_id,
    membership,
    fencing
});

impl Codec for LogId {
    fn put(&self, out: &mut Vec<u8>) {
        (self.leader_id, self.index).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        match input.get()? {
            (leader_id, index @ ..0x4000_0000_0000_0000) => Ok(Self::new(leader_id, index)),
            _ => Err(Malformed("the index of an entry is too large")),
        }
    }
}

impl Codec for Membership {
    fn put(&self, out: &mut Vec<u8>) {
        let voter_sets = self.get_joint_config().iter();
        Vec::from_iter(voter_sets.map(|it| Vec::from_iter(it.iter().copied()))).put(out);
        Vec::from_iter(self.non_write_voter_ids()).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let voter_sets: Vec<Vec<NodeId>> = input.get()?;
        let learners: Vec<NodeId> = input.get()?;
        let voter_sets = voter_sets.into_iter().map(BTreeSet::from_iter);
        Ok(Self::new_with_defaults(voter_sets.collect(), learners))
    }
}

impl Codec for StoredMembership {
    fn put(&self, out: &mut Vec<u8>) {
        self.log_id().put(out);
        self.membership().put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self::new(input.get()?, input.get()?))
    }
}

const BLANK: u8 = 0;
const PROPOSAL: u8 = 1;
const MEMBERSHIP: u8 = 2;

impl Codec for Payload {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Blank => out.push(BLANK),
            Self::Normal(proposal) => {
                out.push(PROPOSAL);
                proposal.put(out);
            }
            Self::Membership(membership) => {
                out.push(MEMBERSHIP);
                membership.put(out);
            }
        }
    }

    fn gather(&self, out: &mut Gather) {
        let Self::Normal(proposal) = self else {
            return self.put(out.own());
        };
        out.own().push(PROPOSAL);
        proposal.gather(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        match input.get()? {
            BLANK => Ok(Self::Blank),
            PROPOSAL => input.get().map(Self::Normal),
            MEMBERSHIP => input.get().map(Self::Membership),
            _ => Err(Malformed("unknown kind of entry")),
        }
    }
}
