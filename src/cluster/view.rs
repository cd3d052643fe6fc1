//! What a node knows of its cluster at one moment. It does no I/O.
//!
//! It guides what the node tries and what it tells clients. Safety never depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::timing::Timing;
use crate::model::cluster::{ClusterReport, MemberStage, Members, NodeId, NodeReport, Role};
use crate::model::codec::codec_struct;
use crate::model::ids::Epoch;
use crate::model::time::{Time, WallTime};

/// Wall clocks that differ by more than this disagree.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5);

/// What a node says of itself.
#[derive(Clone)]
pub struct Status {
    pub node: NodeId,
    pub peer: String,
    pub wall: WallTime,
    pub memory_bytes: u64,
    pub is_disk_full: bool,
    pub can_lead: bool,
    pub newest_format: u32,
    pub profile: Option<Profile>,
    pub primary: Option<PrimaryStatus>,
}

/// What a node's server says of itself, once it has started.
#[derive(Clone)]
pub struct Profile {
    pub version: String,
    /// The host and the port for Kafka's clients.
    pub kafka: Option<String>,
    /// A digest of its users.
    pub users: Option<Bytes>,
}

#[derive(Clone)]
pub struct PrimaryStatus {
    pub epoch: Epoch,
    pub time: Time,
    pub lag_bytes: BTreeMap<NodeId, u64>,
}

codec_struct!(Status {
    node,
    peer,
    wall,
    memory_bytes,
    is_disk_full,
    can_lead,
    newest_format,
    profile,
    primary
});
codec_struct!(Profile {
    version,
    kafka,
    users
});
codec_struct!(PrimaryStatus {
    epoch,
    time,
    lag_bytes
});

/// The last status that came from a node's own address. Times are this machine's uptime.
pub struct PeerStatus {
    pub status: Status,
    pub at: Duration,
    /// Whether it has answered the last request.
    pub is_reachable: bool,
}

impl PeerStatus {
    /// What its wall clock would show by now.
    fn wall_at(&self, now: Duration) -> Duration {
        Duration::from_micros(self.status.wall.0) + now - self.at
    }
}

pub struct View {
    own_id: NodeId,
    own_peer: String,
    pub profile: Option<Profile>,
    pub members: Members,
    pub catalog_leader: Option<NodeId>,
    /// Those that the catalog's group has committed. A member becomes one a moment after its stage
    /// says so.
    pub catalog_voters: Vec<NodeId>,
    /// The node that this one is handing over to.
    pub successor: Option<NodeId>,
    /// What an operator has last asked for.
    pub wanted_successor: Option<NodeId>,
    pub removal: Option<NodeId>,
    /// Set once this node has become the primary.
    pub epoch: Option<Epoch>,
    /// As the primary last measured it.
    pub lag_bytes: BTreeMap<NodeId, u64>,
    stalls_at: BTreeMap<NodeId, Duration>,
    pub disk_hung_at: Option<Duration>,
    /// By address.
    heard: BTreeMap<String, PeerStatus>,
    /// The addresses of nodes that have called, and when they last did.
    callers: BTreeMap<String, Duration>,
    /// The latest epoch's time, and when it was heard.
    primary_time: Option<(PrimaryStatus, Duration)>,
}

impl View {
    pub fn new(own_id: NodeId, own_peer: String, members: Members) -> Self {
        Self {
            own_id,
            own_peer,
            profile: None,
            members,
            catalog_leader: None,
            catalog_voters: Vec::new(),
            successor: None,
            wanted_successor: None,
            removal: None,
            epoch: None,
            lag_bytes: BTreeMap::new(),
            stalls_at: BTreeMap::new(),
            disk_hung_at: None,
            heard: BTreeMap::new(),
            callers: BTreeMap::new(),
            primary_time: None,
        }
    }

    /// `status` has come from `address`. One that was reached under another name does not count.
    pub fn note_status(&mut self, address: &str, status: Status, now: Duration) {
        if status.peer != address {
            return self.note_caller(status.peer, now);
        }
        let known_epoch = self.primary_time.as_ref().map(|(it, _)| it.epoch);
        let primary = status.primary.as_ref().filter(|_| self.epoch.is_none());
        if let Some(primary) = primary.filter(|it| Some(it.epoch) >= known_epoch) {
            self.lag_bytes = primary.lag_bytes.clone();
            self.primary_time = Some((primary.clone(), now));
        }
        let heard = PeerStatus {
            status,
            at: now,
            is_reachable: true,
        };
        self.heard.insert(address.to_owned(), heard);
    }

    /// Who answers at `address`.
    pub fn node_at(&self, address: &str) -> Option<NodeId> {
        let heard = self.heard.get(address).filter(|heard| heard.is_reachable);
        heard.map(|heard| heard.status.node)
    }

    pub fn note_unreachable(&mut self, address: &str) {
        if let Some(heard) = self.heard.get_mut(address) {
            heard.is_reachable = false;
        }
    }

    pub fn note_caller(&mut self, address: String, now: Duration) {
        self.callers.insert(address, now);
    }

    /// The addresses to ask for a status.
    pub fn addresses(
        &mut self,
        join: &[String],
        now: Duration,
        timing: Timing,
    ) -> BTreeSet<String> {
        (self.callers).retain(|_, at| now < *at + timing.failover());
        let of_members = self.members.current.iter().map(|member| &member.peer);
        let all = join.iter().chain(of_members).chain(self.callers.keys());
        let addresses = BTreeSet::from_iter(all.filter(|it| **it != self.own_peer).cloned());
        self.heard.retain(|address, _| addresses.contains(address));
        addresses
    }

    pub fn address_of(&self, node: NodeId) -> Option<String> {
        let of_member = self.members.get(node).map(|member| &member.peer);
        (of_member.or_else(|| Some(&self.heard_from(node)?.status.peer))).cloned()
    }

    fn heard_from(&self, node: NodeId) -> Option<&PeerStatus> {
        self.heard.values().find(|heard| heard.status.node == node)
    }

    /// The other nodes that answer, whether or not they are members.
    pub fn reachable(&self) -> impl Iterator<Item = &Status> {
        let reachable = self.heard.values().filter(|heard| heard.is_reachable);
        reachable.map(|heard| &heard.status)
    }

    pub fn is_only_member(&self) -> bool {
        matches!(&self.members.current[..], [only] if only.id == self.own_id)
    }

    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.members.ids_from(MemberStage::Voter)
    }

    /// How many voters every group has at least, while the members change too.
    pub fn settled_voters(&self) -> usize {
        (self.voters().filter(|it| self.catalog_voters.contains(it))).count()
    }

    /// On the primary. A node is stalled once its lag has been above zero, and has not fallen, for
    /// as long as a disk may hang.
    pub fn note_lag(&mut self, lag_bytes: BTreeMap<NodeId, u64>, now: Duration, timing: Timing) {
        let is_stuck = |node: &NodeId| {
            let now_and_before = lag_bytes.get(node).zip(self.lag_bytes.get(node));
            now_and_before.is_some_and(|(lag, before)| *lag > 0 && lag >= before)
        };
        let deadline = |node: &NodeId| {
            let earlier = self.stalls_at.get(node).copied();
            (*node, earlier.unwrap_or(now + timing.hung_disk()))
        };
        let stuck = lag_bytes.keys().filter(|it| is_stuck(it));
        self.stalls_at = stuck.map(deadline).collect();
        self.lag_bytes = lag_bytes;
    }

    pub fn reachable_voters(&self) -> impl Iterator<Item = &Status> {
        (self.reachable()).filter(|status| self.voters().any(|voter| voter == status.node))
    }

    /// How many voters answer, with this node if it is one.
    pub fn voters_in_reach(&self) -> usize {
        self.reachable_voters().count() + self.voters().filter(|it| *it == self.own_id).count()
    }

    /// The nodes that could take over, with the one that lags least first.
    pub fn successors(&self) -> Vec<NodeId> {
        let able = self.reachable_voters().filter(|status| status.can_lead);
        let mut successors = Vec::from_iter(able.map(|status| status.node));
        successors.sort_by_key(|node| self.lag_bytes.get(node));
        successors
    }

    /// The node that all stripes should go to.
    pub fn wanted_leader(&self) -> Option<NodeId> {
        self.successor.or(self.catalog_leader)
    }

    /// That of the newest primary that it has heard from, or been.
    fn latest_epoch(&self) -> Option<Epoch> {
        let heard = self.primary_time.as_ref().map(|(it, _)| it.epoch);
        heard.max(self.epoch)
    }

    /// What the last primary's time would be now.
    pub fn primary_time(&self, now: Duration) -> Option<Time> {
        let (primary, at) = self.primary_time.as_ref()?;
        Some(primary.time + now.saturating_sub(*at))
    }

    /// Why this node should leave the lead to another, if it should.
    pub fn reason_not_to_lead(
        &self,
        wall: WallTime,
        now: Duration,
        timing: Timing,
    ) -> Option<&'static str> {
        if (self.members.get(self.own_id)).is_some_and(|it| it.stage == MemberStage::Leaving) {
            return Some("it is being removed");
        }
        if (self.disk_hung_at).is_some_and(|at| now < at + timing.hung_disk()) {
            return Some("a sync of its disk is not completing");
        }
        (self.is_clock_outvoted(wall, now))
            .then_some("its clock differs too much from the clocks of the majority")
    }

    /// A node that has stopped answering still counts, with the time that it would show by now.
    fn is_clock_outvoted(&self, wall: WallTime, now: Duration) -> bool {
        let present = |heard: &PeerStatus| heard.wall_at(now);
        let others = Vec::from_iter(
            self.voters()
                .filter_map(|it| self.heard_from(it).map(present)),
        );
        let agree = |one: Duration, other: Duration| one.abs_diff(other) <= MAX_CLOCK_SKEW;
        let own = Duration::from_micros(wall.0);
        others.iter().any(|clock| {
            let against = (others.iter()).filter(|it| agree(**it, *clock) && !agree(**it, own));
            against.count() > self.voters().count() / 2
        })
    }

    pub fn has_other_users(&self, status: &Status) -> bool {
        let profiles = self.profile.as_ref().zip(status.profile.as_ref());
        profiles.is_some_and(|(own, other)| own.users != other.users)
    }

    pub fn report(&self, is_serving: bool, wall: WallTime, now: Duration) -> ClusterReport {
        let role_of = |node| match self.catalog_voters.contains(&node) {
            true => Role::Standby,
            false => Role::Learner,
        };
        let own_role = match is_serving {
            true => Role::Primary,
            false => role_of(self.own_id),
        };
        let leader = self.catalog_leader;
        let offset_ms = |heard: &PeerStatus| {
            (heard.wall_at(now).as_micros() as i64 - wall.0.cast_signed()) / 1000
        };
        let report = |node, peer: &String| {
            let is_own = node == self.own_id;
            let heard = self.heard_from(node).filter(|it| it.is_reachable);
            let status = heard.map(|it| &it.status);
            let profile = match is_own {
                true => self.profile.as_ref(),
                false => (self.heard_from(node)).and_then(|it| it.status.profile.as_ref()),
            };
            NodeReport {
                id: NodeId::to_string(&node),
                peer: peer.clone(),
                role: match status {
                    _ if is_own => own_role,
                    None => Role::Unreachable,
                    Some(it) if it.primary.is_some() && leader == Some(node) => Role::Primary,
                    Some(_) => role_of(node),
                },
                lag_bytes: self.lag_bytes.get(&node).copied().unwrap_or(0),
                is_stalled: self.stalls_at.get(&node).is_some_and(|at| now >= *at),
                version: profile.map(|it| it.version.clone()),
                clock_offset_ms: heard.map(offset_ms).or(is_own.then_some(0)),
                users_differ: status.is_some_and(|it| self.has_other_users(it)),
                kafka: profile.and_then(|it| it.kafka.clone()),
            }
        };
        let members = self.members.current.iter();
        let mut nodes = Vec::from_iter(members.map(|member| report(member.id, &member.peer)));
        if self.members.get(self.own_id).is_none() {
            nodes.push(report(self.own_id, &self.own_peer));
        }
        nodes.sort_by(|one, other| one.peer.cmp(&other.peer));
        ClusterReport {
            role: own_role,
            nodes,
            epoch: self.latest_epoch().map(|epoch| epoch.0),
            format: self.members.format,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cluster::Member;

    const HOUR_US: u64 = 3_600_000_000;

    /// Node 0 of three, which has heard the others' clocks.
    fn view_with_clocks(hours: [u64; 2]) -> View {
        let member = |number: u64| Member {
            id: NodeId(number),
            peer: number.to_string(),
            stage: MemberStage::Voter,
        };
        let members = Members {
            current: (0..3).map(member).collect(),
            ..Members::default()
        };
        let mut view = View::new(NodeId(0), "0".to_owned(), members);
        for (number, hour) in (1u64..).zip(hours) {
            let status = Status {
                node: NodeId(number),
                peer: number.to_string(),
                wall: WallTime(hour * HOUR_US),
                memory_bytes: 0,
                is_disk_full: false,
                can_lead: true,
                newest_format: 2,
                profile: None,
                primary: None,
            };
            view.note_status(&number.to_string(), status, Duration::ZERO);
        }
        view
    }

    #[test]
    fn node_is_stalled_while_its_lag_does_not_fall() {
        let mut view = view_with_clocks([0, 0]);
        let lags = [0, 5, 5, 9, 9, 8, 0, 0, 0, 0];
        let is_stalled = |(second, lag)| {
            let now = Duration::from_secs(second);
            view.note_lag([(NodeId(1), lag)].into(), now, Timing::default());
            view.report(true, WallTime(0), now).nodes[1].is_stalled
        };
        let stalled = (0..).zip(lags).map(is_stalled).map(u8::from);
        assert_eq!(Vec::from_iter(stalled), [0, 0, 0, 1, 1, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn clock_is_outvoted_only_by_a_majority_that_agrees() {
        let an_hour_later = Duration::from_micros(HOUR_US);
        let is_outvoted =
            |hours| view_with_clocks(hours).is_clock_outvoted(WallTime(6 * HOUR_US), an_hour_later);
        assert!(is_outvoted([9, 9]));
        assert!(!is_outvoted([5, 5]));
        assert!(!is_outvoted([5, 9]));
        assert!(!is_outvoted([1, 9]));
    }
}
