//! What an operator sees of a connection: who it is, how busy it is, and what it receives from.
//!
//! It is kept on the connection's shard, in plain cells. Rates are worked out only when someone asks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use crate::broker::subscription::{Owner, Subscribed};
use crate::broker::{Broker, Group, Topic};
use crate::model::ids::{ConnectionId, GroupId, TopicId};
use crate::model::random_u64;
use crate::model::time::Time;
use crate::server::listener::FrontEnd;
use crate::shard::ConsumerGuard;

/// How many of the groups and topics that a connection receives from are kept and shown.
const MAX_SOURCES: usize = 64;
const MAX_CLIENT_NAME_BYTES: usize = 128;
/// A rate is measured over at least this long.
const MIN_RATE_INTERVAL: Duration = Duration::from_secs(1);

/// What stays the same when a connection moves to another shard.
#[derive(Clone, Copy)]
pub struct Identity {
    pub id: ConnectionId,
    pub front_end: FrontEnd,
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    pub connected_at: Time,
}

impl Identity {
    pub fn new(front_end: FrontEnd, address: Option<SocketAddr>, connected_at: Time) -> Self {
        Self {
            id: ConnectionId(NonZeroU64::new(random_u64()).unwrap_or(NonZeroU64::MIN)),
            front_end,
            address,
            connected_at,
        }
    }
}

/// Over HTTP these are of the latest request.
#[derive(Clone, Default)]
pub struct Client {
    pub user: Option<String>,
    pub namespace: String,
    /// What it calls itself.
    pub name: Option<String>,
}

/// Messages published and delivered, and bytes received and sent.
pub type Traffic<T> = [T; 4];

pub struct Activity {
    pub identity: Identity,
    client: RefCell<Client>,
    published: Cell<u64>,
    delivered: Cell<u64>,
    sample: Cell<Option<Box<Sample>>>,
    /// For a front end that has subscriptions.
    owner: RefCell<Option<Arc<Owner>>>,
    /// For one that polls.
    polled: RefCell<BTreeMap<(TopicId, Option<GroupId>), Polled>>,
}

struct Sample {
    at: Time,
    totals: Traffic<u64>,
    rates: Traffic<f64>,
}

struct Polled {
    source: Subscribed,
    _guard: Option<ConsumerGuard>,
}

impl Activity {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            client: RefCell::default(),
            published: Cell::new(0),
            delivered: Cell::new(0),
            sample: Cell::new(None),
            owner: RefCell::default(),
            polled: RefCell::default(),
        }
    }

    pub fn client(&self) -> std::cell::Ref<'_, Client> {
        self.client.borrow()
    }

    /// Notes the user and the namespace of the handle that the client acts through.
    pub fn note_login(&self, broker: &Broker) {
        let mut client = self.client.borrow_mut();
        let access = broker.access();
        if client.user.as_deref() != access.user() || client.namespace != **access.namespace() {
            client.user = access.user().map(str::to_owned);
            client.namespace = access.namespace().to_string();
        }
    }

    /// The first name stays.
    pub fn note_client_name(&self, name: &str) {
        let mut client = self.client.borrow_mut();
        if client.name.is_none() && !name.is_empty() {
            client.name = Some(name[..name.floor_char_boundary(MAX_CLIENT_NAME_BYTES)].to_owned());
        }
    }

    /// Notes the login, and makes what the connection's subscriptions belong to.
    pub fn new_owner(&self, broker: &Broker) -> Arc<Owner> {
        self.note_login(broker);
        let Identity {
            id,
            front_end,
            address,
            ..
        } = self.identity;
        let owner = Owner::new(id, front_end.name(), broker.access().user(), address);
        self.owner.replace(Some(owner.clone()));
        owner
    }

    pub(super) fn owner(&self) -> Option<Arc<Owner>> {
        self.owner.borrow().clone()
    }

    #[inline]
    pub fn count_published(&self, messages: usize) {
        self.published.update(|count| count + messages as u64);
    }

    #[inline]
    pub fn count_delivered(&self, messages: usize) {
        self.delivered.update(|count| count + messages as u64);
    }

    /// It counts as a consumer of `group` from now until it closes.
    pub fn note_poll(&self, topic: &Topic, group: Option<&Group>) {
        let mut polled = self.polled.borrow_mut();
        let key = (topic.id(), group.map(Group::id));
        if polled.contains_key(&key) {
            return;
        }
        if polled.len() == MAX_SOURCES {
            polled.pop_first();
        }
        let source = Subscribed {
            namespace: topic.broker().access().namespace().clone(),
            topic: topic.name().into(),
            group: group.map(|it| it.name().into()),
        };
        let _guard = group.map(Group::add_consumer);
        polled.insert(key, Polled { source, _guard });
    }

    /// In order, and each once.
    pub fn sources(&self) -> Vec<Subscribed> {
        let mut sources = self
            .owner()
            .map_or(Vec::new(), |it| it.subscriptions(MAX_SOURCES));
        sources.extend(self.polled.borrow().values().map(|it| it.source.clone()));
        sources.sort();
        sources.dedup();
        sources
    }

    pub(super) fn messages(&self) -> [u64; 2] {
        [self.published.get(), self.delivered.get()]
    }

    /// Per second, since the last call that measured them, or else since it connected.
    pub(super) fn rates(&self, totals: Traffic<u64>, now: Time) -> Traffic<f64> {
        let last = self.sample.take();
        let sample = match last {
            Some(last) if now - last.at < MIN_RATE_INTERVAL => last,
            last => {
                let (since, before) = last.map_or((self.identity.connected_at, [0; 4]), |it| {
                    (it.at, it.totals)
                });
                let seconds = (now - since).max(MIN_RATE_INTERVAL).as_secs_f64();
                let rates = std::array::from_fn(|at| (totals[at] - before[at]) as f64 / seconds);
                Box::new(Sample {
                    at: now,
                    totals,
                    rates,
                })
            }
        };
        let rates = sample.rates;
        self.sample.set(Some(sample));
        rates
    }
}
