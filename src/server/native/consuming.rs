//! A consumer's channel: messages pushed under credit or pulled, their settlement, and their return
//! if it is lost.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::session::{Role, Session};
use crate::broker::{Consumer, Delivery, Disconnect, Group};
use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset};
use crate::model::limits::{self, MAX_BATCH_MESSAGES};
use crate::model::receipt::{LeaseOptions, Receipt, Token, Verdict};
use crate::model::time::Time;
use crate::runtime::Signal;
use crate::server::output::PUSH_BYTES;
use crate::server::waiting::{are_settled, checked_wait};
use crate::wire::{self, Id, Lease, Reply};

const PULL_BYTES: usize = 4 << 20;
/// A channel that holds this many leases gets no more until it settles some, or they run out.
const MAX_LEASES: usize = 1 << 16;
const LEASES_RETRY: Duration = Duration::from_millis(100);

/// A lease that is tied to the connection.
#[derive(Clone, Copy)]
struct TiedLease {
    token: Token,
    until: Time,
    /// Its place in the order in which the channel's messages were delivered.
    number: u64,
}

/// By partition and offset.
type TiedLeases = HashMap<(u32, Offset), TiedLease, foldhash::fast::FixedState>;

pub struct Subscription {
    id: Id,
    group: Group,
    consumer: Consumer,
    /// How many messages may have been pushed in all, and how many have.
    limit: Cell<u64>,
    pushed: Cell<u64>,
    /// How many have been delivered, be they pushed or pulled.
    delivered: Cell<u64>,
    credited: Signal,
    leases: RefCell<TiedLeases>,
}

impl Subscription {
    pub fn open(session: &Rc<Session>, id: Id, group: Group) -> Result<()> {
        let (limit, pushed, delivered, credited, leases) = Default::default();
        let this = Rc::new(Self {
            id,
            consumer: group.consumer()?,
            group,
            limit,
            pushed,
            delivered,
            credited,
            leases,
        });
        session.start(id, Role::Consumer(this.clone()), this.push(session.clone()))
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.set(limit);
        self.credited.raise();
    }

    fn credit(&self) -> usize {
        self.limit
            .get()
            .saturating_sub(self.pushed.get())
            .min(MAX_BATCH_MESSAGES as u64) as usize
    }

    async fn push(self: Rc<Self>, session: Rc<Session>) -> Result<()> {
        loop {
            while self.credit() == 0 {
                self.credited.raised().await;
            }
            self.await_room(&session).await;
            let options = LeaseOptions {
                enough_bytes: PUSH_BYTES,
                ..LeaseOptions::new(self.credit().max(1))
            };
            let leased = self.consumer.lease_async(options).await?;
            let deliveries = session
                .context
                .keep_deliverable(leased, self.credit())
                .await
                .unwrap_or_default();
            if !deliveries.is_empty() {
                self.pushed
                    .update(|pushed| pushed + deliveries.len() as u64);
                self.deliver(&session, self.id, deliveries, None);
            }
        }
    }

    pub async fn pull(
        self: Rc<Self>,
        session: Rc<Session>,
        id: Id,
        options: LeaseOptions,
        wait_ms: u64,
    ) -> Result<()> {
        let (options, shared) = (
            LeaseOptions {
                enough_bytes: PULL_BYTES,
                ..options
            },
            session.broker.shared(),
        );
        let until = shared.now() + checked_wait(wait_ms)?;
        loop {
            self.await_room(&session).await;
            let leased = session
                .context
                .lease(&self.consumer, options, until - shared.now())
                .await?;
            if let Some(deliveries) = session.context.keep_deliverable(leased, usize::MAX).await {
                self.deliver(&session, id, deliveries, options.lease_ms);
                return Ok(());
            }
        }
    }

    async fn await_room(&self, session: &Session) {
        while self.leases.borrow().len() >= MAX_LEASES {
            session.context.host.sleep(LEASES_RETRY).await;
            let now = session.broker.shared().now();
            self.leases
                .borrow_mut()
                .retain(|_, lease| now < lease.until);
        }
        session.output.room_for_bulk().await;
    }

    fn deliver(&self, session: &Session, id: Id, deliveries: Vec<Delivery>, lease_ms: Option<u64>) {
        let are_settled = are_settled(&deliveries);
        let (topic, group) = (self.group.topic().id(), self.group.id());
        let until = session
            .broker
            .shared()
            .now()
            .plus_ms(lease_ms.unwrap_or_else(|| self.group.lease_ms()));
        let mut leases = self.leases.borrow_mut();
        session.output.send_with(
            id,
            &Reply::Deliver {
                channel: self.id,
                topic,
                group,
                are_settled,
            },
            |out| {
                out.reserve(
                    deliveries
                        .iter()
                        .map(|delivery| delivery.bytes.len() + 32)
                        .sum(),
                );
                for delivery in deliveries {
                    wire::put_leased(
                        delivery.message(),
                        delivery.receipt().token,
                        delivery.attempt(),
                        out,
                    );
                    let receipt = delivery.into_receipt();
                    if !are_settled {
                        let number = self.delivered.replace(self.delivered.get() + 1);
                        leases.insert(
                            (receipt.partition, receipt.offset),
                            TiedLease {
                                token: receipt.token,
                                until,
                                number,
                            },
                        );
                    }
                }
            },
        );
    }

    /// Passes the verdict on at once. The future gives the reply.
    pub fn settle(
        &self,
        group: GroupId,
        verdict: Verdict,
        leases: &[Lease],
    ) -> Result<impl Future<Output = Result<Reply>> + use<>> {
        limits::check_range(
            "the number of leases",
            leases.len() as u64,
            0,
            MAX_BATCH_MESSAGES as u64,
        )?;
        let settling = self.consumer.settle_all(
            &Vec::from_iter(leases.iter().map(|it| it.receipt(group))),
            &verdict,
        )?;
        let mut tied = self.leases.borrow_mut();
        for Lease {
            partition,
            offset,
            token,
        } in leases
        {
            match (tied.entry((*partition, *offset)), &verdict) {
                (Entry::Occupied(held), _) if held.get().token != *token => {}
                (Entry::Occupied(mut held), Verdict::Extend { lease_ms }) => {
                    held.get_mut().until = self
                        .group
                        .topic()
                        .broker()
                        .shared()
                        .now()
                        .plus_ms(*lease_ms);
                }
                (Entry::Occupied(held), _) => drop(held.remove()),
                _ => {}
            }
        }
        Ok(async move { settling.await.map(|stale| Reply::Settled { stale }) })
    }

    pub fn forget_leases(&self, receipts: &[Receipt]) {
        for receipt in receipts
            .iter()
            .filter(|receipt| receipt.group == self.group.id())
        {
            if let Entry::Occupied(held) = self
                .leases
                .borrow_mut()
                .entry((receipt.partition, receipt.offset))
                && held.get().token == receipt.token
            {
                held.remove();
            }
        }
    }

    pub fn return_leases(&self, disconnect: Disconnect) {
        let now = self.group.topic().broker().shared().now();
        let mut leases = Vec::from_iter(
            self.leases
                .take()
                .into_iter()
                .filter(|(_, lease)| now < lease.until),
        );
        leases.sort_unstable_by_key(|(_, lease)| lease.number);
        let receipt = |((partition, offset), lease): ((u32, Offset), TiedLease)| {
            Lease {
                partition,
                offset,
                token: lease.token,
            }
            .receipt(self.group.id())
        };
        self.consumer
            .return_unsettled(&Vec::from_iter(leases.into_iter().map(receipt)), disconnect);
    }
}
